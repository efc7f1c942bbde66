"""Refuses a pull whose names this machine cannot hold, before anything is written."""

import sys
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from jcs_client import windows
from jcs_client.errors import BadInput
from jcs_client.ignoring import DRAFT_PREFIX, IGNORE_FILE
from jcs_common.errors import shown
from jcs_common.formats.entries import Entry


def check(entries: Iterable[Entry], target: Path) -> None:
    """`entries` come in a manifest's order."""
    for flaw in _flaws(entries, target):
        raise BadInput(f"{flaw} To pull the rest, list it in {target / IGNORE_FILE}.")


def _flaws(entries: Iterable[Entry], target: Path) -> Iterator[str]:
    # By folder, the first spelling of each folded name. Only the folders above the current entry are kept.
    seen: dict[str, dict[str, str]] = {}
    distinct: set[tuple[str, str]] = set()
    for entry in entries:
        if flaw := _flaw_of(entry):
            yield flaw
        parent = entry.path[: entry.path.rfind("/") + 1]
        if parent not in seen:
            seen = {folder: names for folder, names in seen.items() if parent.startswith(folder)} | {parent: {}}
        name = entry.path.removeprefix(parent)
        other = seen[parent].setdefault(unicodedata.normalize("NFD", name).casefold(), name)
        if other != name and (other, name) not in distinct:
            if _are_one_name(other, name, target):
                yield (
                    f"{shown(entry.path, 300)} would replace {shown(parent + other, 300)}, since this file system does"
                    " not tell their names apart."
                )
            distinct.add((other, name))


def _flaw_of(entry: Entry) -> str | None:
    if windows.IS_HOST and (flaw := windows.name_flaw(entry.path)):
        return f"Windows cannot hold {shown(entry.path, 300)}, which {flaw}."
    if windows.IS_HOST and (flaw := windows.name_flaw(entry.target)):
        return f"Windows cannot hold the link {shown(entry.path, 300)}, whose target {flaw}."
    if (windows.IS_HOST or sys.platform == "darwin") and not _is_unicode(entry.path + entry.target):
        return f"This system cannot hold {shown(entry.path, 300)}, whose name is not UTF-8."
    return None


def _is_unicode(text: str) -> bool:
    return text.isascii() or not any("\ud800" <= char <= "\udfff" for char in text)


def _are_one_name(first: str, second: str, target: Path) -> bool:
    """Asks the file system, because any system may mount one that ignores case or how accents are stored."""
    nearest = next(folder for folder in (target, *target.absolute().parents) if folder.is_dir())
    with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=nearest) as scratch:
        Path(scratch, first).touch()
        return Path(scratch, second).exists()
