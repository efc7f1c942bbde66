"""Inputs to a cluster, and outputs back."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from django.db import connection

from clusters.shells.local import LocalShell
from clusters.workdir import REMOVE_FUNCTION
from jobs.steps import place
from storage import transfers
from storage.models import Store, Version
from tests.integration.harness import cluster
from tests.support.files import awkward_tree, read_tree, write_tree
from tests.support.waiting import eventually


@pytest.fixture
def dataset(api, tmp_path):
    api.push("data", write_tree(tmp_path / "data", {"rows": "1,2\n"}))
    return {"dataset": "data"}


def copies_on_disk():
    return list(Path(cluster().workdir, "copies").iterdir())


def test_awkward_files_survive_the_trip_through_a_job(scheduler, api, tmp_path):
    api.push("tree", awkward_tree(tmp_path / "tree"))

    job = scheduler.run('bin/run.sh && cp -a . "$JCS_OUTPUT"', inputs={"code": "tree"})

    assert read_tree(api.pull(job["output"], tmp_path / "back")) == read_tree(tmp_path / "tree")


def test_many_jobs_share_one_read_only_copy(scheduler, api, dataset, monkeypatch):
    stage, staged = transfers.stage, []
    monkeypatch.setattr(transfers, "stage", lambda *arguments: staged.append(stage(*arguments)))

    jobs = scheduler.run_task(jobs=[{"command": 'stat -c %A "$SCH_DATA_IN/rows"', "inputs": dataset}] * 10)

    assert {api.log(job) for job in jobs.values()} == {"-r--r--r--\n"}
    assert (len(staged), len(copies_on_disk())) == (1, 1)


def test_a_job_that_changes_its_code_changes_no_other_jobs(scheduler, api, dataset):
    logs = [api.log(scheduler.run("cat rows; echo changed >rows", inputs={"code": "data"})) for _ in range(2)]

    assert logs == ["1,2\n"] * 2


def test_a_bare_name_means_the_newest_version_at_submit_time(scheduler, api, dataset, tmp_path):
    job = api.start('cat "$SCH_DATA_IN/rows"', inputs=dataset)

    api.push("data", write_tree(tmp_path / "newer", {"rows": "3,4\n"}))

    assert api.log(scheduler.finish(job)) == "1,2\n"


def test_a_copy_that_was_purged_from_the_cluster_is_made_again(scheduler, api, dataset):
    scheduler.run("true", inputs=dataset)
    LocalShell().run(f"{REMOVE_FUNCTION}remove {copies_on_disk()[0]}")

    job = scheduler.run('cat "$SCH_DATA_IN/rows"', inputs=dataset)

    assert (job["state"], api.log(job)) == ("succeeded", "1,2\n")


def test_damaged_content_never_becomes_a_copy(scheduler, dataset, settings):
    settings.JCS_FAULT_RETRIES = 0
    content = next(path for path in Path(Store.objects.get().url).rglob("*/*/*/*") if path.read_text() == "1,2\n")
    content.write_text("9,9\n")

    job = scheduler.run("true", inputs=dataset)

    assert (job["state"], job["reason"]) == ("failed", "staging_failed")
    assert "rows: FAILED" in job["message"]
    assert copies_on_disk() == list(Path(cluster().workdir, "incoming").iterdir()) == []


def test_a_store_that_is_down_delays_staging_and_returning_and_loses_nothing(scheduler, api, dataset, tmp_path):
    root = Path(Store.objects.get().url)
    reader, writer = api.start("true", inputs=dataset), api.start('echo 42 >"$JCS_OUTPUT/answer"')
    shutil.move(root, tmp_path / "unmounted")

    scheduler.until(lambda: {api.job(job)["reason"] for job in (reader, writer)} == {"store_unavailable"})
    for _ in range(5):
        scheduler.tick()
    assert [api.job(job)["state"] for job in (reader, writer)] == ["staging", "returning"]
    shutil.move(tmp_path / "unmounted", root)

    assert scheduler.finish(reader)["state"] == "succeeded"
    assert (api.pull(scheduler.finish(writer)["output"], tmp_path / "back") / "answer").read_text() == "42\n"


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("ln -s /etc/passwd leak", "'leak'"),
        ("ln -s ../../.. up", "'up'"),
        ("mkfifo pipe", "'pipe'"),
        ('cd / && rmdir "$JCS_OUTPUT" && ln -s /etc "$JCS_OUTPUT"', "replaced"),
    ],
)
def test_an_output_that_reaches_outside_its_folder_is_refused_by_name(scheduler, command, named):
    job = scheduler.run(f'cd "$JCS_OUTPUT" && {command}')

    assert (job["state"], job["reason"]) == ("failed", "bad_output")
    assert named in job["message"]
    assert not Version.objects.exists()


def test_what_a_failed_job_wrote_stays_on_the_cluster_for_a_while(scheduler, api):
    job = scheduler.run('echo 1 >"$JCS_OUTPUT/partial"; printf "$JCS_OUTPUT"; exit 1')

    scheduler.run("true")

    assert Path(api.log(job), "partial").exists()


def test_content_cut_short_in_the_store_is_mended_by_uploading_it_again(api, dataset, tmp_path):
    content = next(path for path in Path(Store.objects.get().url).rglob("*/*/*/*") if path.read_text() == "1,2\n")
    content.write_text("1")

    api.push("data", tmp_path / "data", status=200)

    assert content.read_text() == "1,2\n"


def test_a_workdir_cannot_change_under_a_placement_in_progress(scheduler, api, dataset, tmp_path, monkeypatch):
    api.start("true", inputs=dataset)
    plan = place.plan

    def move():
        try:
            return api.call("PATCH", "clusters/local/", {"workdir": str(tmp_path / "new")}, status=409)
        finally:
            connection.close()

    def plan_while_the_cluster_is_edited(*arguments):
        rival.append(pool.submit(move))
        eventually(lambda: rival[0].done() or is_anyone_waiting_for_a_lock())
        return plan(*arguments)

    monkeypatch.setattr(place, "plan", plan_while_the_cluster_is_edited)
    with ThreadPoolExecutor(1) as pool:
        rival = []
        place.place()

    assert rival[0].result()["errors"][0]["code"] == "in_use"


def is_anyone_waiting_for_a_lock():
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM pg_locks WHERE NOT granted")
        return cursor.fetchone()[0]
