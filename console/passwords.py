"""A user changes their own password. The old one is checked as at a login, so guesses are limited."""

from typing import Any

from django.contrib import admin
from django.contrib.auth import authenticate
from django.contrib.auth.views import PasswordChangeView
from django.db import transaction
from django.forms import ValidationError
from django.http import HttpRequest, HttpResponse
from django.urls import reverse_lazy
from unfold.forms import AdminOwnPasswordChangeForm

from jcs_common.db import audit
from jcs_common.errors import Throttled


class _Form(AdminOwnPasswordChangeForm):
    def __init__(self, request: HttpRequest, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._request = request

    def clean_old_password(self) -> str:
        old: str = self.cleaned_data["old_password"]
        try:
            if authenticate(self._request, username=self.user.username, password=old):
                return old
        except Throttled as refusal:
            raise ValidationError(str(refusal)) from None
        raise ValidationError(self.error_messages["password_incorrect"])


class ChangePassword(PasswordChangeView):
    form_class = _Form
    success_url = reverse_lazy("admin:password_change_done")

    def get_form_kwargs(self) -> dict[str, Any]:
        return super().get_form_kwargs() | {"request": self.request}

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return admin.site.each_context(self.request) | super().get_context_data(**kwargs)

    @transaction.atomic
    def form_valid(self, form: Any) -> HttpResponse:
        audit.record("update", form.user, password="changed")
        return super().form_valid(form)
