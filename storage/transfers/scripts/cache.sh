# shellcheck shell=sh disable=SC2154
# Functions for the workdir. `remove` and `is_whole` are defined before them.
# A copy is made in $draft/$key, where $draft is incoming/KEY.LAYOUT.RANDOM, and then renamed to copies/KEY.
# $draft/done holds a file for each batch that has been verified.

report_disk() { echo "disk $(df -Pk . 2>/dev/null | sed -n '$s/.* \([0-9][0-9]*\)  *[0-9][0-9]*  *\([0-9][0-9]*\)  *[0-9-][0-9]*%.*/\1 \2/p')"; }

# The marks go first, so that a draft which has marks has all that they stand for.
remove_drafts() {
    for old in incoming/"$1".*; do
        [ ! -d "$old" ] || [ "$old" = "$draft" ] || { remove "$old/done" && remove "$old"; } || return
    done
}

# An earlier transfer may still be writing to its draft, so its files are linked into a new one.
take_over() {
    cp -R "$1/done" "$draft/taken" && cp -RPl "$1/$key/data" "$draft/$key/data" && [ -d "$1/done" ] &&
        mv "$draft/taken" "$draft/done"
}

begin() {
    if is_whole "copies/$key"; then
        echo whole
        remove_drafts "$key"
        return
    fi
    for old in "${draft%.*}".*; do
        [ -d "$old/done" ] || continue
        mkdir -p "$draft/$key" || return
        take_over "$old" 2>/dev/null && echo "taken $(du -sk "$draft" | cut -f 1)" && break
        remove "$draft"
    done
    # One that cannot be removed yet is still being written to. It goes when this one is published.
    remove_drafts "$key" 2>/dev/null
    mkdir -p "$draft/$key/data" "$draft/done" && touch "$draft" || return
    echo "done $(ls "$draft/done" | tr '\n' ' ')"
    report_disk
}

# Runs a command in the draft, and marks the batch $1 if that succeeds.
batch() {
    number=$1
    shift
    (cd "$draft/$key" && "$@") && : >"$draft/done/$number" && touch "$draft"
}

# The checks come last in the archive, so one that was cut short has none.
unpack() {
    tar -xmf - --no-same-owner || return
    sums=sums.$number
    [ ! -s "$sums" ] || sha256sum -c "$sums" >/dev/null 2>&1 || { sha256sum -c "$sums" | grep -v ': OK$' >&2; return 1; }
    # shellcheck disable=SC1090
    . "./checks.$number" && rm "$sums" "checks.$number"
}

# Prints how many whole MiB of the file $1 an earlier transfer has left, and lets this one add to them.
mebibytes_of() {
    file=$draft/$key/$1
    { [ -f "$file" ] && chmod u+w "$file" && size=$(wc -c <"$file"); } || size=0
    echo "has $((size >> 20))"
}

# Takes FILE MEBIBYTES MODE. An earlier transfer may still be writing the same bytes to the same places.
write_from() {
    cd "$draft/$key" && mkdir -p "${1%/*}" && true >>"$1" && chmod "$3" "$1" &&
        dd of="$1" bs=1048576 seek="$2" conv=notrunc
}

# Takes SHA256 FILE. A damaged file is removed, so that the next transfer starts it over.
finish_file() {
    (check "$1" "$2") && chmod a-w "$2" && return
    rm -f "$2"
    return 1
}

check() { [ "$(sha256sum <"$2")" = "$1  -" ] || { printf '%s: FAILED\n' "$2" >&2; exit 1; }; }

# $1 is the number of entries that it must have.
publish() {
    (
        cd "$draft/$key" && find data -print0 >paths && find data -type d -print0 >folders || exit
        found=$(($(tr -cd '\000' <paths | wc -c) - 1))
        [ "$found" = "$1" ] || { echo "It has $found entries there, not $1." >&2; exit 1; }
        xargs -0 chmod a-w <folders && touch folders
    ) || { remove "$draft"; return 1; }
    if ! is_whole "copies/$key"; then
        [ ! -e "copies/$key" ] || mv "copies/$key" "$draft/damaged" || return
        mkdir -p copies && mv "$draft/$key" copies/ || is_whole "copies/$key" || return
    fi
    draft=
    remove_drafts "$key" 2>/dev/null
    return 0
}

# Takes PARENT ENTRIES. A late transfer leaves PARENT/$key as it is, since a job may be using it.
move_to() {
    found=$(($(find "$draft/$key/data" -print0 | tr -cd '\000' | wc -c) - 1))
    [ "$found" = "$2" ] || { echo "It has $found entries there, not $2." >&2; remove "$draft"; return 1; }
    mkdir -p "$1" && mv "$draft/$key/data" "$draft/$key/$key" || return
    [ -d "$1/$key" ] || mv "$draft/$key/$key" "$1/" || [ -d "$1/$key" ] || return
    draft=
    remove_drafts "$key" 2>/dev/null
    return 0
}

# Makes a copy of the folder $1 by hard links. A file that has other names could be changed through them,
# unless $3 says that those are all in the attempt's folder.
adopt() {
    is_whole "copies/$key" && return
    remove_drafts "$key" && { [ "$3" = private ] || [ -z "$(find "$1" -type f -links +1 | head -n 1)" ]; } || return
    mkdir -p "$draft/$key" && cp -RPl "$1" "$draft/$key/data" || return
    find "$draft/$key/data" -type s -exec rm -f {} + && chmod -R a-w "$draft/$key/data" && publish "$2"
}

has_whole() { is_whole "copies/$1" || is_whole environments/*/"$1"; }

link_part() { is_whole "copies/$1" && cp -RPl "copies/$1/data" "$draft/$key/data/$2"; }

# Drafts go first, or one could become the copy meanwhile. A copy is renamed, so that half of one is never in place.
discard() {
    remove_drafts "$1" && discard_environment "$1" || return
    [ ! -e "copies/$1" ] || { mkdir -p incoming && mv "copies/$1" "incoming/$1.evicted" && remove_drafts "$1"; }
}
