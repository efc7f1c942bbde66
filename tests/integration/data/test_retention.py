"""Deleting versions, collecting content, and how long logs and events are kept."""

import hashlib
import json
import os
from datetime import timedelta

import psycopg
import pytest
from django.db import connection
from django.db.models import F

from events.models import Event
from jcs_common.db.database import lock_key
from jobs.models import AttemptLog
from jobs.steps import tidy
from storage import garbage
from storage.garbage import collect_garbage
from storage.models import Blob, Upload
from tests.integration.data.helpers import THREE_BLOBS, meanwhile, on_disk, push_files
from tests.integration.web.helpers import push, refusal
from tests.support.files import read_tree, write_tree
from tests.support.stores import on_each_store
from tests.support.waiting import eventually

ABC = hashlib.sha256(b"abc").hexdigest()


def collect(scheduler):
    """A tree goes once its copies have."""
    garbage.collect_garbage()
    scheduler.tick()
    garbage.collect_garbage()


def begin_upload(api):
    return api.post("uploads/", {}, status=201)["id"]


def send_abc(api, upload):
    """Whether it had to be sent."""
    is_needed = not api.post(path := f"uploads/{upload}/blobs/{ABC}/")["stored"]
    if is_needed:
        api.call("PUT", path, b"abc")
    return is_needed


def finish_upload(api, upload, name="new", status=201):
    lines = [{"format": 1}, ["file", "file", 3, ABC, [[ABC, 0, 3]]]]
    return api.post(f"packages/{name}/versions/?upload={upload}", "\n".join(map(json.dumps, lines)), status=status)


def test_a_deleted_version_leaves_the_store_and_the_clusters_but_for_what_another_has(scheduler, api, store, tmp_path):
    push_files(api, "data", tmp_path, {"weights": THREE_BLOBS, "notes": "first"})
    scheduler.run("true", inputs={"dataset": "data"})
    push_files(api, "data", tmp_path, {"notes": "second"})
    assert len(store.names()) == 3 + 2 + 2  # The weights; two packs of notes; two layouts.

    api.call("DELETE", "packages/data/versions/1/", status=204)
    collect(scheduler)

    assert (len(store.names()), on_disk()) == (3 + 1 + 1, [])
    assert read_tree(api.pull("data", tmp_path / "back")) == read_tree(tmp_path / "data")
    api.call("DELETE", "packages/data/", status=204)
    collect(scheduler)
    assert (store.names(), Blob.objects.count()) == ([], 0)
    assert api.push("data", tmp_path / "data")["version"] == 3


def test_a_version_cannot_be_deleted_while_an_unfinished_job_needs_it(scheduler, api, dataset):
    task = api.submit(name="reader", command="true", inputs=dataset, hold=True)

    for path in ("packages/data/", "packages/data/versions/1/"):
        code, _, detail = refusal(api, "DELETE", path, status=409)
        assert (code, "reader" in detail) == ("in_use", True)
    api.post(f"tasks/{task['id']}/cancel/")
    api.call("DELETE", "packages/data/versions/1/", status=204)

    assert "data:1 has been deleted" in refusal(api, "POST", f"tasks/{task['id']}/retry/", status=409)[2]
    assert api.job(task["jobs"][0])["inputs"] == {"dataset": "data:1"}


@pytest.mark.parametrize("sweep", [{}, {"sweep": {"n": [1]}}])
def test_nor_an_output_that_a_later_job_will_read(scheduler, api, puppet, sweep):
    first = {"name": "first", "command": 'touch "$JCS_OUTPUT/a"; :', **sweep}
    later = {"command": "true", "inputs": {"x": {"job": "first"}}, "after": "slow"}
    task = api.submit(jobs=[first, {"name": "slow", "command": puppet.command()}, later])
    scheduler.finish(task["jobs"][0])
    scheduler.tick()

    needed = api.job(task["jobs"][-1])["inputs"]["x"]

    assert refusal(api, "DELETE", f"packages/{needed.partition(':')[0]}/", status=409)[0] == "in_use"


