"""An event as a message for one of Slack's incoming webhooks."""

import html
import json
import re

from events.models import Event
from experiments.notices.summaries import Summary, summarise
from jobs.models import Task

# Slack splits a text of over 4,000 characters into several messages.
_LONGEST, _LONGEST_FACTS = 3900, 2000
_FENCE = "```"
_ZERO_WIDTH_SPACE = "\u200b"


def render(event: Event) -> str | None:
    """None for the task of a service's instance, which has events of its own."""
    if event.type.startswith("task.") and Task.objects.filter(pk=event.data["task"]).exclude(owner="").exists():
        return None
    return json.dumps({"text": text_of(summarise(event)), "unfurl_links": False, "unfurl_media": False})


def text_of(summary: Summary) -> str:
    title = _escaped(summary.title)
    text = f"*<{summary.link}|{title}>*" if summary.link else f"*{title}*"
    text = _cut("\n".join([text, *map(_escaped, summary.facts)]), _LONGEST_FACTS)
    room, log = _LONGEST - _size(f"{text}\n{_FENCE}\n{_FENCE}"), ""
    for line in reversed(summary.log):
        longer = f"{_cut(_escaped(line), room - 1)}\n{log}"
        if _size(longer) > room:
            break
        log = longer
    return f"{text}\n{_FENCE}\n{log}{_FENCE}" if log else text


def _escaped(text: str) -> str:
    """Slack has escapes only for &, < and >. A fence, and a mention for servers that imitate Slack, are broken up."""
    return re.sub(
        r"`(?=`)|@(?=(?i:all|channel|everyone|here)\b)", rf"\g<0>{_ZERO_WIDTH_SPACE}", html.escape(text, False)
    )


def _size(text: str) -> int:
    """In UTF-16, where an emoji counts twice."""
    return len(text.encode("utf-16-le")) // 2


def _cut(escaped: str, limit: int) -> str:
    if _size(escaped) <= limit:
        return escaped
    start = escaped.encode("utf-16-le")[: 2 * (limit - 1)].decode("utf-16-le", errors="ignore")
    return re.sub(r"&\w*\Z", "", start) + "…"
