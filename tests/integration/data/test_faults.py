"""What goes wrong with data, on each kind of store."""

import hashlib
import os
import tarfile
from functools import partial
from pathlib import Path

import pytest

from clusters.errors import OutcomeUnknown
from jcs_common.formats.packing import BLOB_SIZE, Background
from jobs.steps import place as placing
from jobs.steps import stage
from storage import garbage, uploads
from storage.models import Version
from storage.transfers import resuming, staging
from storage.transfers.meter import Meter
from tests.integration.data.helpers import THREE_BLOBS, held, object_holding, on_disk, push_files, version
from tests.integration.harness import cluster, stage_any
from tests.integration.web.helpers import at_once, refusal, tar
from tests.support.files import awkward_tree, read_tree, write_tree
from tests.support.stores import on_each_route, on_each_store

pytestmark = pytest.mark.usefixtures("store")
SUM_OF_INPUT = 'cat "$SCH_DATA_IN"/* | sha256sum'


def sum_of(content):
    return f"{hashlib.sha256(content).hexdigest()}  -\n"


def test_awkward_files_survive_the_trip_through_a_job(scheduler, api, store, tmp_path):
    tree = awkward_tree(tmp_path / "tree")
    (tree / os.fsdecode(b"not-utf8-\xff\r")).write_text("x")
    api.push("tree", tree)

    job = scheduler.run('bin/run.sh && cp -a . "$JCS_OUTPUT" && echo new >"$JCS_OUTPUT/new"', inputs={"code": "tree"})

    assert read_tree(api.pull(job["output"], tmp_path / "back")) == read_tree(tree) | {"new": (b"new\n", False)}
    assert [copy["direct"] for copy in version(api, "tree")["copies"]] == [store.is_direct]


def test_many_jobs_and_workers_at_once_make_one_read_only_copy(scheduler, api, dataset, monkeypatch):
    send, sent = staging._send_batches, []
    monkeypatch.setattr(staging, "_send_batches", lambda *arguments: sent.append(send(*arguments)))
    task = api.submit(jobs=[{"command": 'stat -c %A "$SCH_DATA_IN/rows"', "inputs": dataset}] * 10)
    placing.place()

    at_once([lambda: stage.stage(cluster())] * 4)

    assert {api.log(job) for job in scheduler.finish_task(task).values()} == {"-r--r--r--\n"}
    assert (len(sent), len(on_disk())) == (1, 1)


def test_no_job_sees_a_copy_before_it_is_whole(scheduler, api, store, tmp_path):
    push_files(api, "data", tmp_path, {"weights": THREE_BLOBS})
    job = api.start(SUM_OF_INPUT, inputs={"dataset": "data"})
    placing.place()

    with held(store, BLOB_SIZE, stage_any):
        scheduler.tick()
        assert (api.job(job)["state"], len(on_disk()), len(on_disk("incoming"))) == ("staging", 0, 1)

    assert api.log(scheduler.finish(job)) == sum_of(THREE_BLOBS)
    assert on_disk("incoming") == []


def test_a_transfer_that_dies_goes_on_from_its_last_verified_batch(scheduler, api, store, tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "BATCH_SIZE", BLOB_SIZE)
    parts = [THREE_BLOBS[start : start + BLOB_SIZE] for start in range(0, len(THREE_BLOBS), BLOB_SIZE)]
    push_files(api, "data", tmp_path, {str(number): part for number, part in enumerate(parts)})
    *first, last = sorted((object_holding(store, part), part) for part in parts)  # As they travel.
    store.delete(last[0])
    job = api.start(SUM_OF_INPUT, inputs={"dataset": "data"})
    scheduler.tick()
    assert "has lost" in api.job(job)["message"]
    assert on_disk() == []

    store.write(*last)
    for name, _ in first:
        store.delete(name)

    assert api.log(scheduler.finish(job)) == sum_of(THREE_BLOBS)
    assert on_disk("incoming") == []


