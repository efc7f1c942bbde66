"""Builds the environments that staging attempts wait for. Each step takes one build a little further."""

from datetime import timedelta
from functools import partial
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import F, QuerySet
from django.db.models.functions import Now

from accounts.secrets import read_secrets, values_since
from clusters import health
from clusters.drivers.base import Cause, NoteKind, Observation, Status
from clusters.errors import ClusterError, Rejected, ScriptFailed
from clusters.models import Cluster
from jcs_common.db import database
from jcs_common.db.definitions import lock_definitions
from jcs_common.db.leases import Lease, lease_due
from jcs_common.formats.quantities import format_duration
from jcs_common.runtime.backoff import backoff
from jobs import celery_tasks
from jobs.masking import Mask
from jobs.models import Attempt
from jobs.spec.environment import code_input
from jobs.states import JobState, Phase, Reason
from jobs.steps import batches
from jobs.transitions import endings, placing
from jobs.transitions.unit_of_work import UnitOfWork
from storage import cache
from storage.environments import build_log, builds
from storage.environments.builder import Builder
from storage.environments.programs import NotAvailable
from storage.models import UNFINISHED_BUILDS, Build, BuildState, Copy, CopyState
from storage.stores.base import StoreUnavailable

AT_ONCE = 4  # On one cluster, whose login node others share.
_TRIES = 3
_MOST_RUNS = 4  # The first, and one after asking for each program.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 5  # Each look costs the login node two sessions.
_SIGNALLED = 128


def build(cluster: Cluster) -> None:
    with lease_due(Build, "cluster_id = %(cluster)s", 1, cluster=cluster.pk) as lease:
        if row := lease.held().select_related("environment").first():
            if cluster.builds.filter(due_at__lte=Now()).exists():
                celery_tasks.enqueue(celery_tasks.BUILD, cluster)
            _Step(cluster, row, lease).run()
    release_attempts()


def release_attempts() -> None:
    """Move on the staging attempts whose build will never be ready."""
    stranded = Attempt.objects.filter(phase=Phase.STAGING, build__isnull=False, build__copy=None)
    attempts = list(stranded.only("phase", "build")[: 10 * batches.BATCH])
    ended = Build.objects.only("state", "message").in_bulk({each.build_id for each in attempts})
    batches.record(attempts, [Phase.STAGING], None, lambda unit, each: _release(unit, each, ended))


def _release(unit: UnitOfWork, attempt: Attempt, ended: dict[Any, Build]) -> None:
    build = ended[attempt.build_id]
    if build.state in (BuildState.FAILED, BuildState.LOST):
        unit.move_attempt(attempt, Phase.CLOSED)
        reason = Reason.ENVIRONMENT_FAILED if build.state == BuildState.FAILED else Reason.STAGING_FAILED
        endings.fail(unit, attempt, reason, f"Its environment was not built on {attempt.cluster_name}. {build.message}")
    else:
        message = f"Its environment on {attempt.cluster_name} can no longer be used, and is built again."
        endings.withdraw(unit, attempt, Reason.DELAYED, message)


