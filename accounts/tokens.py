import hashlib
import secrets

from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.db.models.functions import Now

from accounts.models import Project, Token


def issue_token(user: User, name: str, project: Project | None = None) -> tuple[Token, str]:
    """A new token and its secret, which cannot be shown again."""
    secret = f"jcs_{secrets.token_urlsafe(32)}"
    return Token.objects.create(user=user, name=name, project=project, digest=digest_of(secret)), secret


def usable_tokens() -> QuerySet[Token]:
    return Token.objects.filter(revoked_at=None, user__is_active=True)


def find_token(secret: str) -> Token | None:
    return usable_tokens().select_related("user", "project").filter(digest=digest_of(secret)).first()


def revoke_token(token: Token) -> None:
    Token.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=Now())


def digest_of(secret: str) -> str:
    # A fast hash is enough: the secret is 256 random bits, not a password.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
