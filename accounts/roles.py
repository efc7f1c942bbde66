"""A user's role in a project is the highest of the one given by hand and those that their groups give.

The result is stored in `Membership`, so that nothing that checks access has to know of groups.
The caller holds `lock_definitions`.
"""

from collections.abc import Collection, Iterable, Mapping

from django.contrib.auth.models import User

from accounts.models import Identity, Membership, Project, Role
from jcs_common.db import audit

_RANKS = ["", Role.VIEWER, Role.MEMBER, Role.ADMIN]


def given_by_hand(memberships: Iterable[Membership]) -> dict[str, str]:
    return dict(sorted((each.user.username, each.role_by_hand) for each in memberships if each.role_by_hand))


def set_members(project: Project, by_hand: Mapping[int, str]) -> None:
    """`by_hand` has the roles by user id."""
    groups_of: dict[int, set[str]] = {user: set() for user in by_hand}
    in_a_group = Identity.objects.filter(groups__has_any_keys=list(project.groups))
    for user, groups in in_a_group.values_list("user", "groups"):
        groups_of.setdefault(user, set()).update(groups)
    project.memberships.all().delete()
    Membership.objects.bulk_create(
        _membership(project, user, by_hand.get(user, ""), groups) for user, groups in groups_of.items()
    )


def follow_groups(user: User) -> None:
    """Bring the user's roles in line with the groups of their identities."""
    groups = {group for each in user.identities.values_list("groups", flat=True) for group in each}
    current = {each.project: each for each in user.memberships.select_related("project")}
    for project in {*current, *Project.objects.filter(groups__has_any_keys=list(groups))}:
        old = current.get(project, Membership())
        new = _membership(project, user.pk, old.role_by_hand, groups)
        if new.role:
            new.pk = old.pk
            new.save()
        else:
            old.delete()
        if new.role != old.role:
            role = {"from": old.role or None, "to": new.role or None}
            audit.record("follow_groups", project, project, member=user.username, role=role)


def _membership(project: Project, user: int, by_hand: str, groups: Collection[str]) -> Membership:
    offered = [(_RANKS.index(role), group) for group, role in project.groups.items() if group in groups]
    rank, group = max(offered, default=(0, ""))
    if rank > _RANKS.index(by_hand):
        return Membership(project=project, user_id=user, role=_RANKS[rank], group=group, fallback_role=by_hand)
    return Membership(project=project, user_id=user, role=by_hand)
