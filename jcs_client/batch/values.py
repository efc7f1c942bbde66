"""The values of directives, as sbatch writes them."""

import os
import re
from dataclasses import dataclass
from math import ceil

from jcs_client.batch.directives import Directive
from jcs_common.errors import shown
from jcs_common.formats.quantities import parse_size

_NUMBER = "([0-9]{1,9})"
# With their numbers on Linux, which is where Slurm runs.
_SIGNALS = {"15": "TERM", "2": "INT", "1": "HUP", "3": "QUIT", "10": "USR1", "12": "USR2"}
_DEFAULT_SIGNAL_SECONDS = 60
_ACCELERATOR_KINDS = ("gpu", "npu", "mlu", "dcu", "gcu")


@dataclass(frozen=True)
class Devices:
    count: int
    type: str = ""

    def __str__(self) -> str:
        return f"{self.type}:{self.count}" if self.type else str(self.count)


def count(directive: Directive) -> int:
    if not re.fullmatch(_NUMBER, directive.value) or not int(directive.value):
        raise directive.refusal(f"{shown(directive.value)} is not a whole number above 0.")
    return int(directive.value)


def node_range(directive: Directive) -> range:
    match = re.fullmatch(f"{_NUMBER}(?:-{_NUMBER})?", directive.value)
    if not match or not 0 < int(match[1]) <= int(match[2] or match[1]):
        raise directive.refusal(f"{shown(directive.value)} is not a number of nodes. Write it like 2 or 2-4.")
    return range(int(match[1]), int(match[2] or match[1]) + 1)


def minutes(directive: Directive) -> int:
    """Rounded up, as Slurm does. 0 is no limit."""
    if directive.value.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return 0
    match = re.fullmatch(f"(?:{_NUMBER}-)?{_NUMBER}(?::{_NUMBER})?(?::{_NUMBER})?", directive.value)
    if not match:
        raise directive.refusal(
            f"{shown(directive.value)} is not a time. Write it like 90 (minutes), 12:00:00 or 1-12:00:00."
        )
    days, *clock = match.groups()
    if days is None and clock[2] is None:
        clock = ["0", *clock[:2]]  # Minutes, or minutes and seconds.
    hours, whole_minutes, seconds = (int(part or 0) for part in clock)
    return (int(days or 0) * 24 + hours) * 60 + whole_minutes + ceil(seconds / 60)


def size(directive: Directive) -> int:
    """Bytes. A bare number is megabytes."""
    try:
        amount = parse_size(f"{directive.value}M" if directive.value.isdecimal() else directive.value)
    except ValueError:
        raise directive.refusal(f"{shown(directive.value)} is not a size. Write it like 500M or 8G.") from None
    if not amount:
        raise directive.refusal("0 asks for all of a node's memory, which JCS cannot do. Give a size, like 64G.")
    return amount


def gpus(directive: Directive) -> Devices:
    """Parse `[type:]count`, for --gpus, --gpus-per-node and --gpus-per-task."""
    match = re.fullmatch(rf"(?:([\w.+-]+):)?{_NUMBER}", directive.value)
    if not match:
        raise directive.refusal(f"{shown(directive.value)} is not a number of GPUs of one type, like 2 or a100:2.")
    return Devices(int(match[2]), match[1] or "")


def generic_resources(directive: Directive) -> dict[str, Devices]:
    """Parse --gres into devices by kind. Its items are `name[:type][:count]`, with commas between."""
    found: dict[str, Devices] = {}
    for item in directive.value.split(",") if directive.value.lower() != "none" else ():
        kind, colon, rest = re.sub("^gres[:/]", "", item).partition(":")
        if kind not in _ACCELERATOR_KINDS:
            raise directive.refusal(
                f"JCS cannot ask for the resource {shown(kind)}, only for {', '.join(_ACCELERATOR_KINDS)}. Remove it."
            )
        match = re.fullmatch(rf"(?::([\w.+-]+))??(?::{_NUMBER})?", colon + rest)
        if not match or kind in found:
            raise directive.refusal(f"Ask for {kind} once, and for one type, like {kind}:2 or {kind}:a100:2.")
        found[kind] = Devices(int(match[2] or 1), match[1] or "")
    return found


def array_indexes(directive: Directive, most: int) -> list[int]:
    indexes: set[int] = set()
    for item in directive.value.partition("%")[0].split(","):
        match = re.fullmatch(f"{_NUMBER}(?:-{_NUMBER}(?::{_NUMBER})?)?", item)
        if not match or int(match[2] or match[1]) < int(match[1]) or not int(match[3] or 1):
            raise directive.refusal(f"{shown(item)} is not an index or a range. Write it like 0-15, 0-15:4 or 1,3,5.")
        indexes.update(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))[: most + 1])
        if len(indexes) > most:
            raise directive.refusal(f"A task is limited to {most:,} jobs.")
    return sorted(indexes)


def array_limit(directive: Directive) -> int:
    """How many of an array may run at once, or 0 for all."""
    _, percent, at_once = directive.value.partition("%")
    if percent and not re.fullmatch(_NUMBER, at_once):
        raise directive.refusal(f"{shown(percent + at_once)} is not a limit. Write it like 0-15%4.")
    return int(at_once or 0)


def signal(directive: Directive) -> tuple[str, int]:
    """The signal's name, and how many seconds before the time limit it is sent."""
    match = re.fullmatch(rf"(?:[RB]{{1,2}}:)?(?:SIG)?(\w+)(?:@{_NUMBER})?", directive.value.upper())
    if not match:
        raise directive.refusal(f"{shown(directive.value)} is not a signal and a time. Write it like B:USR1@120.")
    if (name := _SIGNALS.get(match[1], match[1])) not in _SIGNALS.values():
        raise directive.refusal(f"JCS cannot warn with {shown(name)}, only with {', '.join(_SIGNALS.values())}.")
    return name, int(match[2] or _DEFAULT_SIGNAL_SECONDS)


def exported(directive: Directive) -> dict[str, str]:
    """The variables that --export names. A name without a value gets its value from this process, if it is set."""
    variables = {}
    for item in directive.value.split(","):
        name, equals, value = item.partition("=")
        if equals:
            variables[name] = value
        elif name.upper() not in ("ALL", "NONE", "NIL") and name in os.environ:
            variables[name] = os.environ[name]
    return variables
