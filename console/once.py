"""Makes a form that is sent twice, by a double click or a reload, act once.

Django masks the CSRF token anew for each page, so two requests with the same body come from the same page.
"""

import hashlib
import json
import time
from collections.abc import Callable
from contextlib import suppress

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from jcs_common.runtime.broker import BROKER_DOWN, broker

_REMEMBERED_SECONDS, _PATIENCE_SECONDS = 24 * 3600, 15
_UNDER_WAY = b""
_UNDER_WAY_SECONDS = 600  # A request whose process was killed never gives up its claim.
# A view that has acted, but answers with a page and no redirect, names in this header where a repeat should lead.
DONE_HEADER = "Content-Location"


class OnceMiddleware:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        if not (key := _key_of(request)):
            return self.get_response(request)
        with suppress(*BROKER_DOWN):
            if (place := _claim(key)) is not None:
                messages.info(request, "That request was sent twice. The second one changed nothing.")
                return HttpResponseRedirect(place or "/admin/")
        response = self.get_response(request)
        with suppress(*BROKER_DOWN):
            # The link that opens an app comes with a 303. It works only once, so each click needs its own.
            if place := response.headers.get("Location" if response.status_code == 302 else DONE_HEADER):
                broker().set(key, place, ex=_REMEMBERED_SECONDS)
            else:  # Sending it again does no harm.
                broker().delete(key)
        return response


def _key_of(request: HttpRequest) -> str | None:
    if request.method != "POST" or not request.path.startswith("/admin/") or not request.user.is_authenticated:
        return None
    if "csrfmiddlewaretoken" not in request.POST:
        return None
    sent = json.dumps([request.session.session_key, request.get_full_path(), list(request.POST.lists())])
    return f"jcs:form:{hashlib.sha256(sent.encode()).hexdigest()}"


def _claim(key: str) -> str | None:
    """None for the first request. For a repeat, where the first one led, which it waits to know."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not broker().set(key, _UNDER_WAY, nx=True, ex=_UNDER_WAY_SECONDS):
        if (place := broker().get(key)) or time.monotonic() > deadline:
            return place.decode() if isinstance(place, bytes) else ""
        time.sleep(0.05)
    return None
