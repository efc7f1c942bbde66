"""Modules that need the client library are imported on first use: every process loads every driver."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from clusters.attach.base import Attachment
from clusters.drivers import relayed
from clusters.drivers.base import (
    Abilities,
    Cause,
    ClusterConfig,
    ClusterWarning,
    Driver,
    Launch,
    LogChunk,
    Observation,
    Ref,
    Status,
)
from clusters.drivers.kubernetes import claims, manifests, slices
from clusters.drivers.kubernetes.claims import Verdict
from clusters.drivers.kubernetes.options import KubernetesOptions
from clusters.drivers.kubernetes.pod_status import PodStatus
from clusters.drivers.kubernetes.refusals import Refused, with_advice
from clusters.drivers.kubernetes.template import dig
from clusters.drivers.readings import with_readings
from clusters.drivers.results import PRINT_NOW, RESULTS_FUNCTION, parse_reports
from clusters.drivers.tails import Tail
from clusters.endpoints import Endpoint, Location, Way
from clusters.errors import Busy, ClusterError, OutcomeUnknown, Rejected, ScriptFailed, Unavailable, outcome_unknown
from clusters.resources import Node, Resources
from clusters.shells.base import Shell
from jcs_common.errors import Invalid
from jcs_common.formats.quantities import parse_duration

if TYPE_CHECKING:
    from clusters.drivers.kubernetes.admission import Admission
    from clusters.drivers.kubernetes.namespace import Namespace

MOUNT_PATH = "/jcs"
# How long a cleaned-up key stays claimed. A volume has claims of its own, which last for days.
TOMBSTONE_SECONDS, TOMBSTONE_SECONDS_WITH_VOLUME = 24 * 3600, 3600
# A pod's host name adds its rank, within 63 characters.
_KEY = re.compile(r"[a-z0-9]([a-z0-9-]{0,55}[a-z0-9])?")


class KubernetesDriver(Driver):
    options_schema = KubernetesOptions
    secret_options = ("kubeconfig",)
    place_options = ("context", "namespace", "volume")
    needs_workdir = False

    @classmethod
    def abilities(cls, config: ClusterConfig) -> Abilities:
        options = config.options
        return Abilities(
            data=bool(options.get("volume")), pulls_images=True, needs_image=not options.get("default_image")
        )

    @classmethod
    def check_config(cls, config: ClusterConfig) -> None:
        options = config.options
        if options.get("kubeconfig") and options.get("kubeconfig_file"):
            raise Invalid("Give either kubeconfig or kubeconfig_file.", attr="options.kubeconfig")
        if options.get("volume") and not (options.get("helper_image") or options.get("default_image")):
            detail = "A pod moves data to the volume. Give it an image with sh and tar, here or as default_image."
            raise Invalid(detail, code="required", attr="options.helper_image")

    @classmethod
    def default_workdir(cls, config: ClusterConfig) -> str:
        return MOUNT_PATH if config.options.get("volume") else ""

    @classmethod
    def external_id(cls, ref: Ref) -> str:
        return ref.key if ref.handle else ""

    @classmethod
    def default_image(cls, options: Mapping[str, Any]) -> str:
        return str(options.get("default_image") or "")

    def without_queue(self) -> Driver:
        """The helper pod has another image and little memory, so the work gets a pod that is labelled as the helper."""
        labels, annotations = manifests.outside_kueue(self.options)
        options = {**self.config.options, "job_labels": labels, "job_annotations": annotations}
        return KubernetesDriver(replace(self.config, options=options))

    @cached_property
    def options(self) -> KubernetesOptions:
        return KubernetesOptions.model_validate(dict(self.config.options))

    @cached_property
    def namespace(self) -> "Namespace":
        from clusters.drivers.kubernetes.api import Api
        from clusters.drivers.kubernetes.namespace import Namespace

        return Namespace(Api(self.options))

    @cached_property
    def admission(self) -> "Admission":
        from clusters.drivers.kubernetes.admission import Admission

        return Admission(self.namespace.api)

    @cached_property
    def known_nodes(self) -> list[Node]:
        return [Node.from_json(each) for each in self.config.inventory]

    @property
    def shell(self) -> Shell:
        from clusters.drivers.kubernetes.helper import HelperShell

        if not self.options.volume:
            return super().shell
        return HelperShell(self.namespace.api, manifests.helper_job(self.options, self.workdir.root))

    def validate(self, launch: Launch) -> str | None:
        if not _KEY.fullmatch(launch.key):
            return f"{launch.key!r} cannot be the name of a Job."
        if not (launch.image or self.options.default_image):
            return "The job names no image, and the cluster has no default_image."
        if (launch.code or launch.inputs) and not self.options.volume:
            return "The job has inputs, and the cluster has no volume."
        if not slices.settled(launch.resources, self.known_nodes):
            return "No node has that many whole GPUs, or MIG slices of one size. Ask for fewer, or name a type."
        if (
            sum(map(len, claims.files(launch, self.options, self.workdir, "", is_gated=True).values()))
            > claims.LARGEST_SECRET
        ):
            return "Its command, variables and secrets are more than the 1 MiB that a Kubernetes Secret holds."
        return None

    def probe(self, *, may_create: bool) -> list[Node]:
        from clusters.drivers.kubernetes import checks

        api, volume = self.namespace.api, self.options.volume
        checks.check_version(api)
        checks.check_permissions(api, self.options)
        image, resources = self.options.default_image or "image", Resources.parse(self.config.default_resources)
        launch = Launch("jcs-probe", "true", image=image, resources=Resources(resources.cpu, resources.memory))
        job = manifests.attempt_job(launch, self.options, self.workdir.root)
        try:
            self.probe_warnings += checks.check_job(api, job)
            self.probe_warnings += checks.check_pod(api, job)
        except checks.NoJobCanRun as error:
            if may_create:
                raise
            # Only a warning: submitted jobs still run, and a failed probe would count their cluster as lost.
            self.probe_warnings.append(ClusterWarning("jobs_refused", str(error)))
        claim = checks.volume_claim(api, volume) if volume else None
        if claim:
            is_bound = dig(claim, "status", "phase") == "Bound"
            try:
                self.shell.run(self.workdir.check(create=may_create))  # Some claims are bound by their first pod.
            except Unavailable as error:
                # A full quota is no fault while our own jobs fill it.
                if isinstance(error, Busy) and not may_create:
                    raise
                advice = "" if is_bound else f"The claim {volume} is not bound; `kubectl describe pvc` says why. "
                raise Unavailable(f"{advice}{error}") from None
        nodes = checks.find_nodes(api, self.options)
        self.probe_warnings += checks.node_warnings(nodes, claim)
        return nodes

    def review(self) -> Sequence[ClusterWarning]:
        from clusters.drivers.kubernetes import checks

        return list(checks.review(self.namespace.api, self.known_nodes, needs_proxy=not self.config.direct_instances))

    def submit(self, launches: Sequence[Launch]) -> Mapping[str, Observation | ClusterError]:
        taken = self.namespace.claims([launch.key for launch in launches])
        answers: dict[str, Observation | ClusterError] = {}
        failure: ClusterError | None = None
        for launch in launches:
            if launch.key in taken:
                continue
            if failure:
                answers[launch.key] = Busy(f"Kubernetes did not take the job before it. {failure}")
                continue
            try:
                if answer := self._start(launch):
                    answers[launch.key] = answer
            except ClusterError as error:
                answers[launch.key] = failure = error
        with outcome_unknown():
            seen = self.poll([launch.ref for launch in launches if launch.key not in answers])
        return answers | {
            key: OutcomeUnknown("Kubernetes cannot say yet whether it has the job.")
            if each.status in (Status.ABSENT, Status.UNKNOWN)
            else each
            for key, each in seen.items()
        }

    def _start(self, launch: Launch) -> Observation | Rejected | None:
        """Create the attempt's Job and Secret. Returns None if another submit or a cancel took the claim first."""
        api, key = self.namespace.api, launch.key
        launch = replace(launch, resources=slices.settled(launch.resources, self.known_nodes) or launch.resources)
        try:
            manifest = self.admission.adapted(manifests.attempt_job(launch, self.options, self.workdir.root))
            job = api.create_if_absent("jobs", manifest) or api.get(f"jobs/{key}")
            uid, is_gated = job["metadata"]["uid"], claims.needs_gate(launch, self.options, job)
            content = claims.files(launch, self.options, self.workdir, uid, is_gated=is_gated)
            is_ours = api.create_if_absent("secrets", claims.granting(key, uid, content, is_gated=is_gated))
        except Refused as refusal:
            if refusal.status == 404 and self.namespace.claims([key]):
                return None
            if not refusal.is_final:
                raise
            # An earlier submit, whose answer was lost, may yet get through.
            why = with_advice(str(refusal))
            if not api.create_if_absent("secrets", claims.refusing(key, Verdict(Cause.REJECTED, why))):
                return None
            self.namespace.delete([key])
            return Rejected(why)
        return (
            Observation(Status.QUEUED, uid, message="Waiting for Kubernetes to create its pods.") if is_ours else None
        )

    def poll(self, refs: Sequence[Ref]) -> Mapping[str, Observation]:
        if not refs:
            return {}
        timeouts = parse_duration(self.options.start_timeout), parse_duration(self.options.gather_timeout)
        found = self.namespace.explained(self.namespace.look(refs))
        held = manifests.helper_share(self.options)
        verdicts = {key: verdict for key, each in found.items() if (verdict := each.due_verdict(*timeouts, held))}
        found, failures = self._stop(found, verdicts)
        if not self.options.volume:
            for each in found.values():
                self.namespace.release(each)
        wanting = {key for key, each in found.items() if self.options.volume and each.is_over and each.lacks_records}
        try:
            exit_files = self._exit_files(wanting)
        except ClusterError as error:
            exit_files, failures = {}, failures | dict.fromkeys(wanting, error)
        seen = {key: each.observation(exit_files.get(key)) for key, each in found.items()}
        if any(ref.wants_usage for ref in refs):
            from clusters.drivers.kubernetes.usage import fetch_readings

            seen = with_readings(seen, refs, fetch_readings(self.namespace.api, self.workdir.root, found.values()))
        return seen | {key: Observation(Status.UNKNOWN, message=str(error)) for key, error in failures.items()}

    def cancel(self, refs: Sequence[Ref]) -> None:
        found = self.namespace.look(refs)
        open_keys = (key for key, each in found.items() if not each.verdict and not (each.claim and each.is_over))
        verdicts = dict.fromkeys(open_keys, Verdict(Cause.CANCELLED))
        found, failures = self._stop(found, verdicts)
        # A submit may have taken the claim just before us.
        if again := {key: each for key, each in verdicts.items() if not found[key].verdict and key not in failures}:
            failures |= self._stop(found, again)[1]
        if failures:
            raise ScriptFailed(f"Could not cancel: {next(iter(failures.values()))}")

    def _stop(
        self, found: dict[str, PodStatus], verdicts: Mapping[str, Verdict]
    ) -> tuple[dict[str, PodStatus], dict[str, ClusterError]]:
        """Write the verdicts and stop the pods.

        Returns the updated pod statuses, and the errors for verdicts that Kubernetes refused.
        """
        failures: dict[str, ClusterError] = {}
        for key, verdict in verdicts.items():
            try:
                self.namespace.revoke(found[key], verdict)
            except (Refused, Busy) as error:
                failures[key] = error
        # A pod may have started since the first look.
        found = found | self.namespace.look([found[key].ref for key in verdicts])
        self.namespace.stop(found.values())
        return found, failures

    def _exit_files(self, keys: Collection[str]) -> dict[str, dict[int, Observation]]:
        if not keys:
            return {}
        lines = [self.workdir.enter(), RESULTS_FUNCTION, *(f"results {shlex.quote(key)}" for key in keys), PRINT_NOW]
        return {key: {} for key in keys} | parse_reports(self.shell.run("\n".join(lines)))

    def read_logs(self, ref: Ref, offset: int, limit: int, rank: int = 0) -> LogChunk:
        if self.options.volume:
            return super().read_logs(ref, offset, limit, rank)
        return self.namespace.read_log(ref.key, rank, offset, limit)

    def read_relayed_metrics(self, ref: Ref) -> Tail:
        return relayed.tail_from(self.namespace.stream_log(ref.key, 0, tailLines=str(relayed.LINES)))

    def list_owned(self) -> list[str]:
        self.namespace.forget_expired()
        return sorted(self.namespace.keys().union(super().list_owned() if self.options.volume else ()))

    def cleanup(self, refs: Sequence[Ref]) -> Mapping[str, ClusterError]:
        failures: dict[str, ClusterError] = {}
        for ref in refs:
            try:
                self.namespace.leave_tombstone(
                    ref.key, TOMBSTONE_SECONDS_WITH_VOLUME if self.options.volume else TOMBSTONE_SECONDS
                )
            except (Refused, Busy) as error:
                failures[ref.key] = error
        closed = [ref for ref in refs if ref.key not in failures]
        self.namespace.delete([ref.key for ref in closed])
        return {**failures, **(super().cleanup(closed) if closed and self.options.volume else {})}

    def attach(self, ref: Ref, rank: int) -> Attachment:
        from clusters.drivers.kubernetes.attachment import PodAttachment

        return PodAttachment(self, ref, rank)

    def locate(self, ref: Ref, port: int) -> Location:
        for pod in self.namespace.look([ref])[ref.key].pods:
            if pod.rank == 0 and pod.is_running and pod.status.get("podIP"):
                if self.config.direct_instances:
                    return Location(Way.DIRECT, pod.status["podIP"], port)
                return Location(Way.POD_PROXY, pod.name, port)
        raise Unavailable("Its pod is not running.")

    def open_way(self, location: Location) -> Endpoint:
        from clusters.drivers.kubernetes.login import log_in

        if location.way != Way.POD_PROXY:
            return super().open_way(location)
        login = log_in(self.options)
        url = f"{login.server.rstrip('/')}/api/v1/namespaces/{login.namespace}/pods/{location.authority}/proxy"
        return Endpoint(url, None, login.headers, login.tls, login.server_name, login.proxy)
