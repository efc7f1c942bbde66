import json
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest
from django.db import OperationalError
from django.db.models.functions import Now

from console.links import page_of
from events.models import Event
from experiments.celery_tasks import RUN_SCHEDULES, SEND_NOTICES
from experiments.models import Notice, Schedule
from experiments.notices import mail
from experiments.schedules import runs, tasks
from experiments.worker import DUE_WHEN
from jcs_common.runtime.steps import Step
from jobs.models import Task
from jobs.steps import loop
from storage.stores.base import StoreUnavailable
from tests.integration.console.helpers import act, as_shown
from tests.integration.web.helpers import at_once, check_refusals, names, project_with, push, refusal, text_of

PATH = "schedules/nightly/"


def nightly(**fields):
    return {"kind": "Schedule", "name": "nightly", "cron": "0 2 * * *", "task": {"command": "true"}, **fields}


def make_due(ago=timedelta()):
    Schedule.objects.exclude(due_at=None).update(due_at=Now() - ago)


def tick():
    make_due()
    runs.run_due()


def outcomes(api):
    return [each["type"].removeprefix("schedule.") for each in api.get("events/?type=schedule.*")["results"]]


def test_a_run_submits_as_the_owner_with_the_newest_inputs(api, scheduler):
    (ada,) = project_with(api, "default", ada="member")
    push(ada, "model", b"old")
    task = {"command": 'cat "$JCS_INPUT_MODEL/file"; echo', "inputs": {"model": "model"}, "params": {"zz": 1, "a": 2}}
    ada.apply(nightly(task=task | {"labels": {"team": "x"}}, timezone="Asia/Tokyo"))
    runs.run_due()
    assert (Task.objects.count(), api.get(PATH)["next_run_at"][10:]) == (0, "T17:00:00Z")
    push(ada, "model", b"new")

    tick()

    (listed,) = api.get("tasks/?label=schedule=nightly&label=team=x&user=ada")["results"]
    (job,) = scheduler.finish_task(api.get(f"tasks/{listed['id']}/")).values()
    assert api.log(job) == "new--zz=1 --a=2\n"
    assert api.get(PATH)["last_task"] == {"id": listed["id"], "name": "nightly", "state": "succeeded"}


def test_bad_schedules_are_refused_with_their_place(api):
    def with_task(**fields):
        return nightly(task={"command": "x", **fields})

    cases = [
        (nightly(cron="0 3 30 2 *"), "invalid", "cron", "never comes"),
        (nightly(cron="*/10 2 * 3 0L", timezone="Europe/Berlin"), "invalid", "cron", "clocks skip"),
        (nightly(timezone="Europe/Berlim"), "invalid", "timezone", "Europe/Berlin"),
        (nightly(overlap="queue"), "invalid", "overlap", "skip, allow"),
        (nightly(task="task.yaml"), "invalid", "task", "mapping"),
        (nightly(task={}), "required", "task.command", "required"),
        (nightly(task={"jobs": [{"comand": "x"}]}), "unknown_key", "task.jobs.0.comand", "command"),
        (with_task(inputs={"a": "none"}), "unknown_package", "task.inputs.a", "none"),
        (with_task(inputs={"a": {"upload": "x"}}), "invalid", "task.inputs.a", "dry run"),
        (with_task(project="other"), "invalid", "task.project", "other"),
        (with_task(labels={"schedule": "cosine"}), "invalid", "task.labels.schedule", "JCS sets"),
        (with_task(labels=["a"]), "invalid", "task.labels", "mapping"),
        ("kind: Schedule\ncron: */5 * * * *\n", "parse_error", None, "starts with '*' needs quotes. (line 2)"),
        ("kind: Schedule\ncron: @daily\n", "parse_error", None, "starts with '@' needs quotes. (line 2)"),
    ]
    check_refusals(api, "apply/", cases)
    text = "kind: Schedule\nname: a\ncron: '@daily'\ntask:\n  command: x\n  queue: none\n"
    assert refusal(api, "POST", "apply/", text)[2].endswith("(line 6)")


