"""The data-return chain: bring logs and output into the store, publish, and only then allow clean-up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from uuid import UUID

from django.conf import settings
from django.db.models.functions import Now

from clusters import health
from clusters.drivers.base import Driver, Ref
from clusters.models import Cluster
from jcs_common.archives import BrokenArchive
from jcs_common.errors import Invalid, Refusal, TooLarge
from jcs_common.leases import lease_due, update_unlocked
from jobs import nudges
from jobs.models import Attempt, AttemptLog, JobInput
from jobs.states import Phase, Reason
from jobs.steps import batches
from jobs.transitions import endings, progress
from jobs.transitions.ledger import Ledger
from storage import copies, packages, transfers
from storage.packages import Content
from storage.transfers import Folder

RETURN_BATCH = 50
LARGE_OUTPUT = 16 << 20
_LOG_CHUNK = 8 << 20


@dataclass
class _Collected:
    folder: Folder
    logs: list[AttemptLog]
    output: Content | Refusal | None
    is_copy: bool = False  # The output has been kept on the cluster, as a copy of its package.


def collect(cluster: Cluster) -> None:
    with lease_due(cluster.attempts.filter(phase=Phase.RETURNING), RETURN_BATCH) as lease:
        if not lease.ids:
            return
        rows = lease.held().select_related("job__task", "job__store").order_by("pk")
        attempts = list(rows.defer("job__recipe", "job__task__document"))
        try:
            driver = cluster.connect()
            paths = {each.key: driver.workdir.output(each.key) for each in attempts}
            nothing = {key: Folder(path, exists=False, is_empty=True, size=0) for key, path in paths.items()}
            folders = transfers.survey(driver, paths) if cluster.abilities.data else nothing
        except Exception as error:
            health.record_failure(cluster, error)
            batches.postpone(attempts, lease.token, error)
            return
        # A large output travels alone, and last. The others go back for another thread to take.
        large = [each for each in attempts if each.is_current and folders[each.key].size > LARGE_OUTPUT]
        if large[1:]:
            update_unlocked(lease.held().filter(pk__in=[each.pk for each in large[1:]]), lease_token=None, due_at=Now())
        if large[1:] or len(lease.ids) == RETURN_BATCH:
            nudges.nudge(nudges.RETURN, cluster)
        for group in ([each for each in attempts if each not in large], large[:1]):
            _return(driver, group, folders, lease.token)


def _return(driver: Driver, attempts: Sequence[Attempt], folders: dict[str, Folder], token: UUID) -> None:
    collected = {}
    # What a later job reads stays where it was made, so that the job can run there without a transfer.
    read = set(JobInput.objects.filter(source__in=[each.job_id for each in attempts]).values_list("source", flat=True))
    for attempt in attempts:
        folder = folders[attempt.key]
        try:
            logs = [log for rank in range(attempt.ref.ranks) if (log := _fetch_log(driver, attempt, rank))]
            output = _fetch_output(driver, attempt, folder)
            is_copy = isinstance(output, Content) and attempt.job_id in read and transfers.keep(driver, folder, output)
            collected[attempt] = _Collected(folder, logs, output, is_copy)
        except Exception as error:
            batches.postpone([attempt], token, error)
    batches.record(list(collected), [Phase.RETURNING], token, lambda ledger, a: _publish(ledger, a, collected[a]))


def _fetch_output(driver: Driver, attempt: Attempt, folder: Folder) -> Content | Refusal | None:
    job = attempt.job
    if not attempt.is_current or (folder.is_empty and not job.output_required):
        return None
    try:
        return transfers.fetch(driver, folder, job.store, job.task.project_id)
    except BrokenArchive:
        raise  # The transfer's fault, not the job's.
    except (Invalid, TooLarge) as refusal:
        return refusal


def _fetch_log(driver: Driver, attempt: Attempt, rank: int) -> AttemptLog | None:
    first = driver.read_logs(attempt.ref, 0, _LOG_CHUNK, rank)
    if not first.size:
        return None
    limit = settings.JCS_LIMITS.log_size
    gap_start, gap_end = (limit // 2, first.size - limit // 2) if first.size > limit else (first.size, first.size)

    def kept() -> Iterator[bytes]:
        yield (start := first.data[:gap_start])
        yield from _log_range(driver, attempt.ref, rank, len(start), gap_start)
        yield from _log_range(driver, attempt.ref, rank, gap_end, first.size)

    store = attempt.job.store
    with store.connect().writing(attempt.job.task.project_id) as writer:
        digest = writer.add(kept())
    return AttemptLog(
        attempt=attempt, rank=rank, store=store, digest=digest, size=first.size, gap_start=gap_start, gap_end=gap_end
    )


def _log_range(driver: Driver, ref: Ref, rank: int, offset: int, end: int) -> Iterator[bytes]:
    while offset < end:
        data = driver.read_logs(ref, offset, min(_LOG_CHUNK, end - offset), rank).data
        if not data:
            raise BrokenArchive("The log shrank while it was being read.")
        offset += len(data)
        yield data


def _publish(ledger: Ledger, attempt: Attempt, collected: _Collected) -> None:
    job, output = attempt.job, collected.output
    for log in collected.logs:
        log.pk = None  # A batch that was rolled back may have given it one.
        log.save(force_insert=True)
    keep = not collected.folder.is_empty and collected.folder.exists
    if attempt.is_current and isinstance(output, Refusal):
        message = f"The command succeeded, but {collected.folder.path} cannot be returned. {output}"
        endings.fail(ledger, attempt, Reason.BAD_OUTPUT, message)
    elif attempt.is_current:
        version = None
        if isinstance(output, Content):
            version = packages.add_version(job.task.project_id, job.output_name, output, job.task.user_id)
            if collected.is_copy and attempt.cluster:
                copies.record(attempt.cluster, version)
        progress.succeed(ledger, attempt, version)
        keep = False
    # Files that were written but not returned stay on the cluster for a while.
    delay = timedelta(seconds=settings.JCS_KEEP_FAILED_SECONDS if keep else 0)
    ledger.move_attempt(attempt, Phase.CLEANING, returned_at=ledger.now, due_at=ledger.now + delay)
