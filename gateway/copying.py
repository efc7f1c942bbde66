"""The job's side of `jcs cp`: commands that write or read a tar stream. They need only sh and tar."""

# A path's last part, and the folder that holds it. A path that starts with ~ is in the job's home.
_FIND = """fail() { printf '%s\\n' "$1" >&2 && exit 1; }
# GNU's own 10 KiB would make many small messages, and it would read a name's backslash as an escape.
export LC_ALL=C TAR_OPTIONS='--blocking-factor=512 --no-unquote'
path=$1
case $path in "~" | "~/"*) path=$HOME${path#?} ;; /*) ;; *) path=./$path ;; esac
"""
# A link that was asked for is followed. Links inside a folder stay links.
_PACK = f"""{_FIND}[ -e "$path" ] || fail "The job has no file or folder $1."
[ -r "$path" ] || fail "The job may not read $1."
if [ -d "$path" ]; then
    cd "$path" && exec tar -cf - .
fi
[ -f "$path" ] || fail "$1 is neither a file nor a folder."
cd "${{path%/*}}/" && exec tar -chf - "./${{path##*/}}"
"""
# Takes two folders, and `mv`, or `:` to look only for conflicts. cp would write through links, and into files in use.
_MERGE = """merge() (
    from=$1 to=$2 move=$3
    set --
    for each in "$from"/* "$from"/.[!.]* "$from"/..?*; do
        old=$to/${each##*/}
        [ -e "$each" ] || [ -L "$each" ] || continue
        if [ -d "$each" ] && [ ! -L "$each" ]; then
            [ ! -d "$old" ] || { merge "$each" "$old" $move && continue; exit 1; }
            [ ! -e "$old" ] && [ ! -L "$old" ]
        else
            [ ! -d "$old" ] || [ -L "$old" ]
        fi || fail "A file and a folder cannot replace each other: ${old#./}."
        set -- "$@" "$each"
        [ $# -lt 100 ] || { $move -f "$@" "$to/" && set --; } || exit
    done
    [ $# = 0 ] || $move -f "$@" "$to/"
)
"""
# The archive holds `item`. It is unpacked beside its place, so that a copy that breaks off replaces nothing.
_UNPACK = f"""{_FIND}{_MERGE}[ ! -d "$path" ] || path=$path/$2
case $path in */) fail "The job has no folder $1." ;; esac
[ -d "${{path%/*}}/" ] || fail "The job has no folder ${{1%/*}}."
new=${{path%/*}}/.jcs-cp.${{JCS_SESSION##*.}}
mkdir "$new" 2>/dev/null || fail "The job may not write to $1."
trap 'rm -rf "$new"' EXIT
trap 'exit 1' HUP TERM
tar -xof - -C "$new" || exit
[ -e "$new/whole" ] || fail "The copy broke off."
[ ! -e "$path" ] || [ -f "$path" ] || [ -d "$path" ] || fail "$1 is neither a file nor a folder."
if [ -d "$new/item" ] && [ -d "$path" ]; then
    merge "$new/item" "$path" : && merge "$new/item" "$path" mv
elif [ -d "$path" ] || {{ [ -d "$new/item" ] && [ -e "$path" ]; }}; then
    fail "A file and a folder cannot replace each other: $1."
else
    mv -f "$new/item" "$path"
fi
"""


def packing(path: str) -> list[str]:
    return ["sh", "-c", _PACK, "jcs-cp", path]


def unpacking(path: str, name: str) -> list[str]:
    """If `path` is a folder, the copy goes into it, as `name`."""
    return ["sh", "-c", _UNPACK, "jcs-cp", path, name]
