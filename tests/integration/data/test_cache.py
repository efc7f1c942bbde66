"""The copies on a cluster: limits, eviction, purges, and warming."""

import os
import subprocess
import sys
from datetime import timedelta

import pytest
from django.db.models.functions import Now

from clusters.shells.local import LocalShell
from clusters.workdir import REMOVE_FUNCTION
from jobs.steps import tidy
from storage.models import Copy
from storage.transfers import staging
from tests.integration.data.helpers import on_disk, push_files, version
from tests.integration.harness import cluster
from tests.integration.web.helpers import project_with, refusal
from tests.support.waiting import eventually


@pytest.fixture
def _room_for_two(scheduler, api, tmp_path):
    api.call("PATCH", "clusters/local/", {"cache_size": "25Ki"})
    for name in "abc":
        push_files(api, name, tmp_path, {"file": name * 10240})


def cached(api):
    """Checked against the disk."""
    names = "".join(name for name in "abc" if version(api, name)["clusters"])
    assert sorted((copy / "data/file").read_text()[0] for copy in on_disk()) == list(names)
    return names


def purge(path):
    """As a site would, some time after the copy was made."""
    (copy,) = on_disk()
    eventually(lambda: copy.parent.touch() or copy.parent.stat().st_mtime_ns > (copy / "folders").stat().st_mtime_ns)
    (copy / path).parent.chmod(0o755)
    LocalShell().run(f"{REMOVE_FUNCTION}remove {copy / path}")


@pytest.mark.usefixtures("_room_for_two")
def test_the_least_recently_used_copy_makes_room(scheduler, api):
    for name in "abac":
        scheduler.run("true", inputs={"x": name})

    assert cached(api) == "ac"


@pytest.mark.usefixtures("_room_for_two")
def test_a_copy_in_use_is_spared_and_a_job_waits_for_room(scheduler, api, new_puppet):
    first, second = new_puppet(), new_puppet()
    scheduler.reach(api.start(first.command(), inputs={"x": "a"}), "running")
    scheduler.reach(api.start(second.command(), inputs={"x": "b"}), "running")
    third = api.start("true", inputs={"x": "c"})
    scheduler.tick()

    assert (api.job(third)["state"], cached(api)) == ("queued", "ab")
    assert "cache" in api.get(f"jobs/{third['id']}/explain/")["clusters"][0]["detail"]
    assert refusal(api, "DELETE", "packages/a/versions/1/copies/local/", status=409)[0] == "in_use"
    assert refusal(api, "PUT", "packages/c/versions/1/copies/local/", status=409)[0] == "cache_full"
    second.finish()

    assert (scheduler.finish(third)["state"], cached(api)) == ("succeeded", "ac")


@pytest.mark.usefixtures("_room_for_two")
def test_inputs_that_no_cache_can_hold_are_refused_at_once(api):
    task = {"command": "true", "inputs": {name: name for name in "abc"}}

    assert "cache" in refusal(api, "POST", "tasks/", task)[2]


@pytest.mark.usefixtures("_room_for_two")
def test_a_lowered_limit_is_followed(scheduler, api):
    for name in "ab":
        scheduler.run("true", inputs={"x": name})

    api.call("PATCH", "clusters/local/", {"cache_size": "15Ki"})
    tidy.tidy_cluster(cluster())
    scheduler.tick()

    assert cached(api) == "b"


@pytest.mark.parametrize("path", ["", "data", "data/deep", "data/deep/rows"])
def test_a_copy_that_the_site_purged_is_made_again(scheduler, api, tmp_path, path):
    push_files(api, "data", tmp_path, {"deep/rows": "1,2\n", "other": ""})
    scheduler.run("true", inputs={"dataset": "data"})
    purge(path)

    job = scheduler.run('cat "$SCH_DATA_IN/deep/rows"', inputs={"dataset": "data"})

    assert (job["state"], api.log(job)) == ("succeeded", "1,2\n")


def test_a_purged_copy_stops_counting_though_no_job_asks_for_it(scheduler, api, dataset):
    scheduler.run("true", inputs=dataset)
    purge("data/rows")
    Copy.objects.update(checked_at=Now() - timedelta(days=1))

    tidy.tidy_cluster(cluster())
    scheduler.tick()

    assert (version(api, "data")["clusters"], on_disk()) == ([], [])


def test_a_warmed_cluster_needs_no_store(scheduler, api, store, dataset):
    assert api.call("PUT", "packages/data/versions/1/copies/local/")["copies"][0]["state"] == "wanted"
    scheduler.until(lambda: version(api, "data")["clusters"] == ["local"])
    for name in store.names():
        store.delete(name)

    assert api.log(scheduler.run('cat "$SCH_DATA_IN/rows"', inputs=dataset)) == "1,2\n"


