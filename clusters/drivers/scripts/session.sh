# shellcheck shell=sh disable=SC2154,SC2086,SC2046,SC2016,SC2013
# Sessions inside a running rank. Before this come jcs_mark, jcs_rank, jcs_dir and jcs_runtime.
# A session's processes carry JCS_SESSION in place of the attempt's key, so that the wrapper never waits for them.

fail() { printf '%s\n' "$1" >&2 && exit 1; }

# Prints the ids of the processes that have a variable which matches $1. Busybox's grep has no -z, and splits at NULs.
with_variable() {
    jcs_z=z
    grep -zq '' /proc/self/stat 2>/dev/null || jcs_z=
    LC_ALL=C grep -ls$jcs_z -e "^$1" /proc/[0-9]*/environ | cut -d / -f 3
}

members() { with_variable "JCS_ATTEMPT_KEY=$jcs_mark\$"; }

started_at() { { read -r jcs_line <"/proc/$1/stat"; } 2>/dev/null && set -- ${jcs_line##*) } && echo "${20}"; }

# Sets `jcs_model` to the process whose variables a session gets: the newest that the command's own shell has started.
# During the setup there is none such, and it is the newest of all. A command may be between two programs, so it retries.
find_model() {
    for jcs_try in 1 2 3 4 5 6; do
        jcs_members=$(members)
        [ -n "$jcs_members" ] || jcs_members=$(with_variable "SLURM_JCS_ATTEMPT_KEY=${jcs_mark%.*}[.]")
        jcs_set_up=$(with_variable JCS_SET_UP= | grep -xF "${jcs_members:-none}")
        jcs_model='' jcs_newest=-1
        for jcs_pid in ${jcs_set_up:-$jcs_members}; do
            { read -r jcs_line <"/proc/$jcs_pid/stat"; } 2>/dev/null || continue
            set -- ${jcs_line##*) }
            case " $(echo $jcs_set_up) " in *" $2 "*) continue ;; esac
            [ "${20}" -lt $jcs_newest ] || jcs_model=$jcs_pid jcs_newest=${20}
        done
        read_variables "$jcs_model" || continue
        [ -z "$jcs_set_up" ] || return 0
        sleep 0.02
    done
    [ -n "$jcs_variables" ]
}

# Sets `jcs_variables` to those of the process $1, one on each line.
read_variables() {
    jcs_variables=$({ tr '\n\000' '\001\n' <"/proc/${1:-none}/environ"; } 2>/dev/null) && [ -n "$jcs_variables" ]
}

# Prints shell that exports those whose names match the group $1. No value passes through a program's arguments.
exports() {
    printf '%s\n' "$jcs_variables" | LC_ALL=C sed -n "s/'/'\\\\''/g; s/^$1=\(.*\)/command export \1='\2'/p" | tr '\001' '\n'
}

variable() { printf '%s\n' "$jcs_variables" | sed -n "s/^$1=//p"; }

# Runs where the job's processes can be seen, and in their container.
become() {
    jcs_own="JCS_SESSION=$JCS_SESSION" jcs_term=$JCS_TERM
    jcs_name='\([A-Za-z_][A-Za-z0-9_]*\)'
    # Variables of the way in are dropped, such as the counts of its own Slurm step.
    ! find_model || eval "command unset $(env | sed -n "s/^$jcs_name=.*/\1/p" | grep -v ^jcs_ | tr '\n' ' ')
        $(exports "$jcs_name")" 2>/dev/null
    unset JCS_ATTEMPT_KEY SLURM_JCS_ATTEMPT_KEY JCS_SET_UP JCS_TERM
    export "${jcs_own?}" "JCS_PIDS=$(echo $(echo "$jcs_members" | sort -n))"
    [ -z "$jcs_term" ] || export TERM="$jcs_term"
    cd -- "$jcs_dir/work" 2>/dev/null || fail "The job has no working folder yet, or has ended."
    [ $# -gt 0 ] || set -- "$(command -v bash || echo sh)"
    command -v -- "$1" >/dev/null || { printf 'The job has no program %s.\n' "$1" >&2 && exit 127; }
    exec "$@"
}

# Takes a command, and runs `become` on it in the job's container, if it has one.
enter() {
    set -- sh -c "$jcs_inside" jcs "$@"
    [ -n "$jcs_runtime" ] && [ -e "$jcs_dir/inner.$jcs_rank.sh" ] || exec "$@"
    case $jcs_runtime in docker | podman) through_engine "$@" ;; *) through_namespaces "$@" ;; esac
}

through_engine() {
    jcs_client=
    for jcs_pid in $(members); do ! grep -qsF -e "--name=$jcs_mark" /proc/$jcs_pid/cmdline || jcs_client=$jcs_pid; done
    read_variables "$jcs_client" || fail "The job's container has not started yet, or has ended."
    # The cluster's setup may be what finds the runtime and its engine.
    eval "$(exports '\(PATH\|HOME\|XDG_RUNTIME_DIR\|DOCKER_[A-Z_]*\|CONTAINER[A-Z_]*\)')"
    # By default, the runtimes take Ctrl-P for the start of their own key sequence.
    exec "$jcs_runtime" exec --interactive ${JCS_TERM:+--tty "--detach-keys=ctrl-^,ctrl-_,ctrl-^"} \
        --env=JCS_SESSION --env=JCS_TERM "$jcs_mark" "$@"
}

through_namespaces() {
    jcs_target=
    # The oldest is the least likely to end meanwhile.
    for jcs_pid in $(for jcs_pid in $(members); do echo "$(started_at $jcs_pid) $jcs_pid"; done | sort -n | cut -d ' ' -f 2); do
        grep -qsF "$jcs_dir/inner.$jcs_rank.sh" /proc/$jcs_pid/cmdline || grep -qs JCS_SET_UP= /proc/$jcs_pid/environ || continue
        ! is_apart $jcs_pid mnt || { jcs_target=$jcs_pid && break; }
    done
    read_variables "$jcs_target" || fail "The job's container has not started yet, or has ended."
    jcs_join="nsenter --target=$jcs_target --mount --preserve-credentials --root --wd"
    for jcs_kind in user pid; do ! is_apart $jcs_target $jcs_kind || jcs_join="$jcs_join --$jcs_kind"; done
    ! $jcs_join true 2>/dev/null || exec $jcs_join "$@"
    # A setuid Apptainer's container cannot be joined. Its variables say how to make another like it.
    [ -n "$(variable SINGULARITY_CONTAINER)" ] || fail "JCS cannot join the job's container: nsenter is refused."
    jcs_gpus=$(variable CUDA_VISIBLE_DEVICES)
    PATH=$(variable USER_PATH):$PATH
    exec "$jcs_runtime" exec ${jcs_gpus:+--nv} --bind="$(variable SINGULARITY_BIND)" "$(variable SINGULARITY_CONTAINER)" \
        env "JCS_SESSION=$JCS_SESSION" "JCS_TERM=$JCS_TERM" "$@"
}

# Whether the process $1 is in another namespace of the kind $2.
is_apart() { jcs_other=$(readlink "/proc/$1/ns/$2") && [ "$jcs_other" != "$(readlink "/proc/self/ns/$2")" ]; }

# Prints the processes given, those in a session that one of them leads, and all their descendants.
with_descendants() {
    cat /proc/[0-9]*/stat 2>/dev/null | LC_ALL=C awk -v known="$*" '
        BEGIN { split(known, list); for (i in list) member[list[i]] }
        { pid = $1; sub(/^.*\) /, ""); if ($1 != "Z") { parent[pid] = $2; leader[pid] = $4 } }
        END {
            do {
                grew = 0
                for (pid in parent)
                    if (!(pid in member) && (parent[pid] in member || leader[pid] in member)) { member[pid]; grew = 1 }
            } while (grew)
            for (pid in member) if (pid in parent) print pid
        }'
}

