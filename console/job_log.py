"""A job's log, for its page and as a download."""

from collections.abc import Iterator
from dataclasses import asdict

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.http.response import HttpResponseBase

from console import terminal
from console.downloads import download
from jcs_common.errors import Invalid, UserError
from jcs_common.formats.names import is_number
from jobs.models import Job
from jobs.services import logs

_PAGE = 256 << 10
_TEXT = "text/plain; charset=utf-8"


def answer(request: HttpRequest, job: Job) -> HttpResponseBase:
    """The page from `offset`, else the last one. The body is the `redraw` of the page before."""
    try:
        attempt, rank, offset = (_number(request, name) for name in ("attempt", "rank", "offset"))
        if "download" in request.GET:
            return download(_whole_log(job, attempt, rank or 0), f"{job.task}-{job.name}.log", _TEXT)
        if offset is None:
            offset = max(logs.size_of(job, attempt, rank or 0) - _PAGE, 0)
        page = logs.read_log(job, offset, attempt, rank or 0, _PAGE)
    except UserError as refusal:
        if "download" in request.GET:
            return HttpResponse(str(refusal), _TEXT, refusal.status)
        return JsonResponse({"problem": str(refusal)})
    shown = terminal.show(page.text, request.read(2 * _PAGE).decode(errors="replace")) if page.text else None
    progress = {name: getattr(page, name) for name in ("next_offset", "complete", "attempt", "size")}
    return JsonResponse({"offset": offset, "shown": shown and asdict(shown), "attempts": job.attempt_count, **progress})


def _number(request: HttpRequest, name: str) -> int | None:
    if (text := request.GET.get(name)) and not (is_number(text) and len(text) < (16 if name == "offset" else 9)):
        raise Invalid("Expected a whole number.", attr=name)
    return int(text) if text else None


def _whole_log(job: Job, number: int | None, rank: int) -> Iterator[bytes]:
    """The log up to its current size, since a running job's log may grow faster than it is read."""
    offset, size = 0, logs.size_of(job, number, rank)
    while offset < size and (page := logs.read_log(job, offset, number, rank)).next_offset > offset:
        yield page.text.encode()
        offset, number = page.next_offset, page.attempt
