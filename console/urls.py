from django.contrib import admin
from django.urls import path

import console.admin  # noqa: F401  It registers the pages.
from console import login_codes, mail_address, opening, passwords, sign_on, usage_page

admin.site.index_title = "Overview"
admin.site.index_template = "console/dashboard.html"
admin.site.login_template = "console/login.html"

urlpatterns = [
    path("open/jobs/<int:job>/<slug:app>/", admin.site.admin_view(opening.open_app), name="open_app"),
    path("open/services/<int:service>/", admin.site.admin_view(opening.open_service), name="open_service"),
    path("usage/", admin.site.admin_view(usage_page.usage_view), name="usage"),
    path("password_change/", admin.site.admin_view(passwords.ChangePassword.as_view())),
    path("mail-address/", admin.site.admin_view(mail_address.mail_address_view), name="mail_address"),
    path("code/", admin.site.admin_view(login_codes.confirm_view), name="confirm_code"),
    path("sign-on/", sign_on.begin_view, name="sign_on"),
    path("sign-on/callback/", sign_on.callback_view, name="sign_on_callback"),
    path("sign-on/accounts/", admin.site.admin_view(sign_on.own_identities_view), name="own_identities"),
    path("", admin.site.urls),
]
