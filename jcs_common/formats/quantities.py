"""Sizes, CPU counts and durations, as people write them."""

import re
from datetime import datetime, timezone
from decimal import Decimal
from math import ceil

from jcs_common.errors import shown

_NUMBER = r"([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_SIZE_PREFIXES = "KMGTP"
_SECONDS = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
    **dict.fromkeys(["w", "week", "weeks"], 604800),
}
_MAX_BYTES = 1 << 60
_MAX_CPUS = 1_000_000
_MAX_DAYS = 3650


def parse_size(text: str) -> int:
    """Bytes. Every prefix is binary, so 8G, 8GB and 8Gi are the same size."""
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([{_SIZE_PREFIXES}])I?B?|B)", text.strip().upper())
    if not match:
        raise ValueError(f"{_flaw(text, 'size')} Write it like 512Mi, 8Gi, 8G or 8GB.")
    power = _SIZE_PREFIXES.index(match[2]) + 1 if match[2] else 0
    size = ceil(Decimal(match[1]) * (1 << 10 * power))
    if size > _MAX_BYTES:
        raise ValueError(f"{shown(text)} is more than {format_size(_MAX_BYTES)}.")
    return size


def format_size(size: int) -> str:
    """The shortest text that parses back to exactly `size`."""
    for power in range(len(_SIZE_PREFIXES), 0, -1):
        whole, rest = divmod(size, 1 << 10 * power)
        if whole and not rest:
            return f"{whole}{_SIZE_PREFIXES[power - 1]}i"
    return f"{size}B"


def describe_size(size: int) -> str:
    """A rounded size for people."""
    power = min(max(size.bit_length() - 1, 0) // 10, len(_SIZE_PREFIXES))
    if not power:
        return f"{size} B"
    return f"{size / (1 << 10 * power):.1f}".removesuffix(".0") + f" {_SIZE_PREFIXES[power - 1]}iB"


def parse_cpu(text: str) -> int:
    """Thousandths of a CPU."""
    match = re.fullmatch(rf"{_NUMBER}\s*(m?)", text.strip().lower())
    if not match:
        raise ValueError(f"{shown(text)} is not a number of CPUs. Write it like 2, 0.5 or 500m.")
    millis = ceil(Decimal(match[1]) * (1 if match[2] else 1000))
    if not 0 < millis <= _MAX_CPUS * 1000:
        raise ValueError(f"CPUs must be more than 0 and at most {_MAX_CPUS:,}, not {shown(text)}.")
    return millis


def format_cpu(millis: int) -> str:
    return f"{millis / 1000:.3f}".rstrip("0").removesuffix(".")


def parse_duration(text: str) -> int:
    """Whole seconds, rounded up."""
    plain = text.strip().lower()
    part = rf"{_NUMBER}\s*([a-z]+)\s*"
    if clock := re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}):([0-5][0-9]):([0-5][0-9])", plain):
        days, hours, minutes, rest = (int(number or 0) for number in clock.groups())
        seconds = days * 86400 + hours * 3600 + minutes * 60 + rest
    elif re.fullmatch(rf"(?:{part}){{1,5}}", plain) and all(u in _SECONDS for _, u in re.findall(part, plain)):
        seconds = ceil(sum(Decimal(number) * _SECONDS[unit] for number, unit in re.findall(part, plain)))
    else:
        raise ValueError(f"{_flaw(text, 'duration')} Write it like 90s, 1h30m, 2d, 12:00:00 or 1-12:00:00.")
    if seconds > _MAX_DAYS * 86400:
        raise ValueError(f"{shown(text)} is longer than {_MAX_DAYS} days.")
    return seconds


def format_duration(seconds: int) -> str:
    text = ""
    for unit in "dhms":
        count, seconds = divmod(seconds, _SECONDS[unit])
        text += f"{count}{unit}" if count else ""
    return text or "0s"


def _flaw(text: str, noun: str) -> str:
    if re.fullmatch(_NUMBER, text.strip()):
        return f"{shown(text)} has no unit, so it is an ambiguous {noun}."
    return f"{shown(text)} is not a {noun}."


def parse_moment(text: str) -> datetime:
    """Without an offset, it is in UTC. In a URL, a '+' that was not escaped arrives as a space."""
    try:
        moment = datetime.fromisoformat(re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", text.strip().upper()))
        if 1970 <= moment.year < 9999:
            return moment.astimezone(timezone.utc) if moment.tzinfo else moment.replace(tzinfo=timezone.utc)
    except ValueError:
        pass
    raise ValueError(f"{shown(text)} is not a time. Write it like 2025-03-01 or 2025-03-01T14:30:00Z.")
