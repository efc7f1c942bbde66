"""The rules are shown with readings that the tests make up. tests/contract shows where real ones come from."""

from datetime import timedelta

import pytest
from django.db import connection
from django.db.models import F
from django.db.models.functions import Now
from django.utils import timezone

from clusters.drivers.base import Cause, Observation, Reading, Status
from jobs.models import Attempt, Meter, PastUsage, Sample
from jobs.states import POLLED
from jobs.steps import batches, measure, retention
from jobs.transitions import progress
from monitoring import exposition
from tests.integration.harness import cluster
from tests.support.measuring import StandInGpus

GIB = 1 << 30


@pytest.fixture
def start(api, scheduler):
    """Starts a job with a GPU, which is taken to have run for an hour."""
    scheduler.add_cluster("local", capacity={"cpu": 8, "memory": "64Gi", "gpu": 4})
    jobs = []

    def started(resources=None, **fields):
        jobs.append(api.start("sleep 600", resources=resources or {"cpu": 2, "memory": "4Gi", "gpu": 1}, **fields))
        scheduler.reach(jobs[-1], "running")
        for model in (Meter, Sample):
            model.objects.all().delete()
        Attempt.objects.filter(job=jobs[-1]["id"]).update(started_at=Now() - timedelta(hours=1))
        return jobs[-1]

    yield started
    for job in jobs:
        api.post(f"jobs/{job['id']}/cancel/")
        scheduler.finish(job)


def report(job, clock, **fields):
    defaults = {"cpu_seconds": clock / 2, "memory": GIB, "peak_memory": GIB, "gpu_seconds": clock}
    measure.record({Attempt.objects.get(job=job["id"]).pk: Reading(clock, **defaults | fields)})


def test_a_job_that_leaves_its_gpu_unused_is_warned_and_then_stopped_for_good(api, scheduler, tmp_path, monkeypatch):
    StandInGpus(tmp_path, monkeypatch).show((0, 700))
    scheduler.add_cluster("local", capacity={"cpu": 8, "gpu": 1})

    job = scheduler.run("sleep 600", resources={"gpu": 1}, idle_gpu_timeout="1s", retries=2)

    assert (job["state"], job["reason"], len(job["attempts"])) == ("cancelled", "idle", 1)
    assert [each["code"] for each in job["warnings"]] == ["idle_gpu"]
    events = [each["type"] for each in api.get(f"jobs/{job['id']}/events/")["results"]]
    assert events[-3:] == ["job.idle_warning", "job.stopping", "job.cancelled"]
    usage = job["attempts"][0]["usage"]
    assert (usage["gpu_utilisation"], usage["peak_gpu_memory"]) == (0, 700 << 20)
    assert usage["peak_memory"] > 0
    assert api.get(f"jobs/{job['id']}/usage/")["samples"][-1]["gpu_memory"] == 700 << 20


def test_the_idle_limit_slides_and_the_queues_applies_even_if_the_jobs_is_longer(api, start):
    api.apply({"kind": "Queue", "name": "default", "idle_gpu_timeout": "10m"})
    assert api.get("queues/default/")["idle_gpu_timeout"] == "10m"
    job = start(idle_gpu_timeout="5h")

    def after(clock, idle):
        report(job, clock, idle_seconds=idle)
        events = api.get(f"jobs/{job['id']}/events/")["results"]
        return api.job(job)["state"], sum(each["type"] == "job.idle_warning" for each in events)

    assert after(300, 290) == ("running", 0)
    assert after(400, 390) == ("running", 1)
    assert after(600, 590) == ("running", 1)
    assert after(700, 0) == ("running", 1)
    # This warning is late, so the job still gets a quarter of the timeout.
    assert after(1500, 700) == ("running", 2)
    assert after(1600, 800) == ("running", 2)
    # It used its GPUs while JCS was down, so the old warning no longer counts.
    assert after(3000, 900) == ("running", 3)
    assert after(3150, 1050) == ("stopping", 3)
    api.post(f"jobs/{job['id']}/move/", {"cluster": "local"}, status=409)


def test_a_services_instance_is_never_idle_and_a_shared_gpu_has_no_figures(api, start):
    api.apply({"kind": "Queue", "name": "default", "idle_gpu_timeout": "1m"})
    job = start({"gpu": 0.5})
    row = Attempt.objects.get().job
    type(row).objects.update(run_spec=row.run_spec | {"listens": True})

    for clock in (1000, 2000):
        report(job, clock, idle_seconds=clock, peak_gpu_memory=GIB)

    job = api.job(job)
    assert (job["state"], job["warnings"]) == ("running", [])
    assert job["attempts"][0]["usage"] == {
        "cpu_seconds": 1000,
        "peak_memory": GIB,
        "gpu_utilisation": None,
        "peak_gpu_memory": None,
    }


