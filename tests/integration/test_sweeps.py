from dataclasses import replace

from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.integration.web.helpers import check_refusals
from tests.support.files import read_tree

WRITE = 'echo ${{ params.lr }} >"$JCS_OUTPUT/lr"'


def test_each_combination_is_a_member_with_its_values_as_typed(scheduler, api):
    text = "command: echo\nparams: {epochs: 3}\nsweep: {lr: [1e-4, 0.10], tag: [no, '', 007]}\noutput: model"

    jobs = scheduler.finish_task(api.post("tasks/", text, status=201))

    assert [(name, job["output"], api.log(job)) for name, job in jobs.items()] == [
        (f"main.{n}", f"model.{n}:1", f"--epochs=3 --lr={lr} --tag={tag}\n")
        for n, (lr, tag) in enumerate((lr, tag) for lr in ("1e-4", "0.10") for tag in ("no", "", "007"))
    ]
    assert jobs["main.5"]["params"] == {"lr": "0.10", "tag": "007"}


def test_a_later_job_reads_every_members_output_in_a_subfolder(scheduler, api, tmp_path):
    jobs = scheduler.run_task(
        jobs=[
            {"name": "train", "command": WRITE, "sweep": {"lr": [1, 2]}},
            {"name": "pick", "command": 'cp -r "$JCS_INPUT_ALL/." "$JCS_OUTPUT"', "inputs": {"all": {"job": "train"}}},
        ]
    )

    assert read_tree(api.pull(jobs["pick"]["output"], tmp_path / "all")) == {
        "train.0": None,
        "train.0/lr": (b"1\n", False),
        "train.1": None,
        "train.1/lr": (b"2\n", False),
    }


def test_a_failed_member_skips_what_follows_and_a_retry_runs_only_those(scheduler, api, tmp_path):
    flaky = f"[ ${{{{ params.n }}}} != 1 ] || [ -e {tmp_path}/fixed ]"
    task = api.submit(
        jobs=[
            {"name": "a", "command": flaky, "sweep": {"n": [0, 1, 2]}},
            {"name": "b", "command": "true", "sweep": {"n": [0, 1]}, "after": "a"},
            {"name": "c", "command": "true", "inputs": {"all": {"job": "b"}}},
        ]
    )
    assert scheduler.finish_task(task)["c"]["message"] == "It needs b, which did not succeed."
    brief = api.get(f"tasks/{task['id']}/?members=false")
    assert [each["counts"] for each in brief["sweeps"]] == [{"succeeded": 2, "failed": 1}, {"skipped": 2}]
    assert ([job["name"] for job in brief["jobs"]], brief["state"]) == (["c"], "failed")

    (tmp_path / "fixed").touch()
    api.post(f"tasks/{task['id']}/retry/")

    jobs = scheduler.finish_task(task).values()
    assert [(job["state"], len(job["attempts"])) for job in jobs] == [("succeeded", n) for n in (1, 2, 1, 1, 1, 1)]


def test_one_sweep_of_a_task_can_be_cancelled_whole(scheduler, api, puppet):
    sweep = {"name": "big", "command": puppet.command(then="true"), "sweep": {"n": list(range(20))}}
    task = api.submit(jobs=[sweep, {"name": "other", "command": "true"}])
    scheduler.until(lambda: puppet.starts)

    api.post(f"tasks/{task['id']}/cancel/?sweep=big")

    scheduler.finish_task(task)
    assert api.get(f"tasks/{task['id']}/")["counts"] == {"cancelled": 20, "succeeded": 1}
    assert len(api.get(f"jobs/?task={task['id']}&sweep=big")["results"]) == 20


def test_outputs_too_many_for_one_package_skip_their_reader_until_a_retry(scheduler, api, settings):
    usual = settings.JCS_LIMITS
    settings.JCS_LIMITS = replace(usual, package_files=2)
    reader = {"name": "reader", "command": "true", "inputs": {"all": {"job": "a"}}}
    task = api.submit(jobs=[{"name": "a", "command": WRITE, "sweep": {"lr": [1, 2, 3]}}, reader])
    assert "limited to 2" in scheduler.finish_task(task)["reader"]["message"]

    settings.JCS_LIMITS = usual
    api.post(f"tasks/{task['id']}/retry/")

    assert scheduler.finish_task(task)["reader"]["state"] == "succeeded"


def test_the_statements_of_a_submit_or_a_cancel_do_not_grow_with_the_members(api):
    def statements(size):
        jobs = [{"name": name, "command": "true", "sweep": {"n": list(range(size))}} for name in "ab"]
        with CaptureQueriesContext(connection) as queries:
            task = api.submit(jobs=[jobs[0], jobs[1] | {"after": "a"}])
            api.post(f"tasks/{task['id']}/cancel/")
        return len(queries)

    statements(1)  # A token's first use is noted.
    assert statements(2) == statements(400)


