# shellcheck shell=sh disable=SC2154,SC2034,SC2086,SC2016
# The wrapper's part in measuring its rank. Except for the sampler, it starts no process.

unset memory_group cpu_group usage_notes ticks_before member_ticks

# Sets `ticks` to the processor time of the children that a process has waited for, from its line in /proc.
read_ticks() {
    ticks=
    read -r stat_line <"$1" || return 1
    set -- ${stat_line##*) }
    case ${14:-x}${15:-x} in *[!0-9]*) return 1 ;; esac
    ticks=$((${14} + ${15}))
}

# Keeps in `member_ticks` the most processor time that `members` have had. A shell that is stopped dies without
# waiting for its children, so we would never inherit theirs.
count_members() {
    ticks=0
    for member in $members; do
        identify "${member%:*}" || continue
        set -- ${stat_line##*) }
        ticks=$((ticks + ${12:-0} + ${13:-0} + ${14:-0} + ${15:-0}))
    done
    [ $ticks -le "${member_ticks:-0}" ] || member_ticks=$ticks
}

# Sets `group` to the rank's own cgroup, if it has one with the file $3. Takes the hierarchy's folder and our path in it.
own_group() {
    case $sampling:$2 in
    slurm:*/step_*) group=$1${2%%/step_*} ;;
    container:*) group=$1$2 && [ -d "$group" ] || group=$1 ;;
    *) return 1 ;;
    esac
    # Only the host's root has a release_agent.
    [ -r "$group/$3" ] && [ ! -e "$group/release_agent" ]
}

find_groups() {
    while IFS=: read -r _ controllers group_path; do
        case ,$controllers, in
        *,memory,*) ! own_group /sys/fs/cgroup/memory "$group_path" memory.stat || memory_group=$group ;;
        *,cpuacct,*) ! own_group /sys/fs/cgroup/cpuacct "$group_path" cpuacct.usage || cpu_group=$group ;;
        ,,) ! own_group /sys/fs/cgroup "$group_path" memory.current || memory_group=$group cpu_group=$group ;;
        esac
    done </proc/self/cgroup
}

# Without `sampling`, the host's polls measure all its ranks at once.
start_sampler() {
    if [ -n "$gpu_ids" ]; then
        echo "$gpu_count $gpu_ids exact" >"$dir/gpus.$rank"
    elif [ "$gpu_count" != 0 ]; then
        echo "$gpu_count ${CUDA_VISIBLE_DEVICES:-${NVIDIA_VISIBLE_DEVICES-}}" >"$dir/gpus.$rank"
    fi
    [ -n "$sampling" ] || return 0
    find_groups
    # Without a session of its own, the sampler's children could not be killed with it.
    [ -n "$own_session" ] || return 0
    memory_group=$memory_group cpu_group=$cpu_group has_container=${inner_script:+yes} $own_session \
        sh -c 'cd "$1" && eval "$2" && keep_measuring "$3" "$4"' sampler "$root" "$measure_script" \
        "$mark:$handle" $$ 3>&- &
    helpers="$helpers $!"
}

# Sets `usage_notes`, once the command has ended.
note_usage() {
    # A container that is no child of ours leaves its own count.
    if [ -f "$dir/inner.$rank.sh.stat" ]; then
        ! read_ticks "$dir/inner.$rank.sh.stat" || usage_notes="container_ticks=$ticks"
    elif read_ticks /proc/$$/stat; then
        usage_notes="child_ticks=$((ticks - ${ticks_before:-0}))"
    fi
    usage_notes="$usage_notes ${member_ticks:+member_ticks=$member_ticks}"
    if [ -n "$cpu_group" ]; then
        if read -r amount <"$cpu_group/cpuacct.usage"; then
            usage_notes="$usage_notes group_ticks=$((amount / 10000000))"
        elif read -r _ amount <"$cpu_group/cpu.stat"; then
            usage_notes="$usage_notes group_ticks=$((amount / 10000))"
        fi
    fi
    for counter in ${memory_group:+max_usage_in_bytes peak max}; do
        ! read -r amount <"$memory_group/memory.$counter" || { usage_notes="$usage_notes group_peak=$amount" && break; }
    done
    [ -f "$dir/usage.$rank" ] && read -r amount _ <"$dir/usage.$rank" && [ ${#amount} -lt 300 ] || return 0
    usage_notes="$usage_notes reading=$amount"
}
