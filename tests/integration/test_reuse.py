"""`cache`: a job takes the result of an earlier one that did the same work."""

import pytest

from experiments.admission import admit
from experiments.metrics.store import last_values
from jobs.models import Job
from tests.integration.web.helpers import project_with, push
from tests.support.job_metrics import give_metrics

WORK = {"command": 'echo worked; echo "${{ params.n }}" >"$JCS_OUTPUT/n"', "params": {"n": 1}}


@pytest.fixture
def first(scheduler, api):
    push(api, "data")
    return scheduler.run(**WORK, inputs={"data": "data"})


def source_of(api, **changes):
    """What a job like the first would reuse. If it would run, it is cancelled before it does."""
    job = api.start(**{**WORK, "inputs": {"data": "data"}, "cache": True, **changes})
    admit()
    found = api.job(job)["cached_from"]
    api.post(f"jobs/{job['id']}/cancel/")
    return found


def test_a_reused_job_has_the_output_log_and_metrics_of_the_one_that_ran(scheduler, api, first):
    give_metrics(first["id"], [{"step": 1, "loss": 0.5}])

    again = scheduler.run(**WORK, inputs={"data": "data"}, cache=True)

    assert [again[key] for key in ("state", "cached_from", "output", "attempts")] == [
        "succeeded",
        first["id"],
        first["output"],
        [],
    ]
    assert (api.log(again), last_values([again["id"]])) == ("worked\n", {again["id"]: {"loss": 0.5}})


def test_the_same_work_is_known_by_content_whatever_it_is_called(scheduler, api, first):
    push(api, "same-bytes")
    api.apply({"kind": "Queue", "name": "other"})
    same = [
        {"name": "x", "labels": {"a": "b"}, "queue": "other", "priority": "high"},
        {"retries": 3, "retry_on": "time_limit", "time_limit": "1h"},
        {"inputs": {"data": "same-bytes"}},
        {"params": {}, "sweep": {"n": [1]}},
    ]
    assert [source_of(api, **each) for each in same] == [first["id"]] * len(same)


def test_other_work_runs(scheduler, api, first):
    push(api, "other-bytes", b"y")
    api.post("secrets/", {"name": "KEY", "value": "hush"}, status=201)
    other = [
        {"cache": False},
        {"no_cache": True},
        {"params": {"n": 2}},
        {"env": {"A": "1"}},
        {"setup": "true"},
        {"resources": {"cpu": 2}},
        {"secrets": "KEY"},
        {"output_paths": "runs"},
        {"inputs": {"data": "other-bytes"}},
        {"inputs": {"renamed": "data"}},
        {"inputs": {"data": "data", "more": "data"}},
        {"inputs": {}},
    ]
    assert [each for each in other if source_of(api, **each)] == []
    (member,) = project_with(api, "vision", ada="member")
    push(member, "data", query="project=vision")
    assert source_of(member, project="vision") is None


def test_a_result_that_cannot_be_trusted_is_not_reused(scheduler, api, tmp_path):
    (folder := tmp_path / "data").mkdir()
    api.post("packages/folder/register/", {"source": f"local:{folder}"}, status=201)
    untrusted = [
        {"command": "false\ntrue"},
        {"command": "false"},
        {"command": "true", "per_cluster": {"local": {"paths": {"data": str(folder)}}}},
        {"command": "true", "inputs": {"data": "folder"}},
    ]
    for fields in untrusted:
        scheduler.run(**fields)
        assert len(scheduler.run(**fields, cache=True)["attempts"]) == 1, fields


def test_a_deleted_result_or_a_changed_image_makes_the_job_run(scheduler, api, first):
    assert source_of(api) == first["id"]
    attempt = Job.objects.get(pk=first["id"]).attempts
    attempt.update(image="registry/old")
    assert source_of(api) is None

    attempt.update(image="")
    api.call("DELETE", f"packages/{first['output'].partition(':')[0]}/", status=204)
    assert source_of(api) is None


def test_members_that_differ_only_in_what_they_do_not_pass_on_are_different_work(scheduler):
    for fields in (
        {"command": "true", "sweep": {"n": [1, 2]}},
        {"command": "echo $JCS_SWEEP_INDEX", "sweep": [{}, {}]},
    ):
        jobs = scheduler.run_task(**fields, append_params=False, cache=True, max_running=1)
        assert [job["cached_from"] for job in jobs.values()] == [None, None]


def test_members_that_repeat_a_setting_each_do_their_own_work_once(scheduler):
    fields = {"command": "true", "params": {"n": 1}, "sweep": [{}, {"n": 1}], "cache": True, "max_running": 1}

    first, again = (scheduler.run_task(**fields).values() for _ in range(2))

    assert [job["cached_from"] for job in (*first, *again)] == [None, None, *(job["id"] for job in first)]


def test_changing_a_pipelines_last_step_runs_only_that_and_no_cache_runs_all(scheduler, api):
    copy = 'cp -r "$JCS_INPUT_IN/." "$JCS_OUTPUT"'
    jobs = [
        {"name": "a", **WORK, "params": {}, "sweep": {"n": [1, 2]}, "cache": True},
        {"name": "b", "command": copy, "inputs": {"in": {"job": "a"}}, "output": "model", "cache": True},
        {"name": "c", "command": copy, "inputs": {"in": {"job": "b"}}, "cache": True},
    ]
    scheduler.finish_task(task := api.submit(jobs=jobs))

    def rerun(of, **body):
        new = api.post(f"tasks/{of['id']}/rerun/", body, status=201)
        done = scheduler.finish_task(new)
        return new, [name for name, job in done.items() if job["attempts"]], done["b"]["output"]

    assert rerun(task, set={"jobs.c.env.MODE": "new"})[1:] == (["c"], "model:1")
    forced, ran, model = rerun(task, no_cache=True)
    assert (ran, model) == (["a.0", "a.1", "b", "c"], "model:2")
    push(api, "model")
    assert rerun(forced)[1:] == ([], "model:4")  # The reused result is the newest version again.
