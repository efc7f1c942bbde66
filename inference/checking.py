"""Health checks. They go the way that the gateway will, so an instance that passes can be reached."""

import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from datetime import timedelta

import httpx2
from django.db.models.functions import Now

from clusters import health
from clusters.drivers.base import Driver
from clusters.drivers.kubernetes import proxy
from clusters.errors import Unavailable
from clusters.models import Cluster, ClusterStatus, Health
from clusters.reach import Endpoint, Location, Way, port_in
from inference import nudges
from inference.models import Checkup, Instance
from inference.states import ACTIVE
from jcs_common import database
from jcs_common.leases import update_unlocked
from jobs.models import Attempt
from jobs.states import Phase

_TIMEOUT = 5
_AT_ONCE = 32
_WHILE_WELL, _WHILE_NOT = timedelta(seconds=5), timedelta(milliseconds=500)
_CLAIMED_FOR = timedelta(seconds=30)
_LONGEST_GAP = 2 * _TIMEOUT  # Any more between two checks was our own downtime.
_FOUND = ("location", "passed_at", "failures", "failing_for", "message", "checked_at", "due_at")
_TUNNEL_HINT = "Nothing listens on its port, or the SSH server forbids tunnels (AllowTcpForwarding)."


def check(cluster: Cluster) -> None:
    active = Instance.objects.filter(state__in=ACTIVE)
    running = cluster.attempts.filter(phase=Phase.RUNNING, is_current=True, job__in=active.values("job"))
    Checkup.objects.bulk_create([Checkup(attempt=each) for each in running.filter(checkup=None)], ignore_conflicts=True)
    due = Checkup.objects.filter(attempt__in=running, due_at__lte=Now())
    ids = update_unlocked(due, due_at=Now() + _CLAIMED_FOR)
    checkups = list(Checkup.objects.filter(pk__in=ids).select_related("attempt"))
    paths = dict(active.filter(job__attempts__in=ids).values_list("job", "revision__health"))

    def examine(checkup: Checkup) -> str:
        try:
            return _examine(cluster, checkup, paths.get(checkup.attempt.job_id, ""))
        except Exception as error:
            return health.explain(error)

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for checkup, problem in zip(checkups, pool.map(examine, checkups), strict=True):
            _record(checkup, problem)


def _examine(cluster: Cluster, checkup: Checkup, path: str) -> str:
    """What is wrong, if anything."""
    if cluster.status == ClusterStatus.OFFLINE:
        return f"{cluster} is offline."
    driver = cluster.connect()
    if checkup.location is None:
        if cluster.health == Health.UNREACHABLE:
            return f"{cluster} is unreachable."
        checkup.location = asdict(_locate(driver, checkup.attempt))
    location = Location(**checkup.location)
    endpoint = driver.open_way(location)
    return _request(location, endpoint, path) if path or location.way == Way.POD_PROXY else _connect(location, endpoint)


def _locate(driver: Driver, attempt: Attempt) -> Location:
    if not (port := port_in(driver.read_logs(attempt.ref, 0, 4096).data)):
        raise Unavailable("Its command has not started yet.")
    return driver.locate(attempt.ref, port)


def _connect(location: Location, endpoint: Endpoint) -> str:
    try:
        if endpoint.socket is None:
            socket.create_connection((location.host, location.port), _TIMEOUT).close()
            return ""
        with socket.socket(socket.AF_UNIX) as tunnel:
            tunnel.settimeout(_TIMEOUT)
            tunnel.connect(endpoint.socket.path)
            # ssh accepts before it has asked the far end, so only an answer shows that something listens.
            tunnel.sendall(b"OPTIONS / HTTP/1.0\r\n\r\n")
            return "" if tunnel.recv(1) else _TUNNEL_HINT
    except OSError as error:
        return _TUNNEL_HINT if endpoint.socket else f"No connection to {location.authority}: {error.strerror or error}."


def _request(location: Location, endpoint: Endpoint, path: str) -> str:
    """Without a path, any answer of the instance's own will do."""
    uds = endpoint.socket.path if endpoint.socket else None
    transport = httpx2.HTTPTransport(verify=endpoint.tls or False, uds=uds, proxy=endpoint.proxy, trust_env=False)
    extensions = {"sni_hostname": endpoint.server_name} if endpoint.server_name else {}
    try:
        with (
            httpx2.Client(transport=transport, timeout=_TIMEOUT, trust_env=False, headers=endpoint.headers) as client,
            client.stream("GET", endpoint.url + (path or "/"), extensions=extensions) as answer,
        ):
            status = answer.status_code
            may_be_proxys = location.way == Way.POD_PROXY and status in proxy.OWN_STATUSES
            failure = proxy.failure_in(next(answer.iter_raw(), b"")) if may_be_proxys else None
    except httpx2.TimeoutException:
        return f"{path or 'It'} gave no answer within {_TIMEOUT} s."
    except httpx2.HTTPError as error:
        why = error if isinstance(error, httpx2.NetworkError) else type(error).__name__
        return _TUNNEL_HINT if uds else f"No answer from {location.authority}: {why}."
    if failure:
        return failure.message
    return f"{path} answers {status}." if path and not 200 <= status < 300 else ""


def _record(checkup: Checkup, problem: str) -> None:
    now, was_well = database.now(), bool(checkup.passed_at and not checkup.failures)
    if problem:
        since_last = min((now - checkup.checked_at).total_seconds(), _LONGEST_GAP) if checkup.failures else 0
        checkup.failures, checkup.failing_for = checkup.failures + 1, checkup.failing_for + since_last
    else:
        checkup.failures, checkup.failing_for, checkup.passed_at = 0, 0, checkup.passed_at or now
    checkup.message, checkup.checked_at = database.storable(problem), now
    checkup.due_at = now + (_WHILE_NOT if problem else _WHILE_WELL)
    fields = {name: getattr(checkup, name) for name in _FOUND}
    Checkup.objects.filter(pk=checkup.pk).update(**fields)  # It is gone if its instance has ended meanwhile.
    if not (problem or was_well):
        nudges.RECONCILE.nudge()
