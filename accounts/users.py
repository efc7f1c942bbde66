"""Users, for operators and portals that make them without the admin."""

from typing import Any

from django.contrib.auth.models import User
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db import transaction
from pydantic import Field

from jcs_common.db import audit
from jcs_common.db.definitions import lock_definitions
from jcs_common.errors import Conflict, Invalid, NotFound, Problem, unknown
from jcs_common.formats.schema import Schema

LOCKOUT = "Operators cannot lock themselves out. Ask another."


class _UserFields(Schema):
    email: str | None = None
    operator: bool | None = None
    active: bool | None = Field(None, description="False stops the user's tokens and password from working.")
    password: str | None = Field(None, max_length=1000, description="Without one, the user can only use tokens.")


# The OpenAPI generator marks the class of a PATCH as partial, which a subclass would inherit.
class UserChanges(_UserFields):
    pass


class UserSpec(_UserFields):
    name: str = Field(description="Letters, digits and @ . + - _")


class OwnChanges(Schema):
    email: str | None = Field(None, description="Where `notify` sends mail. Empty removes it.")


def find_user(name: str, attr: str | None = None) -> User:
    """For operators, since the refusal names other users."""
    if user := User.objects.filter(username=User.normalize_username(name)).first():
        return user
    detail = unknown("user", name, User.objects.order_by("-pk").values_list("username", flat=True)[:2000])
    raise Invalid(detail, code="unknown_user", attr=attr) if attr else NotFound(detail)


def create_user(spec: UserSpec) -> User:
    user = User(username=User.normalize_username(spec.name))
    if not user.username.strip("."):  # A name of only dots cannot be a URL path segment.
        raise Invalid("A name needs a letter or a digit.", attr="name")
    user.set_unusable_password()
    _set_password(user, spec.password)
    with transaction.atomic():
        lock_definitions()
        if User.objects.filter(username=user.username).exists():
            raise Conflict(f"The user {user.username!r} already exists.", attr="name")
        _save(user, spec)
        audit.record("create", user, **_describe(user))
    return user


@transaction.atomic
def change_user(user: User, changes: UserChanges, by: User) -> None:
    if user == by and False in (changes.operator, changes.active):
        raise Conflict(LOCKOUT)
    user.refresh_from_db(from_queryset=User.objects.select_for_update(no_key=True))
    before = _describe(user)
    _set_password(user, changes.password)
    _save(user, changes)
    if changed := audit.differences(before, _describe(user)) | ({"password": "changed"} if changes.password else {}):
        audit.record("update", user, **changed)


def _set_password(user: User, password: str | None) -> None:
    if password is not None:
        try:
            validate_password(password, user)
        except ValidationError as error:
            raise Invalid(" ".join(error.messages), attr="password") from None
        user.set_password(password)


def _save(user: User, changes: _UserFields) -> None:
    if changes.email is not None:
        user.email = changes.email
    if changes.operator is not None:
        user.is_superuser = user.is_staff = changes.operator
    if changes.active is not None:
        user.is_active = changes.active
    try:
        user.clean_fields(exclude=["password"])
    except ValidationError as error:
        found = error.message_dict.items()
        raise Invalid.of([Problem("invalid", words[0], field.removeprefix("user")) for field, words in found]) from None
    user.save()


def _describe(user: User) -> dict[str, Any]:
    return {"email": user.email, "operator": user.is_superuser, "active": user.is_active}
