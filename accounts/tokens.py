import hashlib
import secrets

from django.contrib.auth.models import User
from django.db.models.functions import Now

from accounts.models import Project, Token


def issue_token(user: User, name: str, project: Project | None = None) -> tuple[Token, str]:
    """A new token and its secret, which cannot be shown again."""
    secret = f"jcs_{secrets.token_urlsafe(32)}"
    return Token.objects.create(user=user, name=name, project=project, digest=_digest(secret)), secret


def find_token(secret: str) -> Token | None:
    usable = Token.objects.filter(revoked_at=None, user__is_active=True)
    return usable.select_related("user", "project").filter(digest=_digest(secret)).first()


def revoke_token(token: Token) -> None:
    Token.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=Now())


def _digest(secret: str) -> str:
    # A fast hash is enough: the secret is 256 random bits, not a password.
    return hashlib.sha256(secret.encode()).hexdigest()
