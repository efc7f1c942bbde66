# shellcheck shell=sh disable=SC2154,SC1090
# A job sources this to make its environment active. The variables come before this text.

if [ "$(uname -m)" != "$jcs_built_for" ] || { [ -L "$jcs_prefix/bin/python" ] && [ ! -x "$jcs_prefix/bin/python" ]; }; then
    echo "jcs: the environment was built on $jcs_built_for with $(readlink "$jcs_prefix/bin/python")," \
        "and cannot run on $(uname -n), which has another processor or lacks that Python." \
        "If the cluster's nodes differ from where its shell runs, an operator can set build_on: job." >&2
    return 1
fi
unset PYTHONHOME
export PATH="$jcs_prefix/bin:$PATH" PYTHONNOUSERSITE=1 JCS_ENVIRONMENT="$jcs_prefix"
# `uv run` then uses the environment as it is.
export UV_PROJECT_ENVIRONMENT="$jcs_prefix" UV_NO_SYNC=1
if [ -d "$jcs_prefix/conda-meta" ]; then
    unset VIRTUAL_ENV
    export CONDA_PREFIX="$jcs_prefix"
    for jcs_script in "$jcs_prefix"/etc/conda/activate.d/*.sh; do [ ! -f "$jcs_script" ] || . "$jcs_script"; done
else
    export VIRTUAL_ENV="$jcs_prefix"
fi
return 0
