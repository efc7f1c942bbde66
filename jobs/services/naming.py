"""Finds a task by its name, or as NAME@latest."""

from django.db.models import F, OuterRef, QuerySet, Subquery
from django.db.models.functions import Coalesce

from accounts.models import Project
from jcs_common.db.definitions import by_name
from jcs_common.errors import NotFound, shown
from jcs_common.formats.names import normalise
from jobs.models import Task

LATEST = "@latest"


def find_task(tasks: QuerySet[Task], project: Project, reference: str) -> Task:
    tasks, reference = tasks.filter(project=project), normalise(reference)
    name = reference.removesuffix(LATEST)
    if name == reference:
        return by_name(tasks, name)
    for task in tasks.filter(pk=_latest_id(project, reference)):
        return task
    family = by_name(tasks, name).asked_name
    raise NotFound(f"No task asked for the name {shown(name)}. Did you mean {family + LATEST!r}?")


def latest_in_each_project(reference: str) -> list[int]:
    """The ids of the tasks that NAME@latest stands for. Any other text stands for none."""
    if not reference.endswith(LATEST):
        return []
    found = Project.objects.annotate(latest=_latest_id(OuterRef("pk"), normalise(reference)))
    return [pk for pk in found.values_list("latest", flat=True) if pk]


def with_newest(tasks: QuerySet[Task]) -> QuerySet[Task]:
    """Annotates `newest`: the name of the last task that asked for the same name."""
    newest = _newest_first(OuterRef("project"), OuterRef("asked_name")).values("name")[:1]
    return tasks.annotate(newest=Subquery(newest))


def _latest_id(project: Project | OuterRef, reference: str) -> Coalesce:
    exact = Task.objects.filter(project=project, name=reference)
    newest = _newest_first(project, reference.removesuffix(LATEST))
    return Coalesce(Subquery(exact.values("pk")), Subquery(newest.values("pk")[:1]))


def _newest_first(project: Project | OuterRef, name: str | OuterRef) -> QuerySet[Task]:
    # Only task_by_asked_name supplies the order of `id * 1`. For `id` or `id + 0`, PostgreSQL walks the whole project.
    return Task.objects.filter(project=project, asked_name=name).order_by((F("pk") * 1).desc())
