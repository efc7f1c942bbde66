"""Chooses the caller's own modules, and lays them out beside the runner and cloudpickle."""

import json
import os
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle  # type: ignore[import-untyped, unused-ignore]

from jcs_client import git
from jcs_client.errors import BadInput
from jcs_client.ignoring import IGNORE_FILE, Ignored

START = "jcs_start.py"
MAX_SIZE = 256 << 20
# The script itself travels by value. The rest belong to this machine, to JCS or to a debugger.
_STAYING = {"__main__", "__mp_main__", "sitecustomize", "usercustomize", "cloudpickle", "jcs_client", "jcs_common"}
_DEBUGGERS = ("pydev", "_pydev", "debugpy")

Files = dict[str, Path]  # By their path in the package.


def own_files(modules: Mapping[str, object]) -> Files:
    """The files of those modules that are not installed. A package goes whole; a namespace package, part by part."""
    imported = {name: file for name, module in modules.items() if (file := _own_file(name, module))}
    files: Files = {}
    for name, file in imported.items():
        parts = name.split(".")
        if any(".".join(parts[:end]) in imported for end in range(1, len(parts))):
            continue
        if file.name.startswith("__init__."):
            inside = [each for other, each in imported.items() if f"{other}.".startswith(f"{name}.")]
            files |= {"/".join([*parts, path]): file.parent / path for path in _package_paths(file.parent, inside)}
        elif not Ignored(file.parent).covers(file.name, False):
            files["/".join(parts) + "".join(file.suffixes)] = file
    _check_size(files)
    return files


def is_own(file: str) -> bool:
    """Whether a file is outside site-packages and the standard library."""
    path = os.path.normcase(os.path.abspath(file))
    return not path.startswith(_python_folders()) and {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))


def write_modules(folder: Path, files: Files) -> None:
    here = Path(__file__).parent
    ours = {f"cloudpickle/{file.name}": file for file in Path(cloudpickle.__file__).parent.glob("*.py")}
    for path, file in (files | ours | {START: here / "start.py", "jcs_runner.py": here / "runner.py"}).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / path)
    # A package often asks importlib.metadata for its own version as it is imported.
    for installed in _editable_installs(files):
        info = folder / f"{installed.name.replace('-', '_')}-{installed.version}.dist-info"
        info.mkdir(exist_ok=True)
        for name in ("METADATA", "entry_points.txt"):
            (info / name).write_bytes((installed.read_text(name) or "").encode())


def _own_file(name: str, module: object) -> Path | None:
    if not issubclass(type(module), ModuleType) or name.partition(".")[0] in _STAYING or name.startswith(_DEBUGGERS):
        return None
    # Any ordinary attribute access would make a lazy module import itself.
    attributes: dict[str, Any] = object.__getattribute__(module, "__dict__")
    file = attributes.get("__file__")
    is_module = isinstance(file, str) and attributes.get("__name__") == name
    return Path(os.path.abspath(str(file))) if is_module and is_own(str(file)) and os.path.isfile(str(file)) else None


@cache
def _python_folders() -> tuple[str, ...]:
    base = {"base": sys.base_prefix, "platbase": sys.base_exec_prefix}
    folders = [sysconfig.get_path(name, vars=base) for name in ("stdlib", "platstdlib")]
    folders += [os.path.dirname(os.__file__), os.path.join(sys.base_prefix, "DLLs")]
    spellings = (each for folder in folders for each in (folder, os.path.realpath(folder)))
    return tuple(os.path.normcase(os.path.join(each, "")) for each in spellings)


def _package_paths(root: Path, imported: list[Path]) -> set[str]:
    """What git does not ignore, and what is imported even so, such as a built extension. `.jcsignore` wins."""
    ignored = Ignored(root)
    paths = {file.relative_to(root).as_posix() for file in imported if file.is_relative_to(root)}
    return {path for path in paths if not ignored.covers(path, False)} | set(_walk(root, "", None, ignored, ()))


def _walk(
    folder: Path, prefix: str, listing: git.Listing | None, ignored: Ignored, above: tuple[Path, ...]
) -> Iterator[str]:
    if (real := folder.resolve()) in above or (folder / "pyvenv.cfg").exists():
        return
    if listing is None:
        listing = git.listing(real) if shutil.which("git") else dict.fromkeys(os.listdir(folder))
    for name, below in listing.items():
        is_folder = (path := folder / name).is_dir()
        if name.startswith(".") or name == "__pycache__" or ignored.covers(prefix + name, is_folder):
            continue
        if is_folder:
            yield from _walk(path, f"{prefix}{name}/", below, ignored, (*above, real))
        elif path.is_file():
            yield prefix + name


def _check_size(files: Files) -> None:
    sizes = {file: file.stat().st_size for file in files.values()}
    if (total := sum(sizes.values())) > MAX_SIZE:
        raise BadInput(
            f"Your imported modules and their data take {total >> 20:,} MiB, and at most {MAX_SIZE >> 20} MiB travel"
            f" with a function. The largest file is {max(sizes, key=sizes.__getitem__)}. List what may stay in a"
            f" {IGNORE_FILE} in its package's top folder, and give large data as `inputs`."
        )


def _editable_installs(files: Files) -> Iterator[metadata.Distribution]:
    folders = {parent.as_uri() for folder in {file.parent for file in files.values()} for parent in folder.parents}
    folders |= {file.parent.as_uri() for file in files.values()}
    for installed in metadata.distributions() if files else ():
        with suppress(ValueError, LookupError):
            origin = json.loads(installed.read_text("direct_url.json") or "{}")
            if origin["dir_info"]["editable"] and origin["url"].rstrip("/") in folders:
                yield installed