def test_a_copy_can_be_evicted_by_hand(scheduler, api, dataset):
    scheduler.run("true", inputs=dataset)

    api.call("DELETE", "packages/data/versions/1/copies/local/", status=204)
    scheduler.tick()

    assert (version(api, "data")["copies"], on_disk(), on_disk("incoming")) == ([], [], [])
    assert "no copy" in refusal(api, "DELETE", "packages/data/versions/1/copies/local/", status=404)[2]


def test_only_members_warm_and_only_clusters_that_their_queues_have(scheduler, api, dataset):
    viewer, member = project_with(api, "default", ada="viewer", bob="member")
    scheduler.add_cluster("other")
    api.apply({"kind": "Queue", "name": "default", "clusters": "local"})

    viewer.call("PUT", "packages/data/versions/1/copies/local/", status=403)
    member.call("PUT", "packages/data/versions/1/copies/other/", status=403)
    member.call("PUT", "packages/data/versions/1/copies/local/")


def test_an_output_is_a_copy_where_it_was_made(scheduler, api, store, monkeypatch):
    monkeypatch.delattr(staging, "stage")
    made = scheduler.run('echo 42 >"$JCS_OUTPUT/answer"')["output"]
    scheduler.until(lambda: not on_disk("attempts"))

    job = scheduler.run('cat "$SCH_DATA_IN/answer"; stat -c %A "$SCH_DATA_IN/answer"', inputs={"dataset": made})

    assert (version(api, made)["clusters"], api.log(job)) == (["local"], "42\n-r--r--r--\n")


def test_an_output_that_shares_a_file_with_another_folder_is_no_copy(scheduler, api, tmp_path):
    (shared := tmp_path / "shared").write_text("before")

    made = scheduler.run(f'ln {shared} "$JCS_OUTPUT/file"')["output"]
    shared.write_text("after")

    assert os.stat(shared).st_mode & 0o200
    assert api.log(scheduler.run('cat "$SCH_DATA_IN/file"', inputs={"dataset": made})) == "before"


def test_the_outputs_of_a_sweep_are_linked_together_where_they_were_made(scheduler, api, monkeypatch):
    monkeypatch.delattr(staging, "_send_batches")
    sweep = {"name": "each", "command": 'echo ${{ params.n }} >"$JCS_OUTPUT/n"', "sweep": {"n": [1, 2]}}
    reader = {"name": "all", "command": 'cat "$JCS_INPUT_X"/*/n', "inputs": {"x": {"job": "each"}}}

    assert api.log(scheduler.run_task(jobs=[sweep, reader])["all"]) == "1\n2\n"


def test_gathered_outputs_stop_counting_as_present_once_a_part_is_evicted(scheduler, api):
    sweep = {"name": "each", "command": 'echo ${{ params.n }} >"$JCS_OUTPUT/n"', "sweep": {"n": [1, 2]}}
    scheduler.add_cluster("other")
    reader = {"name": "all", "command": "true", "inputs": {"x": {"job": "each"}}, "clusters": "other"}
    jobs = scheduler.run_task(jobs=[sweep | {"clusters": "local"}, reader])
    gathered, part = jobs["all"]["inputs"]["x"], jobs["each.0"]["output"].partition(":")[0]
    assert [each["cluster"] for each in version(api, gathered)["copies"]] == ["local", "other"]

    api.call("DELETE", f"packages/{part}/versions/1/copies/local/", status=204)

    assert [each["cluster"] for each in version(api, gathered)["copies"]] == ["other"]


def test_a_socket_is_left_out_of_an_output_and_of_its_copy(scheduler, api, store):
    bind = "import socket; socket.socket(socket.AF_UNIX).bind('socket')"

    made = scheduler.run(f'cd "$JCS_OUTPUT" && touch file && {sys.executable} -c "{bind}"')["output"]

    assert (version(api, made)["files"], version(api, made)["clusters"]) == (1, ["local"])


def test_removing_a_copy_leaves_the_files_that_it_shares_read_only():
    script = f"""{REMOVE_FUNCTION}
        cd "$(mktemp -d)" && mkdir a b && touch a/file && ln a/file b && chmod -R a-w a b || exit
        remove a; ls; stat -c %A b/file; remove "$PWD"
    """
    user = {"user": "nobody"} if os.geteuid() == 0 else {}  # Modes do not bind root.

    output = subprocess.run(["sh", "-c", script], capture_output=True, text=True, cwd="/", env={}, umask=0o22, **user)

    assert output.stdout.split() == ["b", "-r--r--r--"]
