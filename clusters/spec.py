"""A cluster, as operators write it."""

import posixpath
import re
import shlex
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, field_validator

from clusters.drivers.registry import drivers
from clusters.models import BuildOn, ClusterStatus
from clusters.resources import DEVICE_VARIABLES, WHOLE, Accelerators, ResourcesSpec
from clusters.shells.ssh_spec import SshSpec
from jcs_common.db.definitions import DefinitionSpec
from jcs_common.errors import shown, unknown
from jcs_common.formats.quantities import parse_duration
from jcs_common.formats.schema import FieldError, Name, PositiveDuration, Reference, Schema, Several, Size, keyword


def _one_type_each(capacity: ResourcesSpec) -> ResourcesSpec:
    for kind, text in capacity.as_text().items():
        if kind in DEVICE_VARIABLES and len(Accelerators.parse(text).types) > 1:
            raise FieldError("A capacity names one type, like A100:4.", kind)
        if kind in DEVICE_VARIABLES and Accelerators.parse(text).share < WHOLE:
            raise FieldError("A capacity counts whole devices.", kind)
    return capacity


def _type_name(name: str) -> str:
    if not name.strip() or set(name) & set(":,") or not name.isprintable():
        raise ValueError(f"{shown(name)} is not the name of an accelerator type.")
    return name.strip()


def _within_an_hour(duration: str) -> str:
    if parse_duration(duration) > 3600:
        raise ValueError("This is limited to 1h: a job's end is seen only at a poll.")
    return duration


def _mirror(text: str) -> str:
    if not re.fullmatch(r"(?:https?://[^\s/]|file:///)\S*", url := text.strip()) or not url.isprintable():
        raise ValueError(f"{shown(text)} is not a URL, like https://mirror.example.org/simple or file:///data/simple.")
    if "@" in url.split("/")[2]:
        raise ValueError("This is shown to everyone, so it cannot hold a password. Put that in the account's ~/.netrc.")
    return url


def _direct(value: Any) -> Any:
    if isinstance(value, str) and value.strip().lower() != "direct":
        raise ValueError("This is `direct`, or {script: PATH}.")
    return None if isinstance(value, str) else value


def _all_or_names(value: Any) -> Any:
    return None if isinstance(value, str) and value.strip().lower() == "all" else value


_NAMES_OR_ALL = WithJsonSchema({"type": ["array", "string", "null"], "items": {"type": "string"}})
Capacity = Annotated[ResourcesSpec, AfterValidator(_one_type_each)]
Mirror = Annotated[str, Field(max_length=2000), AfterValidator(_mirror)]
TypeName = Annotated[str, AfterValidator(_type_name)]


class NodeGroup(Schema):
    resources: Capacity
    max_nodes: int = Field(ge=1, le=10_000)


class Bootstrap(Schema):
    script: str = Field(min_length=1, description="Run as PATH COMMAND KEY=VALUE…")


class ClusterSpec(DefinitionSpec):
    driver: str = Field(description="What runs jobs there. A `local` job can read all that JCS itself can.")
    status: Annotated[ClusterStatus, keyword(ClusterStatus)] = Field(
        ClusterStatus.ONLINE, description="A draining one starts nothing; an offline one is not contacted."
    )
    projects: Annotated[Several[Reference] | None, BeforeValidator(_all_or_names), _NAMES_OR_ALL] = Field(
        None, description="Those that may use it, or `all`. Default: those that it is open to; for a new one, all."
    )
    machine: Name | None = Field(None, description="For one reached without a network. Default: this machine.")
    workdir: str | None = Field(None, description="Seen by every node. Default for a local one: a folder in the home.")
    ssh: SshSpec | None = None
    options: dict[str, Any] = Field({}, description="The driver's own.")
    allow_options: Several[str] = Field([], description="The options that a job may set.")
    capacity: Capacity = Field(ResourcesSpec(), description="Of each node; what is left out is discovered.")
    node_groups: list[NodeGroup] = Field([], max_length=100, description="Nodes that an autoscaler would add.")
    accelerator_names: dict[TypeName, TypeName] = Field({}, description="Our name for a type, and the site's.")
    default_resources: ResourcesSpec = Field(ResourcesSpec(), description="For what a job leaves out. Default: 1 CPU.")
    max_time_limit: PositiveDuration | None = Field(None, description="Also the default time limit there.")
    max_pending: int = Field(10, ge=1, le=100_000, description="How many of our jobs may wait in its own queue.")
    move_after: PositiveDuration = Field("10m", description="A job that has waited there so long may move elsewhere.")
    poll_every: Annotated[PositiveDuration, AfterValidator(_within_an_hour)] | None = Field(
        None, description="The least time between polls, for a site that limits them."
    )
    cache_size: Size | None = Field(None, description="The most that copies may take. Default: half of the disk.")
    direct_transfers: bool = Field(True, description="Whether it uses an S3 store itself, where it can reach one.")
    direct_instances: bool = Field(False, description="Reach services at their nodes' addresses, with no tunnel.")
    shell: str = Field("", description="Runs setup and command. Default: bash, or sh where there is none.")
    setup: str = Field("", description="Lines run before each job.")
    bootstrap: Annotated[Bootstrap | None, BeforeValidator(_direct)] = Field(
        None, description="`direct`, or `{script: PATH}` for a site that passes no environment to jobs."
    )
    build_on: Annotated[BuildOn, keyword(BuildOn)] | None = Field(
        None, description="Where environments are built: where its `shell` runs, or as a `job` in its own queue."
    )
    index_url: Mirror | None = Field(None, description="Its mirror of the Python package index.")
    conda_channel: Mirror | None = Field(None, description="Its mirror of conda-forge.")
    region: str = Field("", description="A label for portals.")
    storage_type: str = Field("", description="A label for portals, which choose by it how to copy data.")
    external_id: str = Field("", max_length=128, description="What portals call it.")

    @field_validator("driver")
    @classmethod
    def _installed(cls, name: str) -> str:
        if (word := name.strip().lower()) not in drivers():
            raise FieldError(unknown("driver", name, drivers()))
        return word

    @field_validator("shell")
    @classmethod
    def _splits(cls, shell: str) -> str:
        words = shlex.split(shell.replace("\xa0", " "))
        if words and posixpath.basename(words[0]) in ("csh", "tcsh", "fish"):
            raise ValueError(
                "It must read POSIX scripts, as bash, dash and zsh do. A command can still start any shell."
            )
        return shlex.join(words)

    @field_validator("setup")
    @classmethod
    def _unix_lines(cls, setup: str) -> str:
        return setup.replace("\r\n", "\n")
