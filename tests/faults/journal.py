"""What the jobs themselves wrote."""

from collections import Counter
from typing import NamedTuple


class Entry(NamedTuple):
    what: str  # started, then succeeded, failed, stumbled, broke or stopped.
    job: int
    attempt: int
    cluster: str


def read_journal(path):
    rows = (line.split() for line in path.read_text().splitlines())
    return [Entry(what, int(job), int(attempt), cluster) for what, job, attempt, cluster in rows]


def most_at_once(entries, group_of):
    """By group. A command that was killed before it could note its end counts only at its start."""
    ended = {entry[1:] for entry in entries if entry.what != "started"}
    running, most = {}, Counter()
    for entry in entries:
        running.pop(entry[1:], None)
        if entry.what == "started":
            group = group_of(entry)
            most[group] = max(most[group], 1 + list(running.values()).count(group))
            if entry[1:] in ended:
                running[entry[1:]] = group
    return most
