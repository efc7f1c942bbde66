"""`when`: jobs that run after a failure, or whatever happened."""

from tests.integration.web.helpers import check_refusals
from tests.support.files import read_tree


def ends(jobs):
    return {name: job["reason"] or job["state"] for name, job in jobs.items()}


def pipeline(first):
    return [
        {"name": "train", "command": first},
        {"name": "deploy", "command": "true", "after": "train"},
        {"name": "alert", "command": "true", "after": "deploy", "when": "failure"},
        {"name": "page", "command": "true", "after": "alert"},
        {"name": "tidy", "command": "true", "after": ["deploy", "page"], "when": "always"},
    ]


def test_after_a_success_the_failure_branch_is_not_needed_and_the_task_succeeds(scheduler, api):
    task = api.submit(jobs=pipeline("true"))

    jobs = scheduler.finish_task(task)

    succeeded = dict.fromkeys(["train", "deploy", "tidy"], "succeeded")
    assert ends(jobs) == succeeded | {"alert": "not_needed", "page": "not_needed"}
    assert jobs["page"]["message"] == "It needs alert, which was not needed."
    assert [each["state"] for each in (api.get(f"tasks/{task['id']}/"), *api.get("tasks/")["results"])] == [
        "succeeded"
    ] * 2
    assert api.post(f"tasks/{task['id']}/retry/", status=409)["errors"][0]["code"] == "nothing_to_retry"


def test_after_a_failure_those_jobs_run_without_rescuing_the_task_and_a_retry_leaves_them(scheduler, api, tmp_path):
    task = api.submit(jobs=pipeline(f"test -e {tmp_path}/fixed"))

    ran = dict.fromkeys(["alert", "page", "tidy"], "succeeded")
    assert ends(scheduler.finish_task(task)) == {"train": "exit_code", "deploy": "dependency_failed"} | ran
    assert api.get("tasks/")["results"][0]["state"] == "failed"

    (tmp_path / "fixed").touch()
    api.post(f"tasks/{task['id']}/retry/")

    assert [len(job["attempts"]) for job in scheduler.finish_task(task).values()] == [2, 1, 1, 1, 1]
    assert api.get("tasks/")["results"][0]["state"] == "succeeded"


def test_an_always_job_waits_for_the_whole_sweep_and_reads_the_members_that_succeeded(scheduler, api, puppet, tmp_path):
    member = f'case ${{{{ params.n }}}} in 0) exit 1;; 2) {puppet.in_own_shell()};; esac; touch "$JCS_OUTPUT/done"'
    report = 'cp -r "$JCS_INPUT_ALL/." "$JCS_OUTPUT"; echo "${JCS_INPUT_LOST-absent}"'
    inputs = {"all": {"job": "a"}, "lost": {"job": "b"}}
    task = api.submit(
        jobs=[
            {"name": "a", "command": member, "sweep": {"n": {"range": [0, 3]}}},
            {"name": "b", "command": "false", "sweep": {"n": [0]}, "append_params": False},
            {"name": "report", "command": report, "inputs": inputs, "when": "always"},
        ]
    )
    for job in [*task["jobs"][:2], task["jobs"][3]]:
        scheduler.finish(job)
    assert api.job(task["jobs"][-1])["state"] == "waiting"

    puppet.let_go()

    job = scheduler.finish_task(task)["report"]
    assert set(read_tree(api.pull(job["output"], tmp_path / "all"))) == {"a.1", "a.1/done", "a.2", "a.2/done"}
    assert api.log(job) == "absent\n"


def test_an_always_job_that_failed_can_be_retried_alone_and_waits_when_retried_with_its_need(scheduler, api, puppet):
    later = puppet.command(first='[ "$JCS_ATTEMPT" != 1 ] || exit 1')
    jobs = [{"name": "a", "command": later}, {"name": "b", "command": "false", "after": "a", "when": "always"}]
    first, second = scheduler.finish_task(task := api.submit(jobs=jobs)).values()

    api.post(f"jobs/{second['id']}/retry/")
    assert len(scheduler.finish(second)["attempts"]) == 2

    api.post(f"tasks/{task['id']}/retry/")
    scheduler.reach(first, "running")
    assert api.job(second)["state"] == "waiting"
    puppet.let_go()
    assert len(scheduler.finish(second)["attempts"]) == 3


def test_cancelling_a_task_cancels_its_always_jobs_and_cancelling_one_job_runs_them(scheduler, api):
    jobs = [{"name": "a", "command": "true"}, {"name": "b", "command": "true", "after": "a", "when": "always"}]
    whole, part = api.submit(jobs=jobs, hold=True), api.submit(jobs=jobs, hold=True)

    api.post(f"tasks/{whole['id']}/cancel/")
    api.post(f"jobs/{part['jobs'][0]['id']}/cancel/")
    api.post(f"tasks/{part['id']}/release/")

    assert [scheduler.finish_task(each)["b"]["state"] for each in (whole, part)] == ["cancelled", "succeeded"]


def test_a_condition_that_cannot_hold_is_refused(api):
    check_refusals(
        api,
        "tasks/",
        [
            ({"command": "x", "when": "failure"}, "invalid", "when", "in `after`"),
            ({"jobs": [{"command": "x", "when": "allways"}]}, "invalid", "jobs.0.when", "always"),
        ],
    )


def test_an_always_job_that_needs_nothing_starts_after_a_hold_and_after_a_retry(scheduler, api):
    task = api.submit(command="false", when="always", hold=True)
    (job,) = task["jobs"]

    for action in ("release", "retry"):
        api.post(f"tasks/{task['id']}/{action}/")
        assert api.job(job)["state"] == "queued"
        scheduler.finish(job)
