"""What a folder on this machine holds."""

import errno
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from jcs_client import git, hashing, windows
from jcs_client.errors import BadInput, local_errors
from jcs_client.ignoring import DRAFT_PREFIX, IGNORE_FILE, Ignored
from jcs_client.progress import Counter, OnProgress
from jcs_common.errors import UserError, shown
from jcs_common.formats.entries import MAX_PATH_BYTES, NOT_A_FILE, Entry, Kind, bad_entry, clean_path
from jcs_common.formats.manifest import Manifest

_FOLLOW_LINKS = (
    " To upload what links lead to, pass --follow-links to `jcs package push`, or add follow_links: true to the input,"
    " as in {path: PATH, follow_links: true}."
)


@dataclass(frozen=True)
class LocalPackage:
    root: Path
    manifest: Manifest

    def hash(self, on_progress: OnProgress | None = None) -> str:
        """Reads the files, and returns the digest of the whole."""
        with local_errors():
            hashing.add_hashes(self.root, self.manifest, Counter(on_progress, "reading", self.manifest.size))
            return self.manifest.digest()


def scan(path: Path, max_files: int, *, by_git: bool = False, follow_links: bool = False) -> LocalPackage:
    """A folder, or one file as a folder that holds it. This checks its shape, and reads no content."""
    with local_errors():
        manifest = Manifest(max_files)
        is_folder = stat.S_ISDIR((found := path.stat()).st_mode)
        root = path if is_folder else path.parent
        modes = git.special_modes(root) if windows.IS_HOST else None
        try:
            for entry in _walk(root, by_git, follow_links) if is_folder else [_entry(root, path.name, found)]:
                manifest.add(entry if modes is None else _with_mode(root, entry, modes.get(entry.path)))
            manifest.check_links()
        except UserError as refusal:
            advice = _FOLLOW_LINKS if str(refusal).endswith("outside the folder.") else ""
            advice += f" To leave something out, list it in {root / IGNORE_FILE}." if is_folder else ""
            raise BadInput(f"{refusal}{advice}") from None
        if by_git and not manifest.file_count and any(child.name != ".git" for child in root.iterdir()):
            raise BadInput(f"{root} holds no file that is not ignored. To upload it anyway, give it as a plain path.")
        return LocalPackage(root, manifest)


def _walk(root: Path, by_git: bool, follow_links: bool) -> Iterator[Entry]:
    ignored, top = Ignored(root), os.fspath(root)
    # Each folder, with git's listing of it if that is known, and the real folders of the links that led to it.
    folders: list[tuple[str, git.Listing | None, tuple[Path, ...]]] = [("", None, ())]
    while folders:
        folder, listing, link_folders = folders.pop()
        if by_git and listing is None:
            listing = git.listing(root / folder)
        for name in os.listdir(root / folder) if listing is None else listing:
            path = folder + name
            on_disk = f"{top}/{path}"
            if by_git and name == ".git":
                continue
            try:
                found = os.lstat(on_disk)
            except FileNotFoundError:  # Git also lists tracked files that have been deleted.
                if _is_out_of_reach(on_disk) and not ignored.covers(path, False):
                    raise bad_entry(
                        path, "has a longer path than Windows allows, until long paths are enabled"
                    ) from None
                continue
            is_link = windows.is_link(found)
            is_followed = follow_links and is_link
            is_folder = os.path.isdir(on_disk) if is_followed else stat.S_ISDIR(found.st_mode) and not is_link
            if ignored.covers(path, is_folder) or (is_folder and name.startswith(DRAFT_PREFIX)):
                continue
            yield _entry(root, path, _target_of(root, path) if is_followed else found)
            if is_folder and is_followed:
                folders.append((f"{path}/", None, _after_link(root, path, link_folders)))
            elif is_folder:
                folders.append((f"{path}/", listing[name] if listing else None, link_folders))


def _is_out_of_reach(path: str) -> bool:
    """Windows lists a file whose path is too long, and then says that it does not exist."""
    folder, name = os.path.split(os.path.abspath(path))
    is_long = windows.IS_HOST and len(folder) + 1 + len(name) >= windows.MAX_PATH
    return is_long and os.path.isdir(folder) and name in os.listdir(folder)


def _target_of(root: Path, link: str) -> os.stat_result:
    try:
        return (root / link).stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise bad_entry(link, "is a link in a loop") from None
        flaw = "does not exist" if error.errno in (errno.ENOENT, errno.ENOTDIR) else f"cannot be read: {error.strerror}"
        raise bad_entry(link, f"is a link to {shown(os.readlink(root / link), 300)}, which {flaw}") from None


def _after_link(root: Path, link: str, link_folders: tuple[Path, ...]) -> tuple[Path, ...]:
    """`link_folders` plus the link's own folder.

    A target that contains any link that led here is refused, since the walk would never end.
    """
    link_folders, target = (*link_folders, (root / link).parent.resolve()), (root / link).resolve()
    if any(each.is_relative_to(target) for each in link_folders):
        raise bad_entry(link, f"is a link in a loop: it leads back to {shown(target, 300)}")
    return link_folders


def _entry(root: Path, path: str, found: os.stat_result) -> Entry:
    path = clean_path(path)
    if windows.is_link(found):
        return Entry(path, Kind.LINK, target=windows.read_link(root / path))
    if stat.S_ISDIR(found.st_mode):
        return Entry(path, Kind.FOLDER)
    if not stat.S_ISREG(found.st_mode):
        raise bad_entry(path, NOT_A_FILE)
    return Entry(path, Kind.EXECUTABLE if found.st_mode & stat.S_IXUSR else Kind.FILE, found.st_size)


def _with_mode(root: Path, entry: Entry, git_mode: str | None) -> Entry:
    """Windows has no run bits, so they come from git's index, else from a `#!` line.

    Git checks a link out as a plain file there, which holds its target.
    """
    if not entry.has_content:
        return entry
    if git_mode == git.EXECUTABLE_MODE:
        return entry._replace(kind=Kind.EXECUTABLE)
    with open(f"{root}/{entry.path}", "rb", buffering=0) as file:
        if git_mode == git.LINK_MODE and entry.size <= MAX_PATH_BYTES:
            return Entry(entry.path, Kind.LINK, target=file.read().decode(errors="surrogateescape"))
        return entry._replace(kind=Kind.EXECUTABLE if file.read(2) == b"#!" else Kind.FILE)
