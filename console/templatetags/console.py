"""How values look. Everything that a user wrote is escaped here."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from django import template
from django.db.models import Model
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.text import Truncator

from console import terminal
from console.links import link_to, page_of
from jcs_common.formats.comparing import describe_number
from jcs_common.formats.quantities import describe_size, format_cpu, format_duration
from jobs.states import JobState, Reason
from monitoring.utilisation import Use

register = template.Library()

_TONES = {
    "good": "succeeded healthy ready online open active delivered chosen fits alive 2xx",
    "bad": "failed lost unreachable unhealthy never silent refused 5xx",
    "warn": "held queued pending draining paused degraded stopping closed full quota reserved wanted postponed 4xx"
    " retrying",
    "busy": "building staging submitting running returning starting scaling updating 3xx",
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words.split()}
_NOTHING = "–"

register.filter("link", link_to)
register.filter("page", page_of)


@register.simple_tag
def operation_url(row: Model, name: str) -> str:
    return page_of(row, "do", name)


@register.filter
def tone(state: str) -> str:
    return _TONE_OF.get(str(state), "idle")


@register.filter
def badge(state: str) -> str:
    return format_html('<span class="jc-badge jc-{}">{}</span>', tone(state), state) if state else _NOTHING


@register.filter
def brief(text: object) -> str:
    short = Truncator(str(text)).chars(90)
    return format_html('<span title="{}">{}</span>', text if short != text else "", short) if text else _NOTHING


@register.filter
def pairs(mapping: Mapping[str, Any]) -> str:
    return brief(", ".join(f"{key}={value}" for key, value in mapping.items()))


@register.filter
def params(mapping: Mapping[str, Any]) -> str:
    return format_html_join(" ", '<code class="jc-param">{}={}</code>', mapping.items())


@register.filter
def as_in_terminal(log: str) -> str:
    shown = terminal.show(log)
    return shown.settled + shown.open


@register.filter
def size(count: int | None) -> str:
    return _NOTHING if count is None else describe_size(count)


@register.filter
def number(count: float) -> str:
    return f"{count:,.0f}"


@register.filter
def figure(value: float | None) -> str:
    return _NOTHING if value is None else describe_number(value)


@register.filter
def span(seconds: float) -> str:
    """With two units at most."""
    if seconds < 10:
        return f"{seconds * 1000:.0f}ms" if seconds < 1 else f"{seconds:.1f}s"
    unit = 1 if seconds < 3600 else 60 if seconds < 86400 else 3600
    return format_duration(round(seconds / unit) * unit)


@register.filter
def ago(moment: datetime | None) -> str:
    if moment is None:
        return _NOTHING
    seconds = (timezone.now() - moment).total_seconds()
    unit = next((each for each in (86400, 3600, 60) if abs(seconds) >= each), 1)
    amount = format_duration(int(abs(seconds)) // unit * unit)
    words = "just now" if abs(seconds) < 5 else f"{amount} ago" if seconds > 0 else f"in {amount}"
    return format_html('<time title="{} UTC">{}</time>', f"{moment:%Y-%m-%d %H:%M:%S}", words)


@register.filter
def progress(counts: Mapping[str, int], sweep_url: str = "") -> str:
    """Jobs by state, as a bar and in words. With a sweep's page, each count links to those of its members."""
    states = (Reason.PRUNED, *reversed(JobState))
    found = [(tone(state), counts[state], state) for state in states if counts.get(state)]
    found.sort(key=lambda each: each[2] != JobState.SUCCEEDED)
    bar = format_html_join("", '<i class="jc-{}" style="flex-grow: {}" title="{}"></i>', found)
    start = sweep_url + ("" if sweep_url.endswith("?") else "&" if "?" in sweep_url else "?")
    pattern = '<a class="jc-link" href="{0}state={2}#members">{1} {2}</a>' if sweep_url else "{1} {2}"
    words = format_html_join(", ", pattern, ((start, number(count), state) for _, count, state in found))
    return format_html('<div class="jc-meter"><div class="jc-bar">{}</div><small>{}</small></div>', bar, words)


@register.filter
def meters(uses: list[Use]) -> str:
    return format_html('<div class="jc-meters">{}</div>', format_html_join("", "{}", ([_meter(use)] for use in uses)))


def _meter(use: Use) -> str:
    formats: dict[str, Callable[[Any], str]] = {"cpu": format_cpu, "memory": describe_size, "cache": describe_size}
    show = formats.get(use.resource, lambda amount: f"{float(amount):.3f}".rstrip("0").rstrip("."))
    used, limit = show(use.used), show(use.limit or 0)
    unit = limit.partition(" ")[2] if use.used else "B"
    words = used if use.limit is None else f"{used.removesuffix(f' {unit}')} of {limit}"
    words += f", others {show(use.others)}" if use.others else ""
    ours, others = (min(100 * float(part) / use.limit, 100) if use.limit else 0 for part in (use.used, use.others))
    return format_html(
        '<div class="jc-meter"><div class="jc-bar{}"><i class="jc-{}" style="width: {}%"></i>'
        '<i class="jc-idle" style="width: {}%"></i></div><small><b>{}</b> {}</small></div>',
        " jc-unlimited" if use.limit is None else "",
        "warn" if ours >= 100 else "busy",
        round(ours, 1),
        round(others, 1),
        use.resource.replace("_", " "),
        words,
    )
