"""Every answer under /pcm/ as `{code, message, data}`."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from django.http import HttpRequest, HttpResponse

from jcs_common.errors import Problem


class Answer(NamedTuple):
    data: Any
    notes: Sequence[str] = ()

    def body(self) -> dict[str, Any]:
        return {"code": 200, "message": " ".join(self.notes) or "success", "data": self.data}


class EnvelopeMiddleware:
    """Errors come from many layers, some of them before any view."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        response = self.get_response(request)
        if response.status_code >= 400 and request.path_info.startswith("/pcm/"):
            response.content = json.dumps({"code": response.status_code, "message": _message(response), "data": None})
            response["Content-Type"], response["Content-Length"] = "application/json", len(response.content)
        return response


def _message(response: HttpResponse) -> str:
    try:
        return " ".join(str(Problem(**each)) for each in json.loads(response.content)["errors"])
    except (ValueError, LookupError, TypeError):
        return response.reason_phrase
