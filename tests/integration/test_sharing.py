"""Preemption, borrowing, budgets, GPU shares and estimates, from the API down."""

import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from django.db.models import F
from django.db.models.functions import Now

from inference import reconciling
from jobs import budgets
from jobs.models import Attempt, Job, Queue
from jobs.steps import place
from tests.integration.console.helpers import act, buttons
from tests.integration.harness import cluster
from tests.integration.test_metrics import scrape
from tests.integration.test_queues import queue, why
from tests.integration.web.helpers import check_refusals, project_with
from tests.support.waiting import eventually

GPU = {"gpu": 1}
# It ends well when it is warned, as a trainer that saves does.
SAVER = """
[ -e "$JCS_CHECKPOINT/saved" ] && exit 0
trap 'touch "$JCS_CHECKPOINT/saved"; exit 0' TERM
echo ready; while [ -d "$JCS_CHECKPOINT" ]; do sleep 0.05; done
"""


@pytest.fixture
def scheduler(scheduler, tmp_path):
    scheduler.add_cluster("local", capacity={"cpu": 8, "gpu": 2})
    queue(scheduler.api, min_run="0s")
    yield scheduler
    shutil.rmtree(tmp_path / "home/workdirs", ignore_errors=True)  # Ends the savers that still run.


def saver(scheduler, **fields):
    job = scheduler.api.start(SAVER, **{"resources": GPU, "preemptible": True, "stop_scope": "all"} | fields)
    scheduler.until(lambda: "ready" in scheduler.api.log(job))
    return job


def test_a_preempted_job_is_warned_spends_no_retry_and_both_sides_are_told(scheduler, api, browser):
    victim = saver(scheduler, name="long", resources={"gpu": 2})
    asker = api.start("true", name="urgent", resources=GPU, priority="high")

    place.place()

    assert (api.job(victim)["state"], api.job(victim)["reason"]) == ("stopping", "preempted")
    assert api.job(asker)["message"] == f"Waiting for job {victim['id']} to stop, to make room on local."
    assert why(api, asker)["waits_for"] == [victim["id"]]
    first, second = scheduler.finish(victim)["attempts"]
    assert (first["reason"], first["preempted_by"], second["state"]) == ("preempted", asker["id"], "succeeded")
    assert scheduler.finish(asker)["timestamps"]["placed"] < second["timestamps"]["placed"]
    message = f"Preempted for job {asker['id']} (urgent/{asker['name']}), which has a higher priority."
    assert why(api, victim)["preemption"] == message
    total = api.get("usage/")["total"]
    assert (total["preemptions"], 0 < total["preempted_gpu_hours"] < total["gpu_hours"]) == (1, True)
    assert message in browser.get(f"/admin/jobs/queue/{Queue.objects.get().pk}/change/").text


def test_the_victim_is_the_job_with_the_least_work_since_its_last_save(scheduler, api):
    saved, unsaved = saver(scheduler), saver(scheduler)
    Attempt.objects.filter(job=saved["id"]).update(started_at=Now() - timedelta(days=1))
    Path(cluster().workdir, "checkpoints", Attempt.objects.get(job=saved["id"]).checkpoint_key, "state").touch()
    api.post(f"jobs/{saved['id']}/checkpoint/")
    scheduler.until(lambda: api.job(saved)["checkpoint"])
    api.start("true", resources=GPU, priority="high")

    place.place()

    assert [api.job(job)["state"] for job in (saved, unsaved)] == ["stopping", "running"]
    api.post(f"jobs/{unsaved['id']}/cancel/")
    assert [scheduler.finish(job)["state"] for job in (saved, unsaved)] == ["succeeded", "cancelled"]


def test_a_victim_that_is_cancelled_while_it_stops_stays_cancelled(scheduler, api, browser):
    victim = saver(scheduler, resources={"gpu": 2})
    api.start("true", resources=GPU, priority="high")
    place.place()

    act(browser, "jobs/job", "cancel", victim["id"])

    assert "cancel" not in buttons(browser, Job.objects.get(pk=victim["id"]))
    assert scheduler.finish(victim)["state"] == "cancelled"
    assert api.get("usage/")["total"]["preemptions"] == 0