class _Step:
    def __init__(self, cluster: Cluster, build: Build, lease: Lease[Build]) -> None:
        self.cluster, self.build, self.lease = cluster, build, lease
        self.copy = Copy.objects.filter(build=build)

    def run(self) -> None:
        try:
            self.builder = Builder(self.build, self.cluster)
            if self.build.state not in UNFINISHED_BUILDS:
                self._clean_up()
            elif not (self.copy.exists() and self._wanted_by().exists()):
                self._end(BuildState.CANCELLED, "No job waits for it any more.")
            elif self.build.state == BuildState.WAITING:
                self._begin()
            else:
                self._follow(self.builder.poll())
        except database.DATABASE_DOWN:
            raise
        except NotAvailable as error:
            self._fail(str(error))
        except Exception as error:
            self._postpone(error)

    def _wanted_by(self) -> QuerySet[Attempt]:
        """A job that an outage has sent back to the queue still counts, since it is likely to return."""
        waiting = self.build.attempts.filter(job__state__in=[JobState.STAGING, JobState.QUEUED])
        return waiting.filter(number=F("job__attempt_count"))

    def _begin(self) -> None:
        earlier = self.cluster.builds.filter(due_at__isnull=False, state__in=UNFINISHED_BUILDS, pk__lt=self.build.pk)
        if earlier.count() >= AT_ONCE:
            return self._again_in(1, message="Waiting for other builds there.")
        job_id = self._wanted_by().values_list("job", flat=True)[0]
        inputs = placing.inputs_of({job_id: self.cluster.name})[job_id]
        code = code_input(inputs)
        self.builder.send_sources(inputs[code].content if code else None)
        return self._next_run()

    def _next_run(self) -> None:
        """The run's key is stored before it is started, so that a worker that takes over finds it."""
        if self._store(state=BuildState.BUILDING, runs=self.build.runs + 1, handle="", log_offset=0, message=""):
            self._follow(Observation(Status.ABSENT))

    def _follow(self, seen: Observation) -> None:
        build, recipe = self.build, self.build.environment.get_recipe()
        is_starting = seen.status == Status.ABSENT and not build.handle
        if is_starting:
            seen = self.builder.start(read_secrets(build.environment.project_id, recipe.secrets))
        has_ended = seen.status in (Status.FINISHED, Status.ABSENT)
        news: dict[str, Any] = {"handle": seen.handle or build.handle}
        if has_ended or (seen.status == Status.RUNNING and not is_starting):
            mask = Mask(values_since(build.environment.project_id, recipe.secrets, build.created_at))
            news |= build_log.read_on(build, partial(mask.read, self.builder.read_log, has_ended=has_ended), has_ended)
        elif seen.message:
            news["message"] = seen.message
        if not has_ended:
            age = (database.now() - build.created_at).total_seconds()
            least = max(_SHORTEST_PAUSE, (self.cluster.poll_every or 0) * build.is_job)
            self._again_in(max(min(age / 20, _LONGEST_PAUSE), least), **news)
        elif self._store(**news):
            self._finish(seen)

    def _finish(self, seen: Observation) -> None:
        report, code = self.builder.report(), seen.exit_code or 0
        if seen.cause == Cause.EXITED and not code and report.platform:
            self._succeed(report.platform, report.packages)
        elif report.was_purged:
            self._end(BuildState.LOST, "Its folder was deleted while it was being built.")
        elif problem := self._lack_of_room(seen):
            self.builder.prune_cache()
            cache.relieve(self.cluster)
            self._end(BuildState.LOST, f"The workdir has no room for it: {problem}.")
        elif report.needs and self.build.runs < _MOST_RUNS:
            self.builder.send_program(*report.needs)
            self._next_run()
        elif report.needs:
            self._fail(f"{report.needs[0]} does not run there. Does the workdir's file system allow programs?")
        elif seen.cause == Cause.TIME_LIMIT:
            limit = format_duration(settings.JCS_MAX_BUILD_SECONDS)
            self._fail(f"The build reached its time limit: JCS_MAX_BUILD_TIME is {limit}.")
        elif seen.cause == Cause.IMAGE_UNAVAILABLE:
            self._fail(f"Its image could not be started. {seen.message or build_log.explanation(self.build.log)}")
        elif seen.cause in (Cause.EXITED, Cause.SETUP_FAILED) and 0 < code < _SIGNALLED:
            why = build_log.explanation(self.build.log) or f"It exited with code {code}."
            self._end(BuildState.FAILED, f"{why} {build_log.advice(self.build.log)}".strip())
        else:
            what = "ran out of memory" if seen.cause == Cause.OUT_OF_MEMORY else "was killed, or did not start"
            self._end(BuildState.LOST, f"The build {what}. {seen.message}".strip())

    def _lack_of_room(self, seen: Observation) -> str:
        """The installer may have removed what it was writing, so that the disk no longer looks full."""
        has_gap = any(note.kind == NoteKind.LOG_GAP for note in seen.notes)
        return build_log.lack_of_room(self.build.log) or self.builder.lacks_room() or "the disk was full" * has_gap

    def _succeed(self, platform: str, packages: dict[str, str]) -> None:
        size, disk = self.builder.seal()
        with transaction.atomic():
            done = {"platform": platform, "packages": packages, "message": "", "finished_at": Now()}
            if self._store(state=BuildState.READY, **done):
                self.copy.update(state=CopyState.READY, size=size, bytes_done=size, checked_at=Now(), used_at=Now())
                celery_tasks.enqueue(celery_tasks.LAUNCH, self.cluster)
        self._again_in(1)
        cache.make_room(self.cluster, disk)

    def _fail(self, message: str) -> None:
        """For a failure that the installer's own log does not explain."""
        self._store(log=f"{self.build.log}jcs: {database.storable(message)}\n")
        self._end(BuildState.FAILED, message)

    def _end(self, state: BuildState, message: str) -> None:
        with transaction.atomic():
            lock_definitions()  # So that no job is placed on it meanwhile.
            if self._store(state=state, message=database.storable(message), finished_at=database.now()):
                builds.retire([self.build.pk])
        self._again_in(0)

    def _clean_up(self) -> None:
        if self.builder.clean_up(keep=self.build.state == BuildState.READY):
            self._store(due_at=None, lease_token=None)
        else:
            self._again_in(1)

    def _postpone(self, error: Exception) -> None:
        batches.log_failure(f"Could not build {self.build}", error, cluster=self.cluster.name)
        is_outage = isinstance(error, ClusterError) and not isinstance(error, ScriptFailed | Rejected)
        if is_outage:
            health.record_failure(self.cluster, error)
        failures = self.build.failures + (not is_outage and not isinstance(error, StoreUnavailable))
        if self.build.state in UNFINISHED_BUILDS and (failures >= _TRIES or isinstance(error, Rejected)):
            self._end(BuildState.LOST, health.explain(error))
        else:
            message = {"message": health.explain(error)} if self.build.state in UNFINISHED_BUILDS else {}
            self._again_in(backoff(failures + 1, longest=600).total_seconds(), failures=failures, **message)

    def _again_in(self, seconds: float, **fields: Any) -> None:
        self._store(**{"failures": 0, **fields}, due_at=Now() + timedelta(seconds=seconds), lease_token=None)
        if seconds < 1:
            celery_tasks.BUILD.enqueue_after(seconds, self.cluster.pk, machine=self.cluster.machine)

    def _store(self, **fields: Any) -> bool:
        """False if another worker has taken the build over."""
        vars(self.build).update(fields)
        return bool(self.lease.held().update(**fields))
