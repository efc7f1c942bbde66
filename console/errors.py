"""Error pages that say why, and lead back to the console."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views import defaults


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    why = "There is nothing at this address. It may have been deleted, or belong to a project that you are not in."
    return _page(request, 404, "Not found", why) or defaults.page_not_found(request, exception)


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    why = "Your role does not allow this. A project's admin, or an operator, can change your role."
    return _page(request, 403, "Not allowed", why) or defaults.permission_denied(request, exception)


def _page(request: HttpRequest, status: int, title: str, why: str) -> HttpResponse | None:
    if not request.path_info.startswith("/admin/"):
        return None
    return render(request, "console/error.html", {"title": title, "why": why}, status=status)
