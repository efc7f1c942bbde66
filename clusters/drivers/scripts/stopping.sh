# shellcheck shell=sh disable=SC2154,SC2034,SC2086,SC2046,SC2120,SC2119,SC3013
# Gives the stop signal to a rank's programs, and not to what is around or under them. Runs after roles.sh.
#
# Each process has a role, by its name:
#   shell, runner  would go on to a next command. Suspended until all under it has ended, and gets its signal then.
#                  Its death would otherwise end a container or a Slurm step while the program is saving.
#   relay          ends when its children do, and would pass a signal on badly. Left alone.
#   filter         carries data to or from a program. Left alone while a program runs.
#   program        anything else. Signalled, but not its children; those that it leaves behind get their turn.

unset warned suspended carriers adopted reports_as signalled_early eager_shells

# If the parent has no handler, cuts `children` down to the torch.multiprocessing.spawn ranks that have one. The
# parent's death would interrupt them at once. Fails if none is left.
keep_spawned_ranks() {
    set -- $children
    children=
    ! has_signal $caught $stop_number || return 1
    for other; do
        examine $other && has_signal $caught $stop_number || continue
        ! grep -qsF multiprocessing.spawn /proc/$other/cmdline || children="$children $other"
    done
    [ -n "$children" ]
}

# Whether `member` is a carrier: a process that reads a program's output. It and its children stay carriers after the
# program has ended.
is_carrier() {
    ! is_in $member "$carriers" || return 0
    examine $pid && eval "other=\$id_$parent" || return 1
    { [ -n "$other" ] && is_in $other "$carriers" && [ -p /proc/$pid/fd/0 ]; } || is_downstream $pid || return 1
    carriers="$carriers $member"
}

suspend() {
    kill -STOP $1
    eval "suspended=\"\$suspended \$id_$1\" writers=\$children_$1"
    is_settled=
    # In `out=$(train)` the shell no longer reads, and the program would block. What it prints goes to the log.
    for other in $writers; do
        [ ! /proc/$other/fd/1 -ef /proc/$1/fd/1 ] && reads_from $1 /proc/$other/fd/1 || continue
        cat </proc/$other/fd/1 >>"${sink:-/dev/null}" &
    done
}

# Walks down from the roots, and suspends shells and runners. Fails if it did, as they may just have started more.
sort_members() {
    programs='' filters='' relays='' agents='' watched='' is_running='' may_change='' is_settled=yes
    set -- $roots
    while [ $# -gt 0 ]; do
        eval "member=\$id_$1 children=\$children_$1"
        pid=$1
        shift
        if is_in $member "$suspended"; then
            set -- "$@" $children
            continue
        fi
        watched="$watched $member"
        if is_in $member "$warned"; then
            classify $pid
            [ $role = shell ] || is_running=yes
            continue
        fi
        is_fed=
        [ "$stop_scope" = all ] || ! is_carrier || is_fed=yes
        classify $pid
        examine $pid || continue
        case $stop_scope:$role:$is_fed in
        *:relay:*) relays="$relays $member" ;;
        *:shell: | *:runner:)
            suspend $pid
            watched=${watched% *}
            ;;
        all:*) programs="$programs $member" ;;
        *:program:) keep_spawned_ranks || programs="$programs $member" ;;
        *:filter:) [ -p /proc/$pid/fd/0 ] || filters="$filters $member" ;;
        # A later pipeline stage without a handler would just die, and lose the program's output.
        # Python always catches SIGINT, so for SIGINT only a SIGTERM handler shows that the stage wants the signal.
        *:program:yes)
            children=
            if has_signal $caught $stop_number && { [ "$stop_signal" != INT ] || has_signal $caught 15; }; then
                programs="$programs $member"
            fi
            ;;
        *:filter:yes) ;;
        *) may_change=yes ;;
        esac
        case $name in srun) has_srun=yes ;; torch* | accelerate*) [ $role != relay ] || agents="$agents $member" ;; esac
        set -- "$@" $children
    done
    # Also suspend a loop that reads from a pipe and runs a program, so that it does not start the next one.
    for member in $programs; do
        eval "above=\$above_${member%:*}_${member#*:}"
        for pid in $above; do
            eval "other=\$id_$pid"
            is_in $other "$carriers" && ! is_in $other "$suspended $warned" && classify $pid || continue
            [ $role != shell ] && [ $role != runner ] || suspend $pid
        done
    done
    [ -n "$is_settled" ]
}

# Whether something under the process $1 still works. What only waits for more output does not count.
has_work_below() {
    for other in $members; do
        eval "above=\$above_${other%:*}_${other#*:}"
        is_in $1 "$above" || continue
        ! is_in $other "$warned" && find_writer ${other%:*} || return 0
    done
    return 1
}

