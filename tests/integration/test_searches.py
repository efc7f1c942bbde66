"""Searches: trials that are made as room appears, judged by a metric, and stopped when they fall behind."""

import pytest

from experiments.admission import admit
from experiments.search import trials
from experiments.search.pruning import prune
from jobs.models import Job, Sweep
from jobs.states import FINAL
from jobs.transitions import requests
from tests.integration.web.helpers import at_once, check_refusals
from tests.support.job_metrics import give_metrics

SEARCH = {"space": {"x": {"int": [0, 1000]}}, "trials": 6, "minimize": "loss", "seed": 1}
REPORT = """echo '{"step": 1, "loss": ${{ params.x }}}' >>"$JCS_METRICS"; echo ${{ params.x }} >"$JCS_OUTPUT/x\""""
DEPLOY = {"name": "deploy", "command": 'cat "$JCS_INPUT_MODEL/x"', "inputs": {"model": {"job": "tune", "best": True}}}


def submit(api, command=REPORT, then=(), hold=False, fields=None, **search):
    tune = {"name": "tune", "command": command, "search": SEARCH | search, "append_params": False, **(fields or {})}
    return api.submit(jobs=[tune, *then], hold=hold)


def now(api, task):
    return api.get(f"tasks/{task['id']}/")


def trials_of(task):
    return [job for job in task["jobs"] if job["name"].startswith("tune.")]


def finish(scheduler, task):
    scheduler.until(lambda: now(scheduler.api, task)["state"] in FINAL, lambda: now(scheduler.api, task))
    ended = now(scheduler.api, task)
    assert scheduler.api.get(f"tasks/?name={task['name']}")["results"][0]["state"] == ended["state"]
    return ended


def named(task, name):
    return next(job for job in task["jobs"] if job["name"] == name)


def test_a_search_makes_its_trials_and_the_next_job_reads_the_best(scheduler, api):
    task = finish(scheduler, submit(api, then=[DEPLOY], fields={"output": "model"}))

    made = trials_of(task)
    assert [(job["name"], job["state"], job["output"]) for job in made] == [
        (f"tune.{n}", "succeeded", f"model.{n}:1") for n in range(6)
    ]
    best = min(made, key=lambda job: int(job["params"]["x"]))
    assert api.log(named(task, "deploy")) == f"{best['params']['x']}\n"
    assert api.job(named(task, "deploy"))["inputs"] == {"model": best["output"]}
    assert (task["sweeps"][0]["best"]["job"], task["sweeps"][0]["output"]) == (best["id"], None)
    assert api.job(best)["spec"]["params"] == best["params"]


def test_with_its_seed_and_cache_a_rerun_runs_only_the_trials_that_are_new(scheduler, api):
    first = finish(scheduler, submit(api, trials=3, fields={"cache": True}))

    again = finish(scheduler, api.post(f"tasks/{first['id']}/rerun/", {"set": {"search.trials": 4}}, status=201))

    assert [job["cached_from"] for job in again["jobs"]] == [*(job["id"] for job in first["jobs"]), None]


def test_trials_are_made_only_as_room_appears(scheduler, api, puppet):
    api.apply({"kind": "Queue", "name": "default", "quota": {"cpu": 2}})
    task = submit(api, puppet.command(), trials=6)

    scheduler.until(lambda: puppet.starts == 2)
    for _ in range(5):
        scheduler.tick()

    jobs = now(api, task)["jobs"]
    assert [(job["state"] == "waiting", not job["params"]) for job in jobs] == [(False, False)] * 3 + [(True, True)]
    refused = api.post(f"jobs/{jobs[-1]['id']}/move/", {"cluster": "local"}, status=409)
    assert refused["errors"][0]["detail"] == "The trial 'tune.3' cannot be moved until it has its params."
    api.post(f"tasks/{task['id']}/cancel/")
    assert (finish(scheduler, task)["state"], len(now(api, task)["jobs"])) == ("cancelled", 4)

    puppet.let_go()
    api.post(f"tasks/{task['id']}/retry/")
    assert finish(scheduler, task)["counts"] == {"succeeded": 6}


