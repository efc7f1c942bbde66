import random
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from clusters.drivers import tails
from clusters.drivers.base import Abilities, ClusterConfig, Ref
from clusters.drivers.containers import Containers
from clusters.drivers.detached import DetachedDriver
from clusters.drivers.tails import Tails, Wanted
from clusters.drivers.wrapper import Embedding
from clusters.endpoints import EVERYWHERE, LOOPBACK
from clusters.shells.base import Shell
from clusters.shells.local import LocalShell
from clusters.workdir import LogName

_MASTER_PORTS = range(20000, 30000)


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
        return replace(self.embedding, wake_fifo=self.config.wake_fifo, master=_free_address())

    def read_short_logs(self, refs: Sequence[Ref], limit: int) -> Mapping[LogName, bytes]:
        logs = {}
        for ref in refs:
            with suppress(OSError):
                if (path := Path(self.workdir.log(ref.key, 0))).is_file() and path.stat().st_size <= limit:
                    logs[ref.key, 0] = path.read_bytes()
        return logs

    def read_tails(self, refs: Mapping[str, Ref], wanted: Sequence[Wanted], limit: int) -> Tails:
        root = self.workdir.root
        return tails.one_by_one(wanted, lambda each: tails.of_local_file(f"{root}/{each.path}", each.offset, limit))

    @property
    def listen_on(self) -> str:
        return EVERYWHERE if self.config.direct_instances else LOOPBACK

    def host_of(self, ref: Ref) -> str:
        return self.config.machine if self.config.direct_instances else LOOPBACK


def _free_address() -> str:
    """A free address for MASTER_ADDR and MASTER_PORT.

    If it is empty, the wrapper searches for one, which costs two more processes.
    """
    port = random.choice(_MASTER_PORTS)
    with suppress(OSError), socket.socket() as probe:
        probe.bind((LOOPBACK, port))
        return f"'{LOOPBACK} {port}'"
    return ""
