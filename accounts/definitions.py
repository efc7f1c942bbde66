from typing import Annotated, Any

from django.contrib.auth.models import User

from accounts.models import Membership, Project, Role
from jcs_common.definitions import Definition, DefinitionSpec
from jcs_common.errors import Invalid, unknown
from jcs_common.schema import keyword


class ProjectSpec(DefinitionSpec):
    description: str = ""
    members: dict[str, Annotated[Role, keyword(Role)]] = {}


class ProjectDefinition(Definition[Project, ProjectSpec]):
    model = Project
    spec = ProjectSpec

    def write(self, row: Project, spec: ProjectSpec) -> None:
        users = User.objects.in_bulk(spec.members, field_name="username")
        for username in spec.members:
            if username not in users:
                detail = unknown("user", username, User.objects.values_list("username", flat=True))
                raise Invalid(detail, code="unknown_user", attr=f"members.{username}")
        row.description = spec.description
        row.save()
        row.memberships.all().delete()
        Membership.objects.bulk_create(
            Membership(project=row, user=users[username], role=role) for username, role in spec.members.items()
        )

    def describe(self, row: Project) -> dict[str, Any]:
        members = dict(row.memberships.order_by("user__username").values_list("user__username", "role"))
        return {"name": row.name, "description": row.description, "members": members}