def test_collection_spares_what_an_upload_has_sent_or_counts_on(scheduler, api, store, tmp_path):
    first, second = begin_upload(api), begin_upload(api)
    assert send_abc(api, first)
    garbage.collect_garbage()
    finish_upload(api, first, "old")

    assert not send_abc(api, second)
    api.call("DELETE", "packages/old/", status=204)
    garbage.collect_garbage()
    finish_upload(api, second)

    assert (api.pull("new", tmp_path / "back") / "file").read_text() == "abc"


@on_each_store
def test_a_late_deletion_misses_the_same_content_sent_again(api, store, tmp_path, monkeypatch):
    send_abc(api, first := begin_upload(api))
    api.call("DELETE", f"uploads/{first}/", status=204)
    empty = garbage._empty

    def upload_just_before(each):
        if each.name == "tested":
            second = begin_upload(api)
            assert send_abc(api, second)
            finish_upload(api, second)
        empty(each)

    monkeypatch.setattr(garbage, "_empty", upload_just_before)
    garbage.collect_garbage()

    assert (api.pull("new", tmp_path / "back") / "file").read_text() == "abc"
    assert len(store.names()) == 2


@on_each_store
def test_pushes_and_deletions_race_collection_and_lose_nothing(api, store, tmp_path):
    pushed = []

    def keep_collecting():
        while len(pushed) < 15:
            garbage.collect_garbage()

    with meanwhile(keep_collecting):
        try:
            for number in range(15):
                push_files(api, "data", tmp_path, {"rows": str(number % 2)})
                pushed.append((api.pull("data", tmp_path / f"back-{number}") / "rows").read_text())
                api.call("DELETE", "packages/data/", status=204)
        finally:
            pushed += [None] * (15 - len(pushed))

    assert pushed == [str(number % 2) for number in range(15)]


@on_each_store
def test_an_upload_that_was_left_expires(api, store):
    send_abc(api, upload := begin_upload(api))
    Upload.objects.update(used_at=F("used_at") - timedelta(days=3))

    garbage.collect_garbage()

    assert store.names() == []
    assert finish_upload(api, upload, status=404)["errors"][0]["code"] == "unknown_upload"


@pytest.mark.parametrize("days", [180, None])
@on_each_store
def test_old_logs_and_events_go_and_the_job_stays(scheduler, api, store, settings, days):
    settings.JCS_KEEP_LOGS_SECONDS = settings.JCS_KEEP_EVENTS_SECONDS = days and days * 86400
    old = scheduler.run("echo old")
    Event.objects.update(timestamp=F("timestamp") - timedelta(days=181))
    AttemptLog.objects.update(created_at=F("created_at") - timedelta(days=181))
    new = scheduler.run("echo new")

    tidy.tidy()

    assert (api.job(old)["state"], api.log(new), api.states(new)[-1]) == ("succeeded", "new\n", "succeeded")
    if days:
        assert (api.states(old), len(store.names())) == ([], 1)
        assert "has expired" in api.log(old)
    else:
        assert (api.states(old), api.log(old)) == (api.states(new), "old\n")


def test_a_store_leaves_alone_what_else_its_folder_holds(api, tmp_path):
    others = write_tree(tmp_path / "shared", {"incoming/scan.csv": "1", "jcs-incoming/notes": "2", "projects/a": "3"})
    draft = write_tree(others, {"jcs-incoming/0123456789abcdef": ""}) / "jcs-incoming/0123456789abcdef"
    for path in others.rglob("*"):
        os.utime(path, (0, 0))
    before = read_tree(others)
    api.apply({"kind": "Store", "name": "shared", "url": str(others)})

    garbage.collect_garbage()

    assert before.keys() - read_tree(others).keys() == {str(draft.relative_to(others))}


def test_content_is_not_collected_while_a_backup_runs(api):
    push(api, "old", b"needed by the dump")
    api.call("DELETE", "packages/old/", status=204)

    with psycopg.connect(**connection.get_connection_params()) as backup:
        backup.execute("SELECT pg_advisory_lock(%s)", [lock_key("backup")])
        collect_garbage()
        assert Blob.objects.filter(is_garbage=False).exists()

    eventually(lambda: collect_garbage() or not Blob.objects.exists())
