"""What jobs write to $JCS_METRICS or to their logs."""

import json
import shlex
from dataclasses import replace

import pytest
from django.db import connection
from django.db.models import F
from django.test.utils import CaptureQueriesContext

from clusters.drivers.base import Status
from clusters.drivers.local import LocalDriver
from clusters.errors import ScriptFailed
from experiments import celery_tasks
from experiments.metrics import reading, store
from experiments.models import JobMetrics
from jobs.models import Attempt, Job, Sweep
from jobs.steps import launch, place, poll
from tests.integration.harness import cluster, skip_waits
from tests.support.job_metrics import give_metrics
from tests.support.waiting import eventually


def write(*lines):
    texts = (each if isinstance(each, str) else json.dumps(each) for each in lines)
    return f"printf '%s\\n' {shlex.join(texts)} >>\"$JCS_METRICS\""


def series(api, job):
    return [(each["step"], each["value"]) for each in api.get(f"jobs/{job['id']}/metrics/")["series"].get("loss", [])]


def warnings(job):
    return {each["code"]: each["message"] for each in job["warnings"]}


def test_metrics_arrive_while_a_job_runs_and_are_whole_at_the_poll_that_fails_it(scheduler, api, puppet):
    last = write({"step": 2.5, "loss": 0.25, "acc": 1}, "no json") + '; printf \'{"loss\' >>"$JCS_METRICS"; exit 1'
    job = api.start(puppet.command(first=write({"step": 1, "loss": 0.5}), then=last))
    scheduler.until(lambda: api.job(job)["metrics"] == {"loss": 0.5})
    puppet.finish()
    eventually(lambda: skip_waits() or poll.poll(cluster(), reading.Reader()) or api.job(job)["state"] == "failed")

    answer = api.http.get(f"/api/v1/jobs/{job['id']}/metrics/?name=loss&name=other")
    assert answer.json() == {
        "series": {"loss": [{"step": 1, "value": 0.5}, {"step": 2.5, "value": 0.25}]},
        "last": {"loss": 0.25},
        "skipped_lines": 2,
        "thinned": False,
    }
    assert type(answer.json()["series"]["loss"][0]["step"]) is int
    shown = [api.job(job), api.get("jobs/")["results"][0], api.get(f"tasks/{job['task']}/")["jobs"][0]]
    assert [each["metrics"] for each in shown] == [{"loss": 0.25, "acc": 1}] * 3


def test_what_a_job_writes_as_it_is_cancelled_is_kept(scheduler, api, puppet):
    job = api.start(puppet.command(first=f"last() {{ {write({'loss': 2})}; exit; }}; trap last TERM"), stop_scope="all")
    scheduler.until(lambda: puppet.starts)
    api.post(f"jobs/{job['id']}/cancel/")

    assert scheduler.reach(job, "cancelled")["metrics"] == {"loss": 2}


def test_a_job_that_has_ended_when_its_submit_answers_is_read_too(scheduler, api, monkeypatch):
    def slow_submit(driver, launches, submit=LocalDriver.submit):
        submit(driver, launches)
        refs = [each.ref for each in launches]
        eventually(lambda: {each.status for each in driver.poll(refs).values()} == {Status.FINISHED})
        return driver.poll(refs)

    monkeypatch.setattr(LocalDriver, "submit", slow_submit)
    jobs = api.start(write({"loss": 1}) + "; false"), api.start("echo loss=1; false", metrics={"loss": "=(.*)"})

    assert [scheduler.reach(job, "failed")["metrics"] for job in jobs] == [{"loss": 1}] * 2


def test_patterns_read_a_progress_bar_and_warn_of_one_that_never_matches(scheduler, api):
    log = r"loss=9\nepoch 3\r\n 10%%|#| [loss=\033[1m0.5\033[0m]\r 20%%|##| [loss=0.4, x=1]\nepoch 4 loss=0.3"
    job = scheduler.run(f"printf '{log}'", metrics={"loss": r"loss=(\S+)", "step": r"epoch (\d+)", "acc": "acc=(.*)"})

    assert series(api, job) == [(0, 9), (3, 0.4), (4, 0.3)]
    assert warnings(job) == {"metric_not_found": "No line of its log matched the pattern of 'acc'."}


