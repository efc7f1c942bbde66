# shellcheck shell=sh
# Sends a metrics file to standard output, where JCS has no other way to it. relayed.py reads the frames.
# A frame is under 1 KiB, so that it is one write, and the command's output cannot land inside it.

is_plain() { [ -f "$1" ] && [ ! -L "$1" ]; }

# Takes FILE FROM SIZE MOST.
relay() {
    from=$2
    [ $(($3 - from)) -le "$4" ] || from=$(($3 - $4))
    from=$((from / 675))
    dd if="$1" bs=675 skip=$from count=$(($3 / 675 + 1 - from)) | base64 -w 900 | while read -r piece; do
        printf '\037jcs-metrics %s %s %s\n' $((from * 675)) "$3" "$piece"
        from=$((from + 1))
    done
}

# Takes the file and the wrapper's process id.
keep_relaying() {
    sent=0 before=
    while sleep 1 && kill -0 "$2"; do
        is_plain "$1" && now=$(stat -c '%s %y' "$1") && [ "$now" != "$before" ] || continue
        [ "${now%% *}" -gt "$sent" ] || sent=0
        relay "$1" "$sent" "${now%% *}" 65536
        sent=${now%% *} before=$now
    done
}

# The end is sent again, since only the log's last lines are read.
relay_end() {
    if is_plain "$1"; then
        relay "$1" 0 "$(stat -c %s "$1")" 262144
    else
        printf '\037jcs-metrics 0 irregular \n'
    fi
}
