"""The buttons that open an app or a service. They are POSTs, so that no other page can press them."""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_POST

from accounts.authentication import admin_caller
from accounts.site_links import Link
from gateway.sites import opening, pages
from inference.models import Service
from jcs_common.errors import UserError
from jobs.models import Job


@require_POST
def open_app(request: HttpRequest, job: int, app: str) -> HttpResponse:
    caller = admin_caller(request)
    row = get_object_or_404(Job, pk=job, project__in=caller.projects())
    return _follow(lambda: opening.link_to_app(caller, row, app))


@require_POST
def open_service(request: HttpRequest, service: int) -> HttpResponse:
    caller = admin_caller(request)
    row = get_object_or_404(Service, pk=service, deleted_at=None, project__in=caller.projects())
    return _follow(lambda: opening.link_to_service(caller, row))


def _follow(make: Callable[[], Link]) -> HttpResponse:
    try:
        return HttpResponseRedirect(make().url, status=303)
    except UserError as refusal:
        return HttpResponse(pages.html(str(refusal)), status=refusal.status)
