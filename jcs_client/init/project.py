"""The files of a project that a job would get."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from jcs_client import git
from jcs_client.ignoring import Ignored
from jcs_common.errors import UserError
from jcs_common.formats import documents

_DEPTH = 3  # As far as src/package/train.py.
_MOST_READ = 1 << 20
_NOT_OWN_CODE = frozenset(
    {"build", "data", "datasets", "dist", "doc", "docs", "node_modules", "test", "tests", "third_party", "vendor"}
)


class Project:
    def __init__(self, folder: Path) -> None:
        self.folder, self.by_git = folder, git.is_installed()
        self.environments: list[str] = []  # Virtual or conda environments that nothing ignores.
        self._ignored = Ignored(folder)
        self.paths = frozenset(self._walk("", git.listing(folder) if self.by_git else None))  # A folder's ends in '/'.

    def text(self, path: str) -> str:
        """Empty for a file that cannot be read as text: a guess can do without it."""
        with suppress(OSError, UserError), open(self.folder / path, "rb") as file:
            return documents.decode(file.read(_MOST_READ))
        return ""

    def has_module(self, name: str, folder: str = "") -> bool:
        return f"{folder}{name}.py" in self.paths or f"{folder}{name}/" in self.paths

    def _walk(self, prefix: str, listing: git.Listing | None) -> Iterator[str]:
        names: list[str] = []
        with suppress(OSError):
            names = os.listdir(self.folder / prefix) if listing is None else list(listing)
        for name in names:
            is_folder = os.path.isdir(on_disk := self.folder / (path := prefix + name))
            if self._ignored.covers(path, is_folder):
                continue
            if not is_folder:
                yield from [path] if os.path.isfile(on_disk) else []
            elif any(os.path.exists(on_disk / mark) for mark in ("pyvenv.cfg", "conda-meta")):
                self.environments.append(path)
            else:
                yield f"{path}/"
                if path.count("/") + 1 < _DEPTH and name not in _NOT_OWN_CODE and not name.startswith("."):
                    yield from self._walk(f"{path}/", listing and listing[name])
