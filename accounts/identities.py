"""Which user an account of the single sign-on provider is. Only its issuer and subject decide, never a name."""

import itertools
import re
from dataclasses import dataclass

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models.functions import Now

from accounts import roles, users
from accounts.models import Identity
from jcs_common.db import audit
from jcs_common.db.definitions import lock_definitions
from jcs_common.errors import Forbidden


@dataclass(frozen=True)
class Account:
    issuer: str
    subject: str
    name: str
    email: str  # Empty unless the provider has verified it.
    groups: list[str] | None  # None if the provider did not list them.


def username_for(account: Account) -> str:
    """What a new user is called, if that name is free."""
    wanted = re.sub(r"[^\w.@+-]+", "-", User.normalize_username(account.name))[:100]
    return wanted.strip(".-") or "user"


def user_of(account: Account) -> tuple[User, bool]:
    """The account's user, and whether it is new. Call `attach` in the same transaction."""
    lock_definitions()
    if user := User.objects.filter(identities__issuer=account.issuer, identities__subject=account.subject).first():
        return user, False
    wanted = username_for(account)
    names = itertools.chain([wanted], (f"{wanted}-{number}" for number in itertools.count(2)))
    free = next(name for name in names if not User.objects.filter(username__iexact=name).exists())
    return User.objects.create_user(free, account.email), True


@transaction.atomic
def attach(account: Account, user: User) -> Identity:
    """From now on the account logs in as this user, who gets the roles of its groups."""
    lock_definitions()
    listed = {} if account.groups is None else {"groups": account.groups, "groups_at": Now()}
    fields = {"name": account.name, "used_at": Now(), **listed}
    identity, is_new = Identity.objects.update_or_create(
        fields, fields | {"user": user}, issuer=account.issuer, subject=account.subject
    )
    if not identity.user.is_active:
        raise Forbidden(f"The user {identity.user} has been made inactive. Ask an operator.")
    if is_new:
        audit.record("create", identity, None, user=user.username, subject=account.subject)
    if listed:  # A former provider will never say that the user has left a group.
        user.identities.exclude(issuer=account.issuer).update(groups=[])
    _give(identity, user)
    return identity


@transaction.atomic
def move(identity: Identity, username: str) -> None:
    lock_definitions()
    identity.refresh_from_db()
    _give(identity, users.find_user(username, "user"))


def _give(identity: Identity, user: User) -> None:
    if (former := identity.user) != user:
        identity.user = user
        identity.save(update_fields=["user"])
        audit.record("update", identity, None, user={"from": former.username, "to": user.username})
        roles.follow_groups(former)
    roles.follow_groups(user)


@transaction.atomic
def forget_groups(identity: Identity) -> None:
    lock_definitions()
    identity.refresh_from_db()
    audit.record("update", identity, None, groups={"from": identity.groups, "to": []})
    Identity.objects.filter(pk=identity.pk).update(groups=[])
    roles.follow_groups(identity.user)


@transaction.atomic
def detach(identity: Identity) -> None:
    lock_definitions()
    identity.refresh_from_db()
    audit.record("delete", identity, None, user=identity.user.username)
    Identity.objects.filter(pk=identity.pk).delete()
    roles.follow_groups(identity.user)