def test_odd_values_and_names_are_warned_of_without_secrets(scheduler, api, settings):
    settings.JCS_LIMITS = replace(settings.JCS_LIMITS, metric_names=4)
    api.call("PUT", "secrets/TOKEN/", {"value": "hunter22"}, status=201)
    lines = {"loss": 1, "big": 1e300}, {"loss": float("nan"), "a hunter22": "hunter22", "\0\ud800": None, "hunter22": 1}
    job = scheduler.run(write(*lines, {"step": "x", "big": 1}).replace("hunter22", "'$TOKEN'"), secrets=["TOKEN"])

    assert job["state"] == "succeeded"
    assert job["metrics"] == {"loss": None, "big": 1e300, "a ********": None, "\\0\\ud800": None}
    assert series(api, job) == [(0, 1), (1, None)]
    assert "'loss', 'a ********'" in warnings(job)["metric_not_a_number"]
    assert "(JCS_MAX_METRIC_NAMES). The first that is left out is '********'" in warnings(job)["too_many_metrics"]
    assert "hunter22" not in json.dumps([job, api.get(f"jobs/{job['id']}/metrics/")])


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([0, 1, 2, 3], [2], [(0, 1), (1, 1), (2, 2)]),
        ([0, 1, 2], [0, 1], [(0, 2), (1, 2)]),
        ([0, 1], [], [(0, 1), (1, 1)]),
        ([None, None, None], [None, None], [(0, 2), (1, 2)]),
        ([None, "save"], [None], [(0, 1), (1, 1), (2, 2)]),
    ],
)
def test_a_later_attempt_replaces_the_points_from_where_it_starts(scheduler, api, first, second, expected):
    def lines(steps, value):
        saves = 'touch "$JCS_CHECKPOINT/state"; ' * ("save" in steps)
        return saves + write(*({"step": None if step == "save" else step, "loss": value} for step in steps))

    job = scheduler.run(f"if [ $JCS_ATTEMPT = 1 ]; then {lines(first, 1)}; exit 1; fi; {lines(second, 2)}")
    api.post(f"jobs/{job['id']}/retry/")

    assert scheduler.reach(job, "succeeded")["metrics"] == {"loss": expected[-1][1]}
    assert series(api, job) == expected


def test_an_attempt_that_was_left_behind_changes_nothing(scheduler, api, puppet):
    job = api.start(puppet.command(first=write({"loss": 1}), then=write({"loss": 2})))
    scheduler.until(lambda: api.job(job)["metrics"])
    Attempt.objects.update(is_current=False)
    puppet.finish()
    scheduler.until(Attempt.objects.filter(finished_at__isnull=False).exists)

    assert series(api, job) == [(0, 1)]


def test_of_two_reads_that_overlap_only_one_counts(scheduler, api, puppet, monkeypatch):
    job = api.start(puppet.command(first=write({"loss": 1})))
    place.place()
    launch.launch(cluster())
    puppet.await_start()
    poll.poll(cluster(), reading.Reader())

    def overtaken(driver, *arguments, read=LocalDriver.read_tails):
        monkeypatch.undo()
        skip_waits()
        reading.read_running(cluster())
        return read(driver, *arguments)

    monkeypatch.setattr(LocalDriver, "read_tails", overtaken)
    reading.read_running(cluster())

    assert series(api, job) == [(0, 1)]


def test_a_file_that_is_written_anew_is_read_from_its_start(scheduler, api, puppet):
    old, new = (write(*({"step": n, "loss": value} for n in range(30))) for value in (1, 2))
    job = api.start(puppet.command(first=old, then=new.replace(">>", ">")))
    scheduler.until(lambda: api.job(job)["metrics"])
    puppet.finish()

    assert series(api, scheduler.finish(job)) == [(n, 2) for n in range(30)]


def test_a_file_of_any_kind_or_size_leaves_the_job_unharmed(scheduler, api, tmp_path):
    (tmp_path / "other").write_text('{"loss": 1}\n')
    makers = ["mkfifo", "mkdir", f"ln -s {tmp_path}/other"]
    jobs = [api.start(f'{maker} "$JCS_METRICS"') for maker in makers]
    jobs.append(api.start('truncate -s 10G "$JCS_METRICS"; ' + write("", {"loss": 7})))
    jobs = [scheduler.reach(job, "succeeded") for job in jobs]

    assert [job["metrics"] for job in jobs] == [{}, {}, {}, {"loss": 7}]
    assert [list(warnings(job)) for job in jobs] == [["metrics_incomplete"]] * 4


