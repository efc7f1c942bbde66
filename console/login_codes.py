"""Where a user confirms the code that `jcs login --browser` shows."""

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import reverse

from accounts import logins
from accounts.authentication import admin_caller
from console.widgets import text_input
from jcs_common.errors import UserError


class CodeForm(forms.Form):
    # No link fills it in, since then one click on a stranger's link would give them a token.
    code = forms.CharField(widget=text_input("XXXX-XXXX"), help_text="As <code>jcs login --browser</code> shows it.")


def confirm_view(request: HttpRequest) -> HttpResponse:
    form, user, login = CodeForm(request.POST or None), admin_caller(request).user, None
    if form.is_valid():
        try:
            found = logins.find(form.cleaned_data["code"], user)
            if "confirm" in request.POST:
                logins.confirm(found, user)
                messages.success(request, "The command line is logged in. You can go back to it.")
            elif "refuse" in request.POST:
                logins.refuse(found)
                messages.info(request, "The command line was refused.")
            else:
                login = found
        except UserError as refusal:
            form.add_error("code", str(refusal))
        if not (login or form.errors):
            return HttpResponseRedirect(reverse("admin:index"))
    context = {"title": "Log in a command line", "form": form, "login": login}
    return TemplateResponse(request, "console/login_code.html", admin.site.each_context(request) | context)
