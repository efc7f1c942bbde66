from pathlib import Path

from jobs.models import Attempt
from tests.integration.harness import cluster
from tests.support.files import write_tree


def test_a_job_passes_through_every_state_and_returns_its_output(scheduler, api, tmp_path):
    job = scheduler.run('echo hello; echo 42 >"$JCS_OUTPUT/answer"', output="result")

    assert (job["state"], job["exit_code"], job["cluster"], job["output"]) == ("succeeded", 0, "local", "result:1")
    assert api.states(job) == ["queued", "staging", "submitting", "running", "returning", "succeeded"]
    assert api.log(job) == "hello\n"
    assert (api.pull("result:1", tmp_path / "pulled") / "answer").read_text() == "42\n"
    times = list(job["timestamps"].values())
    assert times == sorted(times)


def test_a_failing_command_keeps_its_code_and_log_and_publishes_nothing(scheduler, api):
    job = scheduler.run('echo boom >&2; touch "$JCS_OUTPUT/half"; exit 7', output="result")

    assert (job["state"], job["reason"], job["exit_code"], job["output"]) == ("failed", "exit_code", 7, None)
    assert api.log(job) == "boom\n"
    assert api.get("packages/")["results"] == []


def test_files_written_without_an_output_name_are_still_returned(scheduler):
    assert scheduler.run('touch "$JCS_OUTPUT/file"', name="wrote")["output"] == "wrote-output:1"
    assert scheduler.run("true")["output"] is None


def test_a_job_sees_the_contracts_variables(scheduler, api, tmp_path):
    api.push("code", write_tree(tmp_path / "code", {"main.sh": "env -0; printf 'CWD=%s' \"$PWD\""}))
    api.push("digits", write_tree(tmp_path / "data", {"rows": "1"}))

    job = scheduler.run("sh main.sh", inputs={"code": "code", "dataset": "digits"}, env={"SEED": "007"})

    seen = dict(pair.split("=", 1) for pair in api.log(job).split("\0"))
    assert (seen["JCS_TASK_ID"], seen["JCS_JOB_ID"]) == (str(job["task"]), str(job["id"]))
    assert (seen["JCS_ATTEMPT"], seen["JCS_CLUSTER"], seen["SEED"]) == ("1", "local", "007")
    assert seen["JCS_INPUT_CODE"] == seen["CWD"]
    assert seen["SCH_DATA_OUT"] == seen["JCS_OUTPUT"]
    assert seen["SCH_DATA_IN"] == seen["JCS_INPUT_DATASET"]
    assert Path(seen["SCH_DATA_IN"], "rows").read_text() == "1"
    assert seen["CUDA_VISIBLE_DEVICES"] == ""


def test_the_clusters_setup_runs_before_the_jobs(scheduler, api):
    scheduler.add_cluster("local", setup="order=cluster")

    assert api.log(scheduler.run('echo "$order"', setup='order="$order job"')) == "cluster job\n"


def test_a_failing_setup_fails_the_job_and_says_so(scheduler):
    job = scheduler.run("true", setup="false")

    assert (job["state"], job["reason"]) == ("failed", "exit_code")
    assert "setup" in job["message"]


def test_per_cluster_fields_apply_only_on_their_cluster(scheduler, api):
    scheduler.add_cluster("other")
    fields = {"params": {"a": 1}, "per_cluster": {"other": {"params": {"b": 2}, "command": "echo other"}}}

    assert api.log(scheduler.run("echo plain", **fields)) == "plain --a=1\n"
    api.call("PATCH", "clusters/local/", {"status": "draining"})
    assert api.log(scheduler.run("echo plain", **fields)) == "other --a=1 --b=2\n"


def test_nothing_of_a_succeeded_job_is_left_on_the_cluster(scheduler, settings):
    settings.JCS_KEEP_CHECKPOINTS_SECONDS = 0
    scheduler.run('touch "$JCS_CHECKPOINT/state" "$JCS_OUTPUT/file" scratch')

    scheduler.until(lambda: Attempt.objects.get().phase == "closed")

    assert [list(Path(cluster().workdir, name).iterdir()) for name in ("attempts", "checkpoints")] == [[], []]


def test_a_held_task_starts_only_when_released(scheduler, api):
    job = api.start("true", hold=True)
    scheduler.run("true")
    assert (api.job(job)["state"], api.job(job)["attempts"]) == ("held", [])

    api.post(f"tasks/{job['task']}/release/")

    assert scheduler.finish(job)["state"] == "succeeded"
