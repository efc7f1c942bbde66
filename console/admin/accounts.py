from dataclasses import replace
from datetime import datetime
from typing import Any

from django.conf import settings
from django.contrib import admin
from django.contrib.auth import admin as auth_admin
from django.contrib.auth import forms as auth_forms
from django.contrib.auth.models import Group, User
from django.core.exceptions import PermissionDenied
from django.forms import CharField, Form, ModelForm, ValidationError
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from pydantic import Field
from unfold import forms

from accounts import identities
from accounts.access import Caller
from accounts.authentication import admin_caller
from accounts.definitions import ProjectDefinition
from accounts.models import Identity, Project, Scope, Secret, Token
from accounts.secrets import SecretSpec, delete_secret, set_secret
from accounts.tokens import check_expiry, issue_token, revoke_token
from accounts.users import LOCKOUT
from console import columns, dependants, own_work
from console.access import Access, Who, of_project, visible
from console.audited import AuditedAdmin
from console.base import Context, ReadOnlyAdmin
from console.definitions import DefinitionAdmin, deleting, project_names
from console.links import page_of
from console.operations import Operation
from console.spec_forms import Layout, SpecForm, Style
from console.templatetags.console import brief
from console.widgets import text_input
from jcs_common.errors import Throttled, UserError
from jcs_common.formats.names import check_name
from jcs_common.formats.schema import Reference

admin.site.unregister([User, Group])
_PROJECT_WARNING = "Its secrets, webhooks and events go with it. One that has tasks or packages cannot be deleted."


class LoginForm(forms.AuthenticationForm):
    error_messages = auth_forms.AuthenticationForm.error_messages

    def offers_sign_on(self) -> bool:
        return bool(settings.JCS_OIDC_ISSUER)

    def confirm_login_allowed(self, user: User) -> None:
        """Every active user may log in, staff or not. The backend has refused the inactive ones."""

    def clean(self) -> Any:
        try:
            return super().clean()
        except Throttled as refusal:
            raise ValidationError(str(refusal)) from None


admin.site.login_form = LoginForm
admin.site.has_permission = lambda request: request.user.is_active  # type: ignore[method-assign]


class OwnUserForm(forms.UserChangeForm):
    def clean(self) -> Any:
        for name in ("is_active", "is_superuser"):
            if not self.cleaned_data.get(name):
                self.add_error(name, LOCKOUT)
        return super().clean()


@admin.register(User)
class UserAdmin(auth_admin.UserAdmin[User], AuditedAdmin):
    add_form = forms.UserCreationForm
    change_password_form = forms.AdminPasswordChangeForm
    # Roles in projects decide what a user may do. Django's staff status, groups and permissions decide nothing.
    fieldsets = [
        (None, {"fields": ["username", "password", "first_name", "last_name", "email", "is_active", "is_superuser"]})
    ]
    list_display = ["username", "email", "is_active", "is_superuser", "last_login"]
    list_filter = ["is_superuser", "is_active"]

    def get_form(self, request: HttpRequest, obj: Any = None, *args: Any, **kwargs: Any) -> Any:
        is_own = obj == request.user and request.user.is_superuser
        own = {"form": OwnUserForm if is_own else forms.UserChangeForm} if obj else {}
        return super().get_form(request, obj, *args, **kwargs | own)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        deleted, counts, forbidden, protected = super().get_deleted_objects(objs, request)
        protected += [LOCKOUT] if request.user in objs else []
        # Nobody may delete a token or a membership by itself, but they go with their user.
        return deleted, counts, set() if request.user.is_superuser else forbidden, protected


@admin.register(Project)
class ProjectAdmin(DefinitionAdmin):
    access = Access(Who.VIEWERS, Who.ADMINS, "pk")
    kind_for = ProjectDefinition
    example = "name: vision\nmembers: {admin: admin}\n"
    layout = Layout(examples={"members": "USERNAME: member\nOTHER: viewer", "groups": "GROUP: member"})
    page_template = "console/project.html"
    list_display = ["name", columns.brief("description"), columns.ago("created_at", "created")]
    operations = [replace(deleting(ProjectDefinition, _PROJECT_WARNING, dependants.of_project), who=Who.OPERATORS)]

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return bool(request.user.is_superuser)

    def page_context(self, request: HttpRequest, row: Project) -> Context:
        by_group = row.memberships.exclude(group="").select_related("user").order_by("user__username")
        return super().page_context(request, row) | {"unserved": own_work.unserved([row]), "by_group": by_group}


class OwnerForm(Form):
    user = CharField(widget=text_input(), help_text="The name of the user that it is to log in as.")


@admin.register(Identity)
class IdentityAdmin(ReadOnlyAdmin):
    list_display = ["name", "user", "group_names", columns.ago("groups_at", "listed"), columns.ago("used_at", "used")]
    list_select_related = ["user"]
    search_fields = ["name", "subject", "user__username"]
    operations = [
        Operation(
            "move",
            "Give to another user",
            "person",
            lambda identity, _, user: identities.move(identity, user),
            "Moved",
            "Whoever has this account at the provider can then do all that the user can.",
            form=OwnerForm,
        ),
        Operation(
            "forget_groups",
            "Forget its groups",
            "group_remove",
            lambda identity, _: identities.forget_groups(identity),
            "Groups forgotten",
            "Its user loses the roles that they gave, until the provider lists them again.",
            applies=lambda identity: identity.groups,
        ),
        Operation(
            "delete",
            "Delete",
            "delete",
            lambda identity, _: identities.detach(identity),
            "Deleted",
            "Its next sign-on makes a new user. To keep the person out, make their user inactive instead.",
            removes=True,
        ),
    ]

    @admin.display(description="groups")
    def group_names(self, identity: Identity) -> str:
        return brief(", ".join(identity.groups))


