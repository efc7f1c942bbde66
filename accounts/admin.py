from typing import Any

from django.conf import settings
from django.contrib import admin
from django.contrib.auth import admin as auth_admin
from django.contrib.auth.models import Group, User
from django.db.models import QuerySet
from django.forms import ModelForm, ValidationError
from django.http import HttpRequest
from unfold import forms

from accounts.access import Caller
from accounts.definitions import ProjectDefinition
from accounts.models import Membership, Project, RetiredSecret, Secret, Token
from accounts.secrets import delete_secret
from accounts.tokens import issue_token, revoke_token
from jcs_common.errors import Throttled
from jcs_common.names import check_name
from jcs_common.web.admin import AuditedAdmin, DefinitionAdmin, ReadOnlyAdmin

admin.site.unregister([User, Group])


class LoginForm(forms.AuthenticationForm):
    def clean(self) -> Any:
        try:
            return super().clean()
        except Throttled as refusal:
            raise ValidationError(str(refusal)) from None


admin.site.login_form = LoginForm


@admin.register(User)
class UserAdmin(auth_admin.UserAdmin[User], AuditedAdmin):
    form = forms.UserChangeForm
    add_form = forms.UserCreationForm
    change_password_form = forms.AdminPasswordChangeForm

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        deleted, counts, forbidden, protected = super().get_deleted_objects(objs, request)
        # Nobody may delete a token or a membership by itself, but they go with their user.
        return deleted, counts, set() if request.user.is_superuser else forbidden, protected


@admin.register(Group)
class GroupAdmin(auth_admin.GroupAdmin, AuditedAdmin):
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
    list_display = ["name", "user", "project", "is_portal", "created_at", "expires_at", "last_used_at", "revoked_at"]
    list_select_related = ["user", "project"]
    search_fields = ["name", "user__username"]
    actions = ["revoke"]

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_operate_permission(request)

    def get_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return self.list_display if obj else ["name", "user", "project", "is_portal", "expires_at"]

    def save_model(self, request: HttpRequest, obj: Token, form: Any, change: bool) -> None:
        token, secret = issue_token(obj.user, obj.name, obj.project, expires_at=obj.expires_at, is_portal=obj.is_portal)
        obj.pk, request.new_token = token.pk, secret  # type: ignore[attr-defined]

    def response_add(self, request: HttpRequest, obj: Token, post_url_continue: Any = None) -> Any:
        return self.show_once(request, obj, "token", request.new_token)  # type: ignore[attr-defined]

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

    def delete_model(self, request: HttpRequest, obj: Secret) -> None:
        delete_secret(obj)

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Secret]) -> None:
        for secret in queryset:
            delete_secret(secret)


@admin.register(RetiredSecret)
class RetiredSecretAdmin(ReadOnlyAdmin):
    list_display = fields = ["name", "project", "retired_at"]
