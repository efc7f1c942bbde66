"""A function's job starts here, as `jcs_start.py`. Python 3.6 must be able to run this file, to report a mismatch."""

import importlib
import json
import os
import sys


def _start() -> None:
    sys.path.insert(0, os.path.dirname(os.path.abspath(__file__)))
    with open(os.path.join(os.environ["JCS_INPUT_JCS_CALLS"], "python")) as file:
        wanted = file.read()
    found = f"{sys.implementation.name} {sys.version_info[0]}.{sys.version_info[1]}"
    if found != wanted:
        with open(os.path.join(os.environ["JCS_OUTPUT"], "jcs-error.pickle"), "w") as file:
            file.write(json.dumps({"python": found}) + "\n")
        sys.exit(f"The function was pickled by {wanted}, but {sys.executable} is {found}.")
    sys.exit(importlib.import_module("jcs_runner").main(found))


if __name__ == "__main__":
    _start()
elif __name__ == "__mp_main__":
    # A worker that multiprocessing has spawned looks in this module for what the caller's script defined.
    globals()["__getattr__"] = importlib.import_module("jcs_runner").find_in_main
