import json
from importlib import import_module

from django.db import connection

from jobs.models import Task
from jobs.services import naming
from tests.integration.harness import Api, cluster
from tests.integration.web.helpers import check_refusals, nothing_changes, project_with, push, refusal
from tests.support.portal import candidate, order

SOURCE = {"commit": "a" * 40, "branch": "main", "dirty": False}


def rerun(api, task, changes=None, **options):
    return api.post(f"tasks/{task}/rerun/", {"set": changes} if changes else b"", status=201, **options)


def inputs(api, task):
    return [api.job(job)["inputs"] for job in task["jobs"]]


def test_a_rerun_has_the_same_spec_versions_and_source_but_for_what_is_set(api):
    push(api, "code")
    first = api.submit(name="train", command="x", params={"lr": 1, "n": 2}, inputs={"code": "code"}, source=SOURCE)
    push(api, "code", b"newer")

    second = rerun(api, "train", {"params.lr": 0.1})
    third = rerun(api, "train@latest")

    spec = {"command": "x", "params": {"lr": "0.1", "n": "2"}, "inputs": {"code": "code:1"}}
    assert [api.job(task["jobs"][0])["spec"] for task in (second, third)] == [spec, spec]
    assert [task["rerun_of"] for task in (first, second, third)] == [None, first["id"], second["id"]]
    assert (third["name"], third["source"]) == (f"train-{third['id']}", SOURCE)
    entry = api.get("audit/?action=task.rerun")["results"][-1]
    assert (entry["name"], entry["details"]) == ("train", {"task": second["id"], "set": ["params.lr"], "resume": False})
    other_code = rerun(api, "train", {"inputs.code": "code"})
    assert (inputs(api, other_code), other_code["source"]) == ([{"code": "code:2"}], None)


def test_only_an_input_that_is_set_or_renamed_by_a_param_takes_the_newest_version(api):
    for name in ("data-a", "data-b"):
        push(api, name)
    job = {"command": "x", "params": {"part": "a"}, "inputs": {"data": "data-${{ params.part }}"}}
    swept = job | {"name": "swept", "params": {}, "sweep": {"part": ["a"]}}
    task = api.submit(jobs=[job | {"name": "one"}, job | {"name": "two"}, swept])
    for name in ("data-a", "data-b"):
        push(api, name, b"newer")

    new = rerun(api, task["id"], {"jobs.two.inputs.data": "data-a", "jobs.swept.sweep.part": ["b", "a"]})

    assert [each["data"] for each in inputs(api, new)] == ["data-a:1", "data-a:2", "data-b:2", "data-a:1"]
    exact = api.submit(**job | {"params": {"part": "a:1"}})
    assert inputs(api, rerun(api, exact["id"], {"params.part": "a"})) == [{"data": "data-a:2"}]


def test_a_stored_task_that_todays_rules_refuse_can_be_mended(api):
    push(api, "rows")
    task = api.submit(command="x", inputs={"data": "rows"})
    push(api, "rows", b"newer")
    Task.objects.update(document=json.dumps({"command": "x", "inputs": {"data": "rows"}, "nodes": "99999"}))

    assert refusal(api, "POST", f"tasks/{task['id']}/rerun/")[1] == "nodes"
    assert inputs(api, rerun(api, task["id"], {"nodes": 1})) == [{"data": "rows:1"}]


def test_a_refused_rerun_stores_nothing(api):
    push(api, "rows")
    task = api.submit(name="train", command="x", inputs={"data": "rows"})
    path = "tasks/train/rerun/"
    cases = [
        ({"sett": {}}, "unknown_key", "sett", "Did you mean 'set'?"),
        ({"set": {"time_limt": "1h"}}, "unknown_key", "set.time_limt", "Did you mean 'time_limit'?"),
        ({"set": {"time_limit": "5"}}, "invalid", "time_limit", "unit"),
        ({"set": {"params.a": [1]}}, "invalid", "params.a", "single value"),
    ]
    check_refusals(api, path, cases)
    check_refusals(api, path, [({"resume": True}, "not_ended", None, "still queued")], 409)
    with nothing_changes():
        plan = api.post(f"{path}?dry_run=true", {"set": {"params.lr": 1}})
    assert (plan["jobs"][0]["name"], plan["warnings"][0]["code"]) == ("main", "new_param")
    api.post(f"tasks/{task['id']}/cancel/")
    check_refusals(api, path, [({"resume": True}, "no_checkpoint", "resume", "train/main left nothing")], 409)
    api.call("DELETE", "packages/rows/", status=204)
    check_refusals(api, path, [({}, "input_deleted", None, "rows:1 has been deleted")], 409)
    assert inputs(api, rerun(api, "train", {"inputs.data": None})) == [{}]


