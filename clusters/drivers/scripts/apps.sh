# shellcheck shell=sh disable=SC2086,SC2046,SC2154
# Runs a job's apps for as long as its command's shell lives. Takes a mark and that shell's id.
# `jcs_apps` has quoted NAME COMMAND pairs. In $JCS_APPS it keeps NAME.port, NAME.log, NAME.exit and maybe NAME.token.

# processes.sh leaves out a process of this name, and so its children. The wrapper then neither warns nor awaits an app.
printf jcs-lifeline >/proc/self/comm
exec 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-
jcs_mark=$1 jcs_shell=$2
eval "set -- $jcs_apps"
unset jcs_apps

# Sets `jcs_start` to the start time of the command's shell, or fails if that has ended.
find_shell() {
    read -r jcs_line <"/proc/$jcs_shell/stat" || return 1
    set -- ${jcs_line##*) }
    jcs_start=${20}
    [ "$1" != Z ] && [ "$1" != X ]
}

# As in ranks.sh, a process's name keeps others off a port until its server listens.
reserve_port() {
    read -r jcs_self _ </proc/self/stat
    PORT='' jcs_tries=0
    until [ -n "$PORT" ]; do
        read -r PORT </proc/sys/kernel/random/uuid
        PORT=$((10000 + 0x${PORT%%-*} % 10000))
        printf 'jcs-port-%s' $PORT >/proc/self/comm
        ! grep -qs ":$(printf %04X $PORT) " /proc/net/tcp /proc/net/tcp6 || { PORT= && continue; }
        # The names are listed before the search starts, which has our name for a moment.
        set -- /proc/[0-9]*/comm
        [ "$(grep -lsx "jcs-port-$PORT" "$@")" = /proc/$jcs_self/comm ] || [ $((jcs_tries += 1)) -gt 20 ] || PORT=
    done
}

run_app() {
    jcs_files=$JCS_APPS/$1
    reserve_port
    export PORT JCS_HOST=127.0.0.1 JCS_SESSION="$jcs_mark"
    case $2 in *JCS_APP_TOKEN*)
        read -r jcs_one </proc/sys/kernel/random/uuid && read -r jcs_two </proc/sys/kernel/random/uuid || exit
        export JCS_APP_TOKEN="$jcs_one-$jcs_two"
        (umask 077 && echo "$JCS_APP_TOKEN" >"$jcs_files.token")
        ;;
    esac
    echo $PORT >"$jcs_files.port"
    # A background process ignores SIGINT, and a notebook could not interrupt its kernels.
    jcs_reset=
    env --default-signal true && jcs_reset=--default-signal
    $jcs_own_session env $jcs_reset "$(command -v bash || echo sh)" -c "$2" "$1" >>"$jcs_files.log" 2>&1
    jcs_status=$?
    # The log's pipe is opened only now, because the wrapper waits for all that hold it.
    if [ $jcs_status != 0 ] && [ -p "$JCS_APPS/../pipe.0" ]; then
        jcs_last=$(tail -c 3000 "$jcs_files.log" | tail -n 20 | sed "s/^/$1: /")
        printf '%s\n' "jcs: the app $1 exited with $jcs_status" ${jcs_last:+"$jcs_last"} 1<>"$JCS_APPS/../pipe.0"
    fi
    echo $jcs_status >"$jcs_files.exit"
}

# Succeeds if the process $1 is still one of ours. An id alone is never trusted.
is_child() {
    read -r jcs_line <"/proc/$1/stat" || return 1
    set -- ${jcs_line##*) }
    [ "$2" = $$ ]
}

end_apps() {
    trap '' TERM HUP INT QUIT USR1 USR2
    for jcs_pid in $jcs_runners; do ! is_child $jcs_pid || kill -KILL $jcs_pid; done
    for _ in 1 2 3 4 5; do
        # Not -F, with which busybox stops at the first NUL.
        jcs_left=$(grep -ls "JCS_SESSION=$jcs_mark" /proc/[0-9]*/environ | cut -d / -f 3)
        [ -n "$jcs_left" ] || break
        for jcs_pid in $jcs_left; do kill -KILL "$jcs_pid" "-$jcs_pid"; done
    done
    exit 0
}

find_shell && mkdir -p "$JCS_APPS" || exit
jcs_first_start=$jcs_start jcs_runners='' jcs_own_session=
# With a session of its own, an app's `kill 0` reaches nothing else.
! command -v setsid || jcs_own_session=setsid
trap end_apps TERM HUP INT QUIT USR1 USR2
while [ $# -gt 0 ]; do
    run_app "$1" "$2" &
    jcs_runners="$jcs_runners $!"
    shift 2
done
while find_shell && [ "$jcs_start" = "$jcs_first_start" ]; do sleep 0.2; done
end_apps
