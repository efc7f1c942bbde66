# shellcheck shell=sh
# Takes FOLDER KIND SECONDS. All jobs append to one journal, so its order is the order in which things happened.
folder=$1 kind=$2 seconds=$3

note() { echo "$1 $JCS_JOB_ID $JCS_ATTEMPT $JCS_CLUSTER" >>"$folder/journal"; }
end() {
    note "$1"
    exit "$2"
}

trap 'end stopped 143' TERM
note started
echo "log of $JCS_JOB_ID"
sleep "$seconds" &
wait $! || end stopped 143
case $kind in
    writer) { cat "$SCH_DATA_IN/trail" && echo "$JCS_JOB_ID"; } >"$JCS_OUTPUT/trail" || end broke 9 ;;
    flaky) ! mkdir "$folder/tried/$JCS_JOB_ID" 2>/dev/null || end stumbled 1 ;;
    failing) echo half >"$JCS_OUTPUT/half" && end failed 3 ;;
esac
end succeeded 0
