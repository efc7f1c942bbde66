"""Who may see and change what. Operators, who are Django's superusers, may do everything."""

from collections.abc import Collection
from dataclasses import dataclass

from django.contrib.auth.models import User
from django.db.models import QuerySet

from accounts.models import DEFAULT_PROJECT, Project, Role
from jcs_common.db.definitions import by_name
from jcs_common.errors import Forbidden, Invalid, shown
from jcs_common.formats.names import normalise


def default_project_among(names: Collection[str]) -> str:
    return next(iter(names)) if len(names) == 1 else DEFAULT_PROJECT


@dataclass(frozen=True)
class Caller:
    user: User
    default_project: Project | None = None
    only_project: Project | None = None  # Set if the token is tied to one project.
    is_tied_operator: bool = False  # An operator's tied token is an admin of its project.

    def projects(self) -> QuerySet[Project]:
        sees_all = self.user.is_superuser or self.is_tied_operator
        return self._within_tie(
            Project.objects.all() if sees_all else Project.objects.filter(memberships__user=self.user)
        )

    def _within_tie(self, projects: QuerySet[Project]) -> QuerySet[Project]:
        return projects.filter(pk=self.only_project.pk) if self.only_project else projects

    def project(self, name: str | None) -> Project:
        if self.only_project:
            return self._tied_project(self.only_project, name)
        if not name and self.default_project and self.user.is_superuser:
            return self.default_project
        wanted = name or self.default_project_name()
        try:
            return by_name(self.projects(), wanted, "project")
        except Invalid:
            if name:
                raise
        # The caller named no project, so "unknown project" would be confusing.
        names = ", ".join(self.projects().order_by("name").values_list("name", flat=True)[:10])
        detail = f"Name a project: {names}." if names else f"{self.user} is not a member of any project."
        raise Invalid(detail, code="unknown_project", attr="project")

    def _tied_project(self, project: Project, name: str | None) -> Project:
        if name and normalise(name) != project.name:
            detail = f"This token works only in the project {project.name!r}, not in {shown(name)}."
        elif not self.projects().exists():
            detail = f"This token works only in the project {project.name!r}, and {self.user} is not in it."
        else:
            return project
        raise Invalid(detail, code="unknown_project", attr="project")

    def default_project_name(self) -> str:
        """The token's project, else the user's only one, else `default`."""
        if self.default_project:
            return self.default_project.name
        return default_project_among(self.projects().values_list("name", flat=True)[:2])

    def is_member(self, project: Project) -> bool:
        if self.only_project not in (None, project):
            return False
        if self.user.is_superuser or self.is_tied_operator:
            return True
        return self.worked_in().contains(project)

    def worked_in(self) -> QuerySet[Project]:
        """Those in which the caller is more than a viewer."""
        return self._with_role(Role.MEMBER, Role.ADMIN)

    def require_member(self, project: Project) -> None:
        if not self.is_member(project):
            raise Forbidden(f"{self.user} may only view the project {project.name!r}.")

    def administered(self) -> QuerySet[Project]:
        return self._with_role(Role.ADMIN)

    def _with_role(self, *roles: Role) -> QuerySet[Project]:
        if self.user.is_superuser or self.is_tied_operator:
            return self.projects()
        return self._within_tie(Project.objects.filter(memberships__user=self.user, memberships__role__in=roles))

    def require_admin(self, project: Project) -> None:
        if not self.administered().contains(project):
            raise Forbidden(f"This is only for the admins of the project {project.name!r}.")

    def project_to_change(self, in_document: str | None, in_request: str | None, noun: str) -> Project:
        if in_document and in_request and normalise(in_document) != normalise(in_request):
            detail = f"The {noun} says {shown(in_document)}, but the request says {shown(in_request)}."
            raise Invalid(detail, attr="project")
        self.require_member(project := self.project(in_document or in_request))
        return project
