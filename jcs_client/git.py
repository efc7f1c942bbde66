"""What git says about a folder: the files that belong to it, and their commit."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from jcs_client.errors import BadInput, local_errors

# A folder's entries, each with the entries below it. None means that git must be asked again if the entry turns out to
# be a folder: a submodule, a nested repository or the target of a link.
Listing = dict[str, "Listing | None"]

EXECUTABLE_MODE, LINK_MODE = "100755", "120000"
_LINK_AND_SUBMODULE_MODES = (LINK_MODE, "160000")
# A git hook sets these, and they would point every folder at the hook's repository.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")


def is_installed() -> bool:
    return shutil.which("git") is not None


def listing(folder: Path) -> Listing:
    """Tracked files, even deleted ones, and untracked files that are not ignored."""
    if not _is_in_repository(folder):
        return _listing_without_repository(folder)
    found = _untracked(folder)
    for row in _output(folder, "ls-files", "-z", "--stage").split("\0")[:-1]:
        about, _, path = row.partition("\t")
        if path == "./":  # The folder is a submodule that is not checked out.
            return _listing_without_repository(folder)
        _add(found, path, None if about.startswith(_LINK_AND_SUBMODULE_MODES) else {})
    return found


def special_modes(folder: Path) -> dict[str, str]:
    """The tracked files that the index has as executable or as links, with that mode. Empty if git cannot tell."""
    if not is_installed():
        return {}
    rows = os.fsdecode(_run(folder, "ls-files", "-z", "--stage", "--recurse-submodules").stdout).split("\0")
    return {row.partition("\t")[2]: row[:6] for row in rows if row.startswith((EXECUTABLE_MODE, LINK_MODE))}


def source(path: Path) -> dict[str, Any] | None:
    """A task's `source`. Only changes under `path` make it dirty, since the rest is not uploaded."""
    folder, pathspec = (path, ".") if path.is_dir() else (path.parent, f":(literal){path.name}")
    if not _is_in_repository(folder):
        return None
    commit = _run(folder, "rev-parse", "--quiet", "--verify", "HEAD").stdout
    branch = _run(folder, "symbolic-ref", "--quiet", "HEAD").stdout
    everything = ["--untracked-files=normal", "--ignore-submodules=none"]
    return {
        "commit": commit.decode().strip() or None,
        "branch": branch.decode(errors="replace").strip().removeprefix("refs/heads/") or None,
        "dirty": bool(_output(folder, "status", "--porcelain", *everything, "--", pathspec)),
    }


def _is_in_repository(folder: Path) -> bool:
    """Whether a repository covers the folder.

    A folder that its repository ignores does not count, like a project in a home that tracks only dotfiles.
    """
    done = _run(folder, "rev-parse", "--is-inside-work-tree", "--show-prefix")
    if b"fatal: not a git repository" in done.stderr:
        return False
    is_inside, _, prefix = _checked(folder, done).removesuffix("\n").partition("\n")
    if is_inside != "true":
        raise BadInput(f"{folder} holds git's own data. Name a folder with checked-out files.")
    if not prefix:
        return True
    # Asked from the top and without the last '/', so that `data/*` does not count as ignoring `data` itself.
    top = "../" * prefix.count("/")
    return _run(folder, "-C", top, "check-ignore", "--quiet", f"./{prefix[:-1]}").returncode != 0


def _listing_without_repository(folder: Path) -> Listing:
    """An empty repository elsewhere lets git read the folder's .gitignore files."""
    with local_errors(), tempfile.TemporaryDirectory() as scratch:
        _output(Path(scratch), "init", "--quiet", "--bare", "--template=")
        return _untracked(folder, f"--git-dir={scratch}", "--work-tree=.")


def _untracked(folder: Path, *options: str) -> Listing:
    done = _run(folder, *options, "ls-files", "-z", "--others", "--exclude-standard")
    # Git only warns of a folder that it cannot read, and leaves its files out.
    if b"could not open directory" in done.stderr:
        raise _failure(folder, done)
    found: Listing = {}
    for path in _checked(folder, done).split("\0")[:-1]:
        _add(found, path.removesuffix("/"), None)
    return found


def _add(found: Listing, path: str, below: Listing | None) -> None:
    *folders, name = path.split("/")
    for folder in folders:
        # A tracked folder may have become a link since, which git lists as untracked.
        if (inner := found.setdefault(folder, {})) is None:
            return
        found = inner
    found.setdefault(name, below)


def _output(folder: Path, *arguments: str) -> str:
    return _checked(folder, _run(folder, *arguments))


def _checked(folder: Path, done: subprocess.CompletedProcess[bytes]) -> str:
    if done.returncode:
        raise _failure(folder, done)
    return os.fsdecode(done.stdout)


def _failure(folder: Path, done: subprocess.CompletedProcess[bytes]) -> BadInput:
    """An error that quotes git, whose message says what to do, as for a repository that belongs to another user."""
    return BadInput(f"git cannot read {folder}: {' '.join(done.stderr.decode(errors='replace').split())}")


def _run(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    if not (program := shutil.which("git")):
        raise BadInput(
            f"git is not installed, and is needed to choose the files of {folder}. Install it, or upload the folder"
            " as a plain path, with a .jcsignore."
        )
    env = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    env |= {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0"}
    with local_errors():
        return subprocess.run([program, *arguments], cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True)
