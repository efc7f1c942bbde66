# shellcheck shell=sh disable=SC2154,SC2034
# Polling and cancelling wrappers. Runs in the workdir, after processes.sh. Each function takes KEY RANK HANDLE.

# Sets `handle` to that of the wrapper that holds the claim. A stored handle came from the claim, so it is trusted.
read_handle() { handle=${3:-$([ ! -L "claims/$1.$2" ] || readlink "claims/$1.$2")}; }

# Prints a rank's status from the workdir alone, so any host can run it. Fails if only the rank's own host can tell.
look() {
    { true <claims && true <"attempts/$1"; } 2>/dev/null # Opening a folder refreshes what NFS has cached of it.
    read_handle "$@"
    if [ -z "$handle" ]; then
        echo "$1 $2 absent"
    elif [ "$handle" = cancelled ]; then
        echo "$1 $2 finished - cancelled - - - no"
    else
        { read -r record <"attempts/$1/exit.$2"; } 2>/dev/null && echo "$1 $2 finished $handle $record"
    fi
}

poll() {
    read_handle "$@"
    # Liveness first: a wrapper writes its exit file before it goes.
    alive=
    ! is_alive "$handle" || alive=yes
    if [ -z "$handle" ]; then
        echo "$1 $2 absent"
    elif look "$1" "$2" "$handle"; then
        return
    elif [ -n "$alive" ]; then
        echo "$1 $2 running $handle"
    elif members= && find_members "$1.$2" ""; then
        # With its wrapper gone, nobody would learn how the command ended, or stop it at its limit.
        signal_members KILL
        echo "$1 $2 running $handle"
    else
        ln -s peer_failed "attempts/$1/stop" 2>/dev/null
        echo "$1 $2 finished $handle lost - - - no"
    fi
}

# Takes the text of measure.sh, and its arguments. A measurement that hangs is left behind after a second. Its handle,
# in the first rank's folder, keeps later polls from adding more.
measure_ranks() {
    first=${2%%:*}
    measuring=attempts/${first%.*}/measuring.${first##*.}
    ! { [ -f "$measuring" ] && read -r handle <"$measuring" && is_alive "$handle"; } || return 0
    {
        # shellcheck disable=SC2016
        setsid sh -c 'eval "$1" && shift && measure "$@"' measure "$@" 3>&1 </dev/null >/dev/null &
        ! identify $! || echo "1:$boot_id:$identity" 1<>"$measuring"
    } | timeout 1 cat
    return 0
} 2>/dev/null

# Any host can keep a rank from starting.
fence() {
    [ -n "$3" ] || ln -s cancelled "claims/$1.$2" 2>/dev/null || [ -L "claims/$1.$2" ] ||
        { echo "Could not write to $PWD/claims." >&2 && exit 1; }
}

cancel() {
    fence "$@"
    read_handle "$@"
    ! is_alive "$handle" || kill -USR1 "$wrapper_pid" 2>/dev/null || :
}
