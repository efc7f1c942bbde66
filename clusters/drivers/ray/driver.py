from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from clusters.attach.base import Attachment, CannotAttach
from clusters.attach.through_agent import AgentAttachment
from clusters.drivers import relayed
from clusters.drivers.base import Abilities, ClusterConfig, Driver, Launch, LogChunk, Observation, Ref, Status
from clusters.drivers.ray import claims, jobs, submissions
from clusters.drivers.ray.api import Api
from clusters.drivers.ray.jobs import Listing
from clusters.drivers.ray.logs import cut_chunk
from clusters.drivers.ray.nodes import parse_nodes
from clusters.drivers.ray.options import RayOptions
from clusters.drivers.readings import print_readings, with_readings
from clusters.drivers.tails import Tail
from clusters.errors import ClusterError, OutcomeUnknown, Rejected, ScriptFailed, Unavailable, outcome_unknown
from clusters.resources import Node
from clusters.shells.base import Shell
from clusters.shells.local import LocalShell
from clusters.shells.ssh import SshShell
from clusters.shells.ssh_spec import SshSpec
from jcs_common.errors import Invalid

# Seconds before a cancelled job that still waits is withdrawn. Every job waits briefly for its supervisor to start, and
# an ordinary stop works after that.
WITHDRAW_AFTER = 5
# Without a workdir, Ray's record of a job is all that keeps a late submit from starting it again.
KEEP_RECORDS = 600
# Ray's job list includes the exit record only for a failed job. For any other job, reading it costs a call.
_TAILS_PER_POLL = 4
_NO_WAY_IN = "Ray has no way into a running job."


