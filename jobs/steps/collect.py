"""The data-return chain: bring logs and output into the store, publish, and only then allow clean-up."""

import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Any

from django.conf import settings
from django.db.models.functions import Now

from clusters import health
from clusters.drivers.base import Driver
from clusters.models import Cluster
from clusters.workdir import LogName
from jcs_common.db import sql
from jcs_common.db.database import insert_rows, storable
from jcs_common.db.leases import Lease, lease_due, update_unlocked
from jcs_common.errors import Invalid, TooLarge, UserError
from jcs_common.formats.archives import BrokenArchive
from jcs_common.formats.names import with_suffix
from jobs import celery_tasks
from jobs.models import Attempt, AttemptLog, Job, Task
from jobs.states import Phase, Reason
from jobs.steps import batches, outputs
from jobs.steps.logs import fetch_logs, read_short_logs
from jobs.transitions import endings, progress
from jobs.transitions.unit_of_work import UnitOfWork
from jobs.warnings import WarningCode
from storage import cache, copies, packages
from storage.models import Copy, Store, Tree, Upload, Version
from storage.sizes import MOST_ENTRIES, Outgrown, SizeClass, class_of
from storage.transfers import returning
from storage.transfers.meter import Meter, Stopped, metered
from storage.transfers.remote import Disk, Draft, Remote
from storage.transfers.returning import Folder

RETURN_BATCH = 50
_OF_JOB: dict[str, sql.Columns[Any]] = {"task": sql.Columns(Task, without=["document"]), "store": sql.Columns(Store)}
_ATTEMPT = sql.Columns(Attempt, related={"job": sql.Columns(Job, without=["requirements", "params"], related=_OF_JOB)})
_RETURNING = "cluster_id = %(cluster)s AND phase = 'returning'"
_WAITING_CLASSES = f"SELECT DISTINCT size_class FROM jobs_attempt WHERE {_RETURNING} AND due_at <= now()"
_TURN_SECONDS = 2  # After this, the rest of a batch goes back behind the attempts that have ended since.


@dataclass
class _Collected:
    folder: Folder
    warnings: dict[WarningCode, str] = field(default_factory=dict)
    logs: list[AttemptLog] = field(default_factory=list)
    output: Tree | UserError | None = None
    is_direct: bool = False
    kept_on: Disk | None = None  # Set if the output has been made a copy on the cluster.


def collect(cluster: Cluster, size: SizeClass = SizeClass.SMALL) -> None:
    """Every attempt begins as small, and is passed on once it turns out to be larger. Larger ones travel alone."""
    most = RETURN_BATCH if size == SizeClass.SMALL else 1
    with lease_due(Attempt, f"{_RETURNING} AND size_class = %(size)s", most, cluster=cluster.pk, size=size) as lease:
        for waiting in sql.column(_WAITING_CLASSES, cluster=cluster.pk):
            celery_tasks.enqueue(celery_tasks.RETURN_BY_SIZE[SizeClass(waiting)], cluster)
        if not (attempts := batches.leased(lease, _ATTEMPT, "ORDER BY attempt.id")):
            return
        try:
            driver = cluster.connect()
            paths = {each.key: driver.workdir.output(each.key) for each in attempts}
            folders = {key: Folder(path) for key, path in paths.items()}
            if cluster.abilities.data:
                folders = returning.survey(Remote(driver), paths, MOST_ENTRIES.get(size))
        except Exception as error:
            health.record_failure(cluster, error)
            batches.postpone(attempts, lease.token, error)
            return
        _Batch(cluster, driver, lease, folders, read_short_logs(driver, attempts)).take_turn(attempts)


@dataclass(frozen=True)
class _Batch:
    cluster: Cluster
    driver: Driver
    lease: Lease[Attempt]
    folders: Mapping[str, Folder]
    short_logs: Mapping[LogName, bytes]

    def take_turn(self, attempts: Sequence[Attempt]) -> None:
        """Attempts that have only logs are published first, and together. Each of the others is published alone."""
        others = [each for each in attempts if not self.folders[each.key].is_empty or outputs.has_patterns(each)]
        self._return([each for each in attempts if each not in others])
        deadline = time.monotonic() + _TURN_SECONDS
        for attempt in sorted(others, key=lambda each: self.folders[each.key].file_count):
            self._return([attempt])
            if time.monotonic() > deadline:
                if update_unlocked(self.lease.held(), lease_token=None, due_at=Now()):
                    celery_tasks.enqueue(celery_tasks.RETURN, self.cluster)
                return

    def _return(self, attempts: Sequence[Attempt]) -> None:
        collected, token = {}, self.lease.token
        for attempt in attempts:
            own = Lease(Attempt, token, [attempt.pk])
            try:
                collected[attempt] = self._fetch(attempt, own)
            except Outgrown as outgrown:
                size = outgrown.class_after(attempt.size_class)
                update_unlocked(own.held(), size_class=size, bytes_total=outgrown.size, lease_token=None, due_at=Now())
                celery_tasks.enqueue(celery_tasks.RETURN_BY_SIZE[size], self.cluster)
            except Stopped:
                update_unlocked(own.held(), lease_token=None, due_at=Now())
            except Exception as error:
                batches.postpone([attempt], token, error)
        batches.record(list(collected), [Phase.RETURNING], token, lambda unit, a: _publish(unit, a, collected[a]))
        if disks := [each.kept_on for each in collected.values() if each.kept_on]:
            cache.make_room(self.cluster, disks[-1])

    def _fetch(self, attempt: Attempt, lease: Lease[Attempt]) -> _Collected:
        remote = partial(Remote, self.driver)  # Only a cluster that has a workdir has a shell.
        found = _Collected(_within_class(attempt, self.folders[attempt.key]))
        if outputs.needs_assembling(attempt, found.folder):
            assembled = outputs.assemble(remote(), attempt, found.folder)
            found = _Collected(_within_class(attempt, assembled.folder), outputs.warnings_of(attempt, assembled))
        found.logs = [] if attempt.returned_at else fetch_logs(self.driver, attempt, self.short_logs)
        if attempt.is_fetching or (attempt.is_current and (attempt.job.output_required or not found.folder.is_empty)):
            _fetch_output(self.cluster, remote(), lease, attempt, found)
        return found


