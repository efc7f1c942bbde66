"""What one pod's status says. Pure."""

from dataclasses import dataclass, replace
from datetime import datetime

from clusters.drivers.base import Cause, Observation, Reading, Status
from clusters.drivers.kubernetes.claims import RECORD_MARK
from clusters.drivers.kubernetes.quantities import quantity
from clusters.drivers.kubernetes.template import CONTAINER, Object, dig
from clusters.drivers.results import is_success, parse_record

_BAD_IMAGE = ("Image", "Registry", "Signature")  # As in ErrImagePull, InvalidImageName and RegistryUnavailable.
_ON_ITS_WAY = ("ContainerCreating", "PodInitializing")
_OVERDUE_AFTER = 60


def seconds(timestamp: str | None) -> float | None:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else None


@dataclass(frozen=True)
class Pod:
    raw: Object

    @property
    def name(self) -> str:
        return str(self.raw["metadata"]["name"])

    @property
    def uid(self) -> str:
        return str(self.raw["metadata"]["uid"])

    @property
    def node(self) -> str:
        return str(self.raw["spec"].get("nodeName", ""))

    @property
    def rank(self) -> int:
        return int(self.annotation("batch.kubernetes.io/job-completion-index") or 0)

    @property
    def status(self) -> Object:
        return self.raw.get("status") or {}

    @property
    def is_leaving(self) -> bool:
        return "deletionTimestamp" in self.raw["metadata"]

    @property
    def has_ended(self) -> bool:
        # A pod that is being deleted is never given a node.
        is_over = self.status.get("phase") in ("Succeeded", "Failed") or (self.is_leaving and not self.node)
        return is_over or "terminated" in self._state

    @property
    def is_running(self) -> bool:
        return "running" in self._state and not self.has_ended

    @property
    def is_waiting(self) -> bool:
        return not self.is_running and not self.has_ended

    @property
    def running_since(self) -> float | None:
        return seconds(dig(self._state, "running", "startedAt"))

    def label(self, name: str) -> str:
        return dig(self.raw, "metadata", "labels", name) or ""

    def annotation(self, name: str) -> str:
        return dig(self.raw, "metadata", "annotations", name) or ""

    def is_overdue(self, now: float) -> bool:
        """Whether the pod is long past its deletion time, grace included. Its node is then probably unresponsive."""
        return now > (seconds(self.raw["metadata"].get("deletionTimestamp")) or now) + _OVERDUE_AFTER

    def unschedulable(self) -> str:
        scheduled = self._condition("PodScheduled")
        return scheduled.get("message", "") if scheduled.get("status") == "False" else ""

    def obstacle(self) -> tuple[Cause, str] | None:
        """What keeps its node from starting it."""
        for container in [*self.status.get("initContainerStatuses", []), *self.status.get("containerStatuses", [])]:
            reason = dig(container, "state", "waiting", "reason")
            if reason and reason not in _ON_ITS_WAY:
                cause = Cause.IMAGE_UNAVAILABLE if any(word in reason for word in _BAD_IMAGE) else Cause.START_FAILED
                return cause, f"{reason}: {dig(container, 'state', 'waiting', 'message') or container['image']}"
        return None

    def record(self, now: float) -> Observation | None:
        """The exit record that the wrapper wrote to the termination message."""
        message = dig(self._state, "terminated", "message") or ""
        return parse_record(message.removeprefix(RECORD_MARK), now) if message.startswith(RECORD_MARK) else None

    def result(self, record: Observation | None, now: float) -> Observation:
        """The result of an ended pod: the wrapper's record, plus what only Kubernetes can know."""
        end = self._state.get("terminated", {})
        started, finished = seconds(end.get("startedAt")), seconds(end.get("finishedAt"))
        seen = record or Observation(
            Status.FINISHED,
            cause=Cause.LOST,
            started_ago=max(now - started, 0) if started else None,
            finished_ago=max(now - finished, 0) if finished else None,
        )
        may_be_oom = seen.cause in (Cause.EXITED, Cause.SETUP_FAILED, Cause.LOST) and not is_success(seen)
        if end.get("reason") == "OOMKilled" and may_be_oom:
            usage = seen.usage or self._at_memory_limit()
            return replace(seen, cause=Cause.OUT_OF_MEMORY, exit_code=end.get("exitCode"), usage=usage)
        disruption = self._condition("DisruptionTarget").get("message") or self.status.get("message", "")
        if record:
            return replace(seen, message=disruption) if seen.cause == Cause.PREEMPTED else seen
        if end.get("reason") in ("StartError", "ContainerCannotRun"):
            return Observation(Status.FINISHED, cause=Cause.IMAGE_UNAVAILABLE, message=end.get("message", ""))
        if disruption or self.is_leaving:
            return replace(seen, cause=Cause.PREEMPTED, message=disruption)
        # Any other message is the end of the job's own log, which may hold a secret.
        if (said := end.get("message", "")).startswith("jcs: cannot write"):
            return replace(seen, cause=Cause.START_FAILED, message=said.removeprefix("jcs: ").splitlines()[0])
        for container in self.status.get("initContainerStatuses", []):
            if not started and (code := dig(container, "state", "terminated", "exitCode")):
                message = f"The init container {container['name']} exited with {code}."
                return replace(seen, cause=Cause.START_FAILED, message=message)
        return seen

    def _at_memory_limit(self) -> Reading | None:
        """With cgroup v2 the kernel kills the wrapper too, so only the limit tells the peak."""
        own = (each for each in self.raw["spec"].get("containers", []) if each["name"] == CONTAINER)
        limit = dig(next(own, None), "resources", "limits", "memory")
        return Reading(peak_with_cache=int(quantity(limit))) if limit else None

    @property
    def _state(self) -> Object:
        containers = self.status.get("containerStatuses", [])
        return next((each.get("state", {}) for each in containers if each["name"] == CONTAINER), {})

    def _condition(self, kind: str) -> Object:
        return next((each for each in self.status.get("conditions", []) if each["type"] == kind), {})