def test_a_victim_that_has_not_reached_its_cluster_just_goes_back(scheduler, api):
    victim = api.start("true", resources={"gpu": 2}, preemptible=True)
    place.place()
    asker = api.start("true", resources=GPU, priority="high")

    place.place()
    place.place()

    assert (api.job(victim)["state"], api.job(asker)["state"]) == ("queued", "staging")


def test_nobody_is_preempted_where_the_stop_could_not_be_confirmed(scheduler, api):
    victim = saver(scheduler, resources={"gpu": 2})
    Attempt.objects.update(silent_since=Now())
    asker = api.start("true", resources=GPU, priority="high")

    place.place()

    assert api.job(victim)["state"] == "running"
    assert [scheduler.finish(job)["state"] for job in (asker, victim)] == ["succeeded"] * 2


def test_a_queue_takes_back_what_another_has_borrowed_without_naming_its_task(scheduler, api, puppet):
    (ada,) = project_with(api, "vision", ada="member")
    for name in ("a", "b"):
        queue(api, name, quota=GPU, borrow=GPU, min_run="0s")
    firm = scheduler.reach(api.start(puppet.command(), resources=GPU, queue="a"), "running")
    borrower = saver(scheduler, queue="a", priority="very_high")
    assert (api.get("queues/a/")["borrowed"], api.job(borrower)["attempts"][0]["borrowed"]) == (GPU, True)
    assert scrape(api).by("jcs_queue_borrowed", "queue") == {"a": 1, "b": 0}

    asker = scheduler.finish(ada.start("true", resources=GPU, queue="b", project="vision"))

    reason = "since the queue b takes back what this job's queue had borrowed"
    assert scheduler.finish(borrower)["attempts"][0]["message"] == f"Preempted for job {asker['id']}, {reason}."
    assert api.job(firm)["state"] == "running"
    assert api.get("usage/?queue=a")["total"]["borrowed_gpu_hours"] > 0


def test_a_service_takes_room_from_a_preemptible_job(scheduler, api):
    victim = saver(scheduler, resources={"gpu": 2})

    api.apply({"kind": "Service", "name": "chat", "command": "true", "resources": GPU})
    reconciling.reconcile()
    place.place()

    assert api.job(victim)["message"].endswith("which is an instance of a service.")
    scheduler.finish(victim)


def test_shares_of_a_gpu_run_together_and_count_as_fractions(scheduler, api, puppet, browser):
    queue(api, quota=GPU)
    command = f'echo "$CUDA_VISIBLE_DEVICES $JCS_GPU_FRACTION"; {puppet.command()}'
    *jobs, third = (api.start(command, resources={"gpu": share}) for share in (0.5, 0.25, 0.5))

    scheduler.until(lambda: all(api.log(job) for job in jobs))

    assert [api.log(job).split()[:2] for job in jobs] == [["0", "0.5"], ["0", "0.25"]]
    assert api.get("queues/default/")["used"]["gpu"] == api.get("clusters/local/")["used"]["gpu"] == 0.75
    assert why(api, third)["quota"].endswith("with 0.75 gpu in use, and the job needs 0.5 gpu")
    assert "0.75 of 2" in browser.get("/admin/").text
    total = api.get("usage/")["total"]
    assert 0.25 * total["cpu_hours"] - 1e-6 <= total["gpu_hours"] <= 0.5 * total["cpu_hours"] + 1e-6


def spend(hours):
    Attempt.objects.update(started_at=F("finished_at") - timedelta(hours=hours))
    Queue.objects.update(budget_due_at=Now())
    budgets.count_due()


def test_a_budget_warns_once_and_then_lets_nothing_start_until_it_is_raised(scheduler, api, monkeypatch):
    monkeypatch.setattr(budgets, "period", lambda *_: [datetime(year, 1, 1, tzinfo=UTC) for year in (2000, 2100)])
    queue(api, budget={"gpu_hours": 10, "per": "week"})
    scheduler.run("true", resources={"gpu": 2})

    told = []
    for hours in (3.9, 4.1, 4.2, 5.1):
        spend(hours)
        told.append([event["type"] for event in api.get("events/?type=queue.*")["results"]])
    job = api.start("true")
    scheduler.tick()

    warning, spent = "queue.budget_warning", "queue.budget_spent"
    assert [sorted(each) for each in told] == [[], [warning], [warning], [spent, warning]]
    assert api.get("queues/default/")["spent"]["hours"] == {"gpu_hours": 10.2}
    assert (api.job(job)["reason"], why(api, job)["estimated_start"][:10]) == ("budget", "2100-01-01")
    queue(api, budget={"gpu_hours": 20})
    assert scheduler.finish(job)["state"] == "succeeded"


