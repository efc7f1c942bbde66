"""Attempts as detached processes, on one host or on several that share a workdir."""

import shlex
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from clusters.attach.base import Attachment
from clusters.attach.through_agent import AgentAttachment
from clusters.drivers.base import ClusterConfig, Driver, Launch, Observation, Ref, Status
from clusters.drivers.containers import ContainerOptions, Containers
from clusters.drivers.discovery import CHECK_TOOLS, DISCOVER, gpu_warnings, parse_discovery
from clusters.drivers.readings import print_files, print_metrics_files, usage_file, with_readings
from clusters.drivers.results import PRINT_NOW, combine, parse_reports
from clusters.drivers.script_files import script
from clusters.drivers.wrapper import Embedding, Sampling, place_call, place_function
from clusters.errors import Busy, ClusterError, OutcomeUnknown, Rejected, Unavailable, outcome_unknown
from clusters.resources import Accelerators, Node
from clusters.shells.base import CALL_TIMEOUT, Shell
from jcs_common.errors import Invalid
from jcs_common.formats.schema import Several

Reports = dict[str, dict[int, Observation]]
_HOSTS_AT_ONCE = 32


class HostOptions(ContainerOptions):
    devices: dict[
        Literal["gpu", "npu", "mlu", "dcu", "gcu"], Several[Annotated[str, Field(pattern=r"^[A-Za-z0-9-]+$")]]
    ] = Field({}, description="The ids of the devices that this cluster may hand out on each host.")


