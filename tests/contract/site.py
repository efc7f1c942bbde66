import secrets
import shlex
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from clusters.drivers.base import Cause, Launch, Observation, Share, Status
from clusters.resources import Resources
from tests.support.waiting import eventually

TRAINER = "python3 trainer.py"
SAVED = "saved on SIGTERM with its worker"
_TRAINER_SOURCE = (Path(__file__).parents[1] / "support/trainer.py").read_text()


class Site:
    """One cluster, seen through its driver alone. Jobs there can read and write pytest's temporary folders."""

    with_python = {}  # What a launch needs, to find python3.

    def __init__(self, driver):
        self.driver = driver
        self.nodes = driver.probe(may_create=True)
        self.launches = []

    def evict(self, ref, puppet):
        """Do what the cluster does when it wants a node back."""
        puppet.process().parent().terminate()

    def entrance(self):
        """A context that gives the fields which the cluster needs, for users to get into its jobs."""
        return nullcontext({})

    def launch(self, command, nodes=1, **fields):
        key = f"jcstest-{len(self.launches)}-1-{secrets.token_hex(4)}"
        is_pinned = not self.driver.abilities(self.driver.config).picks_nodes
        shares = [Share(node.name) for node in self.nodes[:nodes]] if is_pinned else ()
        defaults = {"resources": Resources(cpu=100), "shares": shares}
        self.launches.append(Launch(key, command, nodes=nodes, **defaults | fields))
        return self.launches[-1]

    def submit(self, launch):
        answer = self.driver.submit([launch])[launch.key]
        assert isinstance(answer, Observation), answer
        return replace(launch.ref, handle=answer.handle)

    def start(self, command, **fields):
        return self.submit(self.launch(command, **fields))

    def see(self, ref):
        return self.driver.poll([ref]).get(ref.key, Observation(Status.UNKNOWN))

    def reach(self, ref, status):
        return eventually(
            lambda: (seen := self.see(ref)).status == status and seen,
            explain=lambda: f"{self.see(ref)} Its log ends: {self.log(ref)[-2000:]}",
        )

    def finish(self, ref):
        return self.reach(ref, Status.FINISHED)

    def log(self, ref, rank=0):
        return self.driver.read_logs(ref, 0, 1 << 20, rank).data.decode()

    def output_of(self, command, **fields):
        ref = self.start(command, **fields)
        assert (seen := self.finish(ref)).exit_code == 0, (seen, self.log(ref))
        return self.log(ref)

    def start_trainer(self, command, code="", **fields):
        """The command can run `TRAINER`."""
        setup = f"printf %s {shlex.quote(_TRAINER_SOURCE)} >trainer.py"
        return self.start(command, **{"setup": setup, "code": str(code), "grace": 600} | self.with_python | fields)

    def warned(self, command, code="", programs=1, **fields):
        """The lines of its log, after a cancel that came once its programs were ready."""
        ref = self.start_trainer(command, code, **fields)
        eventually(lambda: self.log(ref).count("ready") == programs, explain=lambda: self.log(ref))
        self.driver.cancel([ref])
        assert self.finish(ref).cause == Cause.CANCELLED
        return self.log(ref).splitlines()

    def shell(self, script):
        return self.driver.shell.run(self.driver.workdir.enter() + script).decode()

    def stop_all(self):
        refs = [launch.ref for launch in self.launches]
        self.driver.cancel(refs)
        for ref in refs:
            self.finish(ref)
        self.driver.cleanup(refs)