@pytest.mark.parametrize(
    ("per", "start", "end"), [("week", (2028, 2, 28), (2028, 3, 6)), ("month", (2028, 2, 1), (2028, 3, 1))]
)
def test_a_budget_is_for_a_calendar_week_or_month(per, start, end):
    assert budgets.period(per, datetime(2028, 2, 29, 23, tzinfo=UTC)) == tuple(
        datetime(*day, tzinfo=UTC) for day in (start, end)
    )


def test_an_estimate_follows_from_time_limits_or_says_why_there_is_none(scheduler, api, puppet):
    first = scheduler.reach(api.start(puppet.command(), resources={"gpu": 2}, time_limit="2h"), "running")
    limited, endless, last = (api.start("true", resources={"gpu": 2}, time_limit=each) for each in ("1h", None, None))

    scheduler.tick()

    started = datetime.fromisoformat(api.job(first)["timestamps"]["started"])
    waits = [datetime.fromisoformat(why(api, job)["estimated_start"]) - started for job in (limited, endless)]
    assert [round(wait.total_seconds()) for wait in waits] == [7200, 10800]
    answer = why(api, last)
    assert (answer["estimated_start"], answer["estimate"]) == (None, "It waits for jobs that have no time limit.")


def test_bad_rules_of_sharing_are_refused(api):
    cases = [
        ({"borrow": GPU}, "borrow.gpu", "no quota of gpu"),
        ({"quota": {"gpu": 0.5}}, "quota.gpu", "whole number"),
        ({"min_run": "soon"}, "min_run", "not a duration"),
        ({"budget": {"per": "week"}}, "budget", "names its hours"),
        ({"budget": {"gpu_hours": 1, "per": "year"}}, "budget.per", "year"),
        ({"budget": {"gpu_hours": -1}}, "budget.gpu_hours", "0"),
    ]
    check_refusals(api, "queues/", [({"name": "q"} | fields, "invalid", *rest) for fields, *rest in cases])


def test_a_job_that_is_being_moved_does_not_make_its_cluster_look_stalled(scheduler, api):
    leaving, victim = saver(scheduler), saver(scheduler)
    scheduler.add_cluster("other", capacity={"cpu": 8, "gpu": 2})
    api.post(f"jobs/{leaving['id']}/move/", {"cluster": "other"})
    asker = api.start("true", resources={"gpu": 2}, priority="high", clusters=["local"])

    place.place()

    assert sorted(why(api, asker)["waits_for"]) == [leaving["id"], victim["id"]]


def test_a_victim_that_had_just_ended_by_itself_does_not_count_as_preempted(scheduler, api, puppet):
    victim = scheduler.reach(api.start(puppet.command(), resources={"gpu": 2}, preemptible=True), "running")
    puppet.let_go()
    eventually(lambda: list(Path(cluster().workdir).glob("attempts/*/exit.0")))
    api.start("true", resources=GPU, priority="high")
    place.place()
    assert api.job(victim)["state"] == "stopping"

    (attempt,) = scheduler.finish(victim)["attempts"]

    assert (attempt["state"], attempt["preempted_by"], api.get("usage/")["total"]["preemptions"]) == (
        "succeeded",
        None,
        0,
    )


def test_a_job_is_not_moved_while_its_budget_would_keep_it_from_starting_again(scheduler, api):
    job = saver(scheduler)
    scheduler.add_cluster("other", capacity={"cpu": 8, "gpu": 2})
    queue(api, budget={"gpu_hours": 0})
    api.call("PATCH", "clusters/local/", {"status": "draining"})

    check_refusals(api, f"jobs/{job['id']}/move/", [({"cluster": "other"}, "cannot_fit", "cluster", "budget")], 409)
    (staying,) = api.post("clusters/local/evict/")["staying"]

    assert ("budget" in staying["message"], api.job(job)["state"]) == (True, "running")


def test_a_borrow_whose_quota_an_older_version_has_removed_is_ignored(scheduler, api):
    Queue.objects.update(borrow={"gpu": "1"})
    job = api.start("true", resources=GPU)

    place.place()

    assert (api.job(job)["state"], api.get("queues/default/")["borrowed"]) == ("staging", {})
