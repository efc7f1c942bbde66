# shellcheck shell=sh disable=SC2154,SC2034,SC2086
# Finding an attempt's processes on Linux. A process id alone is never trusted, because ids are reused.
# Here and in the wrapper's other files, `return` names its status. During a trap, bash gives a bare one the trap's own.

unset found process_list listed_at
read -r boot_id </proc/sys/kernel/random/boot_id

# Sets `identity` to PID:START for a live process.
identify() {
    identity=
    { read -r stat_line <"/proc/$1/stat"; } 2>/dev/null || return 1
    set -- "$1" ${stat_line##*) }
    [ "$2" != Z ] && [ "$2" != X ] && identity=$1:${21}
}

# Sets `clock` to hundredths of a second since boot, which no change of the date affects.
read_clock() {
    read -r clock _ </proc/uptime
    clock=$((${clock%.*} * 100 + 1${clock#*.} - 100))
}

# Whether the wrapper with this handle (1:BOOT:PID:START) is alive. Sets `wrapper_pid`.
is_alive() {
    case $1 in "1:$boot_id:"*) ;; *) return 1 ;; esac
    set -- "${1#*:*:}"
    wrapper_pid=${1%:*}
    identify "$wrapper_pid" && [ "$identity" = "$1" ]
}

# Whether the process $1 is the wrapper's logger, or descends from it.
is_logger() {
    while [ "$1" != "$logger" ]; do
        [ -n "$logger" ] && [ "$1" -gt 1 ] && identify "$1" || return 1
        set -- ${stat_line##*) }
        shift
    done
}

# Whether the process $1 is named jcs-lifeline, as the apps' keeper is, or descends from one that is.
is_lifeline() {
    while [ "$1" -gt 1 ] && identify "$1"; do
        case $stat_line in "$1 (jcs-lifeline) "*) return 0 ;; esac
        set -- ${stat_line##*) }
        shift
    done
    return 1
}

# As a container's first process we own all of it, and need no tools that an image may lack.
find_all_others() {
    members=
    for other in /proc/[0-9]*; do
        [ "$other" != /proc/1 ] && ! is_logger "${other#/proc/}" && ! is_lifeline "${other#/proc/}" || continue
        ! identify "${other#/proc/}" || members="$members $identity"
    done
    [ -n "$members" ]
}

# Whether wrappers on this host should share one process list. Otherwise each would read all the others' processes.
is_crowded() {
    [ -z "$process_list" ] || return 0
    [ -n "$shares_searches" ] && read -r _ _ _ threads _ </proc/loadavg && [ "${threads#*/}" -gt 600 ]
}

# Makes sure that the file `process_list` was begun after this call. One wrapper writes it for all that wait.
refresh_process_list() {
    [ -d "$root/processes" ] || { [ -d "$root/claims" ] && mkdir -pm 700 "$root/processes"; } || return 1
    [ -n "$process_list" ] || process_list=$root/processes/$boot_id.$(readlink /proc/self/ns/pid) || return 1
    read_clock
    asked_at=$clock
    while read_listed_at && [ "$listed_at" -le "$asked_at" ]; do
        # Each list has its own lock, or those who want a later list would overtake those who wait for this one.
        replace_process_list "$listed_at" 9>"$process_list.$listed_at.lock" || return 1
    done
}

read_listed_at() { read -r listed_at <"$process_list" || listed_at=0; }

# Replaces the list that was begun at the time $1, unless another wrapper has.
replace_process_list() {
    flock -w 60 9 || return 1
    read_listed_at
    [ "$listed_at" = "$1" ] || return 0
    set -- "$process_list".*.lock
    read_clock
    {
        echo $clock
        LC_ALL=C grep -zHxE '(SLURM_)?JCS_ATTEMPT_KEY=[[:graph:]]+' /proc/[0-9]*/environ
        cat /proc/[0-9]*/stat
    } | tr '\000' '\n' >"$process_list.$$" && mv "$process_list.$$" "$process_list" && rm -f "$@" && return 0
    rm -f "$process_list.$$"
    return 1
}

# Sets `members` to the PID:START of every process of the attempt whose mark is $1. They are those that carry
# the mark in their environment, those in session $2 or in a session that a member leads, those that
# were members before, and all their descendants. So neither `setsid` nor `env -i` alone hides one.
find_members() {
    [ $$ != 1 ] || { find_all_others; return $?; }
    is_crowded && refresh_process_list && found=$(pick_members "$@" <"$process_list") || found=$(
        {
            grep -lzxF -e "JCS_ATTEMPT_KEY=$1" -e "SLURM_JCS_ATTEMPT_KEY=$1" /proc/[0-9]*/environ
            cat /proc/[0-9]*/stat
        } 2>/dev/null | pick_members "$@"
    )
    members=$found
    [ -n "$members" ]
}

# The watcher in container_init.sh is left out, since it must never be suspended.
pick_members() {
    LC_ALL=C exec awk -v mark="$1" -v session="$2" -v known="$members" '
        BEGIN { split(known, list); for (i in list) was_member[list[i]] }
        /^\/proc\/[0-9]+\/environ/ {
            if (split($0, variable, "=") == 1 || variable[2] == mark) { split($0, path, "/"); member[path[3]] }
            next
        }
        /^[0-9]+ \(jcs-lifeline\) / { next }
        /^[0-9]+ \(.*\) / {
            pid = $1
            sub(/^.*\) /, "")
            if ($1 == "Z" || $1 == "X") next
            parent[pid] = $2; leader[pid] = $4; start[pid] = $20
            if (session != "" && (pid == session || $4 == session) || (pid ":" $20) in was_member) member[pid]
        }
        END {
            do {
                grew = 0
                for (pid in start)
                    if (!(pid in member) && (parent[pid] in member || leader[pid] in member)) {
                        member[pid]; grew = 1
                    }
            } while (grew)
            for (pid in member) if (pid in start) printf "%s:%s ", pid, start[pid]
        }'
}

signal_members() {
    for member in $members; do
        ! identify "${member%:*}" || [ "$identity" != $member ] || kill "-$1" "${member%:*}"
    done 2>/dev/null
}
