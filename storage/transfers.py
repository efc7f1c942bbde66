"""Moves packages to and from a cluster, through its shell alone."""

import os
import secrets
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

from clusters.drivers.base import Driver
from clusters.errors import ClusterError
from clusters.workdir import REMOVE_FUNCTION
from jcs_common import archives
from jcs_common.errors import Invalid
from jcs_common.manifest import Entry, Kind, Manifest
from storage.models import Store, Version
from storage.packages import Content, archive_members, keep_archive, manifest_of

_SURVEY_TIMEOUT = 600

# A copy is unpacked under a name of its own, checked, and only then renamed into place.
# The checksums come last in the archive, so one that was cut short has none.
_RECEIVE = """
trap 'cd "$workdir" && remove "$draft"' EXIT
workdir=$PWD
mkdir -p copies "$draft/$digest/data" && cd "$draft/$digest" || exit
tar -xf - --no-same-owner || exit
sh verify.sh >&2 || exit
rm verify.sh && chmod -R a-w data && cd "$workdir" || exit
[ -d "copies/$digest/data" ] && exit
rm -f "copies/$digest/SHA256SUMS"
mv "$draft/$digest" copies/ || [ -d "copies/$digest/data" ]
"""

_KEEP = """
[ ! -d "copies/$digest/data" ] || exit 0
trap 'remove "$draft"' EXIT
mkdir -p "$draft/$digest" && cp -RPl "$source" "$draft/$digest/data" && chmod -R a-w "$draft/$digest/data" || exit
mv "$draft/$digest" copies/ || [ -d "copies/$digest/data" ]
"""

_VERIFY = """cd data || exit
[ ! -s ../SHA256SUMS ] || sha256sum -c ../SHA256SUMS >/dev/null 2>&1 ||
    { sha256sum -c ../SHA256SUMS | grep -v ': OK$'; exit 1; }
check() { [ "$(sha256sum <"$2")" = "$1  -" ] || { printf '%s: FAILED\\n' "$2"; exit 1; }; }
"""

_SURVEY = """
survey() {
    if [ -L "$2" ] || [ ! -d "$2" ]; then
        echo "$1 missing"
    elif [ -r "$2" ] && [ -z "$(ls -A "$2")" ]; then
        echo "$1 empty"
    else
        chmod -R u+rX "$2" 2>/dev/null
        echo "$1 $(du -sbk "$2" 2>/dev/null | head -n 1 | cut -f 1)"
    fi
}
"""


def _timeout(size: int, file_count: int = 0) -> float:
    """Generous: it is there to end a transfer that hangs, not one that is slow."""
    return 600 + size / (256 << 10) + file_count / 10


def stage(driver: Driver, version: Version) -> None:
    """Make sure that the cluster has a whole, verified, read-only copy."""
    enter, digest = driver.workdir.enter(), version.digest
    if driver.shell.run(f"{enter}[ ! -d copies/{digest}/data ] || echo present"):
        return
    manifest = manifest_of(version)
    archive = chain(archive_members(version, manifest, "data/"), _checks(manifest), [archives.END])
    script = f"{enter}{REMOVE_FUNCTION}digest={digest} draft=incoming/{secrets.token_hex(8)}{_RECEIVE}"
    driver.shell.feed(script, archives.gathered(archive), _timeout(version.size, version.file_count))


def _checks(manifest: Manifest) -> Iterator[bytes]:
    sums, verify = bytearray(), bytearray(_VERIFY.encode())
    for entry in manifest.entries:
        if not entry.has_content:
            continue
        if any(char in entry.path for char in "\\\r\n"):
            # Versions of sha256sum disagree on how a list spells these.
            verify += os.fsencode(f"check {entry.sha256} {shlex.quote('./' + entry.path)}\n")
        else:
            sums += os.fsencode(f"{entry.sha256}  ./{entry.path}\n")
    for name, content in (("SHA256SUMS", sums), ("verify.sh", verify)):
        yield from archives.member(Entry(name, Kind.FILE, len(content)), [bytes(content)], mtime=1)


@dataclass(frozen=True)
class Folder:
    """A first look at a folder on a cluster."""

    path: str
    exists: bool
    is_empty: bool
    size: int


def survey(driver: Driver, paths: Mapping[str, str]) -> dict[str, Folder]:
    """Look at many folders in one call. The keys must be single words."""
    calls = [shlex.join(["survey", key, path]) for key, path in paths.items()]
    output = driver.shell.run("\n".join([driver.workdir.enter(), _SURVEY, *calls]), _SURVEY_TIMEOUT)
    found = dict(line.partition(" ")[::2] for line in output.decode().splitlines())
    return {
        key: Folder(path, found[key] != "missing", found[key] == "empty", _bytes(found[key]))
        for key, path in paths.items()
    }


def _bytes(kibibytes: str) -> int:
    return int(kibibytes) << 10 if kibibytes.isdecimal() else 0


def fetch(driver: Driver, folder: Folder, store: Store, project_id: int) -> Content:
    """Bring a folder into the store. `Invalid` means that it can never be a package."""
    if not folder.exists:
        raise Invalid("The folder was removed, or replaced by something else.")
    script = f"{driver.workdir.enter()}cd -- {shlex.quote(folder.path)} && tar -cf - ."
    with driver.shell.stream(script, _timeout(folder.size) + 3600) as stream:
        return keep_archive(stream, store, project_id)


def keep(driver: Driver, folder: Folder, content: Content) -> bool:
    """Make a folder that has just been fetched into a copy, by hard links. If that fails, it is staged like any."""
    variables = f"digest={content.digest} draft=incoming/{secrets.token_hex(8)} source={shlex.quote(folder.path)}"
    try:
        driver.shell.run(
            f"{driver.workdir.enter()}{REMOVE_FUNCTION}{variables}{_KEEP}", _timeout(0, content.file_count)
        )
    except ClusterError:
        return False
    return True
