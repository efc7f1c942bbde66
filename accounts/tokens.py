import hashlib
import secrets
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q, QuerySet
from django.db.models.functions import Now
from django.http import HttpRequest
from django.utils import timezone

from accounts.models import Project, Scope, Token
from jcs_common.db import audit, database
from jcs_common.db.database import lock_until_commit
from jcs_common.db.leases import update_unlocked
from jcs_common.errors import Forbidden, Invalid

PREFIX = "jcs_"
UNUSABLE = "The token is unknown, has expired or has been revoked."
_ALLOWED = {Scope.READ: "the REST API's GET requests", Scope.INFERENCE: "the gateway's /v1/ and /services/"}
_USE_NOTED_EVERY = timedelta(minutes=1)  # Recording every use would be most of a request's cost.


def bearer_of(headers: Mapping[str, str]) -> str | None:
    scheme, _, secret = headers.get("Authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else None


def token_of(request: HttpRequest) -> Token | None:
    token = getattr(request, "auth", None)
    return token if isinstance(token, Token) else None


def out_of_scope(scope: str) -> Forbidden:
    return Forbidden(f"This token's scope is {scope}, which allows only {_ALLOWED[Scope(scope)]}.")


def check_expiry(moment: datetime | None, attr: str = "expires_at") -> None:
    if moment and moment <= database.now():
        raise Invalid("This is in the past.", attr=attr)


@transaction.atomic
def issue_token(
    user: User,
    name: str,
    project: Project | None = None,
    *,
    expires_at: datetime | None = None,
    is_portal: bool = False,
    scope: str = Scope.FULL,
    only_project: bool = False,
    made_with: Token | None = None,
) -> tuple[Token, str]:
    """A new token and its secret, which cannot be shown again."""
    if made_with:
        _lock_tokens()
        if not usable_tokens().contains(made_with):
            raise Forbidden(UNUSABLE)
    secret = PREFIX + secrets.token_urlsafe(32)
    bounds = {"expires_at": expires_at, "scope": scope, "only_project": only_project}
    token = user.tokens.create(
        name=name, project=project, digest=digest_of(secret), is_portal=is_portal, made_with=made_with, **bounds
    )
    audit.record("create", token, None, portal=is_portal, **bounds)
    return token, secret


def usable_tokens() -> QuerySet[Token]:
    """A token that is tied to a project ends with it."""
    is_current = Q(expires_at=None) | Q(expires_at__gt=Now())
    has_its_project = Q(only_project=False) | Q(project__isnull=False)
    return Token.objects.filter(is_current, has_its_project, revoked_at=None, user__is_active=True)


def find_token(secret: str) -> Token | None:
    return next(iter(usable_tokens().select_related("user", "project").filter(digest=digest_of(secret))), None)


def note_use(token: Token) -> None:
    if token.last_used_at is None or timezone.now() - token.last_used_at > _USE_NOTED_EVERY:
        note_uses([token.digest])


def note_uses(digests: Collection[str]) -> None:
    is_due = Q(last_used_at=None) | Q(last_used_at__lt=Now() - _USE_NOTED_EVERY)
    update_unlocked(Token.objects.filter(is_due, digest__in=digests), last_used_at=Now())


@transaction.atomic
def revoke_token(token: Token, *, cascade: bool = False) -> None:
    """`cascade` also revokes the tokens that were made with it, those made with them, and so on."""
    _lock_tokens()
    generation = [token]
    while generation:
        for each in generation:
            if Token.objects.filter(pk=each.pk, revoked_at=None).update(revoked_at=Now()):
                audit.record("revoke", each)
        generation = list(Token.objects.filter(made_with__in=generation).select_related("user")) if cascade else []


def _lock_tokens() -> None:
    """Without this lock, a token created during a cascading revocation would escape it."""
    lock_until_commit("tokens")


def digest_of(secret: str) -> str:
    # A fast hash is enough: the secret is 256 random bits, not a password.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
