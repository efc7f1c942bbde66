from typing import Annotated, Any

from django.contrib.auth.models import User
from django.db import transaction
from pydantic import Field

from accounts import roles
from accounts.access import Caller
from accounts.models import Project, Role
from jcs_common.db.definitions import Definition, DefinitionSpec, Row, Spec, by_name, lock_definitions
from jcs_common.errors import Conflict, Forbidden, Invalid, NotFound, shown, unknown
from jcs_common.formats.names import normalise
from jcs_common.formats.schema import keyword


class DefinitionInProject(Definition[Row, Spec]):
    """Of something that belongs to a project. `project` is the one that the request names."""

    def __init__(self, caller: Caller | None = None, project: str | None = None) -> None:
        self._caller, self._project = caller, project

    @property
    def caller(self) -> Caller:
        assert self._caller
        return self._caller


class ProjectSpec(DefinitionSpec):
    description: str = Field("", description="For people.")
    members: dict[str, Annotated[Role, keyword(Role)]] = Field(
        {}, description="Each user's role: viewer, member or admin."
    )
    groups: dict[Annotated[str, Field(min_length=1)], Annotated[Role, keyword(Role)]] = Field(
        {}, description="The role of everyone in each group of the single sign-on provider."
    )


class ProjectDefinition(Definition[Project, ProjectSpec]):
    """Operators make and delete projects. A project's admins may change it."""

    model = Project
    spec = ProjectSpec
    observed = Definition.observed | {"members_by_group"}

    def __init__(self, caller: Caller | None = None) -> None:
        self._limited_to = caller if caller and not caller.user.is_superuser else None

    def identity(self, spec: ProjectSpec) -> dict[str, Any]:
        self.check_may_change(spec.name)
        return super().identity(spec)

    def check_may_change(self, name: str) -> None:
        if self._limited_to and not self._limited_to.administered().filter(name=normalise(name)).exists():
            raise Forbidden("Only operators may make a project, and only they and its admins may change one.")

    def project_of(self, row: Project) -> Project:
        return row

    @transaction.atomic
    def set_role(self, project: Project, username: str, role: Role | None) -> None:
        """None removes the user. The other members stay as they are, whoever is changing them."""
        lock_definitions()
        fields = self.describe(by_name(Project.objects.all(), project.name))
        if fields["members"].pop(username, None) is None and role is None:
            if by_group := project.memberships.filter(user__username=username).first():
                raise Conflict(f"{username} is in {project} through the group {by_group.group!r}, not by hand.")
            raise NotFound(f"{shown(username)} is not in the project {project.name!r}.")
        fields["members"] |= {username: role} if role else {}
        self.apply(self.parse(fields))

    def write(self, row: Project, spec: ProjectSpec) -> None:
        users = User.objects.in_bulk(spec.members, field_name="username")
        for username in spec.members:
            if username not in users:
                detail = f"Unknown user {shown(username)}."
                if not self._limited_to:  # Only operators may see other usernames.
                    detail = unknown("user", username, User.objects.values_list("username", flat=True))
                raise Invalid(detail, code="unknown_user", attr=f"members.{username}")
        row.description, row.groups = spec.description, spec.groups
        row.save()
        roles.set_members(row, {users[username].pk: role for username, role in spec.members.items()})

    def describe(self, row: Project) -> dict[str, Any]:
        members = roles.given_by_hand(row.memberships.select_related("user"))
        return {"name": row.name, "description": row.description, "members": members, "groups": row.groups}
