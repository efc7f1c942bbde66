# shellcheck shell=sh disable=SC2154,SC2016,SC2086,SC2034,SC2119,SC2120,SC2317,SC2015,SC2046
# Runs one rank of one attempt, and needs nothing of JCS once started.
# Before this text come the header, with its variables and functions, then processes.sh, roles.sh, stopping.sh, ranks.sh
# and usage.sh.

dir=$root/attempts/$key
mark=$key.$rank
log=$dir/log.$rank
unset cause child members helpers logger exit_code started ended all_stopped own_port other_name listeners own_session
unset notes hosts listed host_address entry

# The first node's wrapper runs this on the other nodes, to stop what srun started there. It takes MARK GRACE MACHINE.
if [ "$1" = warn ]; then
    mark=$2 reports_as=$rank
    [ "$4" = "$boot_id $(readlink /proc/self/ns/pid)" ] || stop_processes "$mark" "" "$3" 2>/dev/null
    true >"$dir/saved.$mark.$reports_as"
    exit 0
fi

say() { printf 'jcs: %s\n' "$1" | to_log; }

to_log() {
    if [ -z "$is_shared" ]; then
        exec cat >&3
    elif [ -n "$echo_log" ]; then
        { tee /proc/self/fd/4 >&3; } 4>&1 | append_to_log
    else
        append_to_log
    fi
}

# While the disk is full, lines are dropped so that the command goes on. Returns 3 if any were.
append_to_log() {
    outcome=0
    until cat >>"$log"; do
        outcome=3
        while IFS= read -r line || [ -n "$line" ] || return 3; do
            ! printf '\njcs: part of the log is missing here, because the disk was full\n%s\n' "$line" >>"$log" || break
        done
    done
    return $outcome
}

any_member_lives() {
    for member in $members; do identify "${member%:*}" && [ "$identity" = "$member" ] && return 0; done
    return 1
}

# Waits up to $1 hundredths of a second for the rank's processes to be gone.
await_members() {
    read_clock
    deadline=$((clock + $1))
    pause=0.02
    # A search reads all of /proc, so none is made while a known member lives.
    while any_member_lives || find_members "$mark" "$child"; do
        read_clock
        [ "$clock" -lt "$deadline" ] || return 1
        sleep $pause
        pause=0.2
    done
}

# A quick check, at half the cost of a search, that no process has the mark or the command's session.
# The grep must also match this wrapper, so that a failed grep is not read as "nothing left".
left_nothing() {
    [ $$ != 1 ] && [ -z "$members" ] && ! is_crowded || return 1
    set -- -e "^JCS_ATTEMPT_KEY=$mark" -e "[)] [^ZX] [0-9]+ [0-9]+ $child " -e "^$$ [(]"
    [ "$(LC_ALL=C grep -lszE "$@" /proc/[0-9]*/environ /proc/[0-9]*/stat)" = /proc/$$/stat ]
}

