"""What a job asks for and what a node has."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from fractions import Fraction
from functools import lru_cache
from math import ceil
from typing import Annotated, Any, cast

from pydantic import AfterValidator, Field, WithJsonSchema

from jcs_common.errors import shown
from jcs_common.formats.quantities import format_cpu, parse_cpu, parse_size
from jcs_common.formats.schema import Schema, Size, canonical

# Each kind of accelerator, and the variable through which its runtime is shown only some devices.
DEVICE_VARIABLES = {
    "gpu": "CUDA_VISIBLE_DEVICES",
    "npu": "ASCEND_RT_VISIBLE_DEVICES",
    "mlu": "MLU_VISIBLE_DEVICES",
    "dcu": "HIP_VISIBLE_DEVICES",
    "gcu": "TOPS_VISIBLE_DEVICES",
}
MAX_DEVICES = 1024
WHOLE = 1000  # A device, in thousandths.
# MIG, or a profile such as 1g.5gb without its punctuation. A bare 1g must follow a model with MIG: 6G is memory too.
_SLICE = re.compile(
    r"\b(?:mig ?)?(?P<profile>(?:[1-7]c ?)?[1-7]g ?[0-9]+gb)\b"
    r"|(?:\bmig ?|(?<=\b[ahb][0-9]00 )|(?<=\b[ah][0-9]0 ))(?P<size>[1-7]g)\b(?! [0-9]+gb)|\bmig\b"
)


@dataclass(frozen=True)
class Accelerators:
    count: int
    types: tuple[str, ...] = ()  # Any of these will do; none means any type at all.
    share: int = WHOLE  # Of each device.

    @classmethod
    def parse(cls, text: str) -> "Accelerators":
        names, colon, count = (part.strip() for part in text.rpartition(":"))
        types = tuple(name.strip() for name in names.split(",")) if colon else ()
        is_number = re.fullmatch(r"[0-9]{1,9}|[0-9]{0,9}\.[0-9]{1,20}", count)
        if not is_number or not all(re.fullmatch(r"\w[\w .+-]{0,63}", t) for t in types):
            raise ValueError(f"{shown(text)} is not a number of accelerators. Write it like 2, A100:2 or A100,H100:2.")
        if (amount := Fraction(count)) > MAX_DEVICES:
            raise ValueError(f"A node is limited to {MAX_DEVICES} accelerators of a kind.")
        if amount.denominator == 1:
            return cls(int(amount), types)
        if amount > 1:
            raise ValueError(f"{count} is neither whole devices nor a share of one. Write it like 2 or 0.5.")
        if amount * WHOLE < 1:
            raise ValueError("The smallest share of a device is 0.001.")
        return cls(1, types, int(amount * WHOLE))

    @property
    def amount(self) -> int:
        return device_amount(self.count, self.share)

    def accepts(self, device_type: str) -> bool:
        return not self.types or any(_matches(wanted, device_type) for wanted in self.types)

    def __str__(self) -> str:
        return f"{','.join(self.types)}:{float(self.amount):g}".removeprefix(":")


def device_amount(count: int, share: int) -> int:
    """Shares count as exact fractions, so that ten tenths fit a quota of one. They mix freely with integers."""
    return count if share == WHOLE else cast(int, Fraction(count * share, WHOLE))


@lru_cache(maxsize=4096)
def _matches(wanted: str, device_type: str) -> bool:
    """`a100` matches `NVIDIA A100-SXM4-80GB`, but `A10` does not. Only a type that names a MIG slice matches one."""
    (model, profile), (words, device_profile) = _model_and_slice(wanted), _model_and_slice(device_type)
    if (profile is None) != (device_profile is None) or not (device_profile or "").startswith(profile or ""):
        return False
    # Whole words in a row, wherever their spaces are: RTX4090 is RTX 4090.
    runs = {"".join(words[start:end]) for end in range(len(words) + 1) for start in range(end + 1)}
    return "".join(model) in runs and (bool(model) or profile is not None)


def _model_and_slice(name: str) -> tuple[list[str], str | None]:
    """The model's words, and as much of a slice's profile as the name gives; None for a whole device."""
    text = " ".join(re.findall(r"[^\W_]+", name.casefold()))
    profiles = [(each["profile"] or each["size"] or "").replace(" ", "") for each in _SLICE.finditer(text)]
    return _SLICE.sub("", text).split(), max(profiles, default=None)


@dataclass(frozen=True)
class Resources:
    cpu: int = 1000  # Thousandths.
    memory: int = 0
    accelerators: Mapping[str, Accelerators] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: Mapping[str, str]) -> "Resources":
        """From a checked `ResourcesSpec` as plain data; what it leaves out takes the default."""
        accelerators = {kind: Accelerators.parse(text[kind]) for kind in DEVICE_VARIABLES if kind in text}
        return cls(
            parse_cpu(text.get("cpu", "1")),
            parse_size(text.get("memory", "0B")),
            {kind: wanted for kind, wanted in accelerators.items() if wanted.count},
        )

    @property
    def accelerator_count(self) -> int:
        return sum(each.count for each in self.accelerators.values())

    @property
    def gpu_share(self) -> int:
        return self.accelerators["gpu"].share if "gpu" in self.accelerators else WHOLE

    @property
    def whole_cpus(self) -> int:
        return max(ceil(self.cpu / 1000), 1)

    @property
    def slots(self) -> int:
        """The processes that it has room for: one for each accelerator, else for each CPU."""
        return self.accelerator_count or self.whole_cpus

    def amounts(self) -> dict[str, int]:
        return {"cpu": self.cpu, "memory": self.memory} | {
            kind: each.amount for kind, each in self.accelerators.items()
        }


@dataclass(frozen=True)
class Device:
    kind: str
    id: str
    type: str = ""
    site_type: str = ""  # What to ask the cluster's own scheduler for.


DEFAULT_POOL = ""


@dataclass(frozen=True)
class Node:
    """One node of a cluster. Nodes are stored as JSON, so new fields need defaults."""

    name: str
    cpu: int
    memory: int
    devices: tuple[Device, ...] = ()
    problem: str = ""  # Why it takes no jobs just now.
    # What the cluster's own scheduler has handed out, to anyone: thousandths of CPUs, bytes and devices.
    used: Mapping[str, int] = field(default_factory=dict)
    pools: tuple[str, ...] = (DEFAULT_POOL,)  # Such as Slurm's partitions.
    # The node stands for any number of nodes that JCS cannot list. Only the amounts that are set on it are known.
    elastic: bool = False
    is_planned: bool = False  # An autoscaler would add it.
    counts_memory: bool = True  # Otherwise its scheduler does not know its memory, which then limits no job.
    # In placement's picture of what is free: the GPUs that are partly taken, with the share that is left of each.
    shared: Mapping[Device, int] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        stored = {name: value for name, value in asdict(self).items() if name != "shared"}
        return stored | {"devices": [asdict(device) for device in self.devices], "pools": list(self.pools)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Node":
        devices = tuple(Device(**each) for each in data["devices"])
        return cls(**{**data, "devices": devices, "pools": tuple(data.get("pools", [DEFAULT_POOL]))})


def devices_of(kind: str, count: int, site_type: str = "", first: int = 0) -> tuple[Device, ...]:
    """For a scheduler that counts devices. The ids only tell them apart."""
    indexes = range(first, first + min(count, MAX_DEVICES))
    return tuple(Device(kind, str(index), site_type, site_type) for index in indexes)


def total_of(nodes: Iterable[Node]) -> Counter[str]:
    total: Counter[str] = Counter()
    for node in nodes:
        total.update(cpu=node.cpu, memory=node.memory)
        total.update(device.kind for device in node.devices)
    return total


def in_cpus(amounts: Mapping[str, float]) -> dict[str, float]:
    """As the API shows them: CPUs, not thousandths, and shares of GPUs as decimals."""
    plain = {name: amount if isinstance(amount, int) else float(amount) for name, amount in amounts.items()}
    return {name: amount / 1000 if name == "cpu" else amount for name, amount in plain.items()}


def _reference(text: str) -> str:
    if not (text := text.strip()) or text.startswith("-") or not text.isprintable():
        raise ValueError("An image's reference or path is one line, and does not start with '-'.")
    return text


def _whole(text: str) -> str:
    if Accelerators.parse(text).share < WHOLE:
        raise ValueError("Only a gpu can be shared. Write a whole number.")
    return text


ImageReference = Annotated[str, Field(max_length=2000), AfterValidator(_reference)]
_NUMBER_OR_TEXT = WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "number"}]})
Cpu = Annotated[str, canonical(parse_cpu, format_cpu), _NUMBER_OR_TEXT]
GpuCount = Annotated[str, canonical(Accelerators.parse, str), _NUMBER_OR_TEXT]
AcceleratorCount = Annotated[GpuCount, AfterValidator(_whole)]


class ResourcesSpec(Schema):
    """Resources of one node."""

    cpu: Cpu | None = None
    memory: Size | None = None
    gpu: GpuCount | None = None
    npu: AcceleratorCount | None = None
    mlu: AcceleratorCount | None = None
    dcu: AcceleratorCount | None = None
    gcu: AcceleratorCount | None = None

    def as_text(self) -> dict[str, str]:
        return self.model_dump(exclude_none=True, include=set(ResourcesSpec.model_fields))
