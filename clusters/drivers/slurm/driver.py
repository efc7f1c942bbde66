import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from clusters.attach.base import Attachment
from clusters.attach.through_agent import AgentAttachment
from clusters.drivers.base import (
    Abilities,
    Cause,
    ClusterConfig,
    ClusterWarning,
    Driver,
    Launch,
    Observation,
    Ref,
    Status,
)
from clusters.drivers.containers import ContainerOptions, Containers
from clusters.drivers.readings import print_readings, with_readings
from clusters.drivers.results import PRINT_NOW, RESULTS_FUNCTION, parse_reports
from clusters.drivers.script_files import script
from clusters.drivers.slurm import batch, memory, queue
from clusters.drivers.slurm.launchers import embedding, on_node
from clusters.drivers.slurm.memory import MemoryPolicy
from clusters.drivers.slurm.nodes import RESERVED_MEMORY, SINFO, parse_nodes
from clusters.drivers.slurm.queue import Row
from clusters.drivers.slurm.review import read_review, review_script
from clusters.drivers.wrapper import Sampling, place_call, place_function
from clusters.errors import Busy, ClusterError, OutcomeUnknown, Rejected, Unavailable, outcome_unknown
from clusters.resources import DEFAULT_POOL, Node
from clusters.shells.base import CALL_TIMEOUT, Shell
from clusters.shells.local import LocalShell
from clusters.shells.ssh import SshShell
from clusters.shells.ssh_spec import SshSpec
from jcs_common.errors import Invalid, unknown
from jcs_common.formats.schema import keyword


def _one_word(text: str) -> str:
    if len(text.split()) != 1 or not text.isprintable() or len(text) > 256:
        raise ValueError("This must be one word of up to 256 characters.")
    return text.strip()


def _keeps_track(argument: str) -> str:
    if re.match(r"--(clusters?|wait|test-only|wrap)(=|$)|-[MW]", argument):
        raise ValueError("With this, JCS would lose track of the job. For another Slurm cluster, give its slurm_conf.")
    return argument


Word = Annotated[str, AfterValidator(_one_word)]
Argument = Annotated[str, AfterValidator(_keeps_track)]


class SlurmOptions(ContainerOptions):
    partition: Word | None = Field(None, description="One, or several with commas. Default: Slurm's.")
    account: Word | None = None
    qos: Word | None = None
    constraint: Word | None = None
    memory: Annotated[MemoryPolicy, keyword(MemoryPolicy)] = Field(
        MemoryPolicy.AS_ASKED, description="share: a job that states none asks for its part of a node. never: no --mem."
    )
    sbatch_arguments: list[Argument] = Field([], description="More for every sbatch, such as --reservation=NAME.")
    slurm_conf: str | None = Field(None, description="The path of slurm.conf, where Slurm does not find it itself.")


@dataclass(frozen=True)
class _Look:
    """One poll's view of claims, squeue and exit records.

    They are read in that order, so that a claim's job is already in Slurm's list, and an ended job has left its
    records.
    """

    claims: Mapping[str, str]
    rows: Mapping[str, list[Row]]
    records: Mapping[str, Mapping[int, Observation]]
    now: float
    readings: str


