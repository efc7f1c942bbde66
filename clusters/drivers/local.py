from typing import Annotated, Literal

from pydantic import Field

from clusters.drivers.base import ClusterConfig
from clusters.drivers.detached import DetachedDriver
from clusters.drivers.inventory import DISCOVER, parse_discovery, with_declared
from clusters.resources import Accelerators, Node
from clusters.shells.base import UNAVAILABLE, Shell
from clusters.shells.local import LocalShell
from jcs_common.errors import Invalid
from jcs_common.schema import Schema, Several

_TOOLS = "awk grep mkfifo nproc readlink setsid sha256sum tar tee timeout"
_CHECK_TOOLS = f"""
for tool in {_TOOLS}; do
    command -v $tool >/dev/null || {{ echo "Install '$tool', or put it on JCS's PATH." >&2; exit {UNAVAILABLE}; }}
done
[ -w claims ] || {{ echo "JCS's user cannot write to $PWD/claims." >&2; exit {UNAVAILABLE}; }}
"""


class LocalOptions(Schema):
    devices: dict[
        Literal["gpu", "npu", "mlu", "dcu", "gcu"], Several[Annotated[str, Field(pattern=r"^[A-Za-z0-9-]+$")]]
    ] = Field({}, description="The ids of the devices that this cluster may hand out.")


class LocalDriver(DetachedDriver):
    options_schema = LocalOptions
    bound_to_machine = True

    @property
    def shell(self) -> Shell:
        return LocalShell()

    @classmethod
    def check_config(cls, config: ClusterConfig) -> None:
        for kind, ids in config.options.get("devices", {}).items():
            if kind in config.capacity and (count := Accelerators.parse(config.capacity[kind]).count) != len(ids):
                raise Invalid(f"This lists {len(ids)}, but capacity says {count}.", attr=f"options.devices.{kind}")

    def probe(self, *, may_create: bool) -> list[Node]:
        create = self.workdir.create() if may_create else ""
        output = self.shell.run(create + self.workdir.enter() + _CHECK_TOOLS + DISCOVER)
        found = parse_discovery(self.config.machine, output)
        return [with_declared(found, self.config.capacity, self.config.options.get("devices", {}))]
