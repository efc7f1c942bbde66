# shellcheck shell=sh disable=SC2154,SC2016,SC2086
# Measures ranks on this host, and updates each one's file `usage.RANK`. readings.py names that file's fields.
# Runs in the workdir, in a session of its own, and takes KEY.RANK:HANDLE for each rank.
# `memory_group` and `cpu_group` in the environment name cgroups that hold just the one rank that is given.

# Not under `timeout`, which would leave the process group that the wrapper kills.
list_gpus() {
    for target; do
        target=${target%%:*}
        [ -e "attempts/${target%.*}/gpus.${target##*.}" ] || continue
        nvidia-smi --query-gpu=index,uuid,utilization.gpu,memory.used --format=csv,noheader,nounits &
        asked=$!
        (trap 'kill $!; exit' TERM; sleep 10 & wait; kill -KILL $asked) >/dev/null &
        wait $asked
        kill $!
        return 0
    done
}

list_processes() {
    [ -z "$memory_group" ] || [ -z "$cpu_group" ] || [ -n "$has_container" ] || return 0
    LC_ALL=C grep -zHxE '(SLURM_)?JCS_(ATTEMPT_KEY|SESSION)=[[:graph:]]+' /proc/[0-9]*/environ | tr '\000' '\n'
    cat /proc/[0-9]*/stat
}