# Whether every rank that a relay started has saved. A rank whose shell dies of the signal has failed in the eyes
# of mpirun, torchrun and srun, which may then kill the others.
have_ranks_saved() {
    [ -n "$relays$reports_as" ] || return 0
    [ -z "$programs$is_running" ] || return 1
    [ -n "$reports_as" ] && { [ "$reports_as" != first ] || identify $helpers; } || return 0
    true >"$dir/saved.$mark.$reports_as"
    set -- "$dir/saved.$mark".*
    [ $# -gt "$nodes" ]
}

# Sets `pid`, `children`, `is_trapped` and `signal` for a suspended `member`.
# Only SIGTERM is sure to end one without a trap: bash goes on after SIGINT, and make after SIGUSR1.
choose_signal() {
    pid=${member%:*} signal=TERM is_trapped=
    eval "children=\$children_$pid"
    classify $pid
    [ $role = shell ] && examine $pid && has_signal $caught $stop_number || return 0
    ! has_trap $pid || is_trapped=yes
    [ "$stop_signal:$is_trapped" = INT: ] || signal=$stop_signal
}

# Finds the shells whose trap must run at once, because it may be what stops their background commands. While such a
# shell lives, the file `trapped` tells every node.
find_eager_shells() {
    for member in $suspended; do
        choose_signal
        [ -z "$is_trapped" ] || ! has_background_child || eager_shells="$eager_shells $member"
    done
    [ -n "$eager_shells" ] && [ -n "$child" ] || return 0
    for member in $eager_shells; do ! is_in $member "$members" || { true >"$dir/trapped.$mark" && return 0; }; done
    rm -f "$dir/trapped.$mark"
}

resume_finished() {
    still_suspended='' may_resume=
    ! have_ranks_saved || may_resume=yes
    for member in $suspended; do
        is_in $member "$members" || continue
        choose_signal
        is_due=yes
        is_in $member "$eager_shells" || { [ -n "$may_resume" ] && ! has_work_below $pid; } || is_due=
        # Signal the shell while it is suspended, in case mpirun or Slurm resumes it before we do.
        if ! is_in $member "$signalled_early" && examine $pid && { [ -n "$is_due" ] || [ "$state" = T ]; }; then
            kill -$signal $pid
            signalled_early="$signalled_early $member"
        fi
        if [ -n "$is_due" ]; then
            kill -CONT $pid
            warned="$warned $member" watched="$watched $member"
            # Leave alone what the shell's trap starts, but keep tracking the children that it already had.
            for other in $children; do eval "adopted=\"\$adopted \$id_$other\""; done
        else
            still_suspended="$still_suspended $member"
        fi
    done
    suspended=$still_suspended
}

# Sends the stop signal, or SIGTERM to a process with no handler for it. A script's trap first gets half the grace to
# stop such a process.
warn() {
    for member; do
        examine ${member%:*} || continue
        signal=$stop_signal
        if [ $signal != TERM ] && ! has_signal $((caught | blocked)) $stop_number; then
            [ ! -e "$dir/trapped.$mark" ] || [ $clock -ge $patient_until ] || { may_change=yes && continue; }
            signal=TERM
        fi
        kill -$signal ${member%:*}
        warned="$warned $member"
    done
}

# One round of signalling, on fresh `members`. Fails if the next round must follow at once.
warn_members() {
    has_srun=
    map_members
    sort_members || return 1
    find_eager_shells
    if [ -n "$has_srun" ] && [ -n "$may_reach_far" ] && [ -z "$reports_as" ]; then
        reports_as=first
        $on_every_node sh "$0" warn "$mark" "$1" "$boot_id $(readlink /proc/self/ns/pid)" </dev/null 2>>"$log" &
        helpers=$!
    fi
    warn $programs
    [ -n "$programs$is_running" ] || warn $filters
    resume_finished
    # Relays with nothing under them are still fetching an image, or resolving packages.
    [ -n "$warned$reports_as" ] || warn $relays
    # After a worker has failed on another node, torchrun would wait five minutes for that node.
    if [ -n "$agents" ] && [ -z "$programs$is_running" ] && all_ranks_are_idle; then
        [ $((idle_rounds += 1)) -lt 4 ] || warn $agents
    fi
}

# Returns once a watched process has ended or the deadline has come. A relay or a loop may start more.
await_change() {
    read_clock
    look_by=$deadline
    [ -z "$relays$may_change" ] && [ -n "$watched" ] || look_by=$((clock + 100))
    while [ $clock -lt $deadline ] && [ $clock -lt $look_by ]; do
        sleep $pause
        [ $pause = 0.02 ] && pause=0.05 || pause=0.2
        for member in $watched; do identify ${member%:*} && [ "$identity" = $member ] || return 0; done
        read_clock
    done
}

# Warns the processes with the mark $1 or in the session $2, and kills those that are left after $3 hundredths
# of a second. Fails if some survive that.
stop_processes() {
    read_clock
    deadline=$((clock + $3)) patient_until=$((clock + $3 / 2))
    pause=0.02 rounds=0 idle_rounds=0 may_reach_far=$on_every_node
    # Unless one rank launches for the others, srun stays on each one's own node.
    ! has_peers || any_has ended || grep -qs job "$dir/reach.$rank" || may_reach_far=
    while find_members "$1" "$2"; do
        count_members
        warn_members $3 || { [ $((rounds += 1)) -lt 20 ] && continue; }
        read_clock
        [ $clock -lt $deadline ] || break
        await_change
    done
    deadline=$((clock + 6000))
    while [ -n "$members" ]; do
        signal_members KILL
        sleep 0.02
        read_clock
        ! find_members "$1" "$2" || [ $clock -lt $deadline ] || return 1
    done
}
