# shellcheck shell=sh disable=SC2154
# Polling and cancelling wrappers. Runs in the workdir, after processes.sh. Each function takes KEY HANDLE.

# Only the claim says who won; a stored handle came from it.
read_handle() { handle=${2:-$(readlink "claims/$1.0")}; }

poll() {
    read_handle "$@"
    # Liveness first: a wrapper writes its exit file before it goes.
    alive=
    ! is_alive "$handle" || alive=yes
    if [ -z "$handle" ]; then
        echo "$1 absent"
    elif [ "$handle" = cancelled ]; then
        echo "$1 finished - cancelled - - - no"
    elif { read -r record <"attempts/$1/exit.0"; } 2>/dev/null; then
        echo "$1 finished $handle $record"
    elif [ -n "$alive" ]; then
        echo "$1 running $handle"
    elif members= && find_members "$1" ""; then
        # With its wrapper gone, nobody would learn how the command ended, or stop it at its limit.
        signal_members KILL
        echo "$1 running $handle"
    else
        echo "$1 finished $handle lost - - - no"
    fi
}

cancel() {
    [ -z "$2" ] && ln -s cancelled "claims/$1.0" 2>/dev/null && return
    read_handle "$@"
    [ -n "$handle" ] || { echo "Could not write to $PWD/claims." >&2 && exit 1; }
    ! is_alive "$handle" || kill -USR1 "$wrapper_pid" 2>/dev/null || :
}