# Prints a command for each rank. It writes in place, so that a reader never finds the file empty.
add_up='
    function first_line(file,   line) { line = ""; getline line <file; close(file); return line }

    # The sum of the values with these names in a file of NAME VALUE lines, or -1.
    function sum_of(file, names,   line, word, sum) {
        sum = -1
        while ((getline line <file) > 0)
            if (split(line, word) > 1 && index(names, " " word[1] " ")) sum = (sum < 0 ? 0 : sum) + word[2]
        close(file)
        return sum
    }

    # Both versions of cgroups. The page cache is left out, but not shared memory.
    function group_memory(folder,   bytes) {
        bytes = sum_of(folder "/memory.stat", " total_rss total_shmem ")
        return bytes < 0 ? sum_of(folder "/memory.stat", " anon shmem ") : bytes
    }
    function group_cpu(folder,   used) {
        if ((used = first_line(folder "/cpuacct.usage")) != "") return used / 1e9
        return sum_of(folder "/cpu.stat", " usage_usec ") / 1e6
    }

    # Proportional sizes count a page that forked workers share once. Older kernels do not tell files apart.
    function process_memory(pid,   kib) {
        kib = sum_of("/proc/" pid "/smaps_rollup", " Pss_Anon: Pss_Shmem: ")
        if (kib < 0) kib = sum_of("/proc/" pid "/smaps_rollup", " Pss: ")
        if (kib < 0) kib = sum_of("/proc/" pid "/smaps", " Pss: ")
        if (kib < 0) kib = sum_of("/proc/" pid "/status", " RssAnon: RssShmem: ")
        return kib < 0 ? 0 : kib * 1024
    }

    # Docker and Podman start a container outside the wrapper, in a cgroup of its own.
    function find_container(pid, mark,   file, line, part, own) {
        file = "/proc/" wrapper[mark] "/cgroup"
        while ((getline line <file) > 0) own = own line "\n"
        close(file)
        file = "/proc/" pid "/cgroup"
        while ((getline line <file) > 0) {
            if (line !~ /\/(docker|libpod)[-\/][0-9a-f]+(\.scope)?(\/container)?$/ || index(own, line "\n")) continue
            split(line, part, ":")
            if (part[2] ~ /memory/) box_memory[mark] = "/sys/fs/cgroup/memory" part[3]
            if (part[2] ~ /cpuacct/) box_cpu[mark] = "/sys/fs/cgroup/cpuacct" part[3]
            if (part[2] == "" && !(mark in box_memory)) box_memory[mark] = "/sys/fs/cgroup" part[3]
            if (part[2] == "" && !(mark in box_cpu)) box_cpu[mark] = "/sys/fs/cgroup" part[3]
        }
        close(file)
    }

    # The rank that a process belongs to, by the rules of find_members. Also sets is_below, for a descendant of the wrapper.
    function owner_of(pid,   mark) {
        if (pid in owner) return owner[pid]
        owner[pid] = ""
        if (!(pid in parent) || pid in wrapped) return ""
        mark = owner_of(parent[pid])
        if (parent[pid] in wrapped || parent[pid] in is_below) is_below[pid]
        if (pid in marked) mark = marked[pid]
        if (parent[pid] in wrapped && leader[pid] == pid) mark = wrapped[parent[pid]]
        if (mark == "") mark = owner_of(leader[pid])
        # A wrapper that is the first process of a container owns all the others.
        if (mark == "" && 1 in wrapped) mark = wrapped[1]
        return owner[pid] = mark
    }

    # Sets `busy`, the mean utilisation of the granted GPUs, and `fullest`. A MIG slice shows no utilisation.
    function read_gpus(file,   granted, ids, count, i, card, sum) {
        busy = fullest = -1
        if (split(first_line(file), granted) == 0) return
        count = split(granted[2], ids, ",")
        # A job that is confined to its devices sees only those, whatever the host calls them.
        if (granted[1] == cards && granted[3] != "exact") for (count = 0; count < cards; ) { count++; ids[count] = listed[count] }
        if (count != granted[1]) return
        for (i = 1; i <= count; i++) if (!(ids[i] in card_busy)) return
        for (i = 1; i <= count; i++) {
            sum += card_busy[ids[i]]
            if (card_memory[ids[i]] > fullest) fullest = card_memory[ids[i]]
        }
        busy = sum / count
    }

    function most(a, b) { return a + 0 > b + 0 ? a + 0 : b + 0 }

    BEGIN { boot_id = first_line("/proc/sys/kernel/random/boot_id") }
    $1 == "target" {
        split($2, part, ":")
        wrapper[part[1]] = part[4]
        if (part[3] == boot_id) mark_of[part[4] ":" part[5]] = part[1]
        next
    }
    /^[0-9]+, / {
        split($0, part, ", ")
        listed[++cards] = part[1]
        if (part[3] !~ /^[0-9]+$/) next
        card_busy[part[1]] = card_busy[part[2]] = part[3] / 100
        card_memory[part[1]] = card_memory[part[2]] = part[4] ~ /^[0-9]+$/ ? part[4] * 1048576 : -1
        next
    }
    /^\/proc\/[0-9]+\/environ/ {
        split($0, path, "/"); split($0, variable, "=")
        if (variable[1] ~ /SESSION/) sub(/\.[^.]*$/, "", variable[2])
        if (variable[2] in wrapper) marked[path[3]] = variable[2]
        next
    }
    /^[0-9]+ \(.*\) / {
        pid = $1
        sub(/^.*\) /, "")
        parent[pid] = $2; leader[pid] = $4; seconds[pid] = ($12 + $13 + $14 + $15) / 100
        if ((pid ":" $20) in mark_of) wrapped[pid] = mark_of[pid ":" $20]
    }
    END {
        now = first_line("/proc/uptime") + 0
        for (pid in parent) {
            if ((mark = owner_of(pid)) == "") continue
            processes[mark] = processes[mark] " " pid
            if (pid in is_below) below[mark] += seconds[pid]
            else {
                apart[mark] += seconds[pid]
                if (owner_of(parent[pid]) == "") find_container(pid, mark)
            }
        }
        for (mark in wrapper) {
            folder = rank = mark
            sub(/\.[^.]*$/, "", folder); sub(/^.*\./, "", rank)
            folder = "attempts/" folder
            memory = cpu = -1
            if (mark in box_memory) memory = group_memory(box_memory[mark])
            else if (ENVIRON["memory_group"] != "") memory = group_memory(ENVIRON["memory_group"])
            if (mark in box_cpu) cpu = group_cpu(box_cpu[mark])
            else if (ENVIRON["cpu_group"] != "") cpu = group_cpu(ENVIRON["cpu_group"])
            if (!(mark in processes) && (memory < 0 || cpu < 0)) continue
            if (memory < 0) {
                memory = 0
                for (i = split(processes[mark], list); i > 0; i--) memory += process_memory(list[i])
            }
            is_first = split(first_line(folder "/usage." rank), was, ",") < 13
            if (is_first) split(now - 1 ",0,0,0,-1,-1,-1,0,0,0,0,0,0", was, ",")
            # A parent inherits the time of a child that ends. Nobody inherits that of an orphan or a session.
            inherited = most(was[11], below[mark])
            strayed = was[12] + most(0, apart[mark] - was[13])
            if (cpu < 0) cpu = inherited + strayed
            read_gpus(folder "/gpus." rank)
            passed = most(0, now - was[1])
            watched = busy < 0 ? 0 : passed > 180 ? 180 : passed
            # Memory that changes shows that a model is being loaded. A long gap may hide any use.
            is_idle = busy == 0 && was[5] == 0 && fullest == was[6] && passed <= 180
            printf "echo %.2f,%.2f,%.0f,%.0f,%.4f,%.0f,%.0f,%.2f,%.2f,%.2f,%.2f,%.2f,%.2f 1<>%s/usage.%s\n", \
                now, most(was[2], cpu), memory, most(was[4], memory), busy, fullest, most(was[7], fullest), \
                was[8] + busy * watched, was[9] + watched, is_idle ? was[10] + passed : 0, \
                inherited, strayed, apart[mark], folder, rank
        }
    }'

measure() { { printf 'target %s\n' "$@"; list_gpus "$@"; list_processes; } | LC_ALL=C awk "$add_up" | sh; }

# Takes one rank, and the id of its wrapper.
# A young rank is measured often, so that a short one has a peak too. On a crowded host, each search costs more.
keep_measuring() {
    age=1 pause=1
    # The job's own `pkill sleep` must not end the measuring.
    while { sleep $pause || [ $? -gt 128 ]; } && read -r _ _ _ parent _ </proc/$$/stat && [ "$parent" = "$2" ]; do
        measure "$1"
        read -r _ _ _ threads _ </proc/loadavg
        longest=10
        [ "${threads#*/}" -lt 2000 ] || longest=30
        pause=$((age / 8 + 1)) age=$((age + pause))
        [ $pause -le $longest ] || pause=$longest
    done
}