@on_each_route
def test_one_large_file_goes_on_from_where_its_copy_died(scheduler, api, store, tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "BATCH_SIZE", BLOB_SIZE)
    (write_tree(tmp_path / "data", {"deep/it's large": THREE_BLOBS}) / "deep/it's large").chmod(0o755)
    api.push("data", tmp_path / "data")
    first, last = (object_holding(store, part) for part in (THREE_BLOBS[:BLOB_SIZE], THREE_BLOBS[-BLOB_SIZE:]))
    store.delete(last)
    job = api.start('cd "$SCH_DATA_IN/deep"; cat * | sha256sum; stat -c %A *', inputs={"dataset": "data"})
    scheduler.tick()
    assert "has lost" in api.job(job)["message"]

    store.write(last, THREE_BLOBS[-BLOB_SIZE:])
    store.delete(first)

    assert api.log(scheduler.finish(job)) == f"{sum_of(THREE_BLOBS)}-r-xr-xr-x\n"
    assert on_disk("incoming") == []


@on_each_route
def test_a_large_file_that_arrived_damaged_is_started_over(scheduler, api, store, tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "BATCH_SIZE", BLOB_SIZE)
    push_files(api, "data", tmp_path, {"weights": THREE_BLOBS})
    store.write(first := object_holding(store, THREE_BLOBS[:BLOB_SIZE]), bytes(BLOB_SIZE))
    job = api.start(SUM_OF_INPUT, inputs={"dataset": "data"})
    scheduler.tick()
    assert "weights: FAILED" in api.job(job)["message"]

    store.write(first, THREE_BLOBS[:BLOB_SIZE])

    assert api.log(scheduler.finish(job)) == sum_of(THREE_BLOBS)


@on_each_route
def test_one_large_file_goes_on_from_where_its_return_died(scheduler, api, store, tmp_path, monkeypatch):
    monkeypatch.setattr(resuming, "LARGE_FILE", BLOB_SIZE)
    made = write_tree(tmp_path / "made", {"step 9/weights": THREE_BLOBS + b"!", "other/step 9/weights": "small"})
    advance, tries = Meter.advance, {}

    def dying_once(meter, size):
        tries[meter] = tries.get(meter, 0) + size
        if len(tries) == 1 and tries[meter] >= 3 * BLOB_SIZE:
            raise OutcomeUnknown("The connection was lost.")
        advance(meter, size)

    monkeypatch.setattr(Meter, "advance", dying_once)
    monkeypatch.setattr(uploads, "Background", partial(Background, 1))  # So the first blob is stored by then.

    job = scheduler.run(f'cp -R {made}/. "$JCS_OUTPUT"')

    assert read_tree(api.pull(job["output"], tmp_path / "back")) == read_tree(made)
    _, second = tries.values()
    assert second < 3 * BLOB_SIZE


@on_each_route
def test_damaged_content_never_becomes_a_copy(scheduler, store, dataset, settings):
    settings.JCS_FAULT_RETRIES = 0
    store.write(object_holding(store, b"1,2\n"), b"9,9\n")

    job = scheduler.run("true", inputs=dataset)

    assert (job["state"], job["reason"]) == ("failed", "staging_failed")
    assert "rows: FAILED" in job["message"]
    assert on_disk() == on_disk("incoming") == []


@on_each_store
def test_content_cut_short_in_the_store_is_mended_by_uploading_it_again(api, store, dataset, tmp_path):
    store.write(name := object_holding(store, b"1,2\n"), b"1")

    api.push("data", tmp_path / "data", status=200)

    assert store.read(name) == b"1,2\n"


