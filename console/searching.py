"""Searches of large tables. Each form of a term goes to an index."""

import re
from functools import reduce
from typing import Any

from django.db.models import F, Max, Q, QuerySet
from django.http import HttpRequest

from console.access import visible
from jcs_common.db.indexes import POSITION
from jcs_common.formats.names import is_number, normalise
from jobs.models import Job, Sweep, Task, labelled
from jobs.services import naming

_MOST_WORDS, _MOST_TASKS, _MOST_SWEEPS = 8, 1000, 100


def named_like(rows: QuerySet[Any], term: str) -> QuerySet[Any]:
    """The index of names helps only from three characters on, so anything shorter has to be the whole name."""
    return rows.filter(
        **{"name__icontains" if len(term) > 2 and re.search(r"[^\W_]", term) else "name__iexact": normalise(term)}
    )


def tasks(rows: QuerySet[Task], term: str) -> QuerySet[Task]:
    words = term.split()
    # A name or a label may hold spaces, so the whole term comes first.
    if len(words) > 1 and not _matching(rows, term).order_by("pk").last():
        return reduce(_matching, words[:_MOST_WORDS], rows)
    return _matching(rows, term)


def jobs(request: HttpRequest, rows: QuerySet[Job], term: str) -> QuerySet[Job]:
    known = visible(request, Task.objects.all())
    if is_number(term):
        return rows.filter(Q(pk=term) | Q(task__in=_with_number(known, term)))
    task, _, name = term.partition("/")
    if name and "=" not in task:
        named = Task.objects.filter(**{"pk" if is_number(task) else "name__iexact": normalise(task)})
        ids = naming.latest_in_each_project(task) or list(named.values_list("pk", flat=True))
        return rows.filter(Q(name=normalise(name)) | Q(sweep__name=normalise(name)), task__in=ids)
    found, own = tasks(known, term), Q(name=normalise(term))
    if "=" in term:  # PostgreSQL would look up the labels of every job's task, newest first.
        labelled_jobs = rows.filter(task__in=_newest(found))
        return labelled_jobs.filter(pk__lte=labelled_jobs.aggregate(last=Max(F("pk") + 0, default=0))["last"])
    sweeps = list(
        visible(request, Sweep.objects.filter(own)).order_by("-pk").values_list("pk", flat=True)[:_MOST_SWEEPS]
    )
    if not found.order_by("pk").last():
        return rows.filter(own | Q(sweep__in=sweeps) if sweeps else own)
    return rows.filter(Q(task__in=_newest(found)) | Q(sweep__in=sweeps) if sweeps else Q(task__in=found))


def _matching(rows: QuerySet[Task], term: str) -> QuerySet[Task]:
    key, equals, value = term.partition("=")
    if equals and (found := labelled(rows, key, value)).order_by(POSITION).first():
        return found
    if latest := naming.latest_in_each_project(term):
        return rows.filter(pk__in=latest)
    return rows.filter(pk__in=[int(term), *_with_number(rows, term)]) if is_number(term) else named_like(rows, term)


def _with_number(rows: QuerySet[Task], term: str) -> list[int]:
    """Those whose names have the number as a word, as in exp-2024-05."""
    return _newest(named_like(rows, term).filter(name__regex=rf"(^|\D){term}(\D|$)"))


def _newest(rows: QuerySet[Task]) -> list[int]:
    position = F(POSITION) if POSITION in rows.query.annotations else F("pk") + 0
    return list(rows.order_by(position.desc()).values_list("pk", flat=True)[:_MOST_TASKS])
