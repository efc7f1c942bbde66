"""Links that let one browser into one site. They are rows, so that each works once however many gateways there are."""

import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.contrib.auth.models import User
from django.db.models.functions import Now

from accounts.models import Project, SiteLink, Token
from accounts.sites import Site
from accounts.tokens import digest_of
from jcs_common.db import database

PATH = "/.jcs/open"
_LIFE = timedelta(minutes=5)


@dataclass(frozen=True)
class Link:
    url: str
    expires_at: datetime


@dataclass(frozen=True)
class Visitor:
    user: int
    project: str
    token: str | None  # The digest of the token that asked for the link. The visit ends with that token.


def issue_link(site: Site, user: User, project: Project, token: Token | None) -> Link:
    SiteLink.objects.filter(expires_at__lt=Now()).delete()
    code, expires_at = secrets.token_urlsafe(32), database.now() + _LIFE
    SiteLink.objects.create(
        digest=digest_of(code), site=site.label, user=user, project=project, token=token, expires_at=expires_at
    )
    return Link(f"{site.origin}{PATH}?code={code}", expires_at)


def use_link(site: Site, code: str) -> Visitor | None:
    rows = SiteLink.objects.filter(digest=digest_of(code), site=site.label, expires_at__gt=Now())
    found = rows.values_list("user", "project__name", "token__digest").first()
    # Of two gateways that have both read the row, only one deletes it.
    return Visitor(*found) if found and rows.delete()[0] else None
