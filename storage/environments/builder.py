"""A build on its cluster. Its script runs under a job's wrapper, so it starts once and outlives JCS."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from django.conf import settings

from clusters.drivers.base import Launch, LogChunk, Observation, Ref, Status, StopScope
from clusters.drivers.outside_queue import outside_queue
from clusters.errors import OutcomeUnknown, Rejected
from clusters.models import Cluster
from clusters.resources import Resources
from jcs_common.formats import archives
from storage.environments import programs, sources
from storage.environments.programs import Program
from storage.models import Build, Tree
from storage.transfers.remote import Disk, Remote, timeout_for

_GRACE = 2


@dataclass
class Report:
    """What a build's script left behind."""

    platform: str = ""
    packages: dict[str, str] = field(default_factory=dict)
    needs: tuple[Program, str] | None = None  # With the processor that it is needed for.
    was_purged: bool = False


class Builder:
    def __init__(self, build: Build, cluster: Cluster) -> None:
        self.build, self._cluster = build, cluster
        driver = cluster.connect()
        self.driver = driver if build.is_job else outside_queue(driver)
        self._remote, self._root = Remote(driver), driver.workdir.root
        self._tools = f"{self._root}/{build.project_folder}/tools"

    @property
    def ref(self) -> Ref:
        return Ref(self.build.run_key(self.build.runs), self.build.handle)

    def send_sources(self, code: Tree | None) -> None:
        """Also send the programs that the script is sure to need, so that it need not ask and wait in a queue again."""
        folder = self.build.folder
        unpack = f"remove {folder} && (umask 077 && mkdir -p {folder}) && tar -xmf - --no-same-owner -C {folder}"
        listing = f"uname -m; find {shlex.quote(self._tools)} -type f 2>/dev/null || :"
        chunks = archives.gathered(sources.archive(self.build, self._cluster, code))
        timeout = timeout_for(code.size, code.file_count) if code else timeout_for(0)
        output = self._remote.shell.feed(self._remote.script(f"{unpack} || exit\n{listing}"), chunks, timeout)
        machine, _, present = output.decode(errors="replace").partition("\n")
        is_conda = bool(self.build.environment.get_recipe().conda)
        for program in (programs.uv_for(machine), *([Program.MICROMAMBA] if is_conda else [])):
            if f"/{program.folder(machine)}/{program.removeprefix('static-')}\n" not in present:
                self.send_program(program, machine)

    def send_program(self, program: Program, machine: str) -> None:
        programs.send(program, machine, self._cluster, self._remote.shell, self._tools)

    def start(self, secrets: Mapping[str, str]) -> Observation:
        """Safe to repeat."""
        build, cluster = self.build, self._cluster
        limits = [settings.JCS_MAX_BUILD_SECONDS, build.is_job and cluster.max_time_limit]
        launch = Launch(
            key=self.ref.key,
            command=["sh", f"{self._root}/{build.folder}/{sources.SCRIPT}"],
            env=build.environment.get_recipe().installer_env,
            secrets=secrets,
            cluster_setup=cluster.setup,
            shell=shlex.split(cluster.shell),
            bootstrap=cluster.bootstrap,
            image=build.image,
            writable=[f"{self._root}/{build.project_folder}"],
            resources=Resources(build.cpu, build.memory),
            options=build.options,
            time_limit=min(filter(None, limits)),
            grace=_GRACE,
            stop_scope=StopScope.ALL,
        )
        if objection := self.driver.validate(launch):
            raise Rejected(objection)
        answer = self.driver.submit([launch]).get(launch.key, OutcomeUnknown("The driver gave no answer."))
        if isinstance(answer, Exception):
            raise answer
        return answer

    def poll(self) -> Observation:
        return self.driver.poll([self.ref]).get(self.ref.key, Observation(Status.UNKNOWN))

    def read_log(self, offset: int, limit: int) -> LogChunk:
        return self.driver.read_logs(self.ref, offset, limit)

    def report(self) -> Report:
        folder, found = self.build.folder, Report()
        output = self._remote.shell.run(self._remote.script(f"report {folder}"))
        for line in output.decode(errors="replace").splitlines():
            match line.split():
                case ["platform", *words]:
                    found.platform = " ".join(words)
                case ["purged"]:
                    found.was_purged = True
                case ["package", name, version]:
                    found.packages[name] = version
                case ["needs", name, machine] if name in set(Program) and re.fullmatch(r"\w{1,20}", machine):
                    found.needs = Program(name), machine
        return found

    def seal(self) -> tuple[int, Disk]:
        """Make the environment read-only, and mark it as whole. Returns its size."""
        said = self._remote.ask(f"seal {self.build.folder} && report_disk")
        return int(said["size"]) << 10, Disk.of(said)

    def is_usable(self) -> bool:
        """Whether the environment is whole, and the machine that it was built for is as it was."""
        build = self.build
        lines = f"{sources.PLATFORM_FUNCTION}is_whole {build.folder} && echo whole\necho platform $(describe_platform)"
        python = f"{build.folder}/data/env/bin/python"
        said = self._remote.ask(f"{lines}\n[ -x {python} ] || [ ! -L {python} ] || echo no_python")
        was_built_elsewhere = build.is_job or build.image or self.driver.default_image(self._cluster.options)
        is_same = said["platform"] == build.platform and "no_python" not in said
        return "whole" in said and bool(was_built_elsewhere or is_same)

    def lacks_room(self) -> str:
        """Why the workdir cannot be written, if it cannot."""
        return self._remote.workdir.try_writing(self._remote.shell)

    def clean_up(self, *, keep: bool) -> bool:
        """Stop the script and remove its files, and the environment's unless `keep`. False while it still runs."""
        refs = [*(Ref(self.build.run_key(number)) for number in range(1, self.build.runs)), self.ref]
        if self.build.runs:
            if not keep:
                self.driver.cancel([self.ref])
                if self.poll().status not in (Status.FINISHED, Status.ABSENT):
                    return False
            for problem in self.driver.cleanup(refs).values():
                raise problem
        if not keep:
            self._remote.ask(f"discard_environment {self.build.copy_key}")
        return True

    def prune_cache(self) -> None:
        self._remote.ask(f"discard_environment {self.build.copy_key}; prune_cache {self.build.project_folder}")
