"""Logs a command line in: it shows a code, a user confirms that in the console, and it collects their token."""

import re
import secrets
from datetime import timedelta

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Now

from accounts.models import LoginRequest, Token
from accounts.throttling import LOGIN_WINDOW
from accounts.tokens import digest_of, issue_token
from jcs_common.db import audit, database
from jcs_common.errors import NotFound, Throttled
from jcs_common.runtime import counters

LIFE = timedelta(minutes=10)
_LETTERS, _LENGTH = "BCDFGHJKLMNPQRSTVWXZ", 8  # No vowels, so no words.
_WIDER = 10  # A whole lab may share one address.


def begin(name: str, address: str) -> tuple[LoginRequest, str]:
    """The request, and the secret that collects its token."""
    _count(f"logins begun {address}", settings.JCS_LIMITS.failed_logins * _WIDER, "Too many logins were begun.")
    LoginRequest.objects.filter(expires_at__lte=Now()).delete()
    code, secret = "".join(secrets.choice(_LETTERS) for _ in range(_LENGTH)), secrets.token_urlsafe(32)
    asked = {"name": name, "address": address, "expires_at": database.now() + LIFE}
    return LoginRequest.objects.create(code=_spelt(code), digest=digest_of(secret), **asked), secret


def find(typed: str, user: User) -> LoginRequest:
    """Wrong codes are limited as wrong passwords are."""
    _count(key := f"codes tried {user.pk}", settings.JCS_LIMITS.failed_logins, "Too many codes were wrong.")
    if not (found := _unanswered().filter(code=_spelt(typed)).first()):
        raise _unknown_code()
    counters.add([key], -1, LOGIN_WINDOW)
    return found


@transaction.atomic
def confirm(login: LoginRequest, user: User) -> None:
    if not _unanswered().filter(pk=login.pk).update(confirmed_by=user):
        raise _unknown_code()
    audit.record("confirm", login, None, asked_from=login.address)


def refuse(login: LoginRequest) -> None:
    if not _unanswered().filter(pk=login.pk).delete()[0]:
        raise _unknown_code()


def confirmed_by(secret: str) -> User | None:
    """None while nobody has."""
    return _of_secret(secret, LoginRequest.objects.all()).confirmed_by


@transaction.atomic
def collect(secret: str, user: User) -> tuple[Token, str]:
    """The token is made only now, so that it is never stored."""
    login = _of_secret(secret, LoginRequest.objects.select_for_update().filter(confirmed_by=user))
    login.delete()
    return issue_token(user, login.name)


def _of_secret(secret: str, logins: QuerySet[LoginRequest]) -> LoginRequest:
    if not (found := logins.filter(digest=digest_of(secret), expires_at__gt=Now()).first()):
        raise NotFound("This login was refused in the console, or has expired. Begin another.")
    return found


def _unanswered() -> QuerySet[LoginRequest]:
    return LoginRequest.objects.filter(confirmed_by=None, expires_at__gt=Now())


def _unknown_code() -> NotFound:
    return NotFound("No command line waits with this code. A code works once, for 10 minutes.")


def _spelt(typed: str) -> str:
    letters = re.sub("[^A-Z]", "", typed.upper())
    return f"{letters[: _LENGTH // 2]}-{letters[_LENGTH // 2 :]}"


def _count(key: str, limit: int, complaint: str) -> None:
    (count,) = counters.add([key], 1, LOGIN_WINDOW)
    if count.value > limit:
        raise Throttled(complaint, count.seconds_left)
