import shlex
from enum import StrEnum
from typing import Annotated, Any, Self

from django.conf import settings
from drf_spectacular.utils import extend_schema
from pydantic import Field, model_validator
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from accounts.authentication import caller_of, in_projects_listed
from clusters.attach.base import CannotAttach
from clusters.attach.rank_scripts import RankScripts
from clusters.drivers.base import Driver
from gateway import copying
from gateway.sessions import PATH
from gateway.tickets import Ticket
from inference.api.serializers import gateway_url
from jcs_common.db import audit
from jcs_common.db.definitions import by_id
from jcs_common.errors import Conflict, Invalid, TooLarge
from jcs_common.formats.quantities import describe_size
from jcs_common.formats.schema import FieldError, Schema, keyword
from jcs_common.web.bodies import check_query, read_spec
from jobs.models import Attempt, Job
from jobs.states import FINAL, STARTED

_AUDITED_LENGTH = 1000


class Purpose(StrEnum):
    EXEC = "exec"
    DOWNLOAD = "download"
    UPLOAD = "upload"
    FORWARD = "forward"
    SSH = "ssh"


_FIELDS = {
    Purpose.EXEC: {"command"},
    Purpose.DOWNLOAD: {"path"},
    Purpose.UPLOAD: {"path", "name"},
    Purpose.FORWARD: {"port"},
    Purpose.SSH: {"key"},
}


class SessionSpec(Schema):
    purpose: Annotated[Purpose, keyword(Purpose)]
    rank: int = Field(0, ge=0)
    command: list[str] = Field([], description="For `exec`: the exact argv. Default: a shell.")
    path: str | None = Field(None, max_length=4096, description="In the job, from its working folder.")
    name: str | None = Field(
        None, pattern=r"^[^/]{1,255}$", description="What an upload is called if `path` is a folder."
    )
    port: int | None = Field(None, ge=1, le=65535, description="For `forward`.")
    key: str | None = Field(
        None, pattern=r"^[a-z0-9@.-]+ [A-Za-z0-9+/=]{1,4096}$", description="For `ssh`: a public key."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = {name for name in self.model_fields_set - {"purpose", "rank"} if getattr(self, name) is not None}
        if stray := sorted(given - _FIELDS[self.purpose]):
            raise FieldError(f"This has no meaning for `{self.purpose}`.", stray[0])
        if missing := sorted(_FIELDS[self.purpose] - given - {"command"}):
            raise FieldError("This field is required.", missing[0], code="required")
        return self


class SessionSerializer(serializers.Serializer[Any]):
    url = serializers.CharField(help_text="The gateway's WebSocket. It takes the same token.")
    ticket = serializers.CharField(help_text="For the WebSocket's first message.")
    attempt = serializers.IntegerField()


def _running_attempt(job: Job) -> Attempt:
    attempt = job.attempts.filter(is_current=True, phase__in=STARTED).first()
    if not attempt:
        state = f"has ended: it is {job.state}" if job.state in FINAL else f"is not running: it is {job.state}"
        raise Conflict(f"The job {job.task.name}/{job.name} {state}.", code="not_running")
    return attempt


class SessionView(APIView):
    @extend_schema(request=SessionSpec, responses=SessionSerializer)
    def post(self, request: Request, id: int) -> Response:  # noqa: A002
        """Get a ticket for running a command in a running job, copying its files, or reaching one of its ports."""
        check_query(request, "project")
        job, caller = by_id(Job.objects.filter(in_projects_listed(request)), str(id)), caller_of(request)
        caller.require_member(project := job.task.project)
        spec, attempt = read_spec(request, SessionSpec), _running_attempt(job)
        assert attempt.cluster
        _check(spec, attempt, driver := attempt.cluster.connect())
        command, verb, details = _planned(spec, attempt, RankScripts(driver.workdir, attempt.key, spec.rank))
        audit.record(verb, job, project, attempt=attempt.number, rank=spec.rank, **details)
        ticket = Ticket(caller.user.pk, project.name, attempt.pk, spec.rank, command, spec.port)
        url = f"ws{gateway_url(request).removeprefix('http')}{PATH}"
        return Response({"url": url, "ticket": ticket.signed(), "attempt": attempt.number})


def _check(spec: SessionSpec, attempt: Attempt, driver: Driver) -> None:
    if spec.rank >= (ranks := attempt.ref.ranks):
        raise Invalid(
            f"The job's ranks are 0 to {ranks - 1}." if ranks > 1 else "The job has only rank 0.", attr="rank"
        )
    if len("".join(spec.command).encode()) + len(spec.command) > (limit := settings.JCS_LIMITS.command_size):
        raise TooLarge(f"The command is larger than the limit of {describe_size(limit)}.", attr="command")
    try:
        driver.attach(attempt.ref, spec.rank)
    except CannotAttach as error:
        raise Conflict(str(error), code="no_way_in") from None


def _planned(spec: SessionSpec, attempt: Attempt, scripts: RankScripts) -> tuple[list[str], str, dict[str, Any]]:
    """The command to run, and the audit entry's verb and details."""
    match spec.purpose:
        case Purpose.EXEC:
            shown = shlex.join(map(attempt.mask().text, spec.command))
            return spec.command, "exec", {"command": shown[:_AUDITED_LENGTH]}
        case Purpose.DOWNLOAD:
            return copying.packing(spec.path or "."), "cp", {"from": spec.path}
        case Purpose.UPLOAD:
            return copying.unpacking(spec.path or ".", spec.name or ""), "cp", {"to": spec.path, "name": spec.name}
        case Purpose.SSH:
            return scripts.ssh_server(spec.key or ""), "ssh", {}
    return scripts.port_check(spec.port or 0), "forward", {"port": spec.port}
