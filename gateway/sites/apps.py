"""Takes a browser's request to an app of a running job, or says why that cannot be done."""

import asyncio
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from accounts.sites import Site
from clusters.attach.base import CannotAttach
from clusters.endpoints import LOOPBACK, Endpoint, Way
from clusters.errors import ClusterError
from gateway import redirects, websockets
from gateway.attachments import Attachments
from gateway.bodies import Body
from gateway.errors import Dropped
from gateway.forwarding import relay_body, send
from gateway.messages import answer_headers, request_headers
from gateway.sites.dialling import Dialler
from gateway.sites.headers import confine, for_site, own_authorization
from gateway.sites.visits import Visit
from gateway.table import Table
from inference.links import SWITCHING, Link, NeverSent
from jcs_common.errors import ServiceUnavailable, UserError
from jcs_common.formats.streams import Kind
from jobs.models import Job
from jobs.states import FINAL, STARTED, JobState

_KEPT_IDLE = 300  # Seconds for which an unused app's port is remembered.
_ANSWER_WITHIN = 60
# What apps.sh has recorded. A job can write anything there, so only a port of its own processes is ever connected to.
_READ_RECORD = 'for jcs_kind in port exit token; do echo "$(cat "../apps/$0.$jcs_kind" 2>/dev/null)"; done'
_RECORD = re.compile(rb"([0-9]{5})\n([0-9]{0,3})\n([0-9a-f-]{0,80})\n")
_LONGEST_HEARD = 500


class Starting(ServiceUnavailable):
    pass


class Ended(UserError):
    status = 410


@dataclass
class _App:
    port: int
    exit_code: str  # Empty while it runs.
    token: str
    link: Link
    expiry: asyncio.TimerHandle | None = None


class Apps:
    def __init__(self, table: Table, attachments: Attachments) -> None:
        self._table, self._attachments, self._dialler = table, attachments, Dialler(attachments)
        self._known: dict[Site, _App] = {}
        self._closing: set[asyncio.Task[None]] = set()

    async def forward(self, request: web.BaseRequest, body: Body, visit: Visit) -> web.StreamResponse:
        site = visit.site
        if app := self._known.get(site):
            try:
                return await self._forward(app, request, body, visit)
            except (ClusterError, NeverSent):
                self._forget(site, app)  # It may have died, or be in a later attempt.
        app = await self._find(visit)
        try:
            return await self._forward(app, request, body, visit)
        except (ClusterError, NeverSent) as error:
            self._forget(site, app)
            if app.exit_code:
                where = "Its last lines are in the job's log. " if app.exit_code != "0" else ""
                detail = f"{where}All of its output is in the job's file $JCS_APPS/{site.app}.log."
                raise Dropped(f"The app {site.app} has exited with {app.exit_code}. {detail}") from None
            raise Starting(f"The app {site.app} is starting, and must listen on $PORT. {error}") from None

    async def close(self) -> None:
        for site, app in list(self._known.items()):
            self._forget(site, app)
        await asyncio.gather(*self._closing, self._dialler.close())

    async def _forward(self, app: _App, request: web.BaseRequest, body: Body, visit: Visit) -> web.StreamResponse:
        site, link = visit.site, app.link
        headers = for_site(request_headers(request, ""), site, link.host)
        headers.update({"Authorization": f"token {app.token}"} if app.token else own_authorization(request.headers))
        if websockets.is_handshake(request):
            websockets.add_upgrade(headers)
        link.in_flight += 1
        try:
            with await send(link, request.method, request.rel_url.raw_path_qs, headers, body) as answer:
                confine(headers := answer_headers(answer.headers))
                if "Location" in headers:
                    hosts = link.host, site.origin.partition("://")[2]
                    headers["Location"] = redirects.on_own_host(headers["Location"], hosts, app.port)
                if answer.status == SWITCHING:
                    return await websockets.relay(request, answer, headers, partial(visit.is_allowed, self._table))
                return await relay_body(request, answer, headers, link)
        finally:
            link.in_flight -= 1
            self._expire_later(site, app)

    async def _find(self, visit: Visit) -> _App:
        site = visit.site
        attempt = await self._table.in_thread(partial(_running_attempt, site.id, visit.visitor.project))
        try:
            async with asyncio.timeout(_ANSWER_WITHIN):
                record = _RECORD.fullmatch(await self._read_record(attempt, site.app))
        except (ClusterError, TimeoutError) as error:
            raise Starting(f"JCS cannot get into the job. {str(error) or 'It does not answer.'}") from None
        if not record:
            raise Starting(f"The app {site.app} starts after the job's setup.")
        if app := self._known.get(site):  # Another request has found it meanwhile.
            return app
        port, dial = int(record[1]), partial(self._dialler.dial, attempt, int(record[1]))
        link = Link(Endpoint(f"http://{LOOPBACK}:{port}"), Way.TUNNEL, bounds_reads=True, dial=dial)
        app = self._known[site] = _App(port, record[2].decode(), record[3].decode(), link)
        return app

    async def _read_record(self, attempt: int, name: str) -> bytes:
        command, heard = ["sh", "-c", _READ_RECORD, name], defaultdict[Kind, bytes](bytes)
        async with self._attachments.to(attempt) as attachment, attachment.run(command) as stream:
            while Kind.EXIT not in heard:
                kind, data = await stream.receive()
                heard[kind] = (heard[kind] + data)[-_LONGEST_HEARD:]
        if heard[Kind.EXIT] != b"0":
            raise CannotAttach(heard[Kind.ERRORS].decode(errors="replace").strip())
        return heard[Kind.OUTPUT]

    def _expire_later(self, site: Site, app: _App) -> None:
        if app.expiry:
            app.expiry.cancel()
        delay = _KEPT_IDLE if self._known.get(site) is app else 0
        app.expiry = asyncio.get_running_loop().call_later(delay, self._forget, site, app)

    def _forget(self, site: Site, app: _App) -> None:
        """A link that is in use is closed after its last request."""
        if self._known.get(site) is app:
            del self._known[site]
        if app.expiry:
            app.expiry.cancel()
        if not app.link.in_flight:
            self._closing.add(closing := asyncio.create_task(app.link.close()))
            closing.add_done_callback(self._closing.discard)


def _running_attempt(job_id: int, project: str) -> int:
    if not (job := Job.objects.filter(pk=job_id, project__name=project).select_related("task").first()):
        raise Ended("The job has been deleted.")
    title = f"The job {job.task.name}/{job.name}"
    if attempt := job.attempts.filter(is_current=True, phase__in=STARTED).first():
        return attempt.pk
    if job.state in FINAL or job.state == JobState.RETURNING:
        raise Ended(f"{title} has ended, and its apps with it. Its state is {job.state}.")
    raise Starting(f"{title} is not running yet: it is {job.state}.")
