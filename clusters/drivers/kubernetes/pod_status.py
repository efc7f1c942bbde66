"""What an attempt's claim, Job and pods mean together. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from clusters.drivers.base import Cause, Observation, Ref, Status
from clusters.drivers.kubernetes.claims import Claim, Verdict
from clusters.drivers.kubernetes.manifests import JOB_UID_LABEL, QUEUE_LABEL
from clusters.drivers.kubernetes.pods import Pod, seconds
from clusters.drivers.kubernetes.refusals import is_permanent, is_temporary, with_advice
from clusters.drivers.kubernetes.template import Object, dig
from clusters.drivers.results import combine, is_success
from jcs_common.formats.quantities import format_duration

# Seconds. A younger Job is probably just starting, so its events are not listed.
_EXPLAIN_AFTER = 2
_MAY_HAVE_RUN = (Cause.EXITED, Cause.CANCELLED, Cause.PREEMPTED, Cause.LOST)
_NOT_CREATED = "Error creating: "  # How the Job controller's event begins.


@dataclass(frozen=True)
class PodStatus:
    ref: Ref
    now: float
    claim: Claim | None = None
    any_job: Object | None = None  # The Job named after the key, even if the claim names another.
    all_pods: Sequence[Pod] = ()
    warnings: Mapping[str, str] = field(default_factory=dict)  # The latest event of each object, by uid.

    @cached_property
    def job_uid(self) -> str:
        return self.claim.job_uid if self.claim else self.ref.handle or dig(self.any_job, "metadata", "uid") or ""

    @cached_property
    def job(self) -> Object | None:
        return self.any_job if dig(self.any_job, "metadata", "uid") == self.job_uid else None

    @cached_property
    def pods(self) -> list[Pod]:
        return [pod for pod in self.all_pods if pod.label(JOB_UID_LABEL) == self.job_uid]

    @property
    def verdict(self) -> Verdict | None:
        return self.claim.verdict if self.claim else None

    @property
    def ranks(self) -> range:
        return range(self.ref.ranks)

    @cached_property
    def vanished(self) -> dict[int, Observation]:
        """The ranks whose pods were made, and are gone. The Job remembers how they ended."""
        present = {pod.rank for pod in self.pods}
        failed = _indexes(dig(self.job, "status", "failedIndexes"))
        if any(c["type"] == "Failed" and c["status"] == "True" for c in dig(self.job, "status", "conditions") or []):
            failed = set(self.ranks)
        deleted = Observation(Status.FINISHED, cause=Cause.PREEMPTED, message="Its pod was deleted.")
        succeeded = Observation(Status.FINISHED, cause=Cause.EXITED, exit_code=0)
        known = dict.fromkeys(failed, deleted)
        known |= dict.fromkeys(_indexes(dig(self.job, "status", "completedIndexes")), succeeded)
        return {rank: seen for rank, seen in known.items() if rank not in present}

    @cached_property
    def unborn(self) -> set[int]:
        """The ranks whose pods have not been created."""
        return set(self.ranks) - {pod.rank for pod in self.pods} - self.vanished.keys()

    @property
    def has_gathered(self) -> bool:
        """Whether every rank's pod has been created and has started."""
        return not self.unborn and not any(pod.is_waiting for pod in self.pods)

    @property
    def is_over(self) -> bool:
        if not all(pod.has_ended for pod in self.pods):
            return False
        if not self.verdict:
            return not self.unborn
        # Wait until deleted pods are gone, so that their quota is free before the end is reported.
        return not any(pod.is_leaving and not pod.is_overdue(self.now) for pod in self.pods)

    @property
    def is_suspended(self) -> bool:
        return bool(dig(self.job, "spec", "suspend"))

    @property
    def was_interrupted(self) -> bool:
        """Whether the Job was suspended after it began to run, as when Kueue preempts it. That deletes its pods."""
        # A Job that is created suspended stays in its first generation until it is resumed.
        if self.is_suspended and (dig(self.job, "metadata", "generation") or 1) > 1:
            return True
        released = self.claim.released if self.claim else ()
        first = {pod.rank for pod in self.pods if pod.uid in released and not pod.is_leaving}
        return bool(released) and any(pod.uid not in released and pod.rank not in first for pod in self.pods)

    @property
    def lacks_records(self) -> bool:
        recorded = {pod.rank for pod in self.pods if pod.record(self.now)}
        return bool(self.claim and self.claim.job_uid and not self.claim.is_tombstone) and recorded != set(self.ranks)

    @property
    def needs_events(self) -> bool:
        is_silent = any(pod.is_waiting and pod.node and not pod.obstacle() for pod in self.pods)
        return bool(self.job and not self.verdict and self._age > _EXPLAIN_AFTER and (self.unborn or is_silent))

    def due_verdict(
        self, start_timeout: int, gather_timeout: int, held: Mapping[str, str] | None = None
    ) -> Verdict | None:
        """Why the attempt must be stopped now, if it must. `held` is what the helper pod takes of any quota."""
        if self.claim is None:
            was_claimed = self.ref.handle or any(not pod.is_waiting for pod in self.pods)
            return Verdict(Cause.LOST, "Its Secret was deleted.") if was_claimed else None
        if self.verdict or self.is_over:
            return None
        if self.unborn and not self.job:
            return Verdict(Cause.LOST, "Its Job was deleted.")
        if self.was_interrupted:
            return Verdict(Cause.PREEMPTED, "Its Job was suspended.")
        for rank, seen in self._results(None).items():
            if not is_success(seen) and seen.cause and seen.cause != Cause.PEER_FAILED:
                return Verdict(seen.cause, seen.message, seen.exit_code, rank)
        for pod in self.pods:
            waited = self.now - (seconds(pod.status.get("startTime")) or self.now)
            if pod.is_waiting and (obstacle := pod.obstacle()) and waited > start_timeout:
                return Verdict(*obstacle)
        if rejection := self._rejection(start_timeout, held):
            return Verdict(Cause.REJECTED, rejection)
        first = min((pod.running_since or self.now for pod in self.pods), default=self.now)
        if not self.has_gathered and self.now - first > gather_timeout:
            late = f"Not all of its pods started within {format_duration(gather_timeout)}."
            return Verdict(Cause.START_FAILED, f"{late} {self._why_waiting()}")
        return None

    def observation(self, exit_files: Mapping[int, Observation] | None = None) -> Observation:
        """`exit_files` are the records on the volume, if they were looked for."""
        if self.claim is None:
            return Observation(Status.ABSENT)
        nodes = ",".join(dict.fromkeys(pod.node for pod in sorted(self.pods, key=lambda pod: pod.rank) if pod.node))
        return replace(self._final(exit_files) if self.is_over else self._so_far(), handle=self.job_uid, nodes=nodes)

    def _rejection(self, start_timeout: int, held: Mapping[str, str] | None) -> str:
        """Why the pods can never be created, or empty.

        A refusal that may be temporary, such as a missing service account, counts only after `start_timeout`.
        """
        refusal = self.warnings.get(self.job_uid, "").partition(_NOT_CREATED)[2]
        if not refusal or not self.unborn or self.is_suspended:
            return ""
        if is_permanent(refusal):
            return with_advice(refusal)
        if is_permanent(refusal, self.ref.ranks):
            return with_advice(f"{refusal}. Its {self.ref.ranks} pods can never fit together")
        if is_permanent(refusal, self.ref.ranks, held):
            return with_advice(f"{refusal}. It can never fit beside JCS's helper pod")
        # The controller reports a lost connection with the same event. That must not reject a Job that is already past
        # `start_timeout`.
        is_refused = "is forbidden" in refusal and not is_temporary(refusal)
        return refusal if is_refused and self._age > start_timeout else ""

    def _so_far(self) -> Observation:
        for pod in self.pods:
            if pod.is_overdue(self.now) and not pod.has_ended:
                return Observation(Status.UNKNOWN, message=f"The node {pod.node} does not confirm that its pod ended.")
        if self.has_gathered and any(pod.is_running for pod in self.pods):
            return Observation(Status.RUNNING)
        return Observation(Status.QUEUED, message=self.verdict.message if self.verdict else self._why_waiting())

    def _final(self, exit_files: Mapping[int, Observation] | None) -> Observation:
        results = self._results(exit_files)
        if verdict := self.verdict:
            results = {rank: _under(verdict, rank, results.get(rank)) for rank in self.ranks}
        seen = combine(results, self.ref.ranks)
        # A pod that was killed or deleted leaves no record that would say whether it wrote metrics.
        if seen.cause == Cause.OUT_OF_MEMORY or (seen.usage is None and seen.cause in _MAY_HAVE_RUN):
            seen = replace(seen, has_metrics=True)
        why = next((each.message for each in results.values() if each.cause == seen.cause and each.message), "")
        return replace(seen, message=f"{seen.message} {why}".strip())

    def _results(self, exit_files: Mapping[int, Observation] | None) -> dict[int, Observation]:
        # On a volume, a pod that lost the claim exits 0 as well, so only a record shows success.
        results = {rank: seen for rank, seen in self.vanished.items() if exit_files is None or not is_success(seen)}
        results |= (records := exit_files or {})
        live = {pod.rank for pod in self.pods if not pod.has_ended}
        # Kubernetes may make two pods for a rank. The one with a record comes last, and counts.
        for pod in sorted(self.pods, key=lambda pod: pod.record(self.now) is not None):
            if pod.rank not in live:
                results[pod.rank] = pod.result(pod.record(self.now) or records.get(pod.rank), self.now)
        return results

    def _why_waiting(self) -> str:
        for pod in self.pods:
            if pod.is_waiting:
                obstacle = pod.obstacle()
                why = pod.unschedulable() or (obstacle and obstacle[1]) or self.warnings.get(pod.uid)
                if why:
                    return why
        if self.is_suspended:
            queue = dig(self.job, "metadata", "labels", QUEUE_LABEL)
            return f"Waiting for Kueue to admit it from the queue {queue}." if queue else "Its Job is suspended."
        if self.unborn:
            return self.warnings.get(self.job_uid, "Waiting for Kubernetes to create its pods.")
        return "Waiting for Kubernetes to start its pods."

    @property
    def _age(self) -> float:
        return self.now - (seconds(dig(self.job, "metadata", "creationTimestamp")) or self.now)


def _under(verdict: Verdict, rank: int, seen: Observation | None) -> Observation:
    """A rank's result, given the verdict.

    The wrapper reports every stop by Kubernetes as preemption, so the verdict supplies the cause. A rank that ended by
    itself keeps its result.
    """
    seen = seen or Observation(Status.FINISHED, cause=Cause.LOST)
    if seen.cause != Cause.LOST and (seen.cause != Cause.PREEMPTED or verdict.cause == Cause.LOST):
        return seen
    if verdict.rank not in (None, rank):
        return replace(seen, cause=Cause.PEER_FAILED, message="")
    exit_code = seen.exit_code if verdict.exit_code is None else verdict.exit_code
    return replace(seen, cause=verdict.cause, exit_code=exit_code, message=verdict.message)


def _indexes(text: str | None) -> set[int]:
    """Parse a list of indexes such as `0,2-4`."""
    spans = (part.split("-") for part in (text or "").split(",") if part)
    return {index for span in spans for index in range(int(span[0]), int(span[-1]) + 1)}
