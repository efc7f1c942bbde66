"""Transfers in flight: they show how far they are, can be stopped, and hold nothing else up."""

import pytest

from jobs.steps import launch, poll
from jobs.steps import place as placing
from storage import garbage
from tests.integration.data.helpers import THREE_BLOBS, held, on_disk, push_files, version
from tests.integration.harness import cluster, collect_any, skip_waits, stage_any
from tests.support.stores import on_each_route
from tests.support.waiting import eventually

LARGE = THREE_BLOBS + THREE_BLOBS[::-1]
MOST = len(LARGE) * 3 // 4  # More than the blobs that travel at once.


@pytest.fixture
def staging_job(api, store, tmp_path):
    push_files(api, "large", tmp_path, {"weights": LARGE})
    job = api.start("true", inputs={"dataset": "large"})
    placing.place()
    return job


@pytest.fixture
def returning_job(api, store, tmp_path):
    (tmp_path / "weights").write_bytes(LARGE)
    job = api.start(f'cp {tmp_path}/weights "$JCS_OUTPUT"', output="model")
    placing.place()
    launch.launch(cluster())
    eventually(lambda: skip_waits() or poll.poll(cluster()) or api.job(job)["state"] == "returning")
    return job


def transfer_under_way(api, job):
    (found,) = eventually(lambda: [each for each in api.job(job)["transfers"] if each["bytes_done"]])
    assert found["bytes_done"] < found["bytes_total"] == len(LARGE)
    return found["package"], found["direction"], found["direct"]


@on_each_route
def test_staging_shows_its_bytes_and_ends_with_a_cancel(scheduler, api, store, staging_job):

    with held(store, MOST, stage_any) as running:
        assert transfer_under_way(api, staging_job) == ("large:1", "in", store.is_direct)
        assert api.post(f"jobs/{staging_job['id']}/cancel/")["state"] == "cancelled"
        eventually(running.done)

    scheduler.until(lambda: not on_disk("incoming"))
    assert (on_disk(), version(api, "large")["copies"]) == ([], [])


@on_each_route
def test_a_cancel_leaves_the_transfer_to_a_job_that_still_needs_it(scheduler, api, store, staging_job):
    other = api.start("true", inputs={"dataset": "large"})
    placing.place()

    with held(store, MOST, stage_any):
        transfer_under_way(api, other)
        api.post(f"jobs/{staging_job['id']}/cancel/")

    assert version(api, "large")["clusters"] == ["local"]
    assert scheduler.finish(other)["state"] == "succeeded"


@on_each_route
def test_other_jobs_start_and_stop_beside_a_transfer(scheduler, api, store, staging_job, puppet):

    with held(store, MOST, stage_any):
        transfer_under_way(api, staging_job)
        other = scheduler.reach(api.start(puppet.command(), store="default"), "running")
        api.post(f"jobs/{other['id']}/cancel/")
        states = scheduler.finish(other)["state"], api.job(staging_job)["state"]

    assert states == ("cancelled", "staging")


@on_each_route
def test_returning_shows_its_bytes_and_outlasts_a_plain_cancel(scheduler, api, store, returning_job):

    with held(store, MOST, collect_any):
        assert transfer_under_way(api, returning_job) == ("model", "out", store.is_direct)
        assert api.post(f"jobs/{returning_job['id']}/cancel/")["state"] == "returning"

    assert scheduler.finish(returning_job)["output"] == "model:1"


@on_each_route
def test_a_forced_cancel_stops_a_return_and_keeps_the_output_for_a_fetch(scheduler, api, store, returning_job):
    path = f"jobs/{returning_job['id']}/"

    with held(store, MOST, collect_any) as running:
        transfer_under_way(api, returning_job)
        assert api.post(f"{path}cancel/?force=true")["state"] == "cancelled"
        eventually(running.done)

    scheduler.until(lambda: api.get(path)["attempts"][0]["partial_output"])
    garbage.collect_garbage()
    assert (api.get("packages/")["results"], store.names()) == ([], [])
    api.post(f"{path}fetch/")
    made = scheduler.until(lambda: api.get(path)["attempts"][0]["partial_output"]["package"])
    assert (made, version(api, made)["size"]) == ("model-partial:1", len(LARGE))
