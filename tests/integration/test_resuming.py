import os
import shutil
from datetime import timedelta
from pathlib import Path

from django.db.models import F

from jobs.models import Attempt, Job, Task
from jobs.steps import launch, place, tidy
from storage.garbage import collect_garbage
from tests.integration.harness import cluster, restore_any, save_any
from tests.integration.web.helpers import refusal

# Each run adds its mark through an absolute link, and prints all the marks.
TRAIN = """cd "$JCS_CHECKPOINT"; [ -L last ] || ln -s "$PWD/marks" last
printf %s ${{ params.mark }} >>last; cat marks"""


def resumed(api, task="train", **changes):
    return api.post(f"tasks/{task}/rerun/", {"resume": True, "set": changes}, status=201)


def logs(scheduler, task):
    return [scheduler.api.log(job) for job in scheduler.finish_task(task).values()]


def folder_of(job):
    folders = Path(cluster().workdir, "checkpoints").glob("*")
    return next((each for each in folders if each.name.split("-")[1] == str(job["id"])), None)


def test_each_rerun_goes_on_from_a_copy_of_its_own_on_any_cluster(scheduler, api):
    job = scheduler.run(TRAIN, name="train", params={"mark": "a"})
    (old := folder_of(job) / "old").touch()
    os.utime(old, (1000, 1000))

    first, second = (resumed(api, **{"params.mark": mark}) for mark in "bc")

    assert logs(scheduler, first) + logs(scheduler, second) == ["ab", "ac"]
    assert logs(scheduler, resumed(api, "train@latest")) == ["acc"]
    assert (folder_of(job) / "marks").read_text() == "a"
    assert (folder_of(first["jobs"][0]) / "old").stat().st_mtime == 1000
    assert (job["resumes_from"], api.job(first["jobs"][0])["resumes_from"]) == (None, job["id"])
    scheduler.add_cluster("other")
    assert logs(scheduler, resumed(api, clusters="other")) == ["aa"]


def test_members_resume_by_their_values_and_a_job_without_a_checkpoint_is_named(scheduler, api):
    train = {"name": "train", "command": TRAIN, "sweep": {"mark": ["a", "b"]}}
    scheduler.run_task(name="train", jobs=[train, {"name": "score", "command": "true"}])

    task = resumed(api, **{"sweep.mark": ["b", "c"]})

    assert logs(scheduler, task) == ["bb", "c", ""]
    assert [each["message"] for each in task["warnings"]] == [
        "train.1 starts without a checkpoint. No member of train/train had mark=c.",
        "score starts without a checkpoint. train/score left nothing in $JCS_CHECKPOINT.",
    ]


def test_members_of_a_list_resume_only_from_their_own_setting(scheduler, api):
    settings = [{"mark": "a"}, {"mark": "b"}, {}]
    scheduler.run_task(name="train", command=TRAIN, params={"mark": "z"}, sweep=settings)

    assert logs(scheduler, resumed(api, sweep=[{}, {"mark": "a"}, {"mark": "c"}])) == ["zz", "aa", "c"]


def test_a_retry_of_the_original_waits_until_its_checkpoint_has_been_saved(scheduler, api):
    job = scheduler.run(f"{TRAIN}; false", name="train", params={"mark": "a"})
    task = resumed(api, **{"params.mark": "b"})
    api.post("tasks/train/retry/")

    place.place()
    restore_any(cluster())
    launch.launch(cluster())

    assert [api.job(each)["state"] for each in (job, task["jobs"][0])] == ["staging", "staging"]
    assert (logs(scheduler, task), api.log(scheduler.finish(job))) == (["ab"], "aa")


def test_a_job_whose_checkpoint_has_vanished_never_starts_without_it(scheduler, api, tmp_path):
    folder = folder_of(scheduler.run(TRAIN, name="train", params={"mark": "a"}))
    shutil.move(folder, tmp_path / "away")
    task = resumed(api)

    job = scheduler.finish(task["jobs"][0])

    assert (job["state"], job["timestamps"]["started"]) == ("failed", None)
    assert "The checkpoint of train/main cannot be had from local. It has been removed" in job["message"]
    shutil.move(tmp_path / "away", folder)
    api.post(f"tasks/{task['id']}/retry/")
    assert logs(scheduler, task) == ["aa"]


def test_a_copy_that_keeps_failing_stops_its_job_with_the_cause(scheduler, api, settings):
    settings.JCS_FAULT_RETRIES = 0
    scheduler.run(TRAIN, name="train", params={"mark": "a"})
    (incoming := Path(cluster().workdir, "incoming")).rmdir()
    incoming.touch()

    job = scheduler.finish(resumed(api)["jobs"][0])

    assert (job["state"], folder_of(job)) == ("failed", None)
    assert all(words in job["message"] for words in ("Could not copy its checkpoint to local", "Not a directory"))


def test_a_checkpoint_and_its_task_outlast_their_time_only_while_a_rerun_waits_for_it(scheduler, api, settings):
    settings.JCS_KEEP_TASKS_SECONDS = 1
    job = scheduler.run(TRAIN, name="train", params={"mark": "a"})
    scheduler.tick()
    tidy.tidy_cluster(cluster())
    task = resumed(api)
    for model, field in ((Job, "ended_at"), (Attempt, "ended_at"), (Task, "finished_at")):
        model.objects.update(**{field: F(field) - timedelta(days=30)})

    tidy.tidy_cluster(cluster())
    tidy.tidy()

    assert "was kept for only 3d" in refusal(api, "POST", "tasks/train/rerun/", {"resume": True}, 409)[2]
    save_any(cluster())
    tidy.tidy_cluster(cluster())
    tidy.tidy()
    collect_garbage()
    assert (folder_of(job), Task.objects.get().pk) == (None, task["id"])
    assert logs(scheduler, task) == ["aa"]
