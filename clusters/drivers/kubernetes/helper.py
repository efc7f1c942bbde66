"""The shell of a cluster with a volume: scripts run in a pod that mounts it, and that ends when it is left idle."""

import time
from contextlib import AbstractContextManager

from clusters.drivers.kubernetes.api import Api
from clusters.drivers.kubernetes.channel import ExecChannel
from clusters.drivers.kubernetes.manifests import HELPER_LABEL, HELPER_USED
from clusters.drivers.kubernetes.pods import Pod
from clusters.drivers.kubernetes.refusals import Refused, is_over_quota
from clusters.drivers.kubernetes.template import Object, dig
from clusters.errors import Busy, ClusterError, Unavailable
from clusters.shells.base import Shell
from clusters.shells.framing import Channel

START_TIMEOUT = 30
_PAUSE = 0.2


class HelperShell(Shell):
    def __init__(self, api: Api, job: Object) -> None:
        self._api = api
        self._job = job
        self._name = job["metadata"]["name"]

    def open(self, program: str, timeout: float) -> AbstractContextManager[Channel]:
        deadline = time.monotonic() + min(timeout, START_TIMEOUT)
        while True:
            pod = self._running_pod(deadline)
            try:
                return ExecChannel(self._api, pod.name, ["sh", "-c", f"true >{HELPER_USED}; {program}"])
            except Refused as refusal:
                if refusal.status not in (400, 404) or time.monotonic() > deadline:  # Else it has just ended.
                    raise
            time.sleep(_PAUSE)

    def refusal(self, errors: str) -> ClusterError:
        # A pod's status lags behind its container. The next try finds that it has ended, and makes another.
        return Busy(f"The helper pod {self._name} does not run scripts just now. {errors}".strip())

    def _running_pod(self, deadline: float) -> Pod:
        while True:
            everyone = [Pod(each) for each in self._api.list("pods", HELPER_LABEL)]
            pods = [pod for pod in everyone if pod.label(HELPER_LABEL) == self._name and not pod.is_leaving]
            if running := [pod for pod in pods if pod.is_running]:
                return running[0]
            is_late = time.monotonic() > deadline
            if not pods:
                self._create(everyone)
            elif pods[0].has_ended:
                self._delete(self._name)
                if failure := pods[0].result(None, self._api.now).message if _never_ran(pods[0]) else "":
                    raise self._cannot_start(failure)
            elif obstacle := pods[0].obstacle():
                self._delete(self._name)  # It would never end by itself.
                raise self._cannot_start(f"{obstacle[1]} Check options.helper_image and options.default_image.")
            elif why := pods[0].unschedulable():
                raise self._cannot_start(why)
            if is_late:
                raise self._cannot_start(self._warning(pods[0].name if pods else self._name) or "It is on its way.")
            time.sleep(_PAUSE)

    def _create(self, others: list[Pod]) -> None:
        if self._api.create_if_absent("jobs", self._job):
            for pod in others:
                if pod.unschedulable() and pod.label(HELPER_LABEL) != self._name:  # Of an earlier definition.
                    self._delete(pod.label(HELPER_LABEL))
            return
        for job in self._api.list("jobs", f"{HELPER_LABEL}={self._name}"):
            if dig(job, "status", "failed") or dig(job, "status", "succeeded"):
                self._delete(self._name)
            elif warning := self._warning(self._name, job["metadata"]["uid"]):
                self._delete(self._name)  # A new Job tries at once, and this one only after a growing pause.
                raise self._cannot_start(warning)

    def _delete(self, name: str) -> None:
        for resource in ("jobs", "pods"):
            self._api.delete(resource, f"{HELPER_LABEL}={name}")

    def _warning(self, name: str, uid: str = "") -> str:
        fields = f"type=Warning,involvedObject.name={name}" + (f",involvedObject.uid={uid}" if uid else "")
        events = self._api.list("events", fields=fields)
        return events[-1].get("message", "") if events else ""

    def _cannot_start(self, why: str) -> ClusterError:
        message = f"The helper pod {self._name}, through which JCS reaches the volume, has not started. {why}"
        return Busy(message) if is_over_quota(why) else Unavailable(message)


def _never_ran(pod: Pod) -> bool:
    states = [dig(each, "state", "terminated", "reason") for each in pod.status.get("containerStatuses", [])]
    return not {"Completed", "Error", "OOMKilled", "ContainerStatusUnknown"}.intersection(states)