def test_tasks_of_services_and_those_that_await_a_portal_are_not_rerun(api):
    instance = api.post("services/", {"name": "chat", "command": "x"}, status=201)["running"][0]
    owned = api.get(f"jobs/{instance['job']}/")["task"]
    held = api.pcm("schedule/createTask", order(candidate(cluster().pk)))["taskID"]

    codes = [refusal(api, "POST", f"tasks/{task}/rerun/", status=409)[0] for task in (owned, held)]

    assert codes == ["owned", "awaits_portal"]


def test_a_rerun_is_held_only_while_its_original_is(api):
    api.submit(name="train", command="x", hold=True)
    assert rerun(api, "train")["state"] == "held"

    api.post("tasks/train/release/")

    assert [rerun(api, "train", each)["state"] for each in (None, {"hold": True})] == ["queued", "held"]


def test_a_rerun_belongs_to_its_caller_and_stays_in_its_project(api):
    _, viewer = project_with(api, "vision", mia="member", val="viewer")
    task = Api.of("mia").submit(command="x")

    new = rerun(api, task["id"])

    assert (new["user"], new["project"], new["name"]) == ("admin", "vision", f"{task['name']}-{new['id']}")
    assert viewer.get(f"tasks/{task['name']}@latest/")["id"] == new["id"]
    viewer.post(f"tasks/{task['id']}/rerun/?dry_run=true", status=403)


def test_a_key_gives_one_rerun_even_of_the_latest(api):
    api.submit(name="train", command="x")
    key = {"headers": {"Idempotency-Key": "once"}}

    first, again = (rerun(api, "train@latest", **key) for _ in range(2))

    assert (first["id"], Task.objects.count()) == (again["id"], 2)
    assert refusal(api, "POST", "tasks/train@latest/rerun/", {"set": {"retries": 1}}, 409, **key)[0] == (
        "idempotency_conflict"
    )


def test_latest_is_the_newest_that_asked_for_the_name_and_an_exact_name_wins(api, django_assert_num_queries):
    (mia,) = project_with(api, "vision", mia="member")
    first, second = (api.submit(name="train", command="x") for _ in range(2))
    api.submit(name="train-99999", command="x")
    mia.submit(name="train", command="x")

    assert [api.get("tasks/train/")[key] for key in ("id", "newer")] == [first["id"], second["name"]]
    assert [api.get("tasks/train@latest/")[key] for key in ("id", "newer")] == [second["id"], None]
    assert "Did you mean 'train@latest'?" in refusal(api, "GET", f"tasks/{second['name']}@latest/", status=404)[2]
    assert "Did you mean 'train'?" in refusal(api, "GET", "tasks/trian@latest/", status=404)[2]
    project = Task.objects.get(pk=first["id"]).project
    with django_assert_num_queries(1):
        naming.find_task(Task.objects.all(), project, "train@latest")
    exact = api.submit(name="train@latest", command="x")
    api.submit(name="train", command="x")
    assert api.get("tasks/train@latest/")["id"] == exact["id"]


def test_the_migration_finds_the_names_that_stored_tasks_asked_for(api):
    for name in ("train", "train", "cafe\u0301", "cafe\u0301", "x" * 128, "x" * 128, "train-99999", None):
        api.submit(name=name, command="x")
    asked = dict(Task.objects.values_list("pk", "asked_name"))
    assert json.loads(Task.objects.get(name="caf\xe9").document)["name"] != "caf\xe9"
    Task.objects.update(asked_name="")

    with connection.cursor() as cursor:
        cursor.execute(import_module("jobs.migrations.0003_reruns")._FILL)

    assert dict(Task.objects.values_list("pk", "asked_name")) == asked
