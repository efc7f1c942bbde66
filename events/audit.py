"""Stores who changed what."""

import getpass
from typing import Any

from django.db import models
from django.http import HttpRequest

from accounts.models import Project
from accounts.tokens import token_of
from events.models import AuditEntry, subject_of
from events.models.audit import Channel
from jcs_common.db.database import storable


def store(
    request: HttpRequest, verb: str, row: models.Model, project: Project | None, details: dict[str, Any], **_: Any
) -> None:
    token = token_of(request)
    AuditEntry.objects.create(
        user=request.user.get_username(),
        portal=token.user.username if token and token.user != request.user else "",
        token=token.pk if token else None,
        channel=Channel.ADMIN if request.path_info.startswith("/admin/") else Channel.API,
        address=request.META.get("REMOTE_ADDR", ""),
        action=f"{row._meta.model_name}.{verb}",
        subject=subject_of(row),
        name=storable(str(row)),
        project_name=project.name if project else "",
        shown_in=project,
        details=details,
    )


def record_command(action: str) -> None:
    """The user is this machine's, not one of JCS."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = ""
    AuditEntry.objects.create(user=user, channel=Channel.COMMAND, action=action)
