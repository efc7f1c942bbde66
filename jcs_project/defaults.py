"""What a new installation starts with."""

import secrets
from pathlib import Path
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import F, Value
from django.db.models.functions import Concat, Now, Substr

from accounts.definitions import ProjectDefinition
from accounts.models import DEFAULT_PROJECT, Project
from accounts.tokens import find_token, issue_token
from clusters.definitions import ClusterDefinition
from clusters.models import Cluster
from jcs_common.definitions import Definition
from jcs_common.home import Home, write_private
from jcs_project import restoring
from jobs.definitions import QueueDefinition
from jobs.models import DEFAULT_QUEUE, Installation
from storage.definitions import StoreDefinition
from storage.models import DEFAULT_STORE, Copy, Store


@transaction.atomic
def create_defaults() -> str | None:
    """Only once, so that what an operator deletes stays deleted. Returns the admin's password if it is new."""
    if Installation.get().set_up_at:
        return None
    local = {
        "name": "local",
        "driver": "local",
        "projects": DEFAULT_PROJECT,
        "direct_instances": settings.JCS_LOCAL_DIRECT_INSTANCES,
    }
    defaults: list[tuple[Definition[Any, Any], dict[str, Any]]] = [
        (ProjectDefinition(), {"name": DEFAULT_PROJECT}),
        (QueueDefinition(), {"name": DEFAULT_QUEUE}),
        (StoreDefinition(), {"name": DEFAULT_STORE, "url": str(settings.JCS_HOME / "store")}),
        (ClusterDefinition(), local),
    ]
    for kind, fields in defaults:
        if not kind.model.objects.filter(name=fields["name"]).exists():
            kind.apply(kind.parse(fields))
    Installation.objects.update(set_up_at=Now())
    if User.objects.filter(username="admin").exists():
        return None
    password = secrets.token_urlsafe(15)
    User.objects.create_superuser("admin", password=password)
    return password


def ensure_home_token(home: Home) -> None:
    """The token behind client.json. Whoever can read the home is an operator anyway."""
    if home.token_file.exists() and find_token(home.token_file.read_text().strip()):
        return
    if operator := User.objects.filter(is_superuser=True, is_active=True).order_by("pk").first():
        project = Project.objects.filter(name=DEFAULT_PROJECT).first()
        write_private(home.token_file, issue_token(operator, "client.json", project)[1] + "\n")


def follow_moved_home(home: Home) -> None:
    """Point the store and the workdirs that lie inside the home at where it is now."""
    marker = home.path / "location"
    old = Path(marker.read_text().removesuffix("\n")) if marker.exists() else None
    if old and old != home.path:
        here = Cluster.objects.filter(machine=settings.JCS_MACHINE)
        paths = [
            (Store.objects.all(), "url"),
            (Copy.objects.filter(cluster__in=here), "workdir"),
            (here, "workdir"),
        ]
        with transaction.atomic():
            for rows, column in paths:
                moved = Concat(Value(str(home.path)), Substr(F(column), len(str(old)) + 1))
                rows.filter(**{f"{column}__startswith": f"{old}/"}).update(**{column: moved})
    if home.restored_file.exists():
        restoring.take_up(home, old or home.path)
        home.restored_file.unlink()
    if old != home.path:
        write_private(marker, f"{home.path}\n")