def _within_class(attempt: Attempt, folder: Folder) -> Folder:
    if folder.has_many or (attempt.wants_output and class_of(folder.size, folder.file_count) > attempt.size_class):
        raise Outgrown(folder.size)
    return folder


def _upload_id(attempt: Attempt) -> uuid.UUID:
    """Every try uses the same upload, so that it finds what earlier tries have stored."""
    return uuid.uuid5(uuid.NAMESPACE_OID, attempt.key)


def _fetch_output(cluster: Cluster, remote: Remote, own: Lease[Attempt], attempt: Attempt, found: _Collected) -> None:
    job, folder = attempt.job, found.folder

    def report(meter: Meter) -> bool:
        wanted = own.held().filter(is_current=attempt.is_current, is_fetching=attempt.is_fetching)
        update_unlocked(
            wanted, bytes_total=folder.size, bytes_done=min(meter.done, folder.size), is_direct=meter.is_direct
        )
        return wanted.exists()

    upload, _ = Upload.objects.get_or_create(pk=_upload_id(attempt), project_id=job.task.project_id, store=job.store)
    try:
        with metered(Meter(cluster.name, "out"), remote.shell, report) as meter:
            found.output = tree = returning.fetch(cluster, remote, folder, upload, meter)
    except BrokenArchive:
        raise  # The transfer's fault, not the job's.
    except (Invalid, TooLarge) as refusal:
        found.output = refusal
        return
    found.is_direct = meter.is_direct
    # The output stays on the cluster as a copy, so that the next job there moves nothing.
    if attempt.is_current and (cluster.cache_size is None or tree.size <= cluster.cache_size):
        draft = Draft(remote, attempt.key)
        if draft.adopt(folder.path, tree.file_count + tree.folder_count, is_private=folder.is_private):
            found.kept_on = draft.disk


def _publish(unit: UnitOfWork, attempt: Attempt, collected: _Collected) -> None:
    folder, output = collected.folder, collected.output
    for log in collected.logs:
        log.created_at = unit.now
        unit.defer(_store_logs, log)
    if isinstance(output, Tree) and collected.kept_on and attempt.cluster:
        copies.record(attempt.cluster, output, attempt.key)
    elif attempt.cluster and attempt.exit_code == 0 and not (attempt.is_current or folder.is_empty):
        copies.disown(attempt.cluster, attempt.key)  # An earlier try may have made it a copy.
    if attempt.inputs:
        unit.defer(_touch_inputs, attempt)
    unit.note(attempt, returned_at=attempt.returned_at or unit.now, is_direct=collected.is_direct)
    if attempt.is_fetching and output is None:  # The user asked for the output after this step had begun.
        unit.note(attempt, lease_token=None, due_at=unit.now)
        return
    version = _add_version(attempt, output) if attempt.wants_output and isinstance(output, Tree) else None
    if attempt.is_current and folder.is_gone:
        message = f"The command succeeded, but its folder vanished from {attempt.cluster_name} with the output."
        endings.fail(unit, attempt, Reason.LOST, message)
    elif attempt.is_current and isinstance(output, UserError):
        message = f"The command succeeded, but {folder.path} cannot be returned. {output}"
        endings.fail(unit, attempt, Reason.BAD_OUTPUT, message)
    elif attempt.is_current:
        for code, message in collected.warnings.items():
            unit.warn(attempt.job, code, message)
        progress.succeed(unit, attempt, version)
    elif attempt.is_fetching:
        # The job may be final, and then its warnings are complete. What a fetch leaves out is in its own message.
        message = " ".join(collected.warnings.values()) if version else f"{folder.path} cannot be returned. {output}"
        unit.note(attempt, is_fetching=False, partial_output=version, fetch_message=storable(message))
    if output or not folder.is_empty:
        Upload.objects.filter(pk=_upload_id(attempt)).delete()
    # Files that were written but not returned stay on the cluster for a while.
    kept_until = None
    if folder.exists and not folder.is_empty and version is None:
        kept_until = attempt.kept_until or unit.now + timedelta(seconds=settings.JCS_KEEP_FAILED_SECONDS)
    unit.note(attempt, bytes_total=folder.size, bytes_done=folder.size if version else 0)
    unit.move_attempt(attempt, Phase.CLEANING, kept_until=kept_until, due_at=kept_until or unit.now)


def _store_logs(_: UnitOfWork, logs: list[AttemptLog]) -> None:
    insert_rows(logs)


def _touch_inputs(_: UnitOfWork, attempts: list[Attempt]) -> None:
    copies.touch(Copy.objects.filter(attempts__in=attempts))


def _add_version(attempt: Attempt, tree: Tree) -> Version:
    job, task, is_partial = attempt.job, attempt.job.task, not attempt.is_current
    origin = {"job": job.pk, "attempt": attempt.number, "cluster": attempt.cluster_name}
    lineage = task.lineage(job.name, **origin, inputs=attempt.input_versions, partial=is_partial)
    # Under another name, so that half a result never becomes the newest version of the real one.
    name = with_suffix(job.output_name, "-partial", settings.JCS_LIMITS.name_length) if is_partial else job.output_name
    return packages.add_version(task.project_id, name, tree, task.user_id, lineage)
