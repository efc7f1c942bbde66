import hashlib
import secrets
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from accounts.models import Project, Token
from jcs_common import audit
from jcs_common.leases import update_unlocked
from jcs_common.prepared import prepared

UNUSABLE = "The token is unknown, has expired or has been revoked."
_USE_NOTED_EVERY = timedelta(minutes=1)  # A write for each request would be most of its cost.


def bearer_of(headers: Mapping[str, str]) -> str | None:
    scheme, _, secret = headers.get("Authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else None


@transaction.atomic
def issue_token(
    user: User,
    name: str,
    project: Project | None = None,
    *,
    expires_at: datetime | None = None,
    is_portal: bool = False,
) -> tuple[Token, str]:
    """A new token and its secret, which cannot be shown again."""
    secret = f"jcs_{secrets.token_urlsafe(32)}"
    token = user.tokens.create(
        name=name, project=project, digest=digest_of(secret), expires_at=expires_at, is_portal=is_portal
    )
    audit.record("create", token, portal=is_portal, expires_at=expires_at)
    return token, secret


def usable_tokens() -> QuerySet[Token]:
    return Token.objects.filter(Q(expires_at=None) | Q(expires_at__gt=Now()), revoked_at=None, user__is_active=True)


def find_token(secret: str) -> Token | None:
    return next(iter(_with_digest(digest_of(secret))), None)


@prepared
def _with_digest(digest: str) -> QuerySet[Token]:
    return usable_tokens().select_related("user", "project").filter(digest=digest)


def note_use(token: Token) -> None:
    if token.last_used_at is None or timezone.now() - token.last_used_at > _USE_NOTED_EVERY:
        note_uses([token.digest])


def note_uses(digests: Collection[str]) -> None:
    is_due = Q(last_used_at=None) | Q(last_used_at__lt=Now() - _USE_NOTED_EVERY)
    update_unlocked(Token.objects.filter(is_due, digest__in=digests), last_used_at=Now())


@transaction.atomic
def revoke_token(token: Token) -> None:
    if Token.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=Now()):
        audit.record("revoke", token)


def digest_of(secret: str) -> str:
    # A fast hash is enough: the secret is 256 random bits, not a password.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