def test_use_is_shown_beside_what_was_granted_and_leaves_the_attempts_row_alone(api, start, browser):
    job, unmeasured = start(), start()

    def version():
        with connection.cursor() as cursor:
            cursor.execute("SELECT xmin::text FROM jobs_attempt WHERE job_id = %s", [job["id"]])
            return cursor.fetchone()

    before = version()
    report(job, 3500, gpu_busy_seconds=820)
    for _ in range(2):
        report(job, 3600, gpu_busy_seconds=900, gpu_memory=GIB, peak_gpu_memory=2 * GIB)

    assert version() == before
    series = api.get(f"jobs/{job['id']}/usage/")
    assert series["granted"] == {"nodes": 1, "cpus": 2, "memory": 4 * GIB, "gpus": 1}
    assert series["usage"] == {
        "cpu_seconds": 1800,
        "peak_memory": GIB,
        "gpu_utilisation": 0.25,
        "peak_gpu_memory": 2 * GIB,
    }
    assert [(each["cpus"], each["gpu_utilisation"]) for each in series["samples"]] == [(None, 0.234), (0.5, 0.8)]
    api.get(f"jobs/{job['id']}/usage/?attempt=2", status=404)
    top = {each["job"]: each["latest"] for each in api.get("jobs/top/")["results"]}
    assert top == {job["id"]: series["samples"][-1], unmeasured["id"]: None}
    assert [each["job"] for each in api.get(f"jobs/top/?task={job['task']}")["results"]] == [job["id"]]

    labels = '{cluster="local",project="default",queue="default",resource="cpu"}'
    metrics = exposition.render().decode().splitlines()
    assert {f"jcs_measured_used{labels} 0.5", f"jcs_measured_granted{labels} 2.0"} <= set(metrics)
    page = browser.get(f"/admin/jobs/job/{job['id']}/change/").content.decode()
    assert "GPU utilisation 80%" in page
    assert "mean 25%" in page

    expected = {"cpu_hours": 4, "used_cpu_hours": 0.5, "measured_cpu_hours": 2, "peak_memory_gib_hours": 1}
    expected |= {"measured_memory_gib_hours": 4, "used_gpu_hours": 0.25, "measured_gpu_hours": 1}
    total = api.get("usage/")["total"]
    assert {name: total[name] for name in expected} == pytest.approx(expected, rel=0.02)
    half = (timezone.now() - timedelta(minutes=30)).strftime("%Y-%m-%dT%H:%M:%SZ")
    assert api.get(f"usage/?to={half}")["total"]["used_cpu_hours"] == pytest.approx(0.25, rel=0.04)


def test_a_weeks_samples_are_thinned_evenly_and_keep_their_mean_and_their_peak(api, start):
    job = start()
    report(job, 1)
    Sample.objects.all().delete()
    attempt, now, step = Attempt.objects.get(), timezone.now(), timedelta(days=7) / measure.MOST_SAMPLES
    Sample.objects.bulk_create(
        Sample(attempt=attempt, at=now - n * step, seconds=step.total_seconds(), cpus=n % 2, memory=(n == 77) * 9 * GIB)
        for n in range(1, measure.MOST_SAMPLES + 1)
    )
    Meter.objects.update(sample_count=measure.MOST_SAMPLES)

    report(job, 2)

    samples = api.get(f"jobs/{job['id']}/usage/")["samples"]
    assert len(samples) == Meter.objects.get().sample_count == measure.MOST_SAMPLES // 2
    assert sum(each["cpus"] * each["seconds"] for each in samples) == pytest.approx(3.5 * 86400, rel=0.001)
    assert max(each["memory"] for each in samples) == 9 * GIB
    assert max(each["seconds"] for each in samples) <= 3 * step.total_seconds()


def test_an_old_attempt_is_asked_only_every_other_round(start):
    job = start()
    report(job, 1)

    Meter.objects.update(asked_at=F("asked_at") - timedelta(seconds=5))
    assert measure.due(cluster()) == set()
    Meter.objects.update(asked_at=F("asked_at") - timedelta(seconds=5))
    assert measure.due(cluster()) == {Attempt.objects.get().pk}


def test_a_job_that_ran_out_of_memory_says_its_peak_and_its_use_outlasts_its_task(api, scheduler):
    job = scheduler.reach(api.start("exec sleep 600", resources={"memory": "64Mi"}), "running")
    attempt = Attempt.objects.get()
    cluster().connect().cancel([attempt.ref])
    usage = Reading(cpu_seconds=36, peak_memory=10 << 20, peak_with_cache=64 << 20)
    seen = Observation(Status.FINISHED, cause=Cause.OUT_OF_MEMORY, usage=usage)

    batches.record([attempt], POLLED, None, lambda unit, each: progress.observe(unit, each, seen))

    job = api.job(job)
    assert job["message"] == "It ran out of memory. Its peak was 64 MiB, and it asked for 64 MiB."
    assert job["attempts"][0]["usage"]["peak_memory"] == 64 << 20
    scheduler.until(lambda: Attempt.objects.get().phase == "closed")
    retention.expire_tasks(timezone.now() + timedelta(days=1))
    assert (Attempt.objects.count(), PastUsage.objects.get().peak_memory) == (0, 64 << 20)
    assert api.get("usage/")["total"]["used_cpu_hours"] == pytest.approx(0.01)
