import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import Field

from clusters.drivers.base import Abilities, ClusterConfig, Ref
from clusters.drivers.containers import Containers
from clusters.drivers.detached import DetachedDriver, HostOptions
from clusters.drivers.wrapper import Embedding
from clusters.endpoints import EVERYWHERE, LOOPBACK, Location, Way
from clusters.resources import Node
from clusters.shells.base import Shell
from clusters.shells.ssh import SshShell
from clusters.shells.ssh_spec import Address, HostText, SshSpec
from jcs_common.errors import Invalid
from jcs_common.formats.schema import Several


class SshOptions(HostOptions):
    hosts: Several[HostText] = Field([], description="A pool that shares the workdir. Default: ssh.host alone.")
    addresses: dict[HostText, HostText] = Field({}, description="By host: how the others reach it, if not so.")


class SshDriver(DetachedDriver):
    options_schema = SshOptions
    takes_ssh = True
    has_login_shells = True
    embedding = replace(DetachedDriver.embedding, login_shell=True)

    @classmethod
    def abilities(cls, config: ClusterConfig) -> Abilities:
        return Abilities(pulls_images=Containers(config.options).pulls, picks_nodes=False)

    @classmethod
    def check_config(cls, config: ClusterConfig) -> None:
        super().check_config(config)
        if not (config.ssh.get("host") or config.options.get("hosts")):
            raise Invalid("Give a host, or a pool in options.hosts.", code="required", attr="ssh.host")
        if config.ssh.get("control_path"):
            spec = SshSpec.model_validate(config.ssh)
            hosts = {spec.address(host) for host in filter(None, [spec.host, *config.options.get("hosts", [])])}
            if len(set(map(spec.control_of, hosts))) < len(hosts):
                raise Invalid("Each host needs its own socket: put %h, or %h-%p, in the path.", attr="ssh.control_path")
        for host in config.options.get("addresses", {}):
            if host not in config.options.get("hosts", []):
                raise Invalid(f"{host!r} is not in options.hosts.", attr=f"options.addresses.{host}")

    @classmethod
    def place(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        return {"options.hosts to or from a single host": bool(options.get("hosts"))}

    @property
    def hosts(self) -> Sequence[str]:
        return list(self.config.options.get("hosts") or [self.config.ssh["host"]])

    @property
    def shell(self) -> Shell:
        """The shell for data transfers. If ssh.host is set as well as a pool, transfers go through it."""
        host = self.config.ssh.get("host")
        return self.shell_on(host) if host and host not in self.config.down else super().shell

    def probe(self, *, may_create: bool) -> list[Node]:
        nodes = super().probe(may_create=may_create)
        if self.config.ssh.get("host") not in (None, *self.hosts):
            self.shell.run(self.workdir.check(create=False))
        return nodes

    def shell_on(self, host: str) -> Shell:
        # A single host may get a new address while its jobs run.
        pooled = host if self.config.options.get("hosts") else None
        return SshShell(SshSpec.model_validate(self.config.ssh), self.config.scratch, pooled)

    def embed(self, host: str) -> Embedding:
        address = Address.parse(self.config.options.get("addresses", {}).get(host, host))
        return replace(self.embedding, address=shlex.quote(address.host))

    @property
    def listen_on(self) -> str:
        return LOOPBACK if self.has_tunnels else EVERYWHERE

    def locate(self, ref: Ref, port: int) -> Location:
        host = self._hosts_of(ref)[0]
        if self.has_tunnels:
            return Location(Way.TUNNEL, LOOPBACK, port, gate=host)
        return Location(Way.DIRECT, Address.parse(host).host, port)

    def gate_to(self, location: Location) -> Shell:
        return self.shell_on(location.gate)
