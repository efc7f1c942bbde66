"""What to write instead, when a job's Python or its packages differ from the caller's."""

import importlib.util
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import Any

from jcs_client.functions.modules import is_own
from jcs_client.functions.pickling import PYTHON, VERSION


def for_mismatch(found: str, fields: Mapping[str, Any]) -> str:
    """`found` is like `cpython 3.8`."""
    if fields.get("conda"):
        change = f"Put python={VERSION} in the conda file"
    elif fields.get("python"):
        change = f'Put "version": "{VERSION}" in the executor\'s `python`'
    elif fields.get("image"):
        change = f'Use an image with Python {VERSION}, write Executor(python={{"version": "{VERSION}"}})'
    else:
        change = f'Write Executor(python={{"version": "{VERSION}"}})'
    theirs, ours = (each.replace("cpython", "Python") for each in (found, PYTHON))
    return f"The job has {theirs}, but this program runs on {ours}. {change}, or run this program on {theirs}."


def for_missing_module(name: str, fields: Mapping[str, Any]) -> str:
    top = name.partition(".")[0]
    if _is_callers_own(top):
        return (
            f"{name!r} is your own module, and did not travel to the cluster. Import it here before you submit, and"
            " check that no .jcsignore covers it."
        )
    requirement = _requirement(top)
    if fields.get("conda"):
        return f"{name!r} is not installed on the cluster. Add {requirement} to the conda file."
    example = f'Executor(python={{"requirements": ["{requirement}"]}})'
    return f"{name!r} is not installed on the cluster. Add it to `python`, as in {example}."


def _is_callers_own(top: str) -> bool:
    with suppress(ImportError, ValueError):
        if (
            top not in sys.stdlib_module_names
            and not top.startswith("jcs_")
            and (spec := importlib.util.find_spec(top))
        ):
            return any(map(is_own, [spec.origin] if spec.origin else spec.submodule_search_locations or ()))
    return False


@cache
def _requirement(top: str) -> str:
    """The distribution that has this module here, with its version: `sklearn` is scikit-learn."""
    names = set(metadata.packages_distributions().get(top, ()))
    return f"{(name := names.pop())}=={metadata.version(name).partition('+')[0]}" if len(names) == 1 else top