def test_an_outage_over_several_times_makes_one_run(api):
    api.apply(nightly(cron="0 * * * *", overlap="allow"))
    make_due(timedelta(days=3))

    runs.run_due()
    runs.run_due()

    assert (Task.objects.count(), Schedule.objects.get().due_at > datetime.now(UTC)) == (1, True)


def test_several_beats_at_once_make_one_run(api):
    api.apply(nightly(overlap="allow"))
    make_due()
    late = Schedule.objects.get()

    at_once([runs.run_due] * 4)
    runs._run(late)

    assert (Task.objects.count(), outcomes(api)) == (1, ["submitted"])


def test_a_run_that_dies_before_its_commit_leaves_no_task_and_stays_due(api):
    api.apply(nightly(overlap="allow"))
    make_due()

    with mock.patch.object(runs, "_record", side_effect=OperationalError), pytest.raises(OperationalError):
        runs.run_due()
    assert not Task.objects.exists()
    runs.run_due()

    assert Task.objects.count() == 1


def test_a_run_is_skipped_while_any_of_its_tasks_goes_on(api):
    api.apply(nightly(overlap="allow"))
    tick()
    tick()
    api.post(f"tasks/{api.get(PATH)['last_task']['id']}/cancel/")
    api.apply(nightly())

    tick()

    assert api.get(PATH)["message"] == "The task 'nightly' is still queued, and the schedule has `overlap: skip`."
    assert refusal(api, "POST", f"{PATH}run/", status=409)[0] == "overlap"
    api.post("tasks/nightly/cancel/")
    tick()
    assert (outcomes(api), api.get(PATH)["message"]) == (["submitted", "submitted", "skipped", "submitted"], "")


@pytest.mark.parametrize(
    ("method", "path", "body", "words"),
    [
        ("PUT", "projects/default/members/ada/", {"role": "viewer"}, "ada, who is no longer a member"),
        ("PATCH", "users/ada/", {"active": False}, "ada, who has been deactivated"),
        ("PATCH", "queues/default/", {"status": "closed"}, "task.queue: The queue 'default' is closed"),
        ("DELETE", "packages/model/", b"", "task.inputs.model: Unknown package"),
    ],
)
def test_a_run_that_is_refused_says_why_and_the_schedule_goes_on(api, browser, method, path, body, words):
    (ada,) = project_with(api, "default", ada="member")
    push(ada, "model")
    ada.apply(nightly(task={"command": "true", "inputs": {"model": "model"}}))
    api.call(method, path, body, status=200 if body else 204)

    tick()

    (event,), schedule = api.get("events/?type=schedule.refused")["results"], api.get(PATH)
    assert words in event["data"]["message"] == schedule["message"]
    assert words in text_of(browser.get(page_of(Schedule.objects.get())))
    assert (Task.objects.count(), schedule["next_run_at"][10:]) == (0, "T02:00:00Z")
    assert api.post(f"{PATH}pause/")["status"] == "paused"


@pytest.mark.parametrize("error", [StoreUnavailable("The store is down."), KeyError()])
def test_a_passing_fault_postpones_one_run_and_no_other(api, error):
    api.apply(nightly(), nightly(name="other"))
    check = tasks.check

    def failing(schedule, caller):
        if schedule.name == "nightly":
            raise error
        return check(schedule, caller)

    with mock.patch.object(tasks, "check", failing):
        tick()
        tick()

    assert (names(api.get("tasks/")), outcomes(api).count("postponed")) == (["other"], 1)
    assert Schedule.objects.get(name="nightly").due_at < datetime.now(UTC) + timedelta(seconds=31)
    tick()
    assert api.get(PATH)["last_outcome"] == "submitted"


