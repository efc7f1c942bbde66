"""Where each job's newest checkpoint is: in the folder of an attempt, in the store, or both."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta

from django.conf import settings
from django.db.models import Q, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from clusters.models import ClusterStatus, Health
from jobs.models import Attempt, Checkpoint, CheckpointFolder, FolderState, Job
from jobs.spec.schema import OnClusterLoss
from jobs.states import LIVE, JobState, Outcome, Phase, Reason

# Only after an ordinary exit is the wrapper sure to have said whether the folder was empty.
MAY_HAVE_WRITTEN = Q(started_at__isnull=False) & (
    Q(left_checkpoint=True) | ~(Q(reason=Reason.EXIT_CODE) | Q(outcome=Outcome.SUCCEEDED))
)


@dataclass(frozen=True)
class Whereabouts:
    job: Job
    holder: Attempt | None  # Whose folder is the newest. For a rerun that has yet to start, it is the original's.
    stored: Checkpoint | None

    @property
    def folder(self) -> CheckpointFolder | None:
        return getattr(self.holder, "checkpoint_folder", None)

    @property
    def state(self) -> str:
        return self.folder.state if self.folder else FolderState.UNSAVED

    @property
    def is_inherited(self) -> bool:
        return bool(self.holder and self.holder.job_id != self.job.pk)

    @property
    def home(self) -> str:
        """The cluster where an attempt can go on in the holder's folder, since nothing else can still write to it."""
        holder, cluster = self.holder, self.holder and self.holder.cluster
        is_usable = holder and cluster and cluster.abilities.data and _has_ended(holder) and not self.is_inherited
        return cluster.name if cluster and is_usable else ""

    @property
    def size(self) -> int:
        return (self.holder and self.holder.checkpoint_size) or (self.stored and self.stored.size) or 1

    @property
    def obstacle(self) -> str:
        """Why the holder's folder cannot be read just now."""
        if not self.holder:
            return ""
        name, cluster = self.holder.cluster_name, self.holder.cluster
        if not cluster:
            return f"{name} has been deleted"
        if not cluster.abilities.data:
            return f"{name} has no workdir"
        if cluster.status == ClusterStatus.OFFLINE:
            return f"{name} is offline"
        return f"{name} is unreachable" if cluster.health == Health.UNREACHABLE else ""

    @property
    def can_be_saved(self) -> bool:
        return bool(self.holder and self.state == FolderState.UNSAVED and not self.obstacle)

    @property
    def is_stuck(self) -> bool:
        """Whether the job must wait for the holder's cluster, because it would lose work anywhere else."""
        holder, cluster = self.holder, self.holder and self.holder.cluster
        if not (holder and cluster and self.job.get_requirements().prefer) or cluster.status == ClusterStatus.OFFLINE:
            return False
        if self.state not in (FolderState.UNSAVED, FolderState.FAILED) or not _has_ended(holder):
            return False
        if cluster.health != Health.UNREACHABLE:
            return self.state == FolderState.FAILED and not self.is_inherited
        grace = timedelta(seconds=settings.JCS_CLUSTER_LOSS_SECONDS)
        is_lost = cluster.unreachable_since and cluster.unreachable_since + grace <= timezone.now()
        return not (is_lost and self.job.get_run_spec().on_cluster_loss == OnClusterLoss.RESCHEDULE)


def _has_ended(attempt: Attempt) -> bool:
    """Whether its cluster has confirmed that. An attempt that was written off is closed without a return."""
    return attempt.phase not in LIVE and (attempt.phase != Phase.CLOSED or attempt.returned_at is not None)


def whereabouts(jobs: Collection[Job]) -> dict[int, Whereabouts]:
    """By job id."""
    if not jobs:
        return {}
    attempts = Attempt.objects.select_related("checkpoint_folder").defer("shares")
    attempts = attempts.prefetch_related("cluster")  # One object for each, since its abilities need its inventory.
    own = attempts.filter(MAY_HAVE_WRITTEN, job__in=jobs).exclude(checkpoint_folder__state=FolderState.SUPERSEDED)
    holders = {each.job_id: each for each in own.order_by("job", "-number").distinct("job")}
    if reruns := [job for job in jobs if job.resumes_from and job.pk not in holders]:
        links = CheckpointFolder.reruns.through.objects.filter(job__in=reruns)
        awaited = dict(links.values_list("job", "checkpointfolder__attempt"))
        originals = attempts.in_bulk(set(awaited.values()))
        holders |= {job_id: originals[pk] for job_id, pk in awaited.items() if pk in originals}
    stored = {each.job_id: each for each in newest().filter(job__in=jobs)}
    return {job.pk: Whereabouts(job, holders.get(job.pk), stored.get(job.pk)) for job in jobs}


def whereabouts_of(job: Job) -> Whereabouts:
    return whereabouts([job])[job.pk]


def newest() -> QuerySet[Checkpoint]:
    """One for each job."""
    return Checkpoint.objects.defer("stats").order_by("job", "-pk").distinct("job")


def folders_in_use(jobs: Collection[Job]) -> defaultdict[int, set[str]]:
    """By job id: the suffixes of the folders that hold its newest checkpoint, or that an attempt may still write to."""
    used = defaultdict(set)
    for job_id, found in whereabouts(jobs).items():
        if found.holder and not found.is_inherited:
            used[job_id].add(found.holder.checkpoint_suffix)
    active = Attempt.objects.filter(Q(is_current=True) | Q(phase__in=LIVE), job__in=jobs)
    for job_id, suffix in active.values_list("job", "checkpoint_suffix"):
        used[job_id].add(suffix)
    return used


def expired() -> QuerySet[Job]:
    """The jobs whose checkpoints have been kept for long enough."""
    has_succeeded = Q(state=JobState.SUCCEEDED)
    is_over = has_succeeded & Q(ended_at__lt=Now() - timedelta(seconds=settings.JCS_KEEP_CHECKPOINTS_SECONDS))
    is_over |= ~has_succeeded & Q(ended_at__lt=Now() - timedelta(seconds=settings.JCS_KEEP_FAILED_SECONDS))
    return Job.objects.filter(is_over).exclude(attempts__checkpoint_folder__is_wanted=True)
