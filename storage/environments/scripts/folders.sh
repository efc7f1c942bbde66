# shellcheck shell=sh
# Functions for the folders of environments, which run in the workdir. `remove` is defined before them.
# A project has environments/PROJECT/, with tools/, cache/, and a folder for each build.

# Prints what a build's script left behind.
report() {
    cat "$1/result" 2>/dev/null || sed 's/^/needs /' "$1/needs" 2>/dev/null || [ -f "$1/source/.jcs/build.sh" ] || echo purged
}

# Makes the environment read-only. `folders` is the mark that it is whole, so that file is written last.
seal() (
    cd "$1" && remove source && remove packages && remove cache || exit
    [ -f folders ] || {
        find data -print0 >paths && find data -type d -print0 >listed && chmod -R a-w data && touch listed &&
            mv listed folders
    } || exit
    echo "size $(du -sk data | cut -f 1)"
)

# Removes the cached packages that no environment links to. It waits for the project's builds, which have yet to link.
prune_cache() (
    cd "$1" 2>/dev/null || exit 0
    for build in ????????????????????????; do [ ! -d "$build" ] || [ -f "$build/folders" ] || exit 0; done
    for package in cache/uv/archive-v*/*; do prune_package "$package"; done
    [ ! -d cache/conda ] || find cache/conda -name repodata_record.json | while IFS= read -r record; do
        prune_package "${record%/info/*}"
    done
)

prune_package() {
    if [ -d "$1" ] && [ -z "$(find "$1" -type f -links +1 | head -n 1)" ]; then
        remove cache/pruned && mv "$1" cache/pruned && remove cache/pruned
    fi
}

# A failed build leaves its downloads, since the next try is likely to want them.
discard_environment() {
    for environment in environments/*/"$1"; do
        [ -d "$environment" ] || continue
        if [ -f "$environment/folders" ]; then
            rm -f "$environment/folders" && remove "$environment" && prune_cache "${environment%/*}"
        else
            remove "$environment"
        fi || return
    done
}

# Builds that nobody finished, as after a restore from backup, and caches that no build has used for a day.
tidy_environments() {
    for project in environments/*; do
        [ -d "$project" ] || continue
        for build in $(find "$project" -mindepth 1 -maxdepth 1 -name '????????????????????????' -mtime +6); do
            [ -f "$build/folders" ] || remove "$build"
        done
        [ -z "$(find "$project" -prune -mtime +0)" ] || { prune_cache "$project" && touch "$project"; }
    done
}
