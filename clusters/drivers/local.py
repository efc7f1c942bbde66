from collections.abc import Sequence
from dataclasses import replace

from clusters.drivers.base import Abilities, ClusterConfig, Ref
from clusters.drivers.containers import Containers
from clusters.drivers.detached import DetachedDriver
from clusters.drivers.wrapper import Embedding
from clusters.reach import EVERYWHERE, LOOPBACK
from clusters.shells.base import Shell
from clusters.shells.local import LocalShell


class LocalDriver(DetachedDriver):
    tells_ends = True

    @classmethod
    def abilities(cls, config: ClusterConfig) -> Abilities:
        pulls = Containers(config.options).pulls
        return Abilities(several_nodes=False, pulls_images=pulls, picks_nodes=False, needs_this_machine=True)

    @property
    def hosts(self) -> Sequence[str]:
        return [self.config.machine]

    def shell_on(self, host: str) -> Shell:
        return LocalShell()

    def embed(self, host: str) -> Embedding:
        return replace(self.embedding, wake_fifo=self.config.wake_fifo)

    @property
    def listen_on(self) -> str:
        return EVERYWHERE if self.config.direct_instances else LOOPBACK

    def host_of(self, ref: Ref) -> str:
        return self.config.machine if self.config.direct_instances else LOOPBACK