# Takes a session's mark, and maybe its first process. It hangs up on all that the session started, then kills it.
end() {
    jcs_session=$1 jcs_left=$2
    for jcs_signal in HUP 0 0 0 0 0 0 0 0 0 KILL KILL KILL; do
        jcs_left=$(with_descendants $jcs_left $(with_variable "JCS_SESSION=$jcs_session\$"))
        [ -n "$jcs_left" ] || return 0
        kill -$jcs_signal $jcs_left 2>/dev/null
        sleep 0.1
    done
}

# Prints the address at which a process of the rank, or of one of its sessions, listens on the port $1.
listener() {
    jcs_sockets=$(cat /proc/net/tcp /proc/net/tcp6 2>/dev/null |
        awk -v port="$(printf %04X "$1")" '$4 == "0A" && split($2, at, ":") && at[2] == port { print $10 "=" at[1] }')
    if [ -n "$jcs_sockets" ]; then
        jcs_ours=$(with_variable "\(SLURM_\)\{0,1\}JCS_\(ATTEMPT_KEY\|SESSION\)=${jcs_mark%.*}[.]")
        jcs_open=$(for jcs_pid in $(with_descendants $jcs_ours); do echo "/proc/$jcs_pid/fd"; done | xargs ls -l 2>/dev/null)
    fi
    for jcs_socket in $jcs_sockets; do
        case $jcs_open in *"socket:[${jcs_socket%=*}]"*) ;; *) continue ;; esac
        # The address is in words of four bytes, each with its lowest first.
        set -- $(echo "${jcs_socket#*=}" | sed 's/\(..\)\(..\)\(..\)\(..\)/\4 \3 \2 \1 /g')
        case $#:$* in
        "4:00 00 00 00") echo 127.0.0.1 ;;
        4:*) printf '%d.%d.%d.%d\n' "0x$1" "0x$2" "0x$3" "0x$4" ;;
        *[1-9A-F]*) printf '%s%s:' "$@" | sed 's/:$//' ;;
        # Many containers have no ::1. There 127.0.0.1 leads to this socket, unless another has the port too.
        *) [ "$jcs_sockets" != "$jcs_socket" ] || grep -qs '^0*1 ' /proc/net/if_inet6 && echo ::1 || echo 127.0.0.1 ;;
        esac
        return 0
    done
    fail "No process of the job listens on the port $1."
}

