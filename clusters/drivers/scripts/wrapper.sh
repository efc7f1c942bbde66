# shellcheck shell=sh disable=SC2154,SC2016,SC2086
# Runs one attempt, and needs nothing of JCS once started. Before this text come processes.sh, the function
# inputs_present, and: key, dir, claim, job_script, shell, code, checkpoint, warn_after, kill_after, grace, wake_fifo.

log=$dir/log.0
cause=
child=
members=

say() { printf 'jcs: %s\n' "$1" >>"$log"; }

# Sets `clock` to hundredths of a second since boot, which no change of the date affects.
read_clock() {
    read -r clock _ </proc/uptime
    clock=${clock%.*}${clock#*.}
}

# Waits up to $1 hundredths of a second for the attempt's processes to be gone, sending signal $2 meanwhile.
await_members() {
    read_clock
    deadline=$((clock + $1))
    pause=0.02
    while find_members "$key" "$child"; do
        [ -z "$2" ] || signal_members "$2"
        read_clock
        [ "$clock" -lt "$deadline" ] || return 1
        sleep $pause
        pause=0.2
    done
}

stop_members() {
    find_members "$key" "$child" || return 0
    signal_members TERM
    await_members "$1" "" || await_members 6000 KILL || say "could not kill the processes $members"
}

stop_timer() {
    [ -z "$timer" ] || kill -KILL "$timer" "-$timer" 2>/dev/null
    timer=
}

# $1 is the cause and $2 the grace. A command that has already ended keeps its real result.
interrupt() {
    [ -z "$cause" ] || return 0
    if [ -z "$child" ]; then
        cause=$1
    elif identify "$child"; then
        cause=$1
        stop_timer
        stop_members "$2"
    fi
}

# The command may reopen /dev/stderr, which would empty a log file but does no harm to a pipe.
open_log() {
    sink=$dir/pipe.0
    if mkfifo "$sink"; then
        tee -a "$log" <"$sink" >/dev/null &
        logger=$!
    else
        sink=$log
    fi
}

close_log() {
    tries=0
    while [ -n "$logger" ] && identify "$logger"; do
        tries=$((tries + 1))
        [ $tries -le 300 ] || kill -KILL "$logger"
        sleep 0.01
    done
}

run_command() {
    # A background process ignores SIGINT, and the command must not inherit that.
    reset_signals=
    env --default-signal true && reset_signals=--default-signal
    [ -n "$shell" ] || { command -v bash && shell=bash; } || shell='sh'
    eval "set -- $shell"
    open_log
    started=$(date +%s.%N)
    # A session of its own, so that its `kill 0` does not reach us.
    setsid env $reset_signals "JCS_ATTEMPT_KEY=$key" "$@" "$dir/job.sh" >>"$sink" 2>&1 &
    child=$!
    [ -z "$cause" ] || stop_members "$grace"
    if [ -n "$warn_after" ] && [ -z "$cause" ]; then
        JCS_ATTEMPT_KEY=$key setsid sh -c \
            'sleep "$1" && read -r _ _ _ parent _ </proc/$$/stat && [ "$parent" = "$2" ] && kill -ALRM "$2"' \
            timer "$warn_after" $$ &
        timer=$!
    fi
    # A signal ends `wait` early, so wait until one has run its course.
    while signalled=; wait "$child"; status=$?; [ -n "$signalled" ] && [ $status -gt 128 ]; do
        exit_code=$status
    done
    [ $status -eq 127 ] && [ -n "$exit_code" ] || exit_code=$status
    : "${cause:=exited}"
    [ "$cause" != exited ] || [ -e "$dir/began.0" ] || cause=setup_failed
    stop_timer
    # Give what it left behind a moment, as with `exec > >(tee file)`.
    await_members 30 "" || stop_members "$grace"
    close_log
}

prepare() {
    mkdir -p "$dir/work" "$dir/output" ${checkpoint:+"$checkpoint"} || return
    [ -z "$code" ] || { cp -RPp "$code/." "$dir/work" && chmod -R u+w "$dir/work"; } || return
    printf '%s' "$job_script" >"$dir/job.sh" && cd "$dir/work" || return
}

trap : PIPE
trap 'signalled=1; interrupt cancelled "$grace"' USR1
trap 'signalled=1; interrupt time_limit "$kill_after"' ALRM
trap 'signalled=1; interrupt preempted "$grace"' TERM HUP

# The claim: of all wrappers and cancels for this key, exactly one makes the link.
identify $$ || exit 1
handle=1:$boot_id:$identity
ln -s "$handle" "$claim" 2>/dev/null || exit 0
echo "$key running $handle"
exec >/dev/null 2>&1

if ! inputs_present; then
    cause=input_missing
elif ! prepare 2>>"$log"; then
    cause=start_failed
elif [ -z "$cause" ]; then
    run_command
fi

left_checkpoint=no
[ -z "$checkpoint" ] || rmdir "$checkpoint" || [ ! -d "$checkpoint" ] || left_checkpoint=yes
record="$cause ${exit_code:--} ${started:--} $(date +%s.%N) $left_checkpoint"
# On a full disk the result waits here rather than be lost.
until printf '%s\n' "$record" >"$dir/exit.0"; do
    [ -d "${claim%/*}" ] && [ ! -d "$dir" ] && break
    sleep 1
done
# Opened for reading too, so that it never waits for a listener.
[ ! -p "$wake_fifo" ] || timeout 2 sh -c 'echo "$1" 1<>"$2"' wake "$key" "$wake_fifo"