def test_a_bad_sweep_is_refused_before_it_is_expanded(api):
    huge = {f"k{n}": list(range(100)) for n in range(50)}
    clash = [{"name": "a", "command": "true", "sweep": {"n": [1, 2]}}, {"name": "a.1", "command": "true"}]
    cases = [
        ({"sweep": huge}, "limit_exceeded", "sweep", "limited to 10,000 jobs"),
        ({"sweep": {"a": list(range(5000))}, "env": {"A": "x" * 60_000}}, "limit_exceeded", "sweep", "256 MiB"),
        ({"sweep": {"lr": []}}, "invalid", "sweep.lr", "cannot be empty"),
        ({"sweep": {"lr": "0.1, 0.2"}}, "invalid", "sweep.lr", "Expected a list"),
        ({"sweep": {"lr": [1]}, "params": {"lr": 2}}, "invalid", "sweep.lr", "also in params"),
        ({"sweep": {"lr": [1, "x" * 70_000]}}, "limit_exceeded", "command", "64 KiB"),
    ]
    cases = [({"command": "true"} | fields, *rest) for fields, *rest in cases]
    check_refusals(api, "tasks/", [*cases, ({"jobs": clash}, "repeated_name", "jobs.1.name", "member of the sweep")])


def test_a_list_of_settings_changes_the_params_and_a_range_stops_before_its_end(scheduler, api):
    listed = "command: echo\nparams: {lr: 1}\nsweep: [{lr: 0.10, depth: 2}, {tag: null}, {}]"
    counted = "command: echo\nsweep: {seed: {range: [10, 0, -5]}}"

    jobs = [scheduler.finish_task(api.post("tasks/", text, status=201)).values() for text in (listed, counted)]

    assert [[api.log(job) for job in each] for each in jobs] == [
        ["--lr=0.10 --depth=2\n", "--lr=1 --tag=null\n", "--lr=1\n"],
        ["--seed=10\n", "--seed=5\n"],
    ]
    assert [job["spec"]["params"] for job in jobs[0]] == [
        {"lr": "0.10", "depth": "2"},
        {"lr": "1", "tag": "null"},
        {"lr": "1"},
    ]


def test_max_running_admits_members_in_order_and_holds_for_retries(scheduler, api, new_puppet):
    puppets = [new_puppet() for _ in range(4)]
    scripts = [each.command(then='[ "$JCS_ATTEMPT" != 1 ]' if each is puppets[0] else ":") for each in puppets]
    task = api.submit(command='sh -c "${{ params.script }}"', sweep={"script": scripts}, max_running=2)

    def settle(*expected):
        def states():
            return tuple(job["state"] for job in api.get(f"tasks/{task['id']}/")["jobs"])

        scheduler.until(lambda: states() == expected, states)
        scheduler.tick()
        assert states() == expected

    settle("running", "running", "waiting", "waiting")
    assert api.job(task["jobs"][2])["message"] == "Waiting for its turn in its sweep."
    puppets[0].let_go()
    settle("failed", "running", "running", "waiting")
    api.post(f"tasks/{task['id']}/retry/")
    settle("waiting", "running", "running", "waiting")
    for each in puppets:
        each.let_go()
    settle(*["succeeded"] * 4)


def test_bad_ranges_settings_and_limits_are_refused_with_their_place(api):
    def task(sweep, **more):
        return {"command": "echo", "sweep": sweep, **more}

    check_refusals(
        api,
        "tasks/",
        [
            (task({"n": {"range": [5, 5]}}), "invalid", "sweep.n.range", "This range is empty"),
            (task({"n": {"range": [0, 5, 0]}}), "invalid", "sweep.n.range", "a step other than 0"),
            (task({"n": {"range": [0, 0.5]}}), "invalid", "sweep.n.range.1", "whole number"),
            (task({"n": {"rnage": [0, 5]}}), "unknown_key", "sweep.n.rnage", "range"),
            (task({"n": {"range": [0, 10**17]}}), "limit_exceeded", "sweep", "over 10¹⁵"),
            (task([]), "invalid", "sweep", "cannot be empty"),
            (task([{"a": 1}, 2]), "invalid", "sweep.1", "Expected a mapping"),
            (task([{"a": [1, 2]}]), "invalid", "sweep.0.a", "single value"),
            (task([{"a": 1}, {"b": 1}], command="echo ${{ params.a }}"), "invalid", "command", "'a'"),
            (task({}, max_running=2), "invalid", "max_running", "neither"),
            (task({"n": [1]}, max_running=0), "invalid", "max_running", "greater than or equal to 1"),
        ],
    )