def test_a_long_series_is_thinned_and_keeps_its_last_point(scheduler, api):
    job = scheduler.run("""seq 9999 | sed 's/.*/{"step": &, "loss": &}/' >"$JCS_METRICS" """)

    assert series(api, job) == [(n, n) for n in (1, *range(16, 9999, 16), 9999)]
    assert (api.get(f"jobs/{job['id']}/metrics/")["thinned"], job["warnings"]) == (True, [])


@pytest.mark.parametrize("recovers", [True, False])
def test_a_last_read_that_fails_holds_the_job_only_for_a_while(scheduler, api, monkeypatch, recovers):
    def fail(*_):
        raise ScriptFailed("Stale file handle.")

    monkeypatch.setattr(LocalDriver, "read_tails", fail)
    job = api.start(write({"loss": 1}))
    scheduler.until(JobMetrics.objects.filter(failing_since__isnull=False).exists)
    scheduler.tick()
    assert api.job(job)["state"] == "running"
    if recovers:
        monkeypatch.undo()
    JobMetrics.objects.update(failing_since=F("failing_since") - reading.GIVE_UP_AFTER)
    job = scheduler.reach(job, "succeeded")

    gave_up = {"metrics_incomplete": "Its last metrics could not be read from local: Stale file handle."}
    assert (job["metrics"], warnings(job)) == (({"loss": 1}, {}) if recovers else ({}, gave_up))


def test_a_job_without_metrics_is_never_read(scheduler, api, monkeypatch):
    monkeypatch.setattr(reading.Reader, "follow", lambda *_: pytest.fail("followed"))
    monkeypatch.setattr(reading.Reader, "finish", lambda *_: pytest.fail("read"))

    assert scheduler.run("true")["metrics"] == {}


def test_news_of_a_trial_is_passed_on_for_pruning(scheduler, api, puppet, monkeypatch):
    enqueued = []
    monkeypatch.setattr(type(celery_tasks.PRUNE), "enqueue", lambda step, *ids, **_: enqueued.append((step, ids)))
    (job,) = api.submit(command=puppet.command(first=write({"loss": 1})), sweep={"n": [1]}, append_params=False)["jobs"]
    Job.objects.update(is_trial=True)
    scheduler.until(lambda: api.job(job)["metrics"])
    scheduler.tick()

    assert enqueued.count((celery_tasks.PRUNE, (Sweep.objects.get().pk,))) == 1


def test_a_search_shows_its_best_trial_and_rows_cost_no_queries(scheduler, api):
    def queries():
        with CaptureQueriesContext(connection) as made:
            api.get("jobs/"), api.get(f"tasks/{task['id']}/")
        return len(made)

    task = api.submit(jobs=[{"name": "tune", "command": "true", "sweep": {"n": [1, 2, 3]}}])
    jobs, without = list(scheduler.finish_task(task).values()), queries()
    for job, loss in zip(jobs, [0.5, 0.25, None], strict=True):
        give_metrics(job["id"], [{"loss": 0}, {"loss": loss}])
    assert (queries(), api.get(f"tasks/{task['id']}/")["sweeps"][0]["best"]) == (without, None)
    Sweep.objects.update(search={"space": {"n": ["1", "2", "3"]}, "trials": 3, "minimize": "loss"})

    best = {"job": jobs[1]["id"], "name": jobs[1]["name"], "value": 0.25, "params": {"n": "2"}}
    assert api.get(f"tasks/{task['id']}/?members=false")["sweeps"][0]["best"] == best


def test_a_copy_replaces_a_jobs_own_metrics(api):
    source, empty, one, other = (api.start("true")["id"] for _ in range(4))
    give_metrics(source, [{"step": 4, "loss": 1}])
    for job in (one, other):
        give_metrics(job, [{"loss": 2, "acc": 3}])

    store.copy({one: source, other: empty})

    assert store.last_values([empty, one, other]) == {one: {"loss": 1}}
    assert (store.series_of([one, other], "loss"), store.series_of([one, other], "acc")) == ({one: [(4, 1)]}, {})