class TokenForm(ModelForm[Token]):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "scope" in self.fields:
            self.fields["scope"].required = False

    def clean_scope(self) -> str:
        return self.cleaned_data["scope"] or Scope.FULL

    def clean_only_project(self) -> bool:
        if (is_tied := bool(self.cleaned_data["only_project"])) and not self.data.get("project"):
            raise ValidationError("Choose its project too.")
        return is_tied

    def clean_expires_at(self) -> datetime | None:
        try:
            check_expiry(moment := self.cleaned_data["expires_at"])
        except UserError as refusal:
            raise ValidationError(refusal.problems[0].detail) from None
        return moment  # type: ignore[no-any-return]

    def clean_name(self) -> str:
        try:
            return check_name(self.cleaned_data["name"], settings.JCS_LIMITS.name_length)
        except ValueError as error:
            raise ValidationError(str(error)) from None

    def clean_project(self) -> Any:
        user, project = self.cleaned_data.get("user"), self.cleaned_data["project"]
        if user and project and not Caller(user).projects().contains(project):
            raise ValidationError(f"{user} is not a member of this project.")
        return project


@admin.register(Token)
class TokenAdmin(ReadOnlyAdmin):
    access = Access(Who.OWNER, Who.OWNER)
    form = TokenForm
    list_display = [
        "name",
        "user",
        "project",
        columns.yes_or_no("only_project", "tied"),
        "scope",
        columns.yes_or_no("is_portal", "portal"),
        *(columns.ago(f"{name}_at", name.replace("_", " ")) for name in ("created", "expires", "last_used", "revoked")),
    ]
    list_select_related = ["user", "project"]
    search_fields = ["name", "user__username"]
    operations = [
        Operation(
            "revoke",
            "Revoke",
            "key_off",
            lambda token, _: revoke_token(token),
            "Revoked",
            "Whatever uses it is locked out at once. This cannot be undone.",
            applies=lambda token: not token.revoked_at,
        ),
        Operation(
            "revoke_all",
            "Revoke with those it made",
            "key_off",
            lambda token, _: revoke_token(token, cascade=True),
            "Revoked, with those it made",
            "Every token that was made with it, or with one of those, is locked out too. This cannot be undone.",
        ),
    ]

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.may_change(request)

    def get_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        fields = ["name", "user", "project", "only_project", "scope", "is_portal", "expires_at"]
        if obj:
            return [*fields, "made_with", "created_at", "last_used_at", "revoked_at"]
        return [name for name in fields if request.user.is_superuser or name not in ("user", "is_portal")]

    def formfield_for_foreignkey(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        choices = visible(request, db_field.related_model.objects.all())
        return super().formfield_for_foreignkey(db_field, request, **kwargs | {"queryset": choices})

    def save_model(self, request: HttpRequest, obj: Token, form: Any, change: bool) -> None:
        obj.user = form.cleaned_data.get("user", request.user)
        chosen = {name: getattr(obj, name) for name in ("expires_at", "is_portal", "scope", "only_project")}
        token, secret = issue_token(obj.user, obj.name, obj.project, **chosen)
        obj.pk, request.new_token = token.pk, secret  # type: ignore[attr-defined]

    def response_add(self, request: HttpRequest, obj: Token, post_url_continue: Any = None) -> Any:
        return self.show_once(request, obj, "token", request.new_token)  # type: ignore[attr-defined]


class _SecretInProject(SecretSpec):
    project: Reference = Field(description="Any of its members can use it. A secret of the same name is replaced.")


@admin.register(Secret)
class SecretAdmin(ReadOnlyAdmin):
    access = of_project()
    list_display = ["name", "project", "updated_by", columns.ago("updated_at", "updated")]
    fields = ["name", "project", "updated_by", "updated_at"]
    list_filter = ["project"]
    list_select_related = ["project"]
    search_fields = ["name"]
    operations = [
        Operation(
            "delete",
            "Delete",
            "delete",
            lambda secret, _: delete_secret(secret),
            "Deleted",
            "Jobs that name it can no longer start.",
            consequences=dependants.of_secret,
            removes=True,
        )
    ]

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.may_change(request)

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if not self.has_add_permission(request):
            raise PermissionDenied
        layout = Layout(
            {"": ["project", "name", "value"]},
            {"value": Style.TEXT},
            {"project": lambda: project_names(request)},
            secrets=["value"],
        )
        form, back = SpecForm(request.POST or None, _SecretInProject, layout, {}), page_of(Secret, "changelist")
        if form.is_valid():
            try:
                spec, caller = _SecretInProject.parse(form.document().data, settings.JCS_LIMITS), admin_caller(request)
                # Drop the newline after a one-line value, such as a pasted token.
                if "\n" not in (line := spec.value.rstrip("\n")):
                    spec.value = line
                _, is_new = set_secret(caller.project_to_change(spec.project, None, "secret"), spec, caller.user)
            except UserError as refusal:
                form.refuse(refusal)
            else:
                self.message_user(request, f"Secret {spec.name} {'created' if is_new else 'replaced'}.", "success")
                return HttpResponseRedirect(back)
        return self.render(request, "console/form.html", "Set a secret", {"form": form, "back": back})
