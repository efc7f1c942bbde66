# shellcheck shell=sh disable=SC2154,SC2086,SC2016
# Builds an environment at its final path, as a job would run: in its image, after the cluster's setup.
# The variables come before this text. $folder/source holds the recipe's files, and the environment goes to $folder/data.

data=$folder/data
prefix=$data/env
machine=$(uname -m)
cd "$folder/source" && rm -f ../needs || exit

say() { echo "jcs: $*"; }

# Ends this run. JCS brings the program, and runs the build again.
ask_for() {
    echo "$1 $machine" >"$folder/needs"
    exit 1
}

find_uv() {
    for uv in "$tools/uv-$uv_version-$machine/uv" "$tools/static-uv-$uv_version-$machine/uv"; do
        ! "$uv" --version >/dev/null 2>&1 || return 0
    done
    ask_for static-uv
}

# Takes the prefix to make. Packages are unpacked in a private folder, and moved to the shared one when they are whole,
# because the file system may have no locks.
conda_create() {
    programs=$tools/micromamba-$machine
    [ -x "$programs/micromamba" ] && [ -f "$programs/cacert.pem" ] || ask_for micromamba
    [ -n "$has_certificates" ] || export MAMBA_SSL_VERIFY="$programs/cacert.pem"
    mkdir -p "$folder/packages" "$cache/conda" || exit
    # micromamba would list the environment in the account's own ~/.conda.
    for settings in .netrc .condarc .mambarc .mamba; do
        [ ! -e "$HOME/$settings" ] || ln -sf "$HOME/$settings" "$folder/packages/"
    done
    # The node that builds often has no GPU, and conda would then choose builds without CUDA.
    CONDA_OVERRIDE_CUDA=${CONDA_OVERRIDE_CUDA-$cuda_version} CONDA_PKGS_DIRS=$folder/packages,$cache/conda \
        HOME=$folder/packages MAMBA_USE_LOCKFILES=false MAMBA_EXTRACT_THREADS=${MAMBA_EXTRACT_THREADS:-4} \
        "$programs/micromamba" create --yes --root-prefix "$folder/packages" --prefix "$1" --file .jcs/environment.yml ||
        exit
    find "$folder/packages" -name repodata_record.json | while IFS= read -r record; do
        package=${record%/info/*}
        shared=$cache/conda/${package#"$folder/packages/"}
        [ -e "$shared" ] || { mkdir -p "${shared%/*}" && mv "$package" "${shared%/*}/"; }
    done
}

make_virtual_environment() {
    if python=$("$uv" python find --system --no-project --no-config "$python_request" 2>/dev/null); then
        say "Using $python"
    else
        # The search also fails on a variable that uv cannot read.
        "$uv" cache dir --no-config >/dev/null || exit
        say "No Python $python_request is installed here, so it comes from conda's channel"
        conda_create "$data/python"
        python=$data/python/bin/python3
    fi
    "$uv" venv --quiet --no-project --python "$python" "$prefix" || exit
}

# What an image's own Python has installed stays importable, after the environment's packages.
show_images_packages() {
    version=$("$prefix/bin/python" -c 'import sys; print(sys.version_info[:2])') || exit
    for packages in "$prefix"/lib/python*/site-packages; do
        python3 -c 'import site, sys
for each in site.getsitepackages() if str(sys.version_info[:2]) == sys.argv[1] else []:
    print("import site; site.addsitedir(%r)" % each)' "$version" >"$packages/~image.pth" 2>/dev/null
    done
    return 0
}

# uv cannot keep its cache on a file system without locks. The environment then gets copies of its packages.
move_cache_if_no_locks() {
    try='import fcntl, sys; fcntl.flock(open(sys.argv[1], "w"), fcntl.LOCK_EX)'
    [ -x "$prefix/bin/python" ] && ! "$prefix/bin/python" -I -c "$try" .jcs/lock 2>/dev/null || return 0
    say "The workdir has no file locks, so packages are unpacked in a temporary folder, and are not shared"
    UV_CACHE_DIR=$(mktemp -d) UV_LINK_MODE=copy || exit
    trap 'rm -rf "$UV_CACHE_DIR"' EXIT
    trap 'exit 143' TERM
}

pip_install() { "$uv" pip install --python "$prefix/bin/python" "$@"; }

install_project() {
    set -- --project "$project" --python "$prefix/bin/python" --locked --no-editable $project_options
    if [ -z "$index" ]; then
        "$uv" sync "$@" $again || return
    else
        # A lock file names the public index, and uv takes it for outdated if told of another. Its hashes bind a mirror.
        "$uv" export "$@" --quiet --emit-index-url --emit-find-links --output-file .jcs/locked.txt || return
        (cd "$project_root" && pip_install --no-deps --default-index "$index" -r "$folder/source/.jcs/locked.txt" $again) ||
            return
    fi
    [ ! -d .jcs/own ] || pip_install --quiet --no-deps .jcs/own/*.whl
}

install_packages() {
    if [ -n "$project" ]; then
        install_project
    elif [ -s .jcs/requirements.txt ]; then
        [ ! -s .jcs/constraints.txt ] || set -- -c .jcs/constraints.txt
        pip_install ${index:+--default-index "$index"} -r .jcs/requirements.txt "$@" $again
    fi
}

# Keeps a copy of the installer's output, and its exit status, which a pipe would lose.
try_to_install() {
    { install_packages 2>&1; echo $? >.jcs/status; } | tee .jcs/output
    read -r status <.jcs/status || exit
}

# A site's purge takes single files from uv's cache, and uv would install what is left of such a package.
damaged_packages() {
    [ ! -x "$prefix/bin/python" ] || "$prefix/bin/python" -I -c 'import csv, glob, os, sys
for record in glob.glob(glob.escape(sys.prefix) + "/lib/python*/site-packages/*.dist-info/RECORD"):
    info = os.path.dirname(record)
    if os.path.exists(info + "/INSTALLER") and open(info + "/INSTALLER").read().strip() == "uv":
        paths = (row[0] for row in csv.reader(open(record, encoding="utf-8")) if row and not row[0].endswith(".pyc"))
        if not all(os.path.lexists(os.path.join(info, "..", path)) for path in paths):
            print(os.path.basename(info).split("-")[0])'
}

install_whole_packages() {
    again=
    try_to_install
    if [ "$status" = 0 ]; then
        damaged=$(damaged_packages)
        [ -n "$damaged" ] || return 0
    else
        damaged=
        grep -q 'Failed to install' .jcs/output && grep -Eq 'os error 2|[Mm]issing|not found' .jcs/output || exit "$status"
    fi
    say "Files are missing from the cache of packages, so those are fetched again"
    "$uv" cache clean --force --quiet $damaged
    again=--reinstall
    try_to_install
    [ "$status" = 0 ] || exit "$status"
}

# The environment has no pip, so the name would lead to one that installs somewhere else.
add_commands() {
    [ -e "$prefix/bin/uv" ] || ln "$uv" "$prefix/bin/uv" 2>/dev/null || cp "$uv" "$prefix/bin/uv" || exit
    for name in pip pip3; do
        [ -e "$prefix/bin/$name" ] || { cp .jcs/pip "$prefix/bin/$name" && chmod +x "$prefix/bin/$name"; } || exit
    done
}

has_certificates=${SSL_CERT_FILE-}
for bundle in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/ca-bundle.pem; do
    [ ! -s $bundle ] || has_certificates=yes
done
[ -z "$has_certificates" ] || export UV_SYSTEM_CERTS="${UV_SYSTEM_CERTS:-1}"
# An index that the job's files name wins over these.
index=${UV_DEFAULT_INDEX:-${UV_INDEX_URL:-${PIP_INDEX_URL:-$index}}}
[ -z "$names_index" ] || index=
[ -z "${PIP_EXTRA_INDEX_URL-}" ] || [ -n "$project" ] || export UV_INDEX="${UV_INDEX:-$PIP_EXTRA_INDEX_URL}"
unset UV_DEFAULT_INDEX UV_INDEX_URL VIRTUAL_ENV CONDA_PREFIX PYTHONHOME UV_PYTHON UV_SYSTEM_PYTHON
export UV_CACHE_DIR="$cache/uv" UV_LINK_MODE=hardlink UV_PROJECT_ENVIRONMENT="$prefix" UV_PYTHON_DOWNLOADS=never
export NO_COLOR=1 UV_NO_PROGRESS=1 UV_NO_WRAP=1
# Jobs cannot write bytecode into the environment, and would compile every module at each start.
export UV_COMPILE_BYTECODE="${UV_COMPILE_BYTECODE:-1}"
# A login node has many cores, and allows each user few processes.
export UV_CONCURRENT_BUILDS="${UV_CONCURRENT_BUILDS:-2}"
[ "$(nproc 2>/dev/null || echo 1)" -le 8 ] || export UV_CONCURRENT_INSTALLS="${UV_CONCURRENT_INSTALLS:-8}"
# Requirements files are written for pip, which takes the best version from all the indexes. uv's own settings
# count on its rule, by which the public index cannot outbid a private one.
if [ -z "$uv_indexes" ] && { [ -z "$project" ] || [ -n "$index" ]; }; then
    export UV_INDEX_STRATEGY="${UV_INDEX_STRATEGY:-unsafe-best-match}"
fi

# The installer would send the name itself. Only here is it known whether the cluster's setup gives a value.
for variable in $named_variables; do
    printenv "$variable" >/dev/null || say "The requirements name \${$variable}. Add it to the job's secrets or env"
done
find_uv
# uv would trust its copy of an index's pages for ten minutes, and miss a package that was just published.
rm -f "$cache"/uv/simple-v*/*/*.rkyv "$cache"/uv/simple-v*/*/*/*.rkyv
mkdir -p "$data" || exit
if [ -n "$is_conda" ]; then conda_create "$prefix"; else make_virtual_environment; fi
move_cache_if_no_locks
install_whole_packages
[ ! -x "$prefix/bin/python" ] || add_commands
{
    echo "platform $(describe_platform)"
    for record in "$prefix"/conda-meta/*.json; do
        [ ! -f "$record" ] || { record=${record##*/} && record=${record%-*} && echo "package ${record%-*} ${record##*-}"; }
    done
    if [ -x "$prefix/bin/python" ]; then
        "$uv" pip list --quiet --python "$prefix/bin/python" --format=freeze | sed -n 's/^\(.*\)==/package \1 /p'
        "$prefix/bin/python" -I -c 'import sys; print("package python %d.%d.%d" % sys.version_info[:3])'
    fi
} >"$folder/result" || exit
# These say where each package came from.
[ -z "$has_secret_urls" ] || rm -f "$data"/*/conda-meta/* "$prefix"/lib/python*/site-packages/*.dist-info/direct_url.json
[ -z "$in_image" ] || [ -n "$is_conda" ] || show_images_packages
{ echo "jcs_built_for=$machine" && cat .jcs/activate; } >"$data/activate"
