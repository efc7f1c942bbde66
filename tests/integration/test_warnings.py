"""What JCS says when a user is about to be surprised. It never changes an outcome."""

import shutil
from pathlib import Path

from tests.integration.harness import cluster


def codes(answer):
    return [warning["code"] for warning in answer["warnings"]]


def test_a_dry_run_a_task_and_a_job_warn_of_a_literal_variable_and_of_directives(api, scheduler):
    task = {"command": "#SBATCH --time=5\ntrue", "env": {"PATH": "/opt/bin:$PATH", "PRICE": "$5 or a$b"}}

    plan, submitted = api.post("tasks/?dry_run=true", task), api.submit(**task)

    assert plan["warnings"] == submitted["warnings"] == api.job(submitted["jobs"][0])["warnings"]
    assert codes(plan) == ["literal_variable", "ignored_directives"]
    assert "write ${{ env.PATH }}" in plan["warnings"][0]["message"]


def test_a_clients_warning_reaches_the_task_and_the_job_that_it_concerns(api, scheduler):
    jobs = [{"name": name, "command": "true"} for name in ("a", "b")]

    task = api.submit(jobs=jobs, warnings=[{"code": "private_files", "message": "It holds .env.", "job": 1}])

    assert task["warnings"] == [{"code": "private_files", "message": "b: It holds .env."}]
    assert [codes(job) for job in task["jobs"]] == [[], ["private_files"]]


def test_a_failure_that_the_script_went_on_from_is_named_by_its_line(scheduler):
    command = "#!/bin/bash\necho ${{ params.text }}\npython3 -c 'exit(3)'\nfalse | tee /dev/null"

    job = scheduler.run(command, params={"text": "two\nlines"})

    assert (job["state"], codes(job)) == ("succeeded", ["ignored_failure"])
    assert job["warnings"][0]["message"].startswith(
        """Line 3 of the command, "python3 -c 'exit(3)'", exited with code 3. """
        "An earlier stage of the pipeline in line 4 of the command, 'false | tee /dev/null', exited with code 1. "
    )


def test_with_strict_such_a_failure_ends_the_job_and_publishes_nothing(scheduler):
    job = scheduler.run('echo half >"$JCS_OUTPUT/model"; false | cat\ntrue', strict=True)

    assert (job["state"], job["exit_code"], job["output"], codes(job)) == ("failed", 1, None, [])


def test_files_left_in_the_working_folder_are_named_unless_something_is_returned(api, scheduler):
    api.call("PUT", "secrets/TOKEN/", {"value": "hunter2"}, status=201)
    command = 'echo weights >model.pt; touch "$TOKEN.log"'
    jobs = [{}, {"output": "named"}, {"output_paths": "*.pt"}, {"setup": 'touch "$JCS_OUTPUT/score"'}]

    ended = scheduler.run_task(jobs=[{"command": command, "secrets": ["TOKEN"], **each} for each in jobs])

    assert [codes(job) for job in ended.values()] == [["unsaved_files"], ["unsaved_files"], [], []]
    message = ended["job-1"]["warnings"][0]["message"]
    assert ("'model.pt'" in message, "'*******.log'" in message, "output_paths" in message) == (True, True, True)


def test_a_task_lists_a_sweeps_warning_once(api, scheduler):
    task = api.submit(name="grid", command="false\ntrue", sweep={"n": [1, 2, 3]})

    assert [codes(job) for job in scheduler.finish_task(task).values()] == [["ignored_failure"]] * 3
    (warning,) = api.get("tasks/grid/")["warnings"]
    assert warning["message"].startswith("main.")


def test_an_attempt_that_lacks_its_checkpoint_says_why(api, scheduler):
    command = '[ "$JCS_ATTEMPT" != 1 ] || { touch "$JCS_CHECKPOINT/step"; exit 1; }'
    kept, purged, moved = (scheduler.run(command) for _ in range(3))

    def retried(job):
        api.post(f"tasks/{job['task']}/retry/")
        return [each["message"] for each in scheduler.reach(job, "succeeded")["warnings"]]

    assert retried(kept) == []
    for folder in Path(cluster().workdir, "checkpoints").iterdir():
        if folder.name.split("-")[1] == str(purged["id"]):
            shutil.rmtree(folder)
    assert "since that was gone" in retried(purged)[0]
    scheduler.add_cluster("spare")
    api.call("PATCH", "clusters/local/", {"status": "offline"})
    assert "without the checkpoint of attempt 1, since that could not be had from local" in retried(moved)[0]
