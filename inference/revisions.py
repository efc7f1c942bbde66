"""What a service's instances run, and how one of them is launched."""

from collections.abc import Collection, Sequence
from typing import Any

from django.conf import settings
from django.db.models import Max, Q, QuerySet

from accounts.access import Caller
from accounts.models import Project
from inference.models import Revision, Service
from inference.spec import MODEL_VARIABLE, POLICY_FIELDS, ServiceSpec
from jcs_common.errors import Forbidden, Invalid
from jcs_common.formats.names import with_suffix
from jobs.models import Job
from jobs.services import submit
from storage import packages
from storage.models import Version

_NOT_OF_A_JOB = {"kind", "name", "project", "model", "health", *POLICY_FIELDS}


def adopt(service: Service, spec: ServiceSpec, caller: Caller) -> None:
    """Make the spec the service's target revision.

    The current or stable revision is reused if it has the same content.
    """
    template = spec.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude=_NOT_OF_A_JOB)
    checked = submit.check(caller, template, service.project.name)
    for source in checked.jobs[0].inputs():
        holder = template["per_cluster"][source.cluster] if source.cluster else template
        holder.setdefault("inputs", {})[source.name] = str(checked.versions[source.package])
    content = template, tuple(spec.model or [service.name]), spec.health or ""
    known = next((each for each in (service.revision, service.stable) if each and each.content == content), None)
    service.revision = known or add(service, *content, list(checked.versions.values()))


def add(
    service: Service, template: dict[str, Any], names: Sequence[str], health: str, versions: Sequence[Version]
) -> Revision:
    packages.keep_until_commit(Version.objects.filter(pk__in=[each.pk for each in versions]))
    number = (service.revisions.aggregate(last=Max("number"))["last"] or 0) + 1
    current = service.revision
    previous = current if current is None or current.ready_at else current.previous or service.stable
    revision = service.revisions.create(
        number=number, template=template, model=names[0], aliases=list(names[1:]), health=health, previous=previous
    )
    revision.versions.set(versions)
    return revision


def to_roll_back_to(service: Service) -> Revision | None:
    """The revision that served before the target. One that was itself rolled back is no longer in this line."""
    target = service.target
    if not target.ready_at:
        return target.previous or service.stable
    earlier = target.previous
    while earlier and earlier.content == target.content:  # A restart changed nothing.
        earlier = earlier.previous
    return earlier


def launch(service: Service, revision: Revision, pin: str, instance_id: int, avoid: Collection[str] = ()) -> Job:
    if not Caller(service.user).is_member(service.project):
        raise Forbidden(f"Its instances run as {service.user}, who has left the project. Start it to take it over.")
    task = revision.template | {
        "name": with_suffix(service.name, f"-{instance_id}", settings.JCS_LIMITS.name_length),
        "project": service.project.name,
        "labels": {"service": service.name, "instance": str(instance_id)},
        "env": revision.template.get("env", {}) | {MODEL_VARIABLE: revision.model},
    }
    if pin:
        own = task.get("per_cluster", {}).get(pin)
        task |= {"clusters": [pin], "per_cluster": {pin: own} if own else {}}
    return submit.submit_listener(Caller(service.user), task, f"the service {service.name!r}", avoid)


def services_reading(versions: Collection[Version]) -> list[str]:
    """Name a service that needs these package versions, if any. Services that are stopped or at zero count too."""
    reads = Q(revision__versions__in=versions) | Q(stable__versions__in=versions)
    return [
        f"the service {name!r}"
        for name in Service.objects.filter(reads, deleted_at=None).values_list("name", flat=True)[:1]
    ]


def serving(project: Project, model: str) -> QuerySet[Service]:
    is_first = Q(revision__model=model) | Q(stable__model=model)
    is_alias = Q(revision__aliases__contains=[model]) | Q(stable__aliases__contains=[model])
    return project.services.filter(is_first | is_alias, deleted_at=None)


def check_names_are_free(service: Service, revision: Revision) -> None:
    for name in revision.model_names:
        if other := serving(service.project, name).exclude(pk=service.pk).first():
            raise Invalid(f"The service {other.name!r} already serves the model {name!r}.", code="in_use", attr="model")