# As a container's first process we wait for all others. A session's must not hold the job for its grace.
end_sessions() {
    for signal in HUP 0 0 0 KILL; do
        in_session=$(grep -ls "JCS_SESSION=${mark}[.][0-9a-f]\{8\}" /proc/[0-9]*/environ)
        [ -n "$in_session" ] || return 0
        for other in $in_session; do other=${other#/proc/} && kill -$signal "${other%/*}"; done
        sleep 0.1
    done
}

stop_members() {
    [ $$ != 1 ] || end_sessions
    stop_processes "$mark" "$child" "$1" || say "could not kill the processes $members"
    all_stopped=yes
}

stop_helpers() {
    for helper in $helpers; do kill -KILL "$helper" "-$helper"; done
    helpers=
}

# $1 is the cause. A command that has already ended keeps its real result, unless the cluster is
# evicting the job: that signals the command too, which may then exit 0 with its work half done.
interrupt() {
    signalled=1
    [ -z "$cause" ] || return 0
    [ -z "$child" ] || [ "$1" = preempted ] || identify "$child" || return 0
    cause=$1
    tell_peers "$cause"
    [ -n "$child" ] || return 0
    # In dash, a trap that interrupts another changes `$?` there. Cancels are repeated, so no more are heard.
    trap '' USR1 USR2 ALRM TERM HUP
    stop_helpers
    if [ "$cause" = time_limit ]; then stop_members "$kill_after"; else stop_members "$grace"; fi
}

# The command may reopen /dev/stderr, which would empty a log file but does no harm to a pipe.
open_log() {
    sink=$dir/pipe.$rank
    if mkfifo "$sink"; then
        (trap '' TERM HUP && to_log) <"$sink" &
        logger=$!
    elif [ -n "$is_shared" ]; then
        sink=$log
    else
        sink=/proc/$$/fd/3
    fi
}

find_loggers() { for other in /proc/[0-9]*; do ! is_logger "${other#/proc/}" || echo "${other#/proc/}"; done; }

close_log() {
    tries=0
    while [ -n "$logger" ] && identify "$logger"; do
        tries=$((tries + 1))
        [ $tries -le 300 ] || kill -KILL $(find_loggers)
        sleep 0.01
    done
    [ -z "$logger" ] || wait "$logger" || [ $? != 3 ] || notes="$notes log_gap"
}

# The timer checks the clock after each sleep, so a job's `pkill sleep` cannot make it fire early.
timer='while read -r now _ </proc/uptime && left=$(($1 - ${now%.*} * 100 - 1${now#*.} + 100)) && [ $left -gt 0 ]; do
    sleep $((left / 100)).$((left / 10 % 10))$((left % 10))
done
read -r _ _ _ parent _ </proc/$$/stat && [ "$parent" = "$2" ] && kill -ALRM "$2"'

start_helpers() {
    if [ -n "$warn_after" ]; then
        read_clock
        warn_at=$((clock + warn_after))
        [ -z "$warn_by" ] || [ $((began + warn_by)) -gt $warn_at ] || warn_at=$((began + warn_by))
        JCS_ATTEMPT_KEY=$mark $own_session sh -c "$timer" timer $warn_at $$ 3>&- &
        helpers=$!
    fi
    if has_peers; then
        watch_peers 3>&- &
        helpers="$helpers $!"
    fi
    start_sampler
    if [ -n "$relay_script" ] && [ -n "$own_session" ] && [ "$rank" = 0 ]; then
        $own_session sh -c 'eval "$1" && keep_relaying "$2" "$3"' relay "$relay_script" "$dir/metrics.0" $$ >&3 3>&- &
        helpers="$helpers $!"
    fi
}

# Waits while the workdir is unmounted, rather than take its files for missing. Fails if our folder was removed.
await_folder() {
    until [ -d "$dir" ]; do
        [ ! -d "$root/claims" ] || [ -d "$dir" ] || return 1
        [ -n "$is_shared" ] || return 1
        sleep 1
    done
}

run_command() {
    # A background process ignores SIGINT, and the command must not inherit that.
    reset_signals=
    env --default-signal && reset_signals=--default-signal
    # A session of its own, so that its `kill 0` does not reach us.
    ! command -v setsid || own_session=setsid
    [ -n "$shell" ] || { command -v bash && shell="bash $login"; } || shell='sh'
    eval "set -- $shell"
    open_log
    started=$(date +%s.%N)
    read_ticks /proc/$$/stat
    ticks_before=$ticks
    $own_session env $reset_signals "JCS_ATTEMPT_KEY=$mark" "$@" "$dir/job.$rank.sh" >>"$sink" 2>&1 3>&- &
    child=$!
    if [ -n "$cause" ]; then stop_members "$grace"; else start_helpers; fi
    # A signal ends `wait` early, so repeat it until it returns uninterrupted.
    while signalled=; wait "$child"; status=$?; [ -n "$signalled" ] && [ $status -gt 128 ]; do
        exit_code=$status
    done
    [ $status -eq 127 ] && [ -n "$exit_code" ] || exit_code=$status
    note_usage
    ended=$(date +%s.%N)
    if [ -z "$cause" ]; then
        cause=exited
        await_folder && read -r blame failures <"$dir/blame.$rank" && cause=$blame notes="$notes $failures"
    fi
    [ "$cause $exit_code" = "exited 0" ] || tell_peers "$cause"
    stop_helpers
    # Give what it left behind a moment, as with `exec > >(tee file)`.
    [ -n "$all_stopped" ] || left_nothing || await_members 30 || stop_members "$grace"
    stop_helpers
    close_log
}

has_entries() {
    for entry in "$1"/* "$1"/.[!.]*; do [ ! -e "$entry" ] && [ ! -L "$entry" ] || return 0; done
    return 1
}

has_file() {
    for entry in "$1"/*; do [ ! -f "$entry" ] || [ -L "$entry" ] || return 0; done
    return 1
}

# Prints a note for each of the first files in the working folder that the code did not bring.
note_new_files() (
    cd "$dir/work" || exit
    count=0
    find . \( -name __pycache__ -o -name '.?*' -o -name '*.egg-info' \) -prune -o -type f -print |
        while IFS= read -r file; do
            [ -f "$file" ] && { [ -z "$code" ] || [ ! -e "$code/$file" ]; } || continue
            [ ${#file} -le 200 ] || file=./...
            printf '%s' "new_file=${file#./}" | LC_ALL=C tr '\001-\040' '?'
            printf ' '
            [ $((count += 1)) -lt 4 ] || break
        done
)

prepare() {
    mkdir -p "$dir/work" "$dir/output" ${checkpoint:+"$checkpoint"} || return 1
    echo setup_failed >"$dir/blame.$rank" && printf '%2048s' '' >"$dir/reserve.$rank" || return 1
    [ -z "$code" ] || [ "$rank" != 0 ] || { cp -RPp "$code/." "$dir/work" && chmod -R u+w "$dir/work"; }
}

# On a full disk the record overwrites the reserve, which needs no new block.
write_result() {
    printf '%s\n' "$record" >"$dir/exit.$rank" && [ -s "$dir/exit.$rank" ] ||
        { printf '%s\n' "$record" 1<>"$dir/reserve.$rank" && mv "$dir/reserve.$rank" "$dir/exit.$rank"; }
}

quoted() {
    case $1 in *\'*) printf "'%s'\\\\'" "${1%%\'*}" && quoted "${1#*\'}" ;; *) printf "'%s'" "$1" ;; esac
}

write_script() {
    {
        printf 'jcs_dir=' && quoted "$dir"
        printf ' jcs_secrets=' && quoted "${secrets_file:-$dir/secrets}"
        printf '\nexport JCS_NODE_RANK=%s MASTER_PORT=%s MASTER_ADDR=' "$rank" "${master##* }" && quoted "${master% *}"
        printf '\nexport PET_NODE_RANK="$JCS_NODE_RANK" PET_MASTER_ADDR="$MASTER_ADDR" PET_MASTER_PORT="$MASTER_PORT"'
        [ -z "$hosts" ] || { printf '\nexport JCS_HOSTS=' && quoted "$hosts"; }
        [ -z "$listen_on" ] || printf '\nexport JCS_HOST=%s PORT=%s' "$listen_on" "$own_port"
        printf '\n%s' "$2"
    } >"$dir/$1.$rank.sh"
}

read_clock
began=$clock
trap : PIPE
trap 'interrupt cancelled' USR1
trap 'peers_stopped; interrupt "${peer_stop_cause:-peer_failed}"' USR2
trap 'interrupt time_limit' ALRM
trap 'interrupt preempted' TERM HUP

# The claim: of all wrappers and cancels for this rank, exactly one makes the link.
[ -n "$is_shared" ] || mkdir -p "$root/claims" "$dir" || exit 1
identify $$ || exit 1
handle=1:$boot_id:$identity
# Over NFS, a request that was sent twice fails the second time, though the link is ours.
if ! ln -s "$handle" "$root/claims/$mark" 2>/dev/null && [ "$(readlink "$root/claims/$mark")" != "$handle" ]; then
    [ ! -L "$root/claims/$mark" ] || exit 0
    echo "jcs: cannot write to $root/claims on $(uname -n)" >&2
    exit 1
fi
[ -z "$announce" ] || echo "$key $rank running $handle"
[ -n "$is_shared" ] && [ -z "$echo_log" ] || exec 3>&1
exec >/dev/null 2>&1

# NFS may remember that a copy was missing until its folder is opened.
if ! inputs_present && ! { true <"$root/copies" && inputs_present; }; then
    cause=input_missing
elif ! problem=$(prepare 2>&1); then
    say "$problem"
    : "${cause:=start_failed}"
elif [ -z "$cause" ]; then
    [ -z "$listen_on" ] || reserve_port
    [ -z "$resumes" ] || has_entries "$checkpoint" || notes=checkpoint_missing
    meet_peers
fi
if [ -z "$cause" ] && write_script job "$job_script" && { [ -z "$inner_script" ] || write_script inner "$inner_script"; }
then
    run_command
else
    tell_peers "${cause:=start_failed}"
fi

await_folder
left_checkpoint=no
if [ -n "$checkpoint" ] && has_entries "$checkpoint"; then
    if [ -n "$is_shared" ]; then left_checkpoint=yes; else notes="$notes checkpoint_dropped"; fi
    [ "$left_checkpoint $rank" != "yes 0" ] || notes="checkpoint_kib=$(du -sk "$checkpoint/" | cut -f 1) $notes"
fi
if [ "$cause $exit_code" = "exited 0" ] && has_entries "$dir/work"; then
    [ -n "$is_shared" ] && has_file "$dir/output" || notes="$notes $(note_new_files)"
fi
if [ "$rank" = 0 ] && { [ -e "$dir/metrics.0" ] || [ -L "$dir/metrics.0" ]; }; then
    notes="$notes metrics"
    [ -z "$relay_script" ] || (eval "$relay_script" && relay_end "$dir/metrics.0") >&3
fi
[ -n "$is_shared" ] || ! [ -d "$dir/output" ] || rmdir "$dir/output" ||
    say "this cluster has no workdir that JCS can reach, so what was written to JCS_OUTPUT is not returned"
# Before the exit file, since the next attempt may start as soon as that is there.
if ! has_peers || { true >"$dir/ended.$rank" && all_have ended; }; then
    [ ! -e "$dir/secrets" ] || rm -f "$dir/secrets"
    [ -z "$checkpoint" ] || rmdir "$checkpoint"
fi
record="$cause ${exit_code:--} ${started:--} ${ended:-$(date +%s.%N)} $left_checkpoint"
set -f
for note in $notes $usage_notes; do record="$record $note"; done
set +f
# If the command has run, keep trying to write its result rather than lose it.
until [ -z "$is_shared" ] || write_result || [ -z "$started" ]; do
    await_folder || break
    sleep 1
done
# The FIFO is opened for reading too, so it needs no listener. If a full one blocks us, the result is already written.
[ ! -p "$wake_fifo" ] || echo "$key" 1<>"$wake_fifo"
at_end
# Schedulers get the same result from our exit status. Only a command that ran to its end may give 0.
[ "$cause" = exited ] || [ "${exit_code:-0}" != 0 ] || exit 1
exit "$exit_code"
