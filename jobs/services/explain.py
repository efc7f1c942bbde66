"""Placement's reasons, for people. Nothing here stores anything."""

from collections.abc import Iterator
from typing import Any

from clusters.models import Cluster
from jobs import snapshots
from jobs.models import Job
from jobs.placement.fit import Fit, Occupied, Verdict
from jobs.placement.planner import Wait, decide
from jobs.services.submit import CheckedTask
from jobs.spec.graph import NamedJob
from jobs.states import UNPLACED
from storage import copies
from storage.models import CopyState


def explain(job: Job) -> dict[str, Any]:
    """What placement would say of the job now. Once it has been placed, its cluster is the chosen one."""
    snapshot = snapshots.current_snapshot(Cluster.objects.all())
    verdicts = decide(job.get_demand(), job.queue.view(), snapshot, Occupied(snapshot)).verdicts
    if job.state not in UNPLACED:
        verdicts = [_after_placing(verdict, job) for verdict in verdicts]
    return {
        "job": job.pk,
        "state": job.state,
        "reason": job.reason,
        "message": job.message,
        "clusters": verdicts,
    }


def _after_placing(verdict: Verdict, job: Job) -> Verdict:
    if verdict.cluster == job.cluster:
        return Verdict(verdict.cluster, Fit.CHOSEN, f"was chosen for attempt {job.attempt_count}")
    return Verdict(verdict.cluster, Fit.FITS, verdict.detail) if verdict.fit == Fit.CHOSEN else verdict


def dry_run(checked: CheckedTask) -> Iterator[dict[str, Any]]:
    """Where each job would go now. Those that wait for others are judged as if they could start."""
    snapshot = snapshots.current_snapshot(checked.clusters.values())
    queue = checked.queue.view()
    # A job that waits is not judged against those of its task that start now, since it may run after them.
    by_others, occupied = Occupied(snapshot), Occupied(snapshot)
    present = {
        (name, version_id)
        for name, cluster in checked.clusters.items()
        for version_id in copies.on(cluster)
        .filter(state=CopyState.READY, version__in=checked.versions.values())
        .values_list("version", flat=True)
    }
    for job in checked.jobs:
        decision = decide(checked.demands[job.name], queue, snapshot, by_others if job.needs else occupied)
        answer: dict[str, Any] = {"name": job.name, "cluster": None, "reason": "", "message": "", "copies": []}
        if isinstance(outcome := decision.outcome, Wait):
            yield answer | {
                "reason": outcome.reason,
                "message": outcome.message,
                "clusters": decision.verdicts,
            }
            continue
        if not job.needs:
            occupied.add(outcome)
        to_copy = list(_to_copy(job, outcome.cluster, checked, present))
        yield answer | {"cluster": outcome.cluster, "copies": to_copy, "clusters": decision.verdicts}


def _to_copy(job: NamedJob, cluster: str, checked: CheckedTask, present: set[tuple[str, Any]]) -> Iterator[Any]:
    sources = {source.name: source for source in job.inputs() if source.cluster in ("", cluster)}
    for source in sources.values():
        version = checked.versions.get(source.package)
        if source.upload and (cluster, source.upload) not in present:
            present.add((cluster, source.upload))
            yield {"package": source.upload, "size": 0}
        elif version and (cluster, version.pk) not in present:
            present.add((cluster, version.pk))
            yield {"package": str(version), "size": version.size}