class DetachedDriver(Driver):
    options_schema = HostOptions
    embedding: ClassVar[Embedding] = Embedding(announce=True, shares_searches=True, sampling=Sampling.BY_POLLS)

    @property
    @abstractmethod
    def hosts(self) -> Sequence[str]: ...

    @abstractmethod
    def shell_on(self, host: str) -> Shell: ...

    def embed(self, host: str) -> Embedding:
        return self.embedding

    @property
    def shell(self) -> Shell:
        return self.shell_on(next((host for host in self.hosts if host not in self.config.down), self.hosts[0]))

    @classmethod
    def check_config(cls, config: ClusterConfig) -> None:
        Containers(config.options).refuse_pyxis()
        for kind, ids in config.options.get("devices", {}).items():
            if kind in config.capacity and (count := Accelerators.parse(config.capacity[kind]).count) != len(ids):
                raise Invalid(f"This lists {len(ids)}, but capacity says {count}.", attr=f"options.devices.{kind}")

    def validate(self, launch: Launch) -> str | None:
        return Containers(self.config.options).objection(launch, self.workdir)

    def probe(self, *, may_create: bool) -> list[Node]:
        scripts = dict.fromkeys(self.hosts, self.workdir.check(create=False) + CHECK_TOOLS + DISCOVER)
        if len(self.hosts) == 1:
            scripts[self.hosts[0]] = self.workdir.check(create=may_create) + CHECK_TOOLS + DISCOVER
        elif may_create:
            self._create_shared_workdir()
        return [self._node(host, answer) for host, answer in self._on_hosts(scripts).items()]

    def submit(self, launches: Sequence[Launch]) -> Mapping[str, Observation | ClusterError]:
        containers, starts = Containers(self.config.options), defaultdict(list)
        for launch in launches:
            for rank, host in enumerate(self._hosts_of(launch.ref)):
                how = replace(self.embed(host), rank=rank, container=containers.command(launch, self.workdir))
                place = place_call(launch, self.workdir, how)
                starts[host].append(f'[ -L claims/{launch.key}.{rank} ] || {{ {place} && {{ setsid sh "$file" & }}; }}')
        # A wrapper holds the pipe open until it has its claim, so the call returns with its handle.
        start = f"{self.workdir.enter()}{place_function()}"
        scripts = {host: "\n".join([f"{start}{{", *lines, "} 2>&1 | cat"]) for host, lines in starts.items()}
        answers = self._on_hosts(scripts, CALL_TIMEOUT + len(launches) / 2)
        reports = _merged(answers.values())
        seen = {each.key: _of_all_ranks(each.ref, reports.get(each.key, {})) for each in launches}
        with outcome_unknown():
            seen |= self.poll([each.ref for each in launches if seen[each.key].status != Status.RUNNING])
            return {each.key: self._answer(each.ref, seen[each.key], answers) for each in launches}

    def poll(self, refs: Sequence[Ref]) -> Mapping[str, Observation]:
        outputs = self._control("poll", "look", refs)
        reports, text = _merged(outputs), b"".join(outputs).decode(errors="replace")
        return with_readings({ref.key: _of_all_ranks(ref, reports.get(ref.key, {})) for ref in refs}, refs, text)

    def cancel(self, refs: Sequence[Ref]) -> None:
        self._control("cancel", "fence", refs)

    def attach(self, ref: Ref, rank: int) -> Attachment:
        shell, runtime = self.shell_on(self._hosts_of(ref)[rank]), Containers(self.config.options).runtime
        return AgentAttachment(shell, self.workdir, ref.key, rank, runtime)

    def _node(self, host: str, answer: bytes | ClusterError) -> Node:
        if isinstance(answer, ClusterError):
            return Node(host, 0, 0, problem=str(answer))
        node = parse_discovery(host, answer)
        if self.config.capacity.get("gpu") != "0":
            self.probe_warnings += gpu_warnings(node, answer)
        return node

    def _create_shared_workdir(self) -> None:
        """Create the workdir on one host only, so that the probe fails on any host that does not share it."""
        found = self._on_hosts(dict.fromkeys(self.hosts, f"({self.workdir.enter()}) 2>/dev/null && echo yes || :"))
        if b"yes\n" not in found.values():
            first = next(host for host, answer in found.items() if isinstance(answer, bytes))
            self.shell_on(first).run(self.workdir.check(create=True))

    def _answer(
        self, ref: Ref, seen: Observation, answers: Mapping[str, bytes | ClusterError]
    ) -> Observation | ClusterError:
        if seen.status in (Status.RUNNING, Status.FINISHED):
            return seen
        hosts = self._hosts_of(ref)
        for rank, answer in enumerate(answers[host] for host in hosts):
            if isinstance(answer, Unavailable) and not isinstance(answer, Busy):
                # Cancelling takes this rank's claim, so the other ranks, which wait for it, never start the command.
                self.cancel([ref])
                fenced = _merged(self._control("poll", "look", [ref])).get(ref.key, {}).get(rank)
                if fenced and not fenced.handle:
                    return Rejected(str(answer))
            if isinstance(answer, ClusterError):
                return OutcomeUnknown(str(answer))
        output = b"".join(answer for host in hosts if isinstance(answer := answers[host], bytes))
        errors = [line for line in output.decode(errors="replace").splitlines() if " running " not in line]
        return OutcomeUnknown(errors[0] if errors else "The wrapper could not take its claim.")

    def _control(self, own: str, from_afar: str, refs: Sequence[Ref]) -> list[bytes]:
        """Run the control.sh function `own` for each rank on its host.

        For a host that does not answer, another host runs `from_afar` instead.
        """
        calls, measured, files, firsts = (defaultdict[str, list[str]](list) for _ in range(4))
        for ref in refs:
            handles = ref.handle.split(",") if ref.handle else [""] * ref.ranks
            for rank, host in enumerate(self._hosts_of(ref)):
                calls[host].append(shlex.join([ref.key, str(rank), handles[rank]]))
                if rank == 0 and own == "poll":
                    firsts[host].append(ref.key)
                if ref.wants_usage and own == "poll":
                    measured[host].append(f"{ref.key}.{rank}:{handles[rank]}")
                    files[host].append(usage_file(ref.key, rank))

        def control(function: str, arguments: Iterable[str], first: str = "") -> str:
            lines = [first, *(f"{function} {each}" for each in arguments)]
            return "\n".join([self.workdir.enter(), script("processes"), script("control"), *lines, PRINT_NOW])

        up = [host for host in self.hosts if host not in self.config.down]
        asked = {
            host: control(own, arguments, _measuring(measured[host], files[host]) + print_metrics_files(firsts[host]))
            for host, arguments in calls.items()
            if host not in self.config.down
        }
        answers = self._on_hosts(asked)
        outputs = [answer for answer in answers.values() if isinstance(answer, bytes)]
        if silent := [host for host in calls if not isinstance(answers.get(host), bytes)]:
            witness = next((host for host in [*answers, *up] if host not in silent), self.hosts[0])
            outputs.append(self.shell_on(witness).run(control(from_afar, (a for h in silent for a in calls[h]))))
        return outputs

    def _on_hosts(self, scripts: Mapping[str, str], timeout: float = CALL_TIMEOUT) -> dict[str, bytes | ClusterError]:
        """Run each host's script, and return its output or error.

        Raises only if every host failed and no other host is up, since that is a failure of the whole cluster.
        """

        def run(host: str) -> bytes | ClusterError:
            try:
                return self.shell_on(host).run(scripts[host], timeout)
            except ClusterError as error:
                return error

        with ThreadPoolExecutor(_HOSTS_AT_ONCE) as pool:
            answers = dict(zip(scripts, (pool.map if len(scripts) > 1 else map)(run, scripts), strict=True))
        others = set(self.hosts) - self.config.down - scripts.keys()
        errors = [answer for answer in answers.values() if isinstance(answer, ClusterError)]
        if errors and len(errors) == len(answers) and not others:
            raise next((error for error in errors if not isinstance(error, Unavailable)), errors[0])
        return answers

    def _hosts_of(self, ref: Ref) -> Sequence[str]:
        return ref.nodes or self.hosts[: ref.ranks]


def _measuring(ranks: Sequence[str], files: Sequence[str]) -> str:
    """Script lines that measure these ranks of one host in one search, and print their readings."""
    return shlex.join(["measure_ranks", script("measure"), *ranks]) + print_files(files) if ranks else ""


def _merged(outputs: Iterable[bytes | ClusterError]) -> Reports:
    reports: Reports = defaultdict(dict)
    for output in outputs:
        for key, ranks in parse_reports(output if isinstance(output, bytes) else b"").items():
            reports[key] |= ranks
    return reports


def _of_all_ranks(ref: Ref, ranks: Mapping[int, Observation]) -> Observation:
    statuses = {seen.status for seen in ranks.values()}
    if silent := [rank for rank in range(ref.ranks) if rank not in ranks]:
        return Observation(Status.UNKNOWN, message=f"{ref.nodes[silent[0]]} does not answer." if ref.nodes else "")
    if Status.ABSENT in statuses:
        # A submit that reached only some hosts has to be repeated.
        return Observation(Status.ABSENT if not ref.handle or statuses == {Status.ABSENT} else Status.UNKNOWN)
    handles = [ranks[rank].handle for rank in range(ref.ranks)]
    handle = ",".join(handles) if all(handles) else ""
    if Status.RUNNING in statuses:
        return Observation(Status.RUNNING, handle)
    return replace(combine(ranks, ref.ranks), handle=handle)
