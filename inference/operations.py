"""Users' operations on a service. Each records the desired state, and the reconciler carries it out."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django.db import transaction

from accounts.access import Caller
from inference import reconciling, revisions
from inference.models import Instance, Service
from inference.spec import Scaling
from inference.states import GONE, Intent
from jcs_common.db import audit, database
from jcs_common.db.definitions import lock_definitions
from jcs_common.errors import Conflict, NotFound
from jobs.models import Task
from jobs.transitions import requests
from storage import packages


@contextmanager
def _changing(service: Service, caller: Caller, verb: str, **details: Any) -> Iterator[dict[str, Any]]:
    """Yields the details of its audit entry, for more to be added."""
    caller.require_member(service.project)
    with transaction.atomic():
        lock_definitions()
        if not Service.objects.filter(pk=service.pk, deleted_at=None).exists():
            raise NotFound(f"The service {service.name!r} has been deleted.")
        service.refresh_from_db()
        yield details
        audit.record(verb, service, service.project, **details)
        commit(service, caller)


def commit(service: Service, caller: Caller) -> None:
    """Save the service and reconcile it once, so that the response already shows the change.

    The caller holds the lock.
    """
    if not Caller(service.user).is_member(service.project):
        service.user = caller.user
    service.save()
    reconciling.reconcile_now(service.pk, caller.user.username)


def set_policy(service: Service, policy: Mapping[str, Any]) -> None:
    if policy["instances"] != service.policy["instances"]:
        _forget_stopped(service)
        # A fixed count leaves no autoscaler mark. Add one, or a switch to a range would scale down at once.
        service.marks |= {str(service.wanted): database.now().timestamp()} if service.wanted else {}
    service.policy = dict(policy)


def _forget_stopped(service: Service) -> None:
    service.instances.filter(intent=Intent.STOP).update(intent=Intent.END)


def scale(service: Service, caller: Caller, scaling: Scaling) -> None:
    """Set the range of instances. `target` and `idle` keep their values unless `scaling` gives them."""
    with _changing(service, caller, "scale", min=scaling.min, max=scaling.most):
        changed = scaling.model_dump(mode="json", exclude_unset=True) | {"min": scaling.min, "max": scaling.most}
        set_policy(service, service.policy | {"instances": service.policy["instances"] | changed})


def stop(service: Service, caller: Caller) -> None:
    with _changing(service, caller, "stop"):
        service.is_stopped = True


def cancel_task(task: Task, caller: Caller, *, force: bool = False, why: str = "") -> None:
    """Cancel a whole task. If it stands for a portal's service, stop that service instead."""
    caller.require_member(task.project)
    service = Service.objects.filter(handle=task, deleted_at=None).first() if task.owner else None
    if service:
        stop(service, caller)
    if force or not service:
        requests.cancel(task, caller.user.username, force=force, why=why)


def start(service: Service, caller: Caller) -> None:
    with _changing(service, caller, "start"):
        service.is_stopped, service.back_offs = False, []
        service.instances.filter(intent=Intent.STOP).update(intent=Intent.RESTART)


def restart(service: Service, caller: Caller) -> None:
    """A rolling restart: the same content is rolled out as a new revision."""
    with _changing(service, caller, "restart"):
        _forget_stopped(service)
        service.revision = revisions.add(service, *service.target.content, list(service.target.versions.all()))
        service.is_stopped, service.back_offs = False, []


def roll_back(service: Service, caller: Caller, expected: int | None = None) -> None:
    """`expected` is the number of the revision that the user was told of."""
    with _changing(service, caller, "roll_back") as details:
        if (last := revisions.to_roll_back_to(service)) is None:
            raise Conflict(f"No earlier version of {service.name!r} was ever ready.", code="nothing_to_roll_back")
        if expected not in (None, last.number):
            raise Conflict(f"It has changed meanwhile, and would now go back to revision {last.number}. Look again.")
        details["revision"] = {"from": service.target.number, "to": last.number}
        packages.keep_until_commit(last.versions.all())
        revisions.check_names_are_free(service, last)
        service.revision = last


def delete(service: Service, caller: Caller) -> None:
    with _changing(service, caller, "delete"):
        service.deleted_at = database.now()


def change_instance(instance: Instance, caller: Caller, intent: Intent) -> None:
    """Set an instance's intent. `RUN` starts a stopped instance."""
    with _changing(instance.service, caller, "change_instance", instance=instance.pk, intent=intent):
        current = Instance.objects.filter(pk=instance.pk).exclude(state__in=GONE).first()
        if current is None or current.intent in (Intent.END, Intent.FAIL):
            if intent == Intent.END:
                return
            raise Conflict(f"The instance {instance} has ended, or is about to.", code="ended")
        if intent != Intent.RUN or current.intent == Intent.STOP:
            current.intent = Intent.RESTART if intent == Intent.RUN else intent
            current.save(update_fields=["intent"])