# Takes the agent's loader, and what to say if the rank's wrapper runs on another machine.
start_agent() {
    jcs_wrapper=
    [ -d "$jcs_dir" ] || fail "The job has ended."
    # With `launch: once`, only the first rank has a wrapper and a claim.
    if jcs_handle=$(readlink "$jcs_dir/../../claims/$jcs_mark"); then
        [ ! -e "$jcs_dir/exit.$jcs_rank" ] || fail "The job has ended on this node."
        read -r jcs_boot </proc/sys/kernel/random/boot_id
        jcs_wrapper=${jcs_handle#"1:$jcs_boot:"}
        [ "$(started_at "${jcs_wrapper%:*}")" = "${jcs_wrapper#*:}" ] || fail "$2"
    fi
    for jcs_python in python3 /usr/libexec/platform-python ""; do
        [ -n "$jcs_python" ] || jcs_python=$(find_model && PATH=$(variable PATH) && command -v python3)
        ! "$jcs_python" -c 'import sys; sys.exit(sys.version_info < (3, 6))' </dev/null 2>/dev/null ||
            exec "$jcs_python" -I -c "$1" "$jcs_wrapper"
    done
    fail "JCS needs python3, 3.6 or later, on the job's node or in its environment to get in."
}

# Takes a session's mark and its script. Prints where it has put that, and ends the session once its own input ends.
# A terminal's input is the user's alone, so the script cannot come that way.
guard() {
    jcs_file=$jcs_dir/session.${1##*.}.sh
    (umask 077 && printf 'rm -f "$0"\n%s' "$2" >"$jcs_file") 2>/dev/null || fail "The job's folder is full, or gone."
    trap : TERM HUP INT QUIT USR1 USR2
    echo "$jcs_file"
    read -r _
    rm -f "$jcs_file"
    end "$1"
}

# Connects standard input and output to the port $1, after an empty line. An image has at least one of these programs.
relay() {
    jcs_address=$(listener "$1") || exit
    if command -v python3 >/dev/null; then
        exec python3 -ISc 'import os, socket, sys, threading
peer = socket.create_connection((sys.argv[1], int(sys.argv[2])))
def upward(): any(map(peer.sendall, iter(lambda: os.read(0, 65536), b""))); peer.shutdown(socket.SHUT_WR)
threading.Thread(target=upward, daemon=True).start()
os.write(1, b"\n")
for data in iter(lambda: peer.recv(65536), b""): sys.stdout.buffer.write(data); sys.stdout.buffer.flush()
os._exit(0)' "$jcs_address" "$1"
    elif command -v bash >/dev/null; then
        exec bash -c 'exec 3<>"/dev/tcp/$0/$1" 4<&0 && echo && { (cat <&4 >&3; sleep 2; kill $$) >/dev/null 2>&1 & exec cat <&3; }' "$jcs_address" "$1"
    fi
    command -v nc >/dev/null || fail "To reach a port, JCS needs python3, bash or nc in the job's image."
    echo
    exec nc "$jcs_address" "$1"
}
