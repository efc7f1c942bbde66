"""All that the gateway reads from the database, and its own row there."""

import uuid
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from math import inf

from django.contrib.auth.models import User
from django.db.models.functions import Now

from accounts.access import default_project_among
from accounts.models import Project, Role, Scope
from accounts.tokens import usable_tokens
from clusters.endpoints import LOOPBACK, Location, Way
from clusters.models import Cluster
from inference import celery_tasks
from inference.models import Gateway, Instance, Revision, Service
from inference.observing import checkup_of, with_attempts
from inference.states import InstanceState, ServiceState
from jcs_common.db import database, sql

_SERVICE = sql.Columns(Service, related={"project": sql.Columns(Project), "revision": sql.Columns(Revision)})
_NOT_DELETED = """
JOIN accounts_project project ON project.id = service.project_id
LEFT JOIN inference_revision revision ON revision.id = service.revision_id
WHERE service.deleted_at IS NULL
"""
_MEMBERSHIPS = "SELECT user_id, name, role FROM accounts_membership JOIN accounts_project p ON p.id = project_id"
_OF_TOKEN = (
    "digest",
    "user",
    "user__is_superuser",
    "project__name",
    "expires_at",
    "is_portal",
    "only_project",
    "scope",
)


@dataclass(frozen=True)
class Route:
    instance: int
    models: tuple[str, ...]
    location: Location
    cluster: Cluster = field(compare=False)


@dataclass(frozen=True)
class Listing:
    id: int
    project: str
    name: str
    models: tuple[str, ...]
    created: int
    state: str
    message: str
    wait_timeout: int
    max_waiting: int
    routes: list[Route]

    @property
    def is_closed(self) -> bool:
        """Whether requests are refused at once instead of waiting for an instance."""
        return self.state in (ServiceState.STOPPED, ServiceState.FAILED, ServiceState.DELETED)


@dataclass(frozen=True)
class Access:
    projects: frozenset[str]
    default_project: str
    is_operator: bool
    user: int
    member_of: frozenset[str]  # The projects in which it is more than a viewer.

    def tied_to(self, project: str) -> "Access":
        return Access(self.projects & {project}, project, False, self.user, self.member_of & {project})


@dataclass(frozen=True)
class Credential:
    access: Access
    project: str | None  # The token's own default.
    expires_at: float  # Checked here, so that tokens expire while the database is down too.
    is_portal: bool
    only_project: bool
    may_call: bool


@dataclass(frozen=True)
class Directory:
    as_of: datetime
    services: list[Listing]
    tokens: Mapping[str, Credential]  # By digest.
    users: Mapping[str, Access]  # By name, for portals to act for.
    visitors: Mapping[int, Access]  # By id: the active users among those asked for.


class Registry:
    def __init__(self, name: str) -> None:
        self._id, self._name = uuid.uuid4(), name
        self._clusters: dict[int, Cluster] = {}
        self._is_registered = False

    def read(self, visitors: Collection[int] = ()) -> Directory:
        as_of = database.now()
        if not self._is_registered:  # Register before taking any route, or a drain would not wait for this gateway.
            self.report(as_of, {}, {})
        services = _SERVICE.select(_NOT_DELETED)
        routes = self._routes() if services else {}
        listings = [_listing(each, routes.get(each.pk, [])) for each in services]
        return Directory(as_of, listings, *_tokens_and_users(visitors))

    def report(
        self, as_of: datetime, held: Mapping[int, int], load: Mapping[int, float], is_urgent: bool = False
    ) -> None:
        report = {"routes_as_of": as_of, "held": held, "load": load, "reported_at": Now(), "missed": 0}
        if not Gateway.objects.filter(pk=self._id).update(**report):
            Gateway.objects.create(pk=self._id, name=self._name, **report)
        self._is_registered = True
        if is_urgent:
            celery_tasks.RECONCILE.enqueue()

    def sign_off(self) -> None:
        Gateway.objects.filter(pk=self._id).delete()

    def _routes(self) -> dict[int, list[Route]]:
        routes = defaultdict(list)
        for instance in with_attempts(Instance.objects.filter(state=InstanceState.READY)):
            checkup = checkup_of(instance)
            if checkup and checkup.passed_at and checkup.location and checkup.attempt.cluster:
                location, cluster = Location(**checkup.location), self._whole(checkup.attempt.cluster)
                if cluster.reachable_from_here or (location.way, location.host) != (Way.DIRECT, LOOPBACK):
                    route = Route(instance.pk, instance.revision.model_names, location, cluster)
                    routes[instance.service_id].append(route)
        return routes

    def _whole(self, cluster: Cluster) -> Cluster:
        """The cluster with all its fields loaded, since the database may be down when one is needed later."""
        if (known := self._clusters.get(cluster.pk)) is None or known.revision != cluster.revision:
            cluster.refresh_from_db(fields=["inventory"])
            known = self._clusters[cluster.pk] = cluster
        return known


def _listing(service: Service, routes: list[Route]) -> Listing:
    return Listing(
        service.pk,
        service.project.name,
        service.name,
        service.target.model_names,
        int(service.created_at.timestamp()),
        service.state,
        service.message,
        service.seconds("wait_timeout"),
        service.policy["max_waiting"],
        routes,
    )


def _tokens_and_users(visitors: Collection[int]) -> tuple[dict[str, Credential], dict[str, Access], dict[int, Access]]:
    everything, of_user = (
        frozenset(sql.column("SELECT name FROM accounts_project")),
        defaultdict[int, dict[str, str]](dict),
    )
    for user, project, role in sql.rows(_MEMBERSHIPS):
        of_user[user][project] = role

    def access(user: int, is_operator: bool, own: str | None = None) -> Access:
        projects = everything if is_operator else frozenset(of_user[user])
        member_of = everything if is_operator else frozenset(p for p in projects if of_user[user][p] != Role.VIEWER)
        return Access(projects, own or default_project_among(projects), is_operator, user, member_of)

    tokens = {}
    for digest, user, is_operator, own, expiry, is_portal, is_tied, scope in usable_tokens().values_list(*_OF_TOKEN):
        reach = access(user, is_operator, own).tied_to(own) if is_tied else access(user, is_operator, own)
        expires_at = expiry.timestamp() if expiry else inf
        tokens[digest] = Credential(reach, own, expires_at, is_portal, is_tied, may_call=scope != Scope.READ)
    has_portal = any(token.is_portal for token in tokens.values())
    if not (has_portal or visitors):
        return tokens, {}, {}
    active = User.objects.filter(is_active=True).values_list("username", "pk", "is_superuser")
    rows = active if has_portal else active.filter(pk__in=visitors)
    users = {name: access(user, is_operator) for name, user, is_operator in rows}
    return tokens, users, {each.user: each for each in users.values()}
