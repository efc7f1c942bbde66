import secrets

from clusters.drivers.base import Launch, Observation, Ref, Status
from tests.support.waiting import eventually


class Site:
    """One cluster, seen through its driver alone."""

    def __init__(self, driver):
        self.driver = driver
        self.nodes = driver.probe(may_create=True)
        self.keys = []

    def launch(self, command, **fields):
        self.keys.append(f"jcstest-{len(self.keys)}-1-{secrets.token_hex(4)}")
        return Launch(self.keys[-1], command, node=self.nodes[0].name, **fields)

    def submit(self, launch):
        answer = self.driver.submit([launch])[launch.key]
        assert isinstance(answer, Observation), answer
        return Ref(launch.key, answer.handle)

    def start(self, command, **fields):
        return self.submit(self.launch(command, **fields))

    def see(self, ref):
        return self.driver.poll([ref]).get(ref.key, Observation(Status.UNKNOWN))

    def finish(self, ref):
        return eventually(lambda: (seen := self.see(ref)).status == Status.FINISHED and seen)

    def log(self, ref):
        return self.driver.read_logs(ref, 0, 1 << 20).data.decode()

    def output_of(self, command, **fields):
        ref = self.start(command, **fields)
        assert self.finish(ref).exit_code == 0, self.log(ref)
        return self.log(ref)

    def stop_all(self):
        refs = [Ref(key) for key in self.keys]
        self.driver.cancel(refs)
        for ref in refs:
            self.finish(ref)
