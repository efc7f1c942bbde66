"""A user sets where their own mail goes."""

from django import forms
from django.conf import settings
from django.contrib import admin, messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from unfold.widgets import UnfoldAdminEmailInputWidget

from accounts import users
from accounts.authentication import admin_caller
from jcs_common.errors import UserError


class _Form(forms.Form):
    email = forms.CharField(
        label="Mail address",
        required=False,
        help_text="A task's notify sends its mail here. Leave it empty for no mail.",
        widget=UnfoldAdminEmailInputWidget,
    )


def mail_address_view(request: HttpRequest) -> HttpResponse:
    user = admin_caller(request).user
    form = _Form(request.POST if request.method == "POST" else None, initial={"email": user.email})
    if form.is_valid():
        try:
            with transaction.atomic():
                users.change_user(user, users.UserChanges.parse(form.cleaned_data, settings.JCS_LIMITS), user)
        except UserError as refusal:
            form.add_error("email", refusal.problems[0].detail)
        else:
            messages.success(request, f"Your mail goes to {user.email}." if user.email else "You get no mail.")
            return redirect("admin:index")
    context = {"title": "Your mail address", "form": form}
    return TemplateResponse(request, "console/mail_address.html", admin.site.each_context(request) | context)
