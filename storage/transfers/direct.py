"""Transfers that a cluster makes itself. The worker only hands out presigned URLs, and keeps count."""

import inspect
import json
import logging
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from clusters.errors import ScriptFailed
from clusters.models import Cluster
from clusters.shells.framing import Call
from jcs_common.formats import packing
from jcs_common.formats.entries import KINDS, NOT_A_FILE, Entry, Kind, Located, bad_entry, checked_sha256, clean_path
from jcs_common.formats.manifest import Manifest
from storage import uploads
from storage.models import Tree, Upload
from storage.sources import Source
from storage.stores.base import Objects, StoreUnavailable
from storage.stores.s3 import MARKER, MARKER_TEXT, S3Objects
from storage.transfers import agent
from storage.transfers.meter import Meter
from storage.transfers.remote import Draft, Remote, timeout_for
from storage.trees import new_manifest

logger = logging.getLogger(__name__)

_ASK_AGAIN_AFTER = 600
_PUT_WITHIN = 3600
# Reads the modules from standard input, so that nothing is installed and no URL shows in a process list.
_LOADER = """import json, sys, types
sys.version_info >= (3, 8) or sys.exit("Its python3 is older than 3.8.")
sys.modules["jcs_common"] = types.ModuleType("jcs_common")
for name, source in json.loads(sys.stdin.buffer.readline()):
    module = sys.modules[name] = types.ModuleType(name)
    exec(source, vars(module))
module.main()"""
_PYTHON = shlex.join(["python3", "-I", "-c", _LOADER])

_findings: dict[object, tuple[bool, float]] = {}  # Whether a cluster reaches a store, and until when that is believed.


@cache
def _modules() -> list[tuple[str, str]]:
    return [(module.__name__, inspect.getsource(module)) for module in (packing, agent)]


class Direct:
    """Direct transfers between one cluster and one bucket."""

    def __init__(self, cluster: Cluster, remote: Remote, objects: S3Objects) -> None:
        self._cluster, self._remote, self._objects = cluster, remote, objects
        self._key = cluster.pk, cluster.revision, cluster.created_at, objects.url, objects.access

    @classmethod
    def find(cls, cluster: Cluster, remote: Remote, objects: Objects, sample: str = MARKER) -> "Direct | None":
        """None unless the cluster can read `sample`, which is an object that is not empty."""
        if not (cluster.direct_transfers and isinstance(objects, S3Objects)):
            return None
        way = cls(cluster, remote, objects)
        works, until = _findings.get(way._key, (False, 0))
        if until < time.monotonic():
            way._note(works := way._probe(sample))
        return way if works else None

    def fetch(
        self, draft: Draft, number: int, rows: Sequence[Located], source: Source, meter: Meter, offset: int = 0
    ) -> None:
        """One batch of a copy. With `offset`, it is the rest of one file, of which that much has arrived."""
        timeout = timeout_for(sum(entry.size for entry, _ in rows), len(rows))
        addresses = {blob: source.address(blob) for _, pieces in rows for blob, _, _ in pieces}
        urls = {blob: (self._objects.presign("GET", name, timeout), etag) for blob, (name, etag) in addresses.items()}
        files = [((entry.path, entry.kind, entry.sha256, entry.target), pieces) for entry, pieces in rows]
        with self._agent(draft.batch_script(number, _PYTHON), timeout, "fetch", files, urls, offset) as call:
            for word, value in self._reports(call):
                if word == "lost":
                    raise source.lost(value)
                meter.advance(value)

    def send(self, folder: str, upload: Upload, timeout: float, meter: Meter) -> Tree:
        self.send_into(manifest := new_manifest(), folder, upload, timeout, meter)
        manifest.check_links()
        return uploads.seal(upload, manifest, was_read=True)

    def send_into(
        self, manifest: Manifest, folder: str, upload: Upload, timeout: float, meter: Meter, paths: Sequence[str] = ()
    ) -> None:
        """Send the folder, or only these paths in it."""
        sending = {}
        script = f"{self._remote.workdir.enter()}cd -- {shlex.quote(folder)} && {_PYTHON}"
        with self._agent(script, timeout, "send", paths) as call:
            for word, *values in self._reports(call):
                if word == "entry":
                    manifest.add(_entry(*values))
                elif word == "located":
                    manifest.locate(*values)
                elif word == "blob":
                    blob = uploads.hold(upload, checked_sha256(values[0]))
                    if blob.digest in sending or uploads.is_stored(upload, blob):
                        meter.skip(values[1])
                        _tell(call, None)
                    else:
                        sending[blob.digest] = blob
                        _tell(call, self._objects.presign("PUT", blob.name, _PUT_WITHIN))
                else:
                    blob, size = sending.pop(values[0]), values[1]
                    if self._objects.size_of(blob.name) != size:
                        raise self._gave_up("What it sent did not arrive.")
                    uploads.mark_stored(blob, size)
                    meter.advance(size)

    def _probe(self, sample: str) -> bool:
        if not (size := self._objects.size_of(sample)):
            return False
        # Compare content, because the same address may reach a different server from the cluster.
        expected = MARKER_TEXT if sample == MARKER else self._objects.read(sample, 0, min(size, 100))
        try:
            with self._agent(_PYTHON, timeout_for(0), "probe", self._objects.presign("GET", sample, 600)) as call:
                if list(self._reports(call)) == [["reached", expected.hex()]]:
                    return True
                problem = "Another server answers at that address."
        except ScriptFailed as error:
            problem = str(error)
        logger.info("Data between %s and %s goes through a worker: %s", self._cluster, self._objects.url, problem)
        return False

    def _note(self, works: bool) -> None:
        _findings[self._key] = works, time.monotonic() + _ASK_AGAIN_AFTER

    def _gave_up(self, problem: str) -> StoreUnavailable:
        self._note(works=False)
        return StoreUnavailable(f"{self._cluster} cannot use the store at {self._objects.url} itself: {problem}")

    @contextmanager
    def _agent(self, script: str, timeout: float, *order: object) -> Iterator[Call]:
        with self._remote.shell.converse(script, timeout) as call:
            _tell(call, _modules())
            _tell(call, order)
            yield call

    def _reports(self, call: Call) -> Iterator[list[Any]]:
        while line := call.readline():
            if (report := json.loads(line))[0] == "unreachable":
                raise self._gave_up(report[1])
            yield report


def _tell(call: Call, value: object) -> None:
    with suppress(BrokenPipeError):  # The agent has failed, and its output says why.
        call.channel.write(json.dumps(value).encode() + b"\n")


def _entry(path: str, kind: str, size: int, value: str) -> Entry:
    path = clean_path(path)
    if kind not in KINDS:
        raise bad_entry(path, NOT_A_FILE)
    if kind in (Kind.FOLDER, Kind.LINK):
        return Entry(path, KINDS[kind], target=value)
    return Entry(path, KINDS[kind], size, checked_sha256(value))
