"""What a deletion or a change would strand, as sentences for its confirmation."""

from collections.abc import Iterator, Sequence
from typing import Any

from django.db.models import Q, QuerySet

from accounts.models import Project, Secret
from accounts.tokens import usable_tokens
from clusters.models import Cluster, Flavour, Image
from experiments.models import Schedule
from inference.models import Service
from jcs_common.formats.names import normalise
from jobs.models import Job, Queue
from jobs.spec.submitted import jobs_in
from jobs.states import UNPLACED
from storage.models import DEFAULT_STORE, ProjectStore, Store

_NAMED = 5


def of_cluster(cluster: Cluster) -> Iterator[str]:
    only_here = [cluster.name]
    jobs = _only_on(cluster, _unplaced())
    yield from _sentence(f"These jobs can run only on {cluster}, and will wait for ever", jobs)
    queues = Queue.objects.filter(clusters=only_here)
    yield from _sentence(f"These queues are limited to {cluster}, and will refuse every task", queues)
    yield from _definitions_naming(cluster.name, "clusters", "per_cluster")


def of_narrowing(cluster: Cluster, projects: list[str]) -> Iterator[str]:
    """For a cluster that is to serve only these projects."""
    others = Cluster.objects.exclude(pk=cluster.pk)
    for project in Project.objects.exclude(name__in=map(normalise, projects)).order_by("name"):
        if cluster.projects is None or project.name in cluster.projects:
            jobs = _unplaced().filter(project=project)
            if others.filter(Q(projects=None) | Q(projects__has_key=project.name)).exists():
                jobs = _only_on(cluster, jobs)
            yield from _sentence(f"These jobs of {project} can run only on {cluster}, and will wait for ever", jobs)


def of_limiting(queue: Queue, clusters: list[str]) -> Iterator[str]:
    """For a queue that is to use only these clusters."""
    names = [normalise(each) for each in clusters]
    jobs = _unplaced().filter(queue=queue)
    if names:
        jobs = jobs.filter(requirements__clusters__0__isnull=False).exclude(requirements__clusters__has_any_keys=names)
    if set(names) != set(queue.clusters or ()) or queue.clusters is None:
        yield from _sentence(f"These jobs can run on none of the clusters of {queue}, and will wait for ever", jobs)


def of_defaults(store: Store | None, name: str, projects: list[str]) -> Iterator[str]:
    """For a store that is to be the default of these projects."""
    taken = ProjectStore.objects.filter(project__name__in=map(normalise, projects)).exclude(store=store)
    for each in taken.select_related("project", "store").order_by("project__name"):
        yield f"The new packages and logs of {each.project} go to {each.store} now, and will go to {name}."


def of_store(store: Store) -> Iterator[str]:
    projects = Project.objects.filter(pk__in=store.defaults.values("project"))
    return _sentence(f"These projects use {store}, and will use the store {DEFAULT_STORE}", projects)


def of_secret(secret: Secret) -> Iterator[str]:
    jobs = _unplaced().filter(project=secret.project_id, run_spec__secrets__contains=[secret.name])
    yield from _sentence(f"These jobs need {secret}, and will fail", jobs)
    yield from _definitions_naming(secret.name, "secrets", project=secret.project_id)


def of_image(image: Image) -> Iterator[str]:
    places = ["", *Cluster.objects.values_list("name", flat=True)]
    anywhere = Q(*(Q(requirements__images__contains={each: image.name}) for each in places), _connector=Q.OR)
    jobs = _unplaced().filter(anywhere)
    yield from _sentence(f"These jobs run in {image}, and may wait for ever", jobs)
    yield from _definitions_naming(image.name, "image")


def of_flavour(flavour: Flavour) -> Iterator[str]:
    return _definitions_naming(flavour.name, "flavour")


def of_queue(queue: Queue) -> Iterator[str]:
    return _definitions_naming(queue.name, "queue")


def of_project(project: Project) -> Iterator[str]:
    tokens = usable_tokens().filter(project=project).select_related("user")
    yield from _sentence(
        f"These tokens work only in {project}, and will stop working", tokens.filter(only_project=True)
    )
    others = tokens.filter(only_project=False)
    yield from _sentence(f"These tokens use {project} by default, and will use another project", others)
    queues = Queue.objects.filter(projects=[project.name])
    yield from _sentence(f"These queues are open only to {project}, and will refuse every task", queues)


def _unplaced() -> QuerySet[Job]:
    jobs = Job.objects.filter(state__in=UNPLACED).select_related("task")
    return jobs.defer("run_spec", "requirements", "task__document")


def _only_on(cluster: Cluster, jobs: QuerySet[Job]) -> QuerySet[Job]:
    return jobs.filter(Q(requirements__clusters=[cluster.name]) | Q(queue__clusters=[cluster.name]))


def _definitions_naming(name: str, *fields: str, **among: Any) -> Iterator[str]:
    services = Service.objects.filter(deleted_at=None, **among).select_related("revision").order_by("pk")
    using = [each for each in services if _names(each.target.template, name, fields)]
    yield from _sentence(f"These services name {name}, and will not be able to start instances", using)
    schedules = [
        each
        for each in Schedule.objects.filter(**among).order_by("pk")
        if any(_names(part, name, fields) for part in (each.task, *jobs_in(each.task).values()))
    ]
    yield from _sentence(f"These schedules name {name}, and their runs will be refused", schedules)


def _names(holder: Any, name: str, fields: Sequence[str]) -> bool:
    """Whether one of these fields has the name, here or in a part that takes the same fields."""
    if not isinstance(holder, dict):
        return False
    values = (holder.get(field) or () for field in fields)
    if any(value == name if isinstance(value, str) else name in value for value in values):
        return True
    return any(
        _names(part, name, fields) for part in (holder.get("resources"), *(holder.get("per_cluster") or {}).values())
    )


def _sentence(start: str, rows: QuerySet[Any] | list[Any]) -> Iterator[str]:
    first = (rows if isinstance(rows, list) else rows.order_by("pk"))[:_NAMED]
    if names := [str(each) for each in first]:
        more = (len(rows) if isinstance(rows, list) else rows.count()) - len(names)
        yield f"{start}: {', '.join(names)}{f' and {more:,} more' if more else ''}."
