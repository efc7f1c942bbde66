"""Reads a job's log in bounded chunks, from the cluster while it is there and from the store afterwards."""

import codecs
from dataclasses import dataclass, replace

from clusters.drivers.base import LogChunk
from clusters.errors import ClusterError
from clusters.models import ClusterStatus, Health
from jcs_common.errors import NotFound, ServiceUnavailable
from jcs_common.formats.quantities import describe_size
from jobs.models import Attempt, AttemptLog, Job
from jobs.states import FINAL, NEEDS_CLUSTER, Phase, Reason
from storage.models import Build

CHUNK = 1 << 20
_PAST_ANY_END = 1 << 42


@dataclass(frozen=True)
class LogPage:
    text: str
    next_offset: int
    complete: bool
    attempt: int | None
    size: int = 0  # Of the whole log.


def read_log(job: Job, offset: int = 0, number: int | None = None, rank: int = 0, most: int = CHUNK) -> LogPage:
    """Offsets count the bytes that the job wrote. Without `number`, the latest attempt is read."""
    if rank >= (nodes := job.get_requirements().nodes):
        raise NotFound(f"The job runs on {nodes} node(s), so it has no rank {rank}. Ranks count from 0.", attr="rank")
    if job.cached_from:  # Its log is that of the job that did the work.
        job = Job.objects.filter(pk=job.cached_from).first() or job
    attempt = job.attempts.select_related("cluster").filter(number=number or job.attempt_count).first()
    if attempt is None:
        if number:
            raise NotFound(f"The job has {job.attempt_count} attempt(s), so no attempt {number}.", attr="attempt")
        return LogPage("", offset, job.state in FINAL, None)
    if attempt.phase in NEEDS_CLUSTER and not attempt.returned_at:
        has_ended = attempt.phase == Phase.RETURNING
        chunk = _from_cluster(attempt, offset, rank, most)
        # It may have been returned and cleaned up since its phase was read.
        if chunk.size or job.attempts.filter(pk=attempt.pk, phase__in=NEEDS_CLUSTER).exists():
            page = _page(attempt, chunk.data, offset, has_ended and offset + len(chunk.data) >= chunk.size)
            return replace(page, size=chunk.size)
    log = attempt.logs.select_related("store").filter(rank=rank).first()
    if log is None and attempt.build_id and attempt.reason == Reason.ENVIRONMENT_FAILED:
        data = Build.objects.get(pk=attempt.build_id).log.encode()
        return replace(_page(attempt, data[offset : offset + most], offset, offset + most >= len(data)), size=len(data))
    if log is None:
        return LogPage("", offset, True, attempt.number)
    return replace(_from_store(attempt, log, offset, most), size=log.size)


def size_of(job: Job, number: int | None = None, rank: int = 0) -> int:
    return read_log(job, _PAST_ANY_END, number, rank).size


def _from_cluster(attempt: Attempt, offset: int, rank: int, most: int) -> LogChunk:
    cluster = attempt.cluster
    if cluster is None or attempt.phase == Phase.STAGING:
        return LogChunk(b"", 0)
    if cluster.status == ClusterStatus.OFFLINE:
        problem = "It is offline."
    elif cluster.health == Health.UNREACHABLE:
        problem = cluster.message
    elif not cluster.reachable_from_here:
        problem = f"Only {cluster.machine} can read it until the attempt ends."
    else:
        try:
            return attempt.log_reader(cluster.connect(), rank, attempt.phase == Phase.RETURNING)(offset, most)
        except ClusterError as error:
            problem = str(error)
    raise ServiceUnavailable(f"The log is on {cluster}, out of reach. {problem}", code="cluster_unreachable")


def _from_store(attempt: Attempt, log: AttemptLog, offset: int, most: int) -> LogPage:
    if log.store is None:
        notice = f"[jcs: this log of {describe_size(log.size)} has expired]\n" if offset < log.size else ""
        return LogPage(notice, max(offset, log.size), True, attempt.number)
    if log.gap_start <= offset < log.gap_end:
        notice = f"\n[jcs: {describe_size(log.gap_end - offset)} of this log were not kept]\n"
        return LogPage(notice, log.gap_end, False, attempt.number)
    before_gap = offset < log.gap_start
    end = log.gap_start if before_gap else log.size
    start = offset if before_gap else offset - (log.gap_end - log.gap_start)
    data = log.store.connect().read(log.name, start, max(min(most, end - offset), 0))
    reached = offset + len(data)
    return _page(attempt, data, offset, reached >= log.size, nothing_follows=reached >= end)


def _page(attempt: Attempt, data: bytes, offset: int, complete: bool, nothing_follows: bool = False) -> LogPage:
    """A character that is cut at the end of the chunk is left for the next one."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    text = decoder.decode(data, final=complete or nothing_follows)
    return LogPage(text, offset + len(data) - len(decoder.getstate()[0]), complete, attempt.number)