class SlurmDriver(Driver):
    options_schema = SlurmOptions
    job_options = batch.JOB_OPTIONS
    place_options = ("slurm_conf",)
    takes_ssh = True
    has_login_shells = True
    longest_poll = 10

    @classmethod
    def abilities(cls, config: ClusterConfig) -> Abilities:
        return Abilities(pulls_images=Containers(config.options).pulls, needs_this_machine=not config.ssh)

    @classmethod
    def check_config(cls, config: ClusterConfig) -> None:
        if config.ssh and not config.ssh.get("host"):
            raise Invalid("This field is required.", code="required", attr="ssh.host")
        if set(config.workdir) & set("%\\"):
            raise Invalid("Slurm reads '%' and '\\' in a path as a pattern. Choose another folder.", attr="workdir")

    @classmethod
    def pools(cls, job_options: Mapping[str, Any]) -> Sequence[str]:
        return list(filter(None, (job_options.get("partition") or "").split(",")))

    @classmethod
    def external_id(cls, ref: Ref) -> str:
        return ref.handle

    @property
    def shell(self) -> Shell:
        if self.config.ssh:
            return SshShell(SshSpec.model_validate(self.config.ssh), self.config.scratch)
        return LocalShell("SLURM_CONF")

    def validate(self, launch: Launch) -> str | None:
        return Containers(self.config.options).objection(launch, self.workdir)

    def probe(self, *, may_create: bool) -> list[Node]:
        lines = [self.workdir.check(create=may_create), self._slurm(), f"ask {SINFO}"]
        wanted, policy = list(self.pools(self.config.options)), memory.policy_of(self.config.options)
        lines += [RESERVED_MEMORY] if policy == MemoryPolicy.SHARE else []
        nodes = parse_nodes(self.shell.run("\n".join(lines)).decode(errors="replace"), wanted)
        if policy == MemoryPolicy.NEVER and "memory" not in self.config.capacity:
            nodes = [
                replace(node, memory=0, counts_memory=False) if memory.is_unknown(node) else node for node in nodes
            ]
        partitions = {pool for node in nodes for pool in node.pools} - {DEFAULT_POOL}
        for name in wanted:
            if name not in partitions:
                raise Unavailable(f"options.partition: {unknown('partition', name, partitions)}")
        if not any(DEFAULT_POOL in node.pools for node in nodes):
            raise Unavailable(
                f"Slurm has no default partition. Set options.partition: {', '.join(sorted(partitions))}."
            )
        return nodes

    def review(self) -> Sequence[ClusterWarning]:
        return read_review(self._run(review_script(self.config)), self.config)

    def submit(self, launches: Sequence[Launch]) -> Mapping[str, Observation | ClusterError]:
        lines = [f"stop_on={shlex.quote(f'{batch.BUSY}|{batch.NO_CONTACT}')}", place_function()]
        for launch in launches:
            how = embedding(launch, Containers(self.config.options).command(launch, self.workdir))
            how = replace(how, sampling=Sampling.SLURM)
            size = memory.to_ask(launch, self.config, self.pools(launch.options))
            sbatch = batch.sbatch_command(launch, self.workdir.root, self.config.options, size)
            submit = shlex.join(["submit", launch.key, batch.batch_script(launch, self.workdir.root), *sbatch])
            lines += [f"prepare() {{ {place_call(launch, self.workdir, how)}; }}", submit]
        answers: dict[str, Observation | ClusterError] = {}
        for line in self._run(*lines, timeout=2 * CALL_TIMEOUT + 2 * len(launches)).splitlines():
            match line.split(" ", 2):
                case [key, "submitted", job_id]:
                    answers[key] = Observation(Status.QUEUED, job_id, message=f"Waiting in Slurm as job {job_id}.")
                case [key, "failed", output]:
                    answers[key] = batch.submit_error(output)
                case [key, "skipped"]:
                    answers[key] = Busy("Slurm did not take the job before it.")
        # An earlier sbatch, whose answer was lost, may have got through.
        rejected = [key for key, answer in answers.items() if isinstance(answer, Rejected)]
        with outcome_unknown():
            for key in set(rejected) - self._fence(rejected):
                del answers[key]
            answers |= self.poll([launch.ref for launch in launches if launch.key not in answers])
        return {
            key: OutcomeUnknown("Slurm does not list the job yet.")
            if isinstance(answer, Observation) and answer.status in (Status.ABSENT, Status.UNKNOWN)
            else answer
            for key, answer in answers.items()
        }

    def poll(self, refs: Sequence[Ref]) -> Mapping[str, Observation]:
        if not refs:
            return {}
        look = self._look(refs)
        winners = {key: claim for key, claim in look.claims.items() if claim.isdecimal()}
        rows = {key: row for key, job in winners.items() for row in look.rows[key] if row.id == job}
        rows |= self._accounted({key: job for key, job in winners.items() if key not in rows})
        limits = self._limits(row for ref in refs for row in look.rows[ref.key] if row.is_barred(look.now))
        seen, doomed = {}, {}
        for ref in refs:
            key, listed = ref.key, look.rows[ref.key]
            unfinished = [row for row in listed if not row.has_ended]
            if key in winners:
                seen[key] = queue.of_winner(winners[key], rows.get(key), look.records.get(key, {}), ref.ranks)
            elif key in look.claims:
                seen[key] = Observation(Status.FINISHED, cause=Cause.CANCELLED)
            elif unfinished and not unfinished[0].can_never_start(look.now, limits):
                seen[key] = queue.waiting(unfinished[0])
            elif listed or ref.handle:
                doomed[key] = queue.never_started(next(iter(unfinished or listed[-1:]), None))
            else:
                seen[key] = Observation(Status.ABSENT)
        # Slurm's state is that of the batch script, and tells nothing of the step that runs several ranks.
        unclear = {
            ref.key: winners[ref.key]
            for ref in refs
            if ref.key in winners
            and seen[ref.key].status == Status.FINISHED
            and (ref.ranks > 1 or seen[ref.key].cause == Cause.LOST)
        }
        seen |= {key: queue.with_errors(seen[key], errors) for key, errors in self._errors(unclear).items()}
        # An attempt that has taken its claim since we looked is left for the next poll.
        return with_readings(seen, refs, look.readings) | {key: doomed[key] for key in self._fence(doomed)}

    def cancel(self, refs: Sequence[Ref]) -> None:
        self._fence([ref.key for ref in refs], stop_winners=True)

    def cleanup(self, refs: Sequence[Ref]) -> Mapping[str, ClusterError]:
        # A job that lost the claim would do nothing, but might wait for days to do it.
        self.cancel(refs)
        return super().cleanup(refs)

    def attach(self, ref: Ref, rank: int) -> Attachment:
        runtime = Containers(self.config.options).runtime
        return AgentAttachment(self.shell, self.workdir, ref.key, rank, runtime, self._slurm() + on_node(ref, rank))

    def host_of(self, ref: Ref) -> str:
        node = f"node=$(ask squeue --federation --noheader --jobs={shlex.quote(ref.handle)} --format=%B) || exit"
        found = self._run(node, 'ask sinfo --federation --all --noheader --Node --nodes="$node" --format=%o').split()
        if not found:
            raise Unavailable(f"Slurm does not say where its job {ref.handle} runs.")
        return found[0]

    def _look(self, refs: Sequence[Ref]) -> _Look:
        keys = [ref.key for ref in refs]
        lines = [RESULTS_FUNCTION, f"set -- {shlex.join(keys)}", 'claims "$@"', "echo @@", f"list_jobs {queue.SQUEUE}"]
        lines += ["echo @@", 'for key; do results "$key"; done', print_readings(refs), PRINT_NOW]
        claims, _, rest = self._run(*lines).partition("@@\n")
        listing, _, results = rest.rpartition("@@\n")
        rows = defaultdict(list)
        for row in queue.parse_rows(listing):
            rows[row.key].append(row)
        now = float(results.rpartition("now ")[2].partition(".")[0])
        return _Look(_pairs(claims), rows, parse_reports(results.encode()), now, results)

    def _limits(self, barred: Iterable[Row]) -> dict[str, queue.Limits]:
        """The limits of all partitions. Fetched only if one of these jobs has several partitions."""
        is_needed = any(len(row.partitions) > 1 for row in barred)
        return queue.parse_limits(self._run(f"ask {queue.PARTITION_LIMITS}")) if is_needed else {}

    def _accounted(self, jobs: Mapping[str, str]) -> dict[str, Row]:
        """sacct's rows, by key, for jobs that squeue has forgotten. Ids are reused, so the name must match too."""
        if not jobs:
            return {}
        ids = ",".join(jobs.values())
        rows = queue.parse_rows(self._run(f"timeout 15 {queue.SACCT} --jobs={ids} 2>/dev/null || :"))
        # The database may lag, or have missed the end: squeue has already said that the job is over.
        return {row.key: row for row in rows if jobs.get(row.key) == row.id and row.has_ended}

    def _errors(self, jobs: Mapping[str, str]) -> dict[str, str]:
        """By key, the end of each job's output file. Only Slurm and the wrapper write there, never the command."""
        lines = [
            f"printf '%s ' {key}; tail -c 4000 attempts/{key}/slurm-{job}.out 2>/dev/null | tr '\\n' '\\t'; echo"
            for key, job in jobs.items()
        ]
        said = _pairs(self._run(*lines)) if jobs else {}
        return {key: said.get(key, "").replace("\t", "\n") for key in jobs}

    def _fence(self, keys: Collection[str], *, stop_winners: bool = False) -> set[str]:
        """Keep each key from starting, and take its other jobs out of the queue. Returns those that never started."""
        if not keys:
            return set()
        lines = [f"set -- {shlex.join(keys)}", 'fence "$@"', 'claims "$@"', "echo @@", f"list_jobs {queue.SQUEUE}"]
        output = self._run(*lines)
        before, _, listing = output.partition("@@\n")
        claims = _pairs(before)
        rows = [row for row in queue.parse_rows(listing) if row.key in claims and not row.has_ended]
        winners = [row for row in rows if row.id == claims[row.key]]
        warned = [row for row in winners if stop_winners and row.state == "RUNNING"]
        # A suspended job cannot handle the stop signal, so it is cancelled outright.
        killed = [row for row in rows if row not in winners or (stop_winners and row.state in ("SUSPENDED", "STOPPED"))]
        if commands := [*_scancel(killed), *_scancel(warned, "--batch", "--signal=USR1")]:
            self._run(*commands)
        return {key for key, claim in claims.items() if claim == "cancelled"}

    def _slurm(self) -> str:
        conf = self.config.options.get("slurm_conf")
        return (f"export SLURM_CONF={shlex.quote(conf)}\n" if conf else "") + script("slurm")

    def _run(self, *lines: str, timeout: float = CALL_TIMEOUT) -> str:
        return self.shell.run("\n".join([self.workdir.enter(), self._slurm(), *lines]), timeout).decode(
            errors="replace"
        )


def _pairs(lines: str) -> dict[str, str]:
    return dict(line.partition(" ")[::2] for line in lines.splitlines())


def _scancel(rows: Iterable[Row], *flags: str) -> list[str]:
    """The scancel command for these rows. Its exit code is ignored: only a poll confirms a cancel."""
    ids = [row.id for row in rows]
    return [f"timeout 20 {shlex.join(['scancel', '--quiet', *flags, *ids])} || :"] if ids else []
