"""Runs one job's calls on the cluster, as `jcs_runner.py`. It may import only the standard library and cloudpickle.

A result or an error is a file in the job's output: one line of JSON, then a pickle.
"""

import json
import linecache
import os
import pickle
import struct
import sys
import traceback
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import cloudpickle  # type: ignore[import-untyped, unused-ignore]

RESULT, ERROR, DRAFT = "jcs-result.pickle", "jcs-error.pickle", "jcs-draft."
RAISED = 1  # The exit code of a job that has written ERROR.
OFFSET = struct.Struct("<Q")  # Of a job's arguments in the file `arguments`.


def main(python: str) -> int:
    # Read now, since the function may change its variables or fork.
    output, rank, pid = Path(os.environ["JCS_OUTPUT"]), os.environ.get("JCS_NODE_RANK", "0"), os.getpid()
    draft, step = output / f"{DRAFT}{rank}", "loading the function and its arguments"
    try:
        function, calls, names = _load()
        # With these names, plain pickle and multiprocessing find the caller's definitions, as they do in its script.
        vars(sys.modules["__main__"]).update(names)
        step = ""
        results = [function(*arguments) for arguments in calls]
        step = "pickling the result"
        if rank == "0" and os.getpid() == pid:
            with draft.open("wb") as file:
                file.write(_line({"python": python}))
                cloudpickle.dump(results, file)
            draft.replace(output / RESULT)
    except BaseException as error:
        if os.getpid() != pid:
            raise
        header = {"python": python, "rank": int(rank), "step": step, **_describe(error)}
        with suppress(OSError, ValueError):  # The function may have closed the stream.
            print(header["traceback"], end="", file=sys.stderr, flush=True)
        draft.write_bytes(_line(header) + _pickled(error))
        # The first rank to fail has the cause. The others often fail only because they lost it.
        if not (output / ERROR).exists():
            draft.replace(output / ERROR)
        return RAISED
    return 0


def find_in_main(name: str) -> Any:
    if name.startswith("__") or name not in (names := _load()[2]):
        raise AttributeError(f"The caller's {name!r} did not travel with the function.")
    return names[name]


@cache
def _load() -> tuple[Any, list[tuple[Any, ...]], dict[str, Any]]:
    """The function, this job's arguments, and what they use of the caller's `__main__`."""
    folder = Path(os.environ["JCS_INPUT_JCS_CALLS"])
    for name, lines in json.loads((folder / "sources.json").read_bytes()).items():
        linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
    with (folder / "offsets").open("rb") as file:
        file.seek(int(os.environ.get("JCS_SWEEP_INDEX", 0)) * OFFSET.size)
        (offset,) = OFFSET.unpack(file.read(OFFSET.size))
    with (folder / "function").open("rb") as file:
        function, names = _unpickle(file)
    with (folder / "arguments").open("rb") as file:
        file.seek(offset)
        calls, more_names = _unpickle(file)
    return function, calls, more_names | names


def _unpickle(file: IO[bytes]) -> tuple[Any, dict[str, Any]]:
    unpickler = pickle.Unpickler(file)
    return unpickler.load(), unpickler.load()


def _describe(error: BaseException) -> dict[str, Any]:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    return {
        "summary": "".join(traceback.format_exception_only(error)).strip(),
        "traceback": "".join(traceback.format_exception(type(error), error, frames)),
    }


def _pickled(error: BaseException) -> bytes:
    """A pickle that gives this exception back, or nothing."""
    for candidate in (error, _WithoutInit(error)) if isinstance(error, Exception) else ():
        with suppress(Exception):
            data: bytes = cloudpickle.dumps(candidate)
            copy = pickle.loads(data)
            # Unpickling passes `args` to `__init__`, which garbles a message that `__init__` builds.
            if type(copy) is type(error) and (candidate is not error or str(copy) == str(error)):
                return data
    return b""


class _WithoutInit:
    """Pickles as an exception that is rebuilt without a call of its `__init__`."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        # A local function is pickled by value. The caller has no module named like this one.
        def rebuild(kind: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
            error = kind.__new__(kind)
            error.args = args
            vars(error).update(attributes)
            return error

        return rebuild, (type(self._error), self._error.args, vars(self._error))


def _line(header: dict[str, Any]) -> bytes:
    return json.dumps(header).encode() + b"\n"
