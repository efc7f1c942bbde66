# shellcheck shell=sh
# Takes FOLDER KIND SECONDS, or a trainer's steps.
# All jobs append to one journal, so its order is the order in which things happened.
folder=$1 kind=$2 seconds=$3

note() { echo "$1 $JCS_JOB_ID $JCS_ATTEMPT $JCS_CLUSTER" >>"$folder/${2:-journal}"; }
end() {
    note "$1"
    exit "$2"
}

# Takes a file and its text. It waits while the disk is full.
save() { until echo "$2" >"$JCS_OUTPUT/$1"; do sleep 0.2; done 2>/dev/null; }

# A checkpoint is a folder of two files that hold its step. It is published by a rename, and the older ones then go.
train() {
    cd "$JCS_CHECKPOINT" && rm -rf new || end broke 9
    step=$(find . -name 'step-*' | cut -d - -f 2 | sort -n | tail -n 1)
    [ -z "$step" ] || [ "$(cat "step-$step/a" "step-$step/b" | xargs)" = "$step $step" ] || note "torn:$step" steps
    note "found:${step:=0}" steps
    trap 'is_warned=yes' TERM
    while [ "$step" -lt "$seconds" ] && [ -z "$is_warned" ]; do
        sleep 0.7
        next=$((step + 1))
        # While the disk is full, the step is made again.
        { mkdir -p new && echo $next >new/a && echo $next >new/b && mv new step-$next; } 2>/dev/null || continue
        note "saved:$next" steps
        rm -rf "step-$step"
        step=$next
    done
    [ -z "$is_warned" ] || end stopped 0
    end succeeded 0
}

trap 'end stopped 143' TERM
note started
echo "log of $JCS_JOB_ID"
[ "$kind" != trainer ] || train
sleep "$seconds" &
wait $! || end stopped 143
case $kind in
    writer)
        trail=$(cat "$SCH_DATA_IN/trail" && echo "$JCS_JOB_ID") || end broke 9
        save trail "$trail"
        ;;
    flaky) ! mkdir "$folder/tried/$JCS_JOB_ID" 2>/dev/null || end stumbled 1 ;;
    failing) save half half && end failed 3 ;;
esac
end succeeded 0
