from typing import Any

from django.conf import settings
from django.contrib import admin, messages
from django.contrib.auth import admin as auth_admin
from django.contrib.auth.models import Group, User
from django.db.models import QuerySet
from django.forms import ModelForm, ValidationError
from django.http import HttpRequest
from unfold import forms
from unfold.admin import ModelAdmin

from accounts.access import Caller
from accounts.definitions import ProjectDefinition
from accounts.models import Membership, Project, Secret, Token
from accounts.tokens import issue_token, revoke_token
from jcs_common.names import check_name
from jcs_common.web.admin import DefinitionAdmin, ReadOnlyAdmin

admin.site.unregister([User, Group])


@admin.register(User)
class UserAdmin(auth_admin.UserAdmin[User], ModelAdmin):
    form = forms.UserChangeForm
    add_form = forms.UserCreationForm
    change_password_form = forms.AdminPasswordChangeForm

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        deleted, counts, forbidden, protected = super().get_deleted_objects(objs, request)
        # Nobody may delete a token or a membership by itself, but they go with their user.
        return deleted, counts, set() if request.user.is_superuser else forbidden, protected


@admin.register(Group)
class GroupAdmin(auth_admin.GroupAdmin, ModelAdmin):
    pass


@admin.register(Project)
class ProjectAdmin(DefinitionAdmin):
    kind = ProjectDefinition()
    example = "name: vision\nmembers: {admin: admin}\n"
    list_display = ["name", "description", "created_at"]


@admin.register(Membership)
class MembershipAdmin(ReadOnlyAdmin):
    list_display = ["user", "project", "role"]
    list_filter = ["project", "role"]


class TokenForm(ModelForm[Token]):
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
    form = TokenForm
    list_display = ["name", "user", "project", "created_at", "revoked_at"]
    list_select_related = ["user", "project"]
    search_fields = ["name", "user__username"]
    actions = ["revoke"]

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_operate_permission(request)

    def get_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return self.list_display if obj else ["name", "user", "project"]

    def save_model(self, request: HttpRequest, obj: Token, form: Any, change: bool) -> None:
        token, request.new_token = issue_token(obj.user, obj.name, obj.project)  # type: ignore[attr-defined]
        obj.pk = token.pk

    def response_add(self, request: HttpRequest, obj: Token, post_url_continue: Any = None) -> Any:
        # Rendered at once: a redirect would carry the secret through a cookie or the session table.
        secret = request.new_token  # type: ignore[attr-defined]
        self.message_user(request, f"Copy the token now; it is not shown again: {secret}", messages.WARNING)
        request.method = "GET"
        return self.change_view(request, str(obj.pk))

    @admin.action(description="Revoke", permissions=["operate"])
    def revoke(self, request: HttpRequest, tokens: QuerySet[Token]) -> None:
        self.act_on_each(request, tokens, revoke_token, "Revoked")


@admin.register(Secret)
class SecretAdmin(ReadOnlyAdmin):
    list_display = fields = ["name", "project", "updated_by", "updated_at"]
    list_filter = ["project"]
    search_fields = ["name"]

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_operate_permission(request)
