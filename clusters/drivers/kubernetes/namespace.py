"""Reads and changes the objects of attempts, many at a time where the API allows."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from clusters.drivers import relayed
from clusters.drivers.base import Cause, LogChunk, Ref
from clusters.drivers.kubernetes import claims
from clusters.drivers.kubernetes.api import Api
from clusters.drivers.kubernetes.claims import EXPIRES_LABEL, Claim, Verdict
from clusters.drivers.kubernetes.manifests import KEY_LABEL, MASTER_ANNOTATION
from clusters.drivers.kubernetes.pod_status import PodStatus
from clusters.drivers.kubernetes.pods import Pod
from clusters.drivers.kubernetes.refusals import Refused
from clusters.drivers.kubernetes.template import CONTAINER, Object, merge
from clusters.errors import Busy

# More keys in one selector would make the URL too long for some proxies.
_KEYS_AT_ONCE = 100
_STOPPED_AT = "jcs/stopped-at"
_STATUS_LAG = 10
_NO_TOMBSTONES = f"{KEY_LABEL},!{EXPIRES_LABEL}"


class Namespace:
    def __init__(self, api: Api) -> None:
        self.api = api

    def claims(self, keys: Collection[str]) -> dict[str, Claim]:
        found = self.api.list("secrets", _NO_TOMBSTONES) if len(keys) > _KEYS_AT_ONCE else []
        for selector in _selectors(set(keys) - set(map(_key, found))):
            found += self.api.list("secrets", selector)
        return {_key(secret): Claim.of(secret) for secret in found}

    def look(self, refs: Sequence[Ref]) -> dict[str, PodStatus]:
        """Read each attempt's claim, Job and pods.

        That order ensures that a claim's Job has been created, and that a Job's status is no newer than its pods.
        """
        if not refs:
            return {}
        keys = [ref.key for ref in refs]
        selector = KEY_LABEL if len(keys) > _KEYS_AT_ONCE else next(_selectors(keys))
        taken = self.claims(keys)
        jobs = {_key(job): job for job in self.api.list("jobs", selector)}
        pods = defaultdict(list)
        for pod in self.api.list("pods", selector):
            pods[_key(pod)].append(Pod(pod))
        now = self.api.now
        return {ref.key: PodStatus(ref, now, taken.get(ref.key), jobs.get(ref.key), pods[ref.key]) for ref in refs}

    def explained(self, found: dict[str, PodStatus]) -> dict[str, PodStatus]:
        """Add warning events to the statuses. Only events say why a pod is not created, or a volume not mounted."""
        if not any(each.needs_events for each in found.values()):
            return found
        events = self.api.list("events", fields="type=Warning,reason!=FailedScheduling")
        events.sort(key=lambda event: event.get("lastTimestamp") or "")
        warnings = {event["involvedObject"].get("uid", ""): event.get("message", "") for event in events}
        return {key: replace(each, warnings=warnings) for key, each in found.items()}

    def revoke(self, found: PodStatus, verdict: Verdict) -> None:
        """Keep the attempt from starting, and note why. Does nothing if its claim has been written meanwhile."""
        if found.claim:
            self.api.patch(f"secrets/{found.ref.key}", claims.revocation(found.claim, verdict))
        else:
            self.api.create_if_absent("secrets", claims.refusing(found.ref.key, verdict, found.job_uid))

    def stop(self, found: Iterable[PodStatus]) -> None:
        """End the pods of attempts whose claim was revoked, and remove Jobs that lost their claim."""
        doomed = []
        for each in found:
            if each.claim and each.any_job and (not each.job or each.claim.is_tombstone):
                doomed.append(each.ref.key)
            elif each.verdict and not self._end_in_place(each, each.verdict):
                doomed += [each.ref.key] if each.job or not all(pod.is_leaving for pod in each.pods) else []
        self.delete(doomed)

    def _end_in_place(self, found: PodStatus, verdict: Verdict) -> bool:
        """A deadline that has passed stops a pod with its grace, as deleting it would, but leaves its log.

        False if the Job has to be deleted instead, since a pod is still to come or would not notice.
        """
        live = [pod for pod in found.pods if not pod.has_ended and not pod.is_leaving]
        if (found.unborn and found.job) or any(_is_stuck(pod, verdict, found.now) for pod in live):
            return False
        patch = {"metadata": {"annotations": {_STOPPED_AT: str(found.now)}}, "spec": {"activeDeadlineSeconds": 1}}
        try:
            for pod in live:
                if not pod.annotation(_STOPPED_AT):
                    self.api.patch(f"pods/{pod.name}", patch)
        except (Refused, Busy):  # Refused by a policy, or by a quota on pods with deadlines.
            return False
        return True

    def release(self, found: PodStatus) -> None:
        """Let the pods through the gate once all of them run, by giving them rank 0's address.

        For clusters without a volume.
        """
        claim = found.claim
        if not claim or not (claim.is_gated or found.ref.ranks > 1) or found.verdict or not found.has_gathered:
            return
        # A claim from an earlier JCS release names no pods, and some of its ranks may have run and ended.
        released = claim.released if claim.is_gated else tuple(pod.uid for pod in found.pods)
        if not released:
            chosen = {pod.rank: pod.uid for pod in found.pods if pod.is_running and not pod.is_leaving}
            released = tuple(chosen.values())
            if not released or not self.api.patch(f"secrets/{found.ref.key}", claims.releasing(claim, released)):
                return
        told = (pod.annotation(MASTER_ANNOTATION) for pod in found.pods)
        first = (pod.status.get("podIP") for pod in found.pods if pod.rank == 0 and pod.uid in released)
        if address := next(filter(None, [*told, *first]), None):
            for pod in found.pods:
                if pod.uid in released and pod.is_running and not pod.annotation(MASTER_ANNOTATION):
                    self.api.patch(f"pods/{pod.name}", {"metadata": {"annotations": {MASTER_ANNOTATION: address}}})

    def read_log(self, key: str, rank: int, offset: int, limit: int) -> LogChunk:
        """Read a chunk of a pod's log.

        Kubernetes offers neither offsets nor a log's size, so the whole log is streamed.
        """
        return LogChunk.cut_from(relayed.without_frames(self.stream_log(key, rank)), offset, limit)

    def stream_log(self, key: str, rank: int, **query: str) -> Iterator[bytes]:
        pods = (Pod(each) for each in self.api.list("pods", f"{KEY_LABEL}={key}"))
        started = [pod for pod in pods if pod.rank == rank and pod.node and not pod.is_waiting]
        if not started:
            return
        pod = min(started, key=lambda pod: pod.raw["metadata"]["creationTimestamp"])
        try:
            yield from self.api.stream(f"pods/{pod.name}/log", container=CONTAINER, **query)
        except Refused as refusal:
            if refusal.status not in (400, 404):  # 400 and 404 mean that the container never ran, or has gone.
                raise

    def keys(self) -> set[str]:
        return set(map(_key, [*self.api.list("secrets", _NO_TOMBSTONES), *self.api.list("jobs", KEY_LABEL)]))

    def leave_tombstone(self, key: str, seconds: int) -> None:
        """Empty the claim, and keep it for a while against a late submit."""
        patch = claims.to_tombstone(self.api.now + seconds)
        if not self.api.patch(f"secrets/{key}", patch):
            tombstone = merge(claims.refusing(key, Verdict(Cause.LOST)), {"metadata": patch["metadata"]})
            self.api.create_if_absent("secrets", tombstone)

    def forget_expired(self) -> None:
        self.api.delete("secrets", f"{KEY_LABEL},{EXPIRES_LABEL}<{int(self.api.now)}")

    def delete(self, keys: Collection[str]) -> None:
        for selector in _selectors(keys):
            self.api.delete("jobs", selector)
            self.api.delete("pods", selector)


def _is_stuck(pod: Pod, verdict: Verdict, now: float) -> bool:
    """Whether a waiting pod must be deleted to stop it.

    A pod's status lags, so one that is cancelled as it starts gets extra time: it may have a log already.
    """
    if not pod.is_waiting:
        return False
    may_have_started = pod.node and not pod.obstacle() and verdict.cause == Cause.CANCELLED
    return not may_have_started or now - float(pod.annotation(_STOPPED_AT) or now) > _STATUS_LAG


def _key(item: Object) -> str:
    return str(item["metadata"]["labels"][KEY_LABEL])


def _selectors(keys: Collection[str]) -> Iterator[str]:
    ordered = sorted(keys)
    for start in range(0, len(ordered), _KEYS_AT_ONCE):
        yield f"{KEY_LABEL} in ({','.join(ordered[start : start + _KEYS_AT_ONCE])})"
