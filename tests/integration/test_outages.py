"""A cluster out of reach. Here its workdir is taken away, as when a disk is unmounted."""

from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from django.db.models import F

from clusters.drivers.base import Launch
from clusters.drivers.local import LocalDriver
from clusters.errors import ScriptFailed
from clusters.models import Cluster
from jobs.models import Attempt, Installation
from jobs.services.operate import write_off
from jobs.steps import sync
from tests.integration.harness import cluster
from tests.support.waiting import eventually


@contextmanager
def out_of_reach(scheduler):
    claims = Path(cluster().workdir, "claims")
    away = claims.rename(claims.with_name("away"))
    scheduler.until(lambda: cluster().health == "unreachable")
    yield
    away.rename(claims)


def pass_an_hour():
    Cluster.objects.update(unreachable_since=F("unreachable_since") - timedelta(hours=1))


def test_an_outage_marks_the_cluster_and_leaves_its_jobs(scheduler, api, puppet):
    job = scheduler.reach(api.start(puppet.command()), "running")

    with out_of_reach(scheduler):
        pass_an_hour()
        new = api.start("true")
        scheduler.tick()
        assert "Is its disk mounted?" in api.get("clusters/local/")["message"]
        assert api.job(job)["state"] == "running"
        assert (api.job(new)["reason"], api.job(new)["attempts"]) == ("cluster_unreachable", [])
        puppet.finish()

    assert [scheduler.finish(each)["state"] for each in (job, new)] == ["succeeded"] * 2
    assert (puppet.starts, cluster().health) == (1, "healthy")


def test_new_jobs_go_to_the_clusters_that_answer(scheduler, api, puppet):
    scheduler.reach(api.start(puppet.command()), "running")
    scheduler.add_cluster("other", capacity={"cpu": 1})

    with out_of_reach(scheduler):
        jobs = scheduler.run_task(jobs=[{"command": "true"}] * 2)

    assert [job["cluster"] for job in jobs.values()] == ["other"] * 2


def test_a_cancel_is_not_confirmed_until_the_cluster_answers(scheduler, api, puppet):
    job = scheduler.reach(api.start(puppet.command()), "running")

    with out_of_reach(scheduler):
        api.post(f"jobs/{job['id']}/cancel/")
        scheduler.tick()
        assert api.job(job)["state"] == "stopping"

    assert scheduler.finish(job)["state"] == "cancelled"


def _rescheduled(scheduler, api, puppet):
    command = f'echo $JCS_CLUSTER >"$JCS_OUTPUT/by"; [ $JCS_CLUSTER = local ] || exit 0\n{puppet.command()}'
    job = scheduler.reach(api.start(command, on_cluster_loss="reschedule", output="result"), "running")
    puppet.await_start()
    scheduler.add_cluster("other")
    return job


def test_a_cluster_that_returns_has_its_old_attempt_stopped(scheduler, api, puppet):
    job = _rescheduled(scheduler, api, puppet)

    with out_of_reach(scheduler):
        scheduler.tick()
        assert api.job(job)["state"] == "running"
        pass_an_hour()
        assert scheduler.finish(job)["cluster"] == "other"
        assert api.get("clusters/local/")["used"]["cpu"] == 1

    scheduler.until(lambda: api.get("clusters/local/")["jobs"] == 0)
    assert not puppet.is_running


def test_an_old_attempt_that_succeeded_unseen_publishes_nothing(scheduler, api, puppet, tmp_path):
    job = _rescheduled(scheduler, api, puppet)

    with out_of_reach(scheduler):
        puppet.finish()
        pass_an_hour()
        scheduler.finish(job)
    scheduler.until(lambda: api.get("clusters/local/")["jobs"] == 0)

    assert [version["version"] for version in api.get("packages/result/versions/")["results"]] == [1]
    assert (api.pull("result", tmp_path / "pulled") / "by").read_text() == "other\n"


def test_a_written_off_attempt_frees_its_job_and_is_stopped_if_the_cluster_returns(scheduler, api, puppet):
    job = _rescheduled(scheduler, api, puppet)

    api.call("PATCH", "clusters/local/", {"status": "offline"})
    write_off(Attempt.objects.get(), "admin")
    assert scheduler.finish(job)["cluster"] == "other"
    assert puppet.is_running

    api.call("PATCH", "clusters/local/", {"status": "online"})
    eventually(lambda: sync.sync(cluster()) or cluster().connect().list_owned() == [])

    assert not puppet.is_running
    assert api.job(job)["attempts"][0]["reason"] == "lost"


def test_an_attempt_that_this_database_never_issued_is_reported_not_stopped(scheduler, api, puppet):
    key = f"{Installation.get().key}-99-1-abcdef12"
    cluster().connect().submit([Launch(key, puppet.command())])
    puppet.await_start()

    sync.sync(cluster())

    assert api.get("clusters/local/")["orphans"] == [key]
    assert puppet.is_running


def test_a_failing_clean_up_is_retried_and_the_job_stays_succeeded(scheduler, api, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr(LocalDriver, "cleanup", lambda _, refs: {ref.key: ScriptFailed("Busy") for ref in refs})
        job = scheduler.run("true")
        scheduler.until(lambda: Attempt.objects.get().failures > 1)
        assert api.job(job) == job

    scheduler.until(lambda: Attempt.objects.get().phase == "closed")

    assert (api.job(job)["state"], cluster().connect().list_owned()) == ("succeeded", [])