def test_failed_trials_and_those_without_a_number_are_never_best_and_do_not_fail_the_task(scheduler, api):
    odd = """case $JCS_SWEEP_INDEX in
        0) echo '{"loss": -1}' >>"$JCS_METRICS"; exit 1;;
        1) echo '{"loss": -1}\n{"loss": NaN}' >>"$JCS_METRICS"; exit;;
        2) exit;;
    esac"""
    task = finish(scheduler, submit(api, f"{odd}\n{REPORT}", then=[DEPLOY], trials=4))

    assert (task["state"], task["counts"]) == ("succeeded", {"failed": 1, "succeeded": 4})
    assert task["sweeps"][0]["best"]["name"] == "tune.3"
    for name in ("tune.1", "tune.2"):
        assert any("loss" in each["message"] for each in named(task, name)["warnings"]), name
    assert "retry that job" in api.post(f"tasks/{task['id']}/retry/", status=409)["errors"][0]["detail"]

    api.post(f"jobs/{named(task, 'tune.0')['id']}/retry/")
    assert finish(scheduler, task)["state"] == "succeeded"


@pytest.mark.parametrize("size", [2, 30])
def test_a_search_fails_if_its_first_trials_all_do_and_a_retry_goes_on(scheduler, api, tmp_path, size):
    task = submit(
        api, f"test -e {tmp_path}/fixed || exit 1\n{REPORT}", [DEPLOY], False, {"max_running": 1}, trials=size
    )

    failed = finish(scheduler, task)

    assert (failed["state"], failed["counts"]["failed"]) == ("failed", min(size, trials.FIRST_TRIALS))
    assert named(failed, "deploy")["reason"] == "dependency_failed"
    if size > trials.FIRST_TRIALS:
        assert trials_of(failed)[-1]["message"] == "The first 5 trials all failed, so no more are made."
        Sweep.objects.update(size=7)

    (tmp_path / "fixed").touch()
    api.post(f"tasks/{task['id']}/retry/")
    assert finish(scheduler, task)["counts"] == {"succeeded": min(size, 7) + 1}


def test_a_job_that_reads_the_best_fails_if_no_trial_has_a_number(scheduler, api):
    task = finish(scheduler, submit(api, "true", then=[DEPLOY], trials=2))

    assert task["state"] == "failed"
    assert named(task, "deploy")["message"] == "tune has no best trial: none succeeded with a number for loss."


def test_a_job_that_is_retried_with_a_trial_waits_for_it(scheduler, api, tmp_path):
    command = f'[ "$JCS_SWEEP_INDEX" = 1 ] || exit 0; test -e {tmp_path}/fixed || exit 1\n{REPORT}'
    task = finish(scheduler, submit(api, command, then=[DEPLOY], trials=2))
    failed = list(Job.objects.filter(state="failed"))
    assert {job.name for job in failed} == {"tune.1", "deploy"}
    (tmp_path / "fixed").touch()

    requests.retry(failed[0].task, "ada", failed)  # As the console does for a selection.

    assert finish(scheduler, task)["counts"] == {"succeeded": 3}


def test_an_always_job_goes_without_the_best_if_there_is_none(scheduler, api):
    inputs = {"best": {"job": "tune", "best": True}, "all": {"job": "tune"}}
    report = {"name": "report", "command": 'echo "${JCS_INPUT_BEST-absent}"', "inputs": inputs, "when": "always"}

    task = finish(scheduler, submit(api, 'touch "$JCS_OUTPUT/x"', then=[report], trials=1))

    assert api.log(named(task, "report")) == "absent\n"


def test_cancelling_one_trial_or_the_next_one_leaves_the_search_successful(scheduler, api, puppet):
    command = f'[ "$JCS_SWEEP_INDEX" = 0 ] || {puppet.in_own_shell()}\n{REPORT}'
    task = submit(api, command, then=[DEPLOY], fields={"max_running": 1})
    scheduler.until(lambda: puppet.starts)

    for name in ("tune.2", "tune.1"):
        api.post(f"jobs/{named(now(api, task), name)['id']}/cancel/")

    assert [finish(scheduler, task)[key] for key in ("state", "counts")] == [
        "succeeded",
        {"succeeded": 2, "cancelled": 2},
    ]


