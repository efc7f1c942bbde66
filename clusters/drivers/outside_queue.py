"""Runs work on a cluster without going through its scheduler's queue, as the build of an environment does."""

from collections.abc import Sequence
from dataclasses import replace

from clusters.drivers.base import Abilities, ClusterConfig, Driver
from clusters.drivers.detached import DetachedDriver
from clusters.drivers.wrapper import Embedding
from clusters.shells.base import Shell


class _InShell(DetachedDriver):
    """Detached processes, wherever another driver's shell runs."""

    def __init__(self, driver: Driver) -> None:
        super().__init__(replace(driver.config, down=frozenset()))
        self._driver = driver

    @classmethod
    def abilities(cls, config: ClusterConfig) -> Abilities:
        return Abilities(several_nodes=False, picks_nodes=False)

    @property
    def hosts(self) -> Sequence[str]:
        return ["shell"]

    def shell_on(self, host: str) -> Shell:
        return self._driver.shell

    def embed(self, host: str) -> Embedding:
        return replace(self.embedding, login_shell=self._driver.has_login_shells)


def outside_queue(driver: Driver) -> Driver:
    return driver.without_queue() or _InShell(driver)
