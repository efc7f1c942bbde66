"""An attempt's Secret, which carries the wrapper and is the claim on the key. Pure.

The Secret is created after the Job, and its script runs only in that Job's pods. So whoever creates it decides which
Job, if any, may start the command. To stop an attempt, JCS replaces the script and writes the verdict beside it.

Without a volume, nothing in the cluster tells a rank's first pod from the second one that a resumed Job creates. The
pods of a queued Job therefore wait at a gate, and the claim names the only pods that JCS may let through.
"""

import base64
import gzip
import json
import os
import zlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from clusters.drivers.base import Cause, Launch
from clusters.drivers.kubernetes.manifests import FACTS_FOLDER, KEY_LABEL, OURS, QUEUE_LABEL, SECRET_FOLDER
from clusters.drivers.kubernetes.options import KubernetesOptions
from clusters.drivers.kubernetes.template import Object, dig
from clusters.drivers.wrapper import Embedding, Sampling, secrets_text, wrapper_body, wrapper_header
from clusters.workdir import Workdir
from jcs_common.formats.quantities import parse_duration

EXPIRES_LABEL = "jcs/expires"
RECORD_MARK = "jcs-record "
LARGEST_SECRET = 1000 << 10
_LARGEST_PLAIN = 256 << 10
_JOB, _VERDICT, _GATED, _RELEASED = "jcs/job", "jcs/verdict", "jcs/gated", "jcs/released"
_DOES_NOTHING = base64.b64encode(b"exit 1\n").decode()
# A container's first process ignores any signal that it does not trap.
_GATE = f"trap 'exit 1' TERM\nuntil [ -s {FACTS_FOLDER}/master ]; do sleep 0.2; done"


@dataclass(frozen=True)
class Verdict:
    """Why JCS stops an attempt.

    If `rank` is set, this is how that rank ended, and the other ranks are stopped because of it.
    """

    cause: Cause
    message: str = ""
    exit_code: int | None = None
    rank: int | None = None


@dataclass(frozen=True)
class Claim:
    job_uid: str  # Empty if the claim was taken to keep any Job from starting.
    version: str
    verdict: Verdict | None = None
    is_tombstone: bool = False  # The attempt has been cleaned up.
    is_gated: bool = False
    released: tuple[str, ...] = ()  # The uids of the pods that may pass the gate.

    @classmethod
    def of(cls, secret: Object) -> "Claim":
        metadata = secret["metadata"]
        notes, is_tombstone = metadata.get("annotations", {}), EXPIRES_LABEL in metadata["labels"]
        verdict = Verdict(Cause.LOST) if is_tombstone else None
        if _VERDICT in notes:
            fields = json.loads(notes[_VERDICT])
            verdict = Verdict(**fields | {"cause": Cause(fields["cause"])})
        released = tuple(notes.get(_RELEASED, "").split())
        return cls(notes.get(_JOB, ""), metadata["resourceVersion"], verdict, is_tombstone, _GATED in notes, released)


def needs_gate(launch: Launch, options: KubernetesOptions, job: Object) -> bool:
    """Whether pods must wait for JCS before they run the command.

    Several ranks use the same gate to wait for each other.
    """
    is_queued = dig(job, "spec", "suspend") or dig(job, "metadata", "labels", QUEUE_LABEL)
    return not options.volume and bool(launch.nodes > 1 or is_queued)


def files(
    launch: Launch, options: KubernetesOptions, workdir: Workdir, job_uid: str, *, is_gated: bool
) -> dict[str, bytes]:
    port = 20000 + zlib.crc32(launch.key.encode()) % 10000
    how = Embedding(
        rank="$JOB_COMPLETION_INDEX",
        address="$JCS_POD_IP",
        secrets_file=f"{SECRET_FOLDER}/secrets",
        is_shared=bool(options.volume),
        echo_log=True,
        sampling=Sampling.CONTAINER,
        master=f'"$(cat {FACTS_FOLDER}/master) {port}"' if is_gated and launch.nodes > 1 else "",
        meet_within=parse_duration(options.gather_timeout) + 60,  # Longer, so that a poll times out first and says why.
        first=f'[ "$JCS_JOB_UID" = "{job_uid}" ] || exit 1\n{_GATE if is_gated else ""}',
        last=f"printf '{RECORD_MARK}%s' \"$record\" >/dev/termination-log",
    )
    header = os.fsencode(wrapper_header(launch, workdir, how))
    content = {"secrets": os.fsencode(secrets_text(launch))} if launch.secrets else {}
    if len(header) > _LARGEST_PLAIN:  # Quoting can take the largest command past what a Secret holds.
        content["header.gz"] = gzip.compress(header)
        header = f'header=$(gzip -dc <{SECRET_FOLDER}/header.gz) || exit 1\neval "$header"\n'.encode()
    return content | {"wrapper.sh": header + wrapper_body().encode()}


def granting(key: str, job_uid: str, content: dict[str, bytes], *, is_gated: bool) -> Object:
    data = {name: base64.b64encode(value).decode() for name, value in content.items()}
    return _secret(key, {_JOB: job_uid} | ({_GATED: "true"} if is_gated else {}), data)


def releasing(claim: Claim, pod_uids: Iterable[str]) -> Object:
    """A patch that fails if the claim has changed, so that only one set of pods is ever named."""
    return {"metadata": {"resourceVersion": claim.version, "annotations": {_RELEASED: " ".join(pod_uids)}}}


def refusing(key: str, verdict: Verdict, job_uid: str = "") -> Object:
    return _secret(key, {_JOB: job_uid, _VERDICT: json.dumps(asdict(verdict))}, {"wrapper.sh": _DOES_NOTHING})


def revocation(claim: Claim, verdict: Verdict) -> Object:
    """A patch that fails if the claim has changed, so that the first verdict stands."""
    return _emptied({"resourceVersion": claim.version, "annotations": {_VERDICT: json.dumps(asdict(verdict))}})


def to_tombstone(expires: float) -> Object:
    return _emptied({"labels": {EXPIRES_LABEL: str(int(expires))}})


def _emptied(metadata: Object) -> Object:
    return {"metadata": metadata, "data": {"wrapper.sh": _DOES_NOTHING, "header.gz": None, "secrets": None}}


def _secret(key: str, notes: Object, data: Object) -> Object:
    metadata = {"name": key, "labels": OURS | {KEY_LABEL: key}, "annotations": notes}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