def test_a_trial_that_falls_behind_is_warned_and_ends_as_pruned(scheduler, api, puppet, tmp_path):
    warned = f"trap 'touch {tmp_path}/warned; exit 0' TERM"
    command = f'[ "$JCS_SWEEP_INDEX" -lt 3 ] || {puppet.in_own_shell(first=warned)}\n{REPORT}'
    task = submit(api, command, then=[DEPLOY], trials=5, early_stop=True)
    scheduler.until(
        lambda: now(api, task)["counts"] == {"succeeded": 3, "running": 2, "waiting": 1} and puppet.starts == 2
    )
    bad, good = trials_of(now(api, task))[3:]
    give_metrics(bad["id"], [{"step": 1, "loss": 5000}])
    give_metrics(good["id"], [{"step": 1, "loss": -1}])

    prune(Sweep.objects.get().pk)

    pruned = scheduler.finish(bad)
    assert (pruned["state"], pruned["reason"], (tmp_path / "warned").exists()) == ("cancelled", "pruned", True)
    assert pruned["message"].startswith("Stopped early: at step 1, its loss was around 5000, and the best quarter of 4")
    puppet.let_go()
    assert [finish(scheduler, task)[key] for key in ("state", "counts")] == [
        "succeeded",
        {"succeeded": 5, "cancelled": 1},
    ]


def test_rival_workers_and_a_crash_make_each_trial_once(scheduler, api, monkeypatch):
    task = submit(api, hold=True)
    admit()
    assert [job["state"] for job in now(api, task)["jobs"]] == ["held"]
    api.post(f"tasks/{task['id']}/release/")
    with monkeypatch.context() as patch:
        patch.setattr(trials, "spec_digest", lambda *_: 1 / 0)  # After its successor has been stored.
        admit()
    assert [(job["name"], job["params"]) for job in now(api, task)["jobs"]] == [("tune.0", {})]
    Job.objects.update(due_at=Job.objects.get().created_at)

    at_once([admit] * 4)

    assert [(job["name"], job["state"]) for job in now(api, task)["jobs"]] == [
        ("tune.0", "queued"),
        ("tune.1", "waiting"),
    ]
    assert finish(scheduler, task)["counts"] == {"succeeded": 6}


def test_bad_searches_are_refused_with_their_place(api):
    def task(fields=None, **search):
        return {"command": "echo", "search": SEARCH | search, **(fields or {})}

    def space(dimension):
        return task(space={"x": dimension})

    reads = {"jobs": [{"name": "tune", "command": "x"}, DEPLOY]}
    check_refusals(
        api,
        "tasks/",
        [
            (space({"log": [0.1, 1e-5]}), "invalid", "search.space.x.log", "reversed. Write [1e-05, 0.1]"),
            (space({"int": [1234567, 2]}), "invalid", "search.space.x.int", "reversed. Write [2, 1234567]"),
            (space({"log": [0, 1]}), "invalid", "search.space.x.log", "above 0"),
            (space({"float": [0, "inf"]}), "invalid", "search.space.x.float.1", "finite"),
            (space({"float": [1]}), "invalid", "search.space.x.float", "two numbers"),
            (space({"int": [1, 2.5]}), "invalid", "search.space.x.int.1", "whole number"),
            (space({"int": [1, 2], "log": [1, 2]}), "invalid", "search.space.x", "one of log, int and float"),
            (space({"uniform": [1, 2]}), "unknown_key", "search.space.x.uniform", "uniform"),
            (space([]), "invalid", "search.space.x", "cannot be empty"),
            (task(space={}), "invalid", "search.space", "cannot be empty"),
            (task(trials=10_001), "limit_exceeded", "search.trials", "10,000 trials"),
            (task(minimize=None), "required", "search.minimize", "Name a metric"),
            (task(maximize="accuracy"), "invalid", "search.maximize", "not both"),
            (task({"sweep": {"n": [1]}}), "invalid", "search", "not both"),
            (task({"params": {"x": 1}}), "invalid", "search.space.x", "also in params"),
            (task({"resources": {"cpu": "${{ params.x }}"}}), "invalid", "search.space.x", "not in resources"),
            (reads, "invalid", "jobs.1.inputs.model.best", "Only a search has a best trial"),
        ],
    )
