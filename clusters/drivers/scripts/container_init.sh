# shellcheck shell=sh
# The first process in Docker and Podman. Takes the grace, in tenths of a second, and a command.

# A first process ignores a SIGTERM that it has no handler for, so the command must not be the first.
trap : TERM
jcs_grace=$1
shift
# The runtime would carry standard error separately, and the log's lines would lose their order.
exec 2>&1 3<&0 </dev/null

# The container is outside the job's cgroup, so Slurm can kill only the runtime's client. That closes our stdin, and
# this watcher then kills the job. Its name, jcs-lifeline, keeps processes.sh from counting it as part of the job.
if [ ! -c /proc/self/fd/3 ]; then
    (
        printf jcs-lifeline >/proc/self/comm && trap '' TERM HUP USR1 USR2
        read -r _ <&3
        [ $$ = 1 ] || { kill -KILL $$ && exit; }
        while :; do kill -KILL -1; kill -CONT 1; sleep 1; done
    ) >/dev/null 2>&1 &
fi

"$@" 3<&-
jcs_status=$?

# Every process dies with the first one, so give what the command left running a moment, then SIGTERM and its grace.
exec 2>/dev/null
[ -z "$!" ] || { kill -KILL $! && wait $!; }
if [ $$ = 1 ] && kill -0 -1; then
    # Sessions come from outside, so they have no parent here. A shell in one would ignore SIGTERM.
    for jcs_stat in /proc/[0-9]*/stat; do
        read -r jcs_line <"$jcs_stat" || continue
        # shellcheck disable=SC2086
        set -- "${jcs_line%% *}" ${jcs_line##*) }
        [ "$1" = 1 ] || [ "$3" != 0 ] || kill -KILL "$1" "-$1"
    done
    sleep 0.3
    # shellcheck disable=SC2013
    for jcs_file in $(grep -ls 'JCS_SESSION=[[:alnum:]_.-]*[.][0-9a-f]\{8\}' /proc/[0-9]*/environ); do
        jcs_file=${jcs_file#/proc/}
        kill -KILL "${jcs_file%/*}"
    done
    kill -TERM -1
    while kill -0 -1 && [ $((jcs_grace -= 1)) -ge 0 ]; do sleep 0.1; done
fi
exit $jcs_status
