"""Single sign-on: logging in through the provider, or connecting its account to the user who is logged in."""

from django.conf import settings
from django.contrib import admin, auth, messages
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme, urlencode
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET

from accounts import identities, oidc
from accounts.authentication import admin_caller
from accounts.identities import Account
from accounts.models import Identity
from jcs_common.errors import UserError
from jcs_common.web.addresses import public_url

_NEXT, _CONNECTS = "sign_on_next", "sign_on_connects"  # Keys of the session.


@never_cache
def begin_view(request: HttpRequest) -> HttpResponse:
    """A GET logs in. Connecting takes a POST, so that no other site can start it."""
    if not settings.JCS_OIDC_ISSUER:
        raise Http404
    asked = request.GET.get("next", "")
    request.session[_NEXT] = asked if url_has_allowed_host_and_scheme(asked, None) else reverse("admin:index")
    request.session[_CONNECTS] = request.user.pk if request.method == "POST" else None
    try:
        response = oidc.begin(request, public_url(request, reverse("sign_on_callback")))
    except UserError as refusal:
        return _refuse(request, refusal)
    response.status_code = 303  # Each click needs its own state, so `OnceMiddleware` must not repeat this answer.
    return response


@never_cache
@require_GET
def callback_view(request: HttpRequest) -> HttpResponse:
    if not settings.JCS_OIDC_ISSUER:
        raise Http404
    place, connects = request.session.get(_NEXT, reverse("admin:index")), request.session.pop(_CONNECTS, None)
    try:
        account = oidc.finish(request)
        if connects and connects == request.user.pk:
            identity = identities.attach(account, admin_caller(request).user)
            messages.success(request, f"Single sign-on as {identity} now logs in as {request.user}.")
        else:
            identity = _log_in(request, account)
    except UserError as refusal:
        return _refuse(request, refusal)
    if account.groups is None and identity.groups:
        messages.warning(request, "The provider did not list your groups, so your roles are as they were.")
    return HttpResponseRedirect(place)


@transaction.atomic
def _log_in(request: HttpRequest, account: Account) -> Identity:
    user, is_new = identities.user_of(account)
    request.user = user  # For the audit trail.
    identity = identities.attach(account, user)
    auth.login(request, user)
    if is_new and user.username != (wanted := identities.username_for(account)):
        advice = f"If {wanted} is you, log in with its password, and choose Single sign-on in the user menu."
        messages.warning(request, f"The name {wanted} is taken, so you are {user}. {advice}")
    return identity


def _refuse(request: HttpRequest, refusal: UserError) -> HttpResponse:
    messages.error(request, str(refusal))
    query = urlencode({"next": request.session.get(_NEXT, reverse("admin:index"))})
    return HttpResponseRedirect(f"{reverse('admin:login')}?{query}", status=303)


def own_identities_view(request: HttpRequest) -> HttpResponse:
    if not settings.JCS_OIDC_ISSUER:
        raise Http404
    context = {"title": "Single sign-on", "identities": admin_caller(request).user.identities.order_by("pk")}
    return TemplateResponse(request, "console/sign_on.html", admin.site.each_context(request) | context)
