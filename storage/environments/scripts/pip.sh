#!/bin/sh
case ${1-} in list | freeze | show | check | tree) exec "${0%/*}/uv" --no-cache --quiet pip "$@" --python "${0%/*}/python" ;; esac
echo "jcs: this environment is shared and read-only. Add the package to the job's requirements instead." >&2
exit 1
