"""A job that is taken out of one cluster's own queue for another, and what may happen meanwhile."""

import pytest
from django.db.models.functions import Now

from jobs.models import Attempt, Job, Task
from jobs.transitions import placing
from tests.integration.test_outages import out_of_reach, pass_an_hour


@pytest.fixture
def on_local(scheduler, api, puppet):
    def start(**fields):
        command = f"[ $JCS_CLUSTER = local ] || exit 0\n{puppet.command()}"
        job = scheduler.reach(api.start(command, **fields), "running")
        puppet.await_start()
        scheduler.add_cluster("other")
        return job

    return start


def start_move(job):
    """A local cluster has no queue of its own, so the rows are made to say that the job waits in one."""
    Attempt.objects.update(phase="pending", started_at=None, submitted_at=Now())
    Job.objects.update(state="pending")
    Task.objects.update(counts={"pending": 1})
    placing.start_moves({job["id"]: "other"})


def test_a_move_costs_no_retry_and_leaves_nothing_running(scheduler, api, puppet, on_local):
    start_move(job := on_local())

    job = scheduler.finish(job)

    assert [(each["cluster"], each["state"]) for each in job["attempts"]] == [
        ("local", "cancelled"),
        ("other", "succeeded"),
    ]
    assert not puppet.is_running


def test_a_cancel_during_a_move_ends_the_job(scheduler, api, on_local):
    start_move(job := on_local())

    api.post(f"jobs/{job['id']}/cancel/")

    job = scheduler.finish(job)
    assert (job["state"], len(job["attempts"])) == ("cancelled", 1)


def test_a_job_that_may_be_rescheduled_is_not_caught_by_an_outage_during_its_move(scheduler, api, puppet, on_local):
    job = on_local(on_cluster_loss="reschedule")

    with out_of_reach(scheduler):
        start_move(job)
        scheduler.tick()
        assert api.job(job)["state"] == "stopping"
        pass_an_hour()
        scheduler.tick()
        assert api.job(job)["cluster"] == "other"

    assert scheduler.finish(job)["state"] == "succeeded"
    scheduler.until(lambda: api.get("clusters/local/")["jobs"] == 0)
    assert not puppet.is_running


def test_a_move_that_was_cancelled_waits_out_an_outage(scheduler, api, on_local):
    job = on_local(on_cluster_loss="reschedule")

    with out_of_reach(scheduler):
        start_move(job)
        api.post(f"jobs/{job['id']}/cancel/")
        pass_an_hour()
        scheduler.tick()
        assert api.job(job)["state"] == "stopping"

    assert scheduler.finish(job)["state"] == "cancelled"
