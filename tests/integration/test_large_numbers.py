"""What keeps steps cheap when much runs must not change what they decide."""

from datetime import timedelta

import pytest
from django.db import connection
from django.db.models import F
from django.db.models.functions import Now
from django.test.utils import CaptureQueriesContext

from clusters.drivers.base import Cause, Observation, Status
from clusters.drivers.local import LocalDriver
from clusters.models import Cluster
from jcs_common.db import sql
from jobs import celery_tasks, snapshots
from jobs.models import Attempt, Job, Task
from jobs.placement.cluster_state import ClusterState
from jobs.steps import loop, place, poll
from tests.integration.harness import cluster


def test_attempts_that_are_read_as_one_still_end_each_in_its_own_time(scheduler, api):
    for limit in ("1h", "2h", None):
        api.submit(command="true", time_limit=limit, resources={"cpu": 2})
    place.place()

    snapshot = snapshots.current_snapshot(Cluster.objects.all())

    state = ClusterState(snapshot)
    (node_allocations,) = state.node_allocations.values()
    assert (len(snapshot.allocations), snapshot.held, state.used["local"]["cpu"]) == (1, 3, 6000)
    assert sorted(each.ends_at - snapshot.now for each in node_allocations) == pytest.approx([3600, 7200, float("inf")])


def test_a_large_pass_takes_a_line_in_order_past_its_first_pages(scheduler, api, monkeypatch):
    monkeypatch.setattr(place, "BATCH", 450)
    scheduler.add_cluster("local", capacity={"cpu": 1000})
    normal, urgent = (
        api.submit(command="true", sweep={"n": list(range(250))}, priority=each) for each in ("normal", "high")
    )

    place.place()

    expected = [job["id"] for job in normal["jobs"][:200] + urgent["jobs"]]
    assert sorted(Job.objects.filter(state="staging").values_list("pk", flat=True)) == expected


def test_a_young_remote_job_is_polled_between_ticks_and_takes_no_old_one_along(scheduler, api, monkeypatch):
    asked, timers = [], []
    running = Observation(Status.RUNNING, "handle")
    monkeypatch.setattr(LocalDriver, "tells_ends", False)
    monkeypatch.setattr(
        LocalDriver,
        "poll",
        lambda _, refs: asked.append({ref.key for ref in refs}) or {ref.key: running for ref in refs},
    )
    monkeypatch.setattr(type(celery_tasks.POLL), "enqueue_after", lambda step, *_, **__: timers.append(step))
    api.submit(command="true", sweep={"n": [1, 2]})
    place.place()
    Attempt.objects.update(phase="running", submitted_at=Now() + timedelta(minutes=1), due_at=Now())
    old, young = (Attempt.objects.filter(pk=each.pk) for each in Attempt.objects.order_by("pk"))
    old.update(submitted_at=Now() - timedelta(hours=1), due_at=None)
    Cluster.objects.update(poll_due_at=Now() + timedelta(hours=1))

    poll.poll(cluster())
    assert (asked.pop(), timers) == ({young.get().key}, [celery_tasks.POLL])

    young.update(submitted_at=F("submitted_at") - timedelta(hours=1))
    Cluster.objects.update(poll_due_at=Now())
    poll.poll(cluster())
    assert (asked.pop(), timers) == ({young.get().key, old.get().key}, [celery_tasks.POLL])
    assert young.get().due_at is None


def test_a_long_job_is_polled_by_its_clusters_due_time_and_its_row_is_not_written(scheduler, api, puppet, monkeypatch):
    job = scheduler.reach(api.start(puppet.command()), "running")
    Attempt.objects.update(submitted_at=Now() - timedelta(hours=1), due_at=None)
    enqueued, version = [], sql.column("SELECT xmin::text FROM jobs_attempt")
    monkeypatch.setattr(type(celery_tasks.POLL), "enqueue", lambda step, *_, **__: enqueued.append(step))

    for due_in, expected in ((timedelta(hours=1), []), (timedelta(), [celery_tasks.POLL])):
        Cluster.objects.update(poll_due_at=Now() + due_in)
        loop.job_loop()
        assert enqueued == expected
    poll.poll(cluster())

    assert sql.column("SELECT xmin::text FROM jobs_attempt") == version
    puppet.finish()
    assert scheduler.finish(job)["state"] == "succeeded"


@pytest.mark.parametrize(("cause", "retries"), [(Cause.LOST, 0), (Cause.EXITED, 0), (Cause.EXITED, 1)])
def test_many_failures_take_no_more_queries_than_a_few(scheduler, api, monkeypatch, cause, retries):
    failed = Observation(Status.FINISHED, cause=cause, exit_code=1)
    monkeypatch.setattr(LocalDriver, "poll", lambda _, refs: {ref.key: failed for ref in refs})

    def queries_for(count):
        tasks = [api.submit(command="true", retries=retries, resources={"cpu": 0.1}) for _ in range(count)]
        place.place()
        Attempt.objects.filter(phase="staging").update(phase="running", submitted_at=Now(), due_at=Now())
        Job.objects.filter(state="staging").update(state="running")
        Task.objects.filter(pk__in=[task["id"] for task in tasks]).update(counts={"running": 1})
        with CaptureQueriesContext(connection) as queries:
            poll.poll(cluster())
        assert not Job.objects.filter(state="running").exists()
        Job.objects.filter(state="queued").update(due_at=Now() + timedelta(hours=1))
        return len(queries)

    assert queries_for(2) >= queries_for(12)