def test_nobody_acts_as_a_schedules_owner(api):
    ada, bob = project_with(api, "default", ada="member", bob="member")
    ada.apply(nightly())

    assert (bob.apply(nightly())[0]["outcome"], bob.post(f"{PATH}run/", status=201)["user"]) == ("unchanged", "bob")
    assert bob.call("PUT", PATH, bob.get(PATH) | {"user": "admin"})["user"] == "ada"
    assert bob.post(f"{PATH}pause/")["user"] == "ada"
    assert bob.post(f"{PATH}resume/")["user"] == "bob"
    for editor, change in [
        (ada, {"cron": "* * * * *"}),
        (bob, {"task": {"command": "x"}}),
        (ada, {"overlap": "allow"}),
    ]:
        assert editor.call("PATCH", PATH, change)["user"] == editor.get("me/")["name"]
    project_with(api, "default", bob="member")
    assert bob.post(f"{PATH}resume/")["user"] == "bob"
    assert api.get("audit/")["results"][0]["details"] == {"user": {"from": "ada", "to": "bob"}}


def test_a_pause_outlasts_an_apply_and_an_edit_keeps_a_run_that_is_due(api):
    api.apply(nightly())
    api.post(f"{PATH}pause/")
    api.apply(nightly(task={"command": "false"}))
    tick()
    assert (api.get(PATH)["next_run_at"], Task.objects.count()) == (None, 0)

    api.post(f"{PATH}resume/")
    make_due()
    api.apply(nightly(task={"command": "echo"}))
    runs.run_due()

    assert json.loads(Task.objects.get().document)["command"] == "echo"


def test_a_repeated_request_to_run_gives_the_same_task_which_outlives_the_schedule(api):
    api.apply(nightly(status="paused"))

    first, second = (api.post(f"{PATH}run/", status=201, headers={"Idempotency-Key": "k"})["id"] for _ in range(2))
    api.call("DELETE", PATH, status=204)

    assert first == second == Task.objects.get().pk


def test_a_run_answers_with_the_task_as_its_own_route_shows_it(api):
    api.apply(nightly(task={"command": "true", "sweep": {"n": [1]}}))

    task = api.post(f"{PATH}run/", status=201)

    assert (task["jobs"][0]["metrics"], task["sweeps"][0]["best"]) == ({}, None)


def test_the_console_adds_edits_runs_and_pauses_a_schedule(api, browser):
    add = page_of(Schedule, "add")
    form = as_shown(browser.get(add)) | {"name": "nightly", "cron": "@daily", "task": "comand: x"}
    assert "Did you mean 'command'" in text_of(browser.post(add, form))
    browser.post(add, form | {"task": "command: x\nsweep: {n: [1, 2]}"})
    schedule = Schedule.objects.get()
    edit = f"{page_of(schedule)}?edit=form"
    browser.post(edit, as_shown(browser.get(edit)) | {"timezone": "asia/tokyo"})

    act(browser, "experiments/schedule", "run", schedule.pk)
    act(browser, "experiments/schedule", "pause", schedule.pk)

    assert [api.get(PATH)[name] for name in ("timezone", "status")] == ["Asia/Tokyo", "paused"]
    assert page_of(Task.objects.get(job_count=2)) in browser.get(page_of(schedule)).text


def test_the_job_loop_asks_for_schedules_and_mail_only_when_they_have_work(api, monkeypatch):
    asked = set()
    monkeypatch.setattr(Step, "enqueue", lambda step, *_, **__: asked.add(step))

    def wanted():
        asked.clear()
        loop.job_loop(DUE_WHEN)
        return asked & DUE_WHEN.keys()

    api.apply(nightly())
    mail.send_due()
    assert wanted() == set()
    make_due()
    assert wanted() == {RUN_SCHEDULES}
    runs.run_due()
    assert wanted() == {SEND_NOTICES}
    mail.send_due()
    assert wanted() == set()
    Notice.objects.create(event=Event.objects.last(), user=Schedule.objects.get().user, due_at=Now())
    assert wanted() == {SEND_NOTICES}
