"""The gateway's own answers: in OpenAI's shape on its routes, and in the REST API's on the others."""

from aiohttp import web

from jcs_common.errors import Refusal, ServiceUnavailable
from jcs_common.web.errors import error_body

_OPENAI_TYPES = {401: "authentication_error", 429: "rate_limit_error"}
_RETRY_AFTER = "5"


class Unauthenticated(Refusal):
    status = 401
    default_code = "not_authenticated"


class WrongMethod(Refusal):
    status = 405
    default_code = "method_not_allowed"


class LineFull(Refusal):
    status = 429
    default_code = "too_many_waiting"


class Dropped(Refusal):
    status = 502
    default_code = "instance_failed"


class NoInstance(ServiceUnavailable):
    default_code = "no_instance"


def answer_for(refusal: Refusal, *, is_openai: bool) -> web.Response:
    problem, status = refusal.problems[0], refusal.status
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    headers |= {"Retry-After": _RETRY_AFTER} if isinstance(refusal, LineFull | NoInstance) else {}
    if is_openai:
        kind = "server_error" if status >= 500 else _OPENAI_TYPES.get(status, "invalid_request_error")
        code = "invalid_api_key" if status == 401 else problem.code
        error = {"message": problem.detail, "type": kind, "param": problem.attr, "code": code}
        return web.json_response({"error": error}, status=status, headers=headers)
    return web.json_response(error_body(refusal), status=status, headers=headers)