@pytest.mark.clusters
@pytest.mark.parametrize("fills", ["before", "meanwhile"])
@on_each_route
def test_a_full_disk_is_named_and_leaves_no_half_copy(scheduler, api, store, small_disk, tmp_path, settings, fills):
    settings.JCS_FAULT_RETRIES = 0
    scheduler.add_cluster("small", workdir=str(small_disk / "jcs"), direct_transfers=store.is_direct)
    push_files(api, "data", tmp_path, {"weights": THREE_BLOBS})
    job = api.start(SUM_OF_INPUT, inputs={"dataset": "data"}, clusters="small")
    if fills == "meanwhile":
        placing.place()
        with held(store, BLOB_SIZE // 2, stage_any, "small"):
            (small_disk / "filler").write_bytes(bytes(2 * BLOB_SIZE))
        assert "No space left" in api.job(job)["message"]
    else:
        (small_disk / "filler").write_bytes(bytes(2 * BLOB_SIZE))

    job = scheduler.finish(job)

    assert (job["state"], job["reason"]) == ("failed", "staging_failed")
    assert "No space left" in job["message"]
    assert on_disk("copies", "small") == on_disk("incoming", "small") == []
    (small_disk / "filler").unlink()
    api.post(f"tasks/{job['task']}/retry/")
    assert api.log(scheduler.finish(job)) == sum_of(THREE_BLOBS)


@on_each_route
def test_a_store_that_is_down_delays_staging_and_returning_and_loses_nothing(scheduler, api, store, dataset, tmp_path):
    reader, writer = api.start("true", inputs=dataset), api.start('echo 42 >"$JCS_OUTPUT/answer"')
    store.go_down()

    scheduler.until(lambda: {api.job(job)["reason"] for job in (reader, writer)} == {"store_unavailable"})
    for _ in range(stage.TRIES):
        scheduler.tick()
    assert [api.job(job)["state"] for job in (reader, writer)] == ["staging", "returning"]
    assert [path.read_text() for path in Path(cluster().workdir).glob("attempts/*/output/answer")] == ["42\n"]
    store.come_back()

    assert scheduler.finish(reader)["state"] == "succeeded"
    assert (api.pull(scheduler.finish(writer)["output"], tmp_path / "back") / "answer").read_text() == "42\n"


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("mkfifo pipe", "'pipe'"),
        ("mkfifo pipe && ln -s ../work work", "'pipe'"),
        ('cd / && rmdir "$JCS_OUTPUT" && touch "$JCS_OUTPUT"', "replaced"),
    ],
)
@on_each_route
def test_an_output_that_no_package_can_hold_is_refused_by_name(scheduler, command, named):
    job = scheduler.run(f'cd "$JCS_OUTPUT" && {command}')

    assert (job["state"], job["reason"]) == ("failed", "bad_output")
    assert named in job["message"]
    assert not Version.objects.exists()


@on_each_store
def test_an_archive_that_reaches_outside_its_folder_is_refused_by_name(api, store):
    entries = {
        "../up": b"x",
        "/absolute": b"x",
        "device": {"type": tarfile.CHRTYPE},
        "link": {"type": tarfile.SYMTYPE, "linkname": "../outside"},
    }
    for name, member in entries.items():
        code, _, detail = refusal(api, "POST", "packages/bad/versions/", tar({"fine": THREE_BLOBS, name: member}))
        assert (code, repr(name) in detail) == ("bad_entry", True)

    garbage.collect_garbage()
    assert (Version.objects.count(), store.names()) == (0, [])


@on_each_store
def test_a_file_of_many_parts_has_its_own_sha256(api, tmp_path):
    push_files(api, "data", tmp_path, {"weights": THREE_BLOBS})

    layout = b"".join(api.http.get("/api/v1/packages/data/versions/1/layout/").streaming_content)

    assert f'["weights","file",{len(THREE_BLOBS)},"{hashlib.sha256(THREE_BLOBS).hexdigest()}"' in layout.decode()


@pytest.mark.clusters
@pytest.mark.parametrize("place", ["folder", "s3-by-worker"], indirect=True)
@pytest.mark.thorough
def test_more_than_a_page_of_objects_is_read_and_collected(api, store, tmp_path, monkeypatch):
    monkeypatch.setattr("jcs_common.formats.packing._FILES_PER_BLOB", 1)
    push_files(api, "data", tmp_path, {str(number): str(number) for number in range(1001)})
    assert len(store.names()) == 1002  # With the layout.

    assert read_tree(api.pull("data", tmp_path / "back")) == read_tree(tmp_path / "data")
    api.call("DELETE", "packages/data/", status=204)
    garbage.collect_garbage()

    assert store.names() == []


def test_a_job_that_makes_a_damaged_version_again_mends_it(scheduler, api, store, tmp_path):
    push_files(api, "data", tmp_path, {"a": "1"})
    upload = api.post("uploads/", {"package": "data"}, status=201)["id"]
    digest = hashlib.sha256(b"2").hexdigest()
    api.call("PUT", f"uploads/{upload}/blobs/{digest}/", b"2")
    lines = f'{{"format":1,"keep":[[0,1]]}}\n["b","file",1,"{digest}",[["{digest}",0,1]]]'
    api.post(f"packages/data/versions/?upload={upload}", lines, status=201)
    store.delete(object_holding(store, b"1"))

    job = scheduler.run('cd "$JCS_OUTPUT"; printf 1 >a; printf 2 >b')

    for name in (job["output"], "data:2"):
        assert read_tree(api.pull(name, tmp_path / name)) == {"a": (b"1", False), "b": (b"2", False)}