class RayDriver(Driver):
    options_schema = RayOptions
    secret_options = ("token",)
    place_options = ("address",)
    takes_ssh = True
    needs_workdir = False

    def __init__(self, config: ClusterConfig) -> None:
        super().__init__(config)
        self._api, self._has_shell = Api(config.options), bool(config.workdir)

    @classmethod
    def abilities(cls, config: ClusterConfig) -> Abilities:
        has_shell = bool(config.workdir)
        is_here = has_shell and not config.ssh
        return Abilities(has_shell, has_shell, several_nodes=False, images=False, needs_this_machine=is_here)

    @classmethod
    def check_config(cls, config: ClusterConfig) -> None:
        if config.ssh and not config.ssh.get("host"):
            raise Invalid("This field is required.", code="required", attr="ssh.host")
        if config.ssh and not config.workdir:
            raise Invalid("SSH serves only to reach a workdir. Give one that every node sees.", attr="workdir")

    @classmethod
    def external_id(cls, ref: Ref) -> str:
        return ref.handle

    @property
    def shell(self) -> Shell:
        if not self._has_shell:
            return super().shell
        if self.config.ssh:
            return SshShell(SshSpec.model_validate(self.config.ssh), self.config.scratch)
        return LocalShell()

    def validate(self, launch: Launch) -> str | None:
        if launch.image:
            return "Ray cannot run images."
        if launch.nodes > 1:
            return "A job on Ray starts on one node. Its command can use the others through Ray."
        if self._has_shell:
            return None
        if launch.secrets or launch.code or launch.inputs:
            return "Without a workdir, a job on Ray can have no secrets and no inputs."
        if (size := len(submissions.carried_entrypoint(launch, self.workdir))) > submissions.LONGEST_ENTRYPOINT:
            return (
                f"Its command, setup and variables take {size >> 10} KiB when packed, and Ray can start 128 KiB."
                " Shorten them, or give the cluster a workdir."
            )
        return None

    def probe(self, *, may_create: bool) -> list[Node]:
        self._api.check()
        if self._has_shell:
            self.shell.run(self.workdir.check(create=may_create))
        return parse_nodes(self._api.nodes(), self._api.usage())

    def submit(self, launches: Sequence[Launch]) -> Mapping[str, Observation | ClusterError]:
        self._api.check()  # Behind a proxy a failed POST may still have arrived, so test with a GET first.
        answers: dict[str, Observation | ClusterError] = {}
        entrypoints = self._entrypoints(launches, answers)
        failure = None
        for launch in (each for each in launches if each.key in entrypoints):
            try:
                if failure:
                    answers[launch.key] = Unavailable(f"Ray did not take the job before it. {failure}")
                elif self._api.submit(submissions.attempt(launch, entrypoints[launch.key])):
                    answers[launch.key] = jobs.queued(launch.key)
            except Rejected as error:
                answers[launch.key] = error
            except ClusterError as error:
                answers[launch.key] = failure = error
        with outcome_unknown():
            for key, seen in self.poll([launch.ref for launch in launches if launch.key not in answers]).items():
                is_found = seen.status not in (Status.ABSENT, Status.UNKNOWN)
                answers[key] = seen if is_found else OutcomeUnknown("Ray has the job's id, but does not list it.")
        return answers

    def poll(self, refs: Sequence[Ref]) -> Mapping[str, Observation]:
        if not refs:
            return {}
        listing = self._api.jobs()
        seen = self._look(refs, listing) if self._has_shell else self._poll_without_shell(refs, listing)
        if over := [ref for ref in refs if ref.key not in seen]:
            seen |= self._look(over, listing, first=claims.fence([ref.key for ref in over], claims.ENDED))
        return {key: replace(each, message=self._api.hide(each.message)) for key, each in seen.items()}

    def cancel(self, refs: Sequence[Ref]) -> None:
        if not refs:
            return
        keys = [ref.key for ref in refs]
        if self._has_shell:
            self._run(claims.fence(keys, claims.CANCELLED))
        listing = self._api.jobs()
        for key in keys:
            if job := listing.attempts.get(key):
                # With a workdir, the fence above has already told a running attempt's guard to stop.
                if job.is_waiting or not (job.has_ended or self._has_shell or job.role == jobs.FENCE):
                    self._api.stop(key)
            elif not self._has_shell and not self._api.submit(submissions.fence(key)):
                self._api.stop(key)
        self._withdraw(keys, listing)

    def read_logs(self, ref: Ref, offset: int, limit: int, rank: int = 0) -> LogChunk:
        if self._has_shell:
            return super().read_logs(ref, offset, limit, rank)
        node = self._api.node_of(ref.key)
        return cut_chunk(ref.key, relayed.without_frames(self._api.log(ref.key, node) if node else []), offset, limit)

    def read_relayed_metrics(self, ref: Ref) -> Tail:
        node = self._api.node_of(ref.key)
        return relayed.tail_from(self._api.log(ref.key, node, relayed.LINES) if node else [])

    def list_owned(self) -> list[str]:
        return sorted({*self._api.jobs().attempts, *(super().list_owned() if self._has_shell else [])})

    def cleanup(self, refs: Sequence[Ref]) -> Mapping[str, ClusterError]:
        """A record that cannot go yet stays in `list_owned`, so the orphan sweep comes back to it."""
        if not refs:
            return {}
        failures = dict(super().cleanup(refs)) if self._has_shell else {}
        listing, keep = self._api.jobs(), 0 if self._has_shell else KEEP_RECORDS
        left = dict(listing.attempts)
        for ref in refs:
            if (job := left.get(ref.key)) and job.has_ended and (job.ended_ago or 0) >= keep:
                try:
                    self._api.delete(ref.key)
                    del left[ref.key]
                except OutcomeUnknown as error:
                    failures[ref.key] = error
        for job in listing.withdrawals:
            if job.has_ended and job.withdraws.isdisjoint(left):
                with suppress(OutcomeUnknown):  # The next clean-up finds it again.
                    self._api.delete(job.key)
        return failures

    def attach(self, ref: Ref, rank: int) -> Attachment:
        if not self._has_shell:
            raise CannotAttach(f"{_NO_WAY_IN} This cluster has no workdir, so JCS has no shell there.")
        elsewhere = f"{_NO_WAY_IN} JCS has a shell on one of its nodes, and the job runs on another."
        return AgentAttachment(self.shell, self.workdir, ref.key, rank, elsewhere=elsewhere)

    def host_of(self, ref: Ref) -> str:
        node = self._api.node_of(ref.key)
        for row in self._api.nodes():
            if row["node_id"] == node:
                return str(row["node_ip"])
        raise Unavailable("Ray does not say where the job runs.")

    def _entrypoints(
        self, launches: Sequence[Launch], answers: dict[str, Observation | ClusterError]
    ) -> dict[str, str]:
        """The entrypoints of the launches that can be submitted.

        Any other launch gets its error in `answers`, unless it is already claimed.
        """
        answers |= {each.key: Rejected(objection) for each in launches if (objection := self.validate(each))}
        launches = [launch for launch in launches if launch.key not in answers]
        if not self._has_shell:
            return {launch.key: submissions.carried_entrypoint(launch, self.workdir) for launch in launches}
        entrypoints = {}
        for line in self._run(claims.place(launches, self.workdir)).decode(errors="replace").splitlines():
            key, _, file = line.partition(" ")
            if file == "failed":
                answers[key] = ScriptFailed(f"Could not write to {self.workdir.attempt(key)}. Is the disk full?")
            else:
                entrypoints[key] = submissions.placed_entrypoint(f"{self.workdir.root}/{file}")
        return entrypoints

    def _look(self, refs: Sequence[Ref], listing: Listing, first: str = "") -> dict[str, Observation]:
        output = self._run(first, print_readings(refs), claims.look(ref.key for ref in refs))
        found = claims.parse_look(output)
        seen = {
            ref.key: claims.observe(ref, listing.attempts.get(ref.key), found.get(ref.key), listing.now) for ref in refs
        }
        return with_readings({key: each for key, each in seen.items() if each}, refs, output.decode(errors="replace"))

    def _poll_without_shell(self, refs: Sequence[Ref], listing: Listing) -> dict[str, Observation]:
        listed = [listing.attempts[ref.key] for ref in refs if ref.key in listing.attempts]
        recordless = [job for job in listed if job.status in ("STOPPED", "SUCCEEDED") and job.role == jobs.ATTEMPT]
        tails = {}
        # Stopped jobs come first, because one may have ended by itself just before the stop.
        with suppress(Unavailable):
            for job in sorted(recordless, key=lambda job: job.status != "STOPPED")[:_TAILS_PER_POLL]:
                tails[job.key] = b"".join(piece[-4096:] for piece in self._api.log(job.key, job.node, lines=2))
        seen = {ref.key: jobs.result(ref.key, None, None) if ref.handle else Observation(Status.ABSENT) for ref in refs}
        measured = {ref.key for ref in refs if ref.wants_usage}
        for job in listed:
            found = jobs.without_shell(job, listing, tails.get(job.key, b"").decode(errors="replace"))
            # Without an exit record, only the log can say whether the job has written metrics.
            is_open = found.started_ago is None if found.status == Status.FINISHED else job.key in measured
            seen[job.key] = replace(found, has_metrics=True) if is_open and job.node else found
        return seen

    def _withdraw(self, keys: Sequence[str], listing: Listing) -> None:
        """Remove cancelled jobs that still wait in Ray's queue.

        Otherwise they would make an autoscaler add nodes, and would end only at Ray's own timeout.
        """
        waiting = {key for key, job in listing.attempts.items() if job.is_waiting and job.age >= WITHDRAW_AFTER}
        if stuck := waiting.intersection(keys) - listing.withdrawn:
            with suppress(Rejected, OutcomeUnknown):  # The stop still holds, and the next cancel tries again.
                self._api.submit(submissions.withdrawal(stuck))

    def _run(self, *lines: str) -> bytes:
        return self.shell.run("\n".join([self.workdir.enter(), *lines]))
