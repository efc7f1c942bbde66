"""A checkpoint follows its job: on a move, a preemption, a retry, or the loss of its cluster."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from clusters.models import Cluster
from jobs import backlogs
from jobs.models import Attempt, Checkpoint, CheckpointFolder, Job
from jobs.services.operate import write_off
from jobs.states import LIVE, StopIntent
from jobs.steps import place, restore, save, tidy
from jobs.transitions import endings
from jobs.transitions.unit_of_work import attempts_transition
from storage.garbage import collect_garbage
from storage.models import Tree
from storage.sizes import SizeClass
from storage.transfers import snapshots
from tests.integration.console.helpers import act, buttons
from tests.integration.harness import cluster, save_any, skip_waits
from tests.integration.test_outages import out_of_reach, pass_an_hour
from tests.integration.web.helpers import check_refusals, refusal
from tests.support.files import read_tree

# Each attempt prints the trail that it finds, and adds its start. When it is warned, it takes a moment to add its end.
TRAIL = """cd "$JCS_CHECKPOINT"; touch trail; cat trail; printf "$JCS_CLUSTER " >>trail
trap 'sleep 0.2; printf "saved " >>trail; exit {code}' TERM"""
FAILS_ONCE = 'cd "$JCS_CHECKPOINT"; [ $JCS_ATTEMPT = 1 ] || exec cat state; echo kept >state; exit 1'


@pytest.fixture
def start(scheduler, api, puppet):
    """Starts a job on `local`, and then adds the cluster `other`."""

    def start(code=0, **fields):
        job = scheduler.reach(api.start(puppet.command(first=TRAIL.format(code=code)), **fields), "running")
        puppet.await_start()
        scheduler.add_cluster("other")
        return job

    return start


@pytest.fixture
def resumed(scheduler, api, puppet):
    """The trail that a job's attempt finds."""

    def resumed(job, number=2):
        scheduler.until(lambda: puppet.starts == number and api.job(job)["state"] == "running", lambda: api.job(job))
        return api.log(job).split()

    return resumed


def folders():
    return sorted(Path(cluster().workdir, "checkpoints").iterdir())


def move(api, job, name):
    return api.post(f"jobs/{job['id']}/move/", {"cluster": name})


def save_now():
    skip_waits()
    save_any(cluster())


def codes(job):
    return [each["code"] for each in job["warnings"]]


def test_a_job_that_is_moved_there_and_back_goes_on_from_its_newest_checkpoint(scheduler, api, start, resumed):
    job = start()

    move(api, job, "other")
    assert resumed(job) == ["local", "saved"]
    scheduler.until(lambda: not folders())
    assert Job.objects.get().get_requirements().move_to == ""
    move(api, job, "local")

    assert resumed(job, 3) == ["local", "saved", "other", "saved"]
    job = api.job(job)
    assert [(each["reason"], each["exit_code"]) for each in job["attempts"][:2]] == [("moving", 0)] * 2
    assert (job["warnings"], job["checkpoint"]["attempt"], job["checkpoint"]["size"]) == ([], 2, 24)
    assert (api.get("packages/")["results"], Job.objects.values_list("retries_used", "faults_used").get()) == (
        [],
        (0, 0),
    )


def preempt():
    with attempts_transition([Attempt.objects.get().pk], LIVE) as (unit, (attempt,)):
        endings.stop(unit, attempt, StopIntent.PREEMPT, "For another.")


def test_a_preempted_job_goes_on_in_place_and_nothing_is_sent(api, start, resumed):
    job = start(code=3)

    preempt()

    assert resumed(job) == ["local", "saved"]
    assert (api.job(job)["cluster"], api.job(job)["checkpoint"], Tree.objects.count()) == ("local", None, 0)


def test_clusters_that_share_a_workdir_do_not_remove_each_others_folder(scheduler, api, start, resumed):
    job = start()
    shutil.rmtree(workdir := Path(cluster("other").workdir))
    workdir.symlink_to(cluster().workdir)

    move(api, job, "other")
    resumed(job)
    scheduler.until(lambda: len(folders()) == 1)
    api.post(f"jobs/{job['id']}/cancel/")
    scheduler.until(lambda: not Attempt.objects.exclude(phase="closed").exists())
    tidy.tidy_cluster(cluster())

    assert [(each / "trail").read_text() for each in folders()] == ["local saved other saved "]


def test_placement_weighs_a_checkpoint_that_has_never_left_its_cluster(scheduler, api):
    job = scheduler.run('head -c 3000000 /dev/urandom >"$JCS_CHECKPOINT/state"; false')
    api.post(f"jobs/{job['id']}/retry/")

    (checkpoint,) = backlogs.as_waiting([job["id"]])[job["id"]][1].inputs

    assert (checkpoint.size // 100_000, checkpoint.present) == (30, {"local"})


def test_placement_reads_many_checkpoints_with_no_more_queries_than_one(scheduler, api, django_assert_num_queries):
    task = api.submit(command=FAILS_ONCE, sweep={"n": [1, 2, 3]})
    ids = [job["id"] for job in scheduler.finish_task(task).values()]
    api.post(f"tasks/{task['id']}/retry/")
    with CaptureQueriesContext(connection) as for_one:
        backlogs.as_waiting(ids[:1])

    with django_assert_num_queries(len(for_one)):
        backlogs.as_waiting(ids)


def test_periodic_saves_keep_the_last_two_and_stop_with_the_checkpoints_time(scheduler, api, start, settings):
    job = start(checkpoint={"every": "10m"})

    for text in ("a", "bb", "ccc", None):
        if text:
            (folders()[0] / "trail").write_text(text)
        save_now()
    collect_garbage()

    assert (sorted(Tree.objects.values_list("size", flat=True)), api.job(job)["checkpoint"]["size"]) == ([2, 3], 3)
    assert api.post(f"jobs/{job['id']}/checkpoint/package/?previous=true", status=201)["size"] == 2
    api.post(f"jobs/{job['id']}/cancel/")
    scheduler.finish(job)
    settings.JCS_KEEP_FAILED_SECONDS = 0
    tidy.tidy()
    assert api.job(job)["checkpoint"] is None


@contextmanager
def during_each_copy(monkeypatch, action):
    read = snapshots._read_files
    with monkeypatch.context() as patch:
        patch.setattr(snapshots, "_read_files", lambda *given: (read(*given), action()))
        yield


def test_the_last_good_copy_stays_and_two_failures_give_a_warning(api, start, monkeypatch):
    job = start(checkpoint={"every": "10m"})
    save_now()
    good = api.job(job)["checkpoint"]
    (log := folders()[0] / "log").touch()

    with during_each_copy(monkeypatch, lambda: log.write_text(log.read_text() + "x")):
        save_now()
        assert codes(api.job(job)) == []
        save_now()

    job = api.job(job)
    assert (good["size"], job["checkpoint"], codes(job)) == (6, good, ["checkpoint_not_saved"])
    assert "'log' changed while it was being copied" in job["warnings"][0]["message"]


def test_a_lost_job_resumes_from_the_store_and_its_stale_attempt_replaces_nothing(scheduler, api, start, resumed):
    job = start(checkpoint={"every": "10m"}, on_cluster_loss="reschedule")
    save_now()

    with out_of_reach(scheduler):
        (folders()[0] / "trail").write_text("never saved ")
        pass_an_hour()
        assert resumed(job) == ["local"]
    scheduler.until(lambda: not folders())

    assert (codes(api.job(job)), api.job(job)["cluster"]) == ([], "other")
    assert set(Checkpoint.objects.values_list("attempt", "size")) == {(1, 6), (2, 12)}


def test_a_save_that_a_later_attempt_has_overtaken_is_dropped(scheduler, api, monkeypatch):
    job = scheduler.run(FAILS_ONCE)
    api.post(f"jobs/{job['id']}/checkpoint/")

    def overtake():
        api.post(f"jobs/{job['id']}/retry/")
        scheduler.finish(job)

    with during_each_copy(monkeypatch, overtake):
        save_now()

    assert (api.job(job)["state"], api.job(job)["checkpoint"]) == ("succeeded", None)


@pytest.fixture
def _occupied(scheduler, api, new_puppet):
    """A probe makes a missing workdir again, unless a job is using it."""
    scheduler.reach(api.start(new_puppet().command()), "running")


@pytest.mark.usefixtures("_occupied")
def test_a_job_that_is_written_off_before_its_first_save_is_warned(scheduler, api, start, resumed):
    job = start(checkpoint={"every": "10m"})
    Checkpoint.objects.all().delete()
    CheckpointFolder.objects.update(due_at=None)

    with out_of_reach(scheduler):
        write_off(Attempt.objects.get(job=job["id"]), "admin")
        assert (resumed(job), codes(api.job(job))) == ([], ["checkpoint_unavailable"])


@pytest.mark.usefixtures("_occupied")
def test_a_checkpoint_that_is_out_of_reach_is_waited_for_as_a_running_job_would_be(scheduler, api):
    jobs = patient, hasty = [scheduler.run(FAILS_ONCE, on_cluster_loss=each) for each in ("wait", "reschedule")]
    scheduler.add_cluster("other")
    api.call("PATCH", "clusters/local/", {"status": "draining"})

    with out_of_reach(scheduler):
        for job in jobs:
            api.post(f"jobs/{job['id']}/retry/")
        scheduler.tick()
        assert all("other lacks the checkpoint of job" in api.job(job)["message"] for job in jobs)
        pass_an_hour()
        assert (codes(scheduler.finish(hasty)), api.job(patient)["state"]) == (["checkpoint_unavailable"], "queued")

    assert (scheduler.finish(patient)["cluster"], api.log(patient)) == ("other", "kept\n")


def test_a_job_whose_checkpoint_cannot_be_saved_goes_on_where_that_is(scheduler, api, start, resumed, monkeypatch):
    job = start()

    with during_each_copy(monkeypatch, lambda: (folders()[0] / "trail").touch()):
        move(api, job, "other")
        assert resumed(job) == ["local", "saved"]

    assert (api.job(job)["cluster"], codes(api.job(job))) == ("local", ["checkpoint_not_saved"])


def test_a_folder_that_the_site_has_purged_comes_back_from_the_store(scheduler, api):
    job = scheduler.run(FAILS_ONCE)
    api.post(f"jobs/{job['id']}/checkpoint/")
    save_now()
    shutil.rmtree(folders()[0])

    api.post(f"jobs/{job['id']}/retry/")

    assert (codes(scheduler.finish(job)), api.log(job)) == ([], "kept\n")


def test_a_checkpoint_that_is_only_on_its_cluster_is_fetched_as_a_package(scheduler, api, tmp_path):
    job = scheduler.run(FAILS_ONCE, output="model")
    path = f"jobs/{job['id']}/checkpoint/"
    assert refusal(api, "POST", f"{path}package/", b"", 409)[0] == "no_checkpoint"

    assert api.post(path) == {"saving": True, "message": None}
    scheduler.until(lambda: not api.get(path)["saving"])

    assert api.post(f"{path}package/", status=201)["reference"] == "model-checkpoint:1"
    assert read_tree(api.pull("model-checkpoint", tmp_path / "back")) == {"state": (b"kept\n", False)}


def test_a_move_that_could_not_succeed_is_refused_and_the_job_runs_on(scheduler, api, start, puppet):
    for name, fields in {"small": {"capacity": {"cpu": 1}}, "closed": {}, "foreign": {}}.items():
        scheduler.add_cluster(name, **fields, status="draining" if name == "closed" else "online")
    job = start(resources={"cpu": 2}, clusters=["local", "small", "closed"])
    path = f"jobs/{job['id']}/move/"

    refused = [
        ({"cluster": "small"}, "cannot_fit", "cluster", "small has"),
        ({"cluster": "closed"}, "cannot_fit", "cluster", "closed is draining"),
        ({"cluster": "foreign"}, "cannot_fit", "cluster", "foreign is not among the job's clusters"),
        ({"cluster": "local"}, "already_there", "cluster", "already on local"),
    ]
    check_refusals(api, path, refused, 409)
    assert refusal(api, "POST", path, {"cluster": "smal"})[0] == "unknown_cluster"
    scheduler.tick()
    assert (api.job(job)["state"], puppet.is_running) == ("running", True)
    puppet.let_go()
    scheduler.finish(job)
    assert refusal(api, "POST", path, {"cluster": "small"}, 409)[0] == "not_movable"


def test_an_eviction_moves_what_can_run_elsewhere_and_saves_before_there_is_room(
    scheduler, api, start, resumed, new_puppet
):
    job = start()
    bound = scheduler.reach(api.start(new_puppet().command(), clusters=["local"]), "running")
    blocker = new_puppet()
    scheduler.reach(api.start(blocker.command(), clusters=["other"], resources={"cpu": 8}), "running")
    assert refusal(api, "POST", "clusters/local/evict/", b"", 409)[0] == "not_draining"
    api.call("PATCH", "clusters/local/", {"status": "draining"})

    answer = api.post("clusters/local/evict/")

    assert (answer["moving"], [each["job"] for each in answer["staying"]]) == ([job["id"]], [bound["id"]])
    scheduler.until(lambda: api.job(job)["checkpoint"])
    assert (api.job(job)["state"], api.job(bound)["state"]) == ("queued", "running")
    api.call("PATCH", "clusters/local/", {"status": "offline"})
    blocker.let_go()
    assert resumed(job) == ["local", "saved"]


def test_a_job_that_is_evicted_while_it_is_being_preempted_is_saved_too(scheduler, api, start):
    job = start()
    preempt()
    api.call("PATCH", "clusters/local/", {"status": "draining"})

    assert api.post("clusters/local/evict/")["moving"] == [job["id"]]

    api.call("PATCH", "queues/default/", {"status": "paused"})
    assert scheduler.until(lambda: api.job(job)["checkpoint"])["size"] == len("local saved ")


def test_a_checkpoint_is_fetched_while_the_next_attempt_waits_to_go_on_in_its_folder(scheduler, api):
    job = scheduler.run(FAILS_ONCE)
    api.post(f"jobs/{job['id']}/retry/")
    place.place()

    api.post(f"jobs/{job['id']}/checkpoint/")
    save_now()

    assert (api.job(job)["state"], api.job(job)["checkpoint"]["size"]) == ("staging", 5)
    assert api.log(scheduler.finish(job)) == "kept\n"


def test_a_checkpoint_on_a_cluster_with_a_broken_driver_holds_up_no_other_job(scheduler, api, monkeypatch):
    job = scheduler.run(FAILS_ONCE)
    scheduler.add_cluster("other")
    api.post(f"jobs/{job['id']}/retry/")
    bystander, config = api.start("true"), Cluster.config
    monkeypatch.setattr(Cluster, "config", lambda self: 1 / 0 if self.name == "local" else config(self))

    place.place()

    assert [api.job(each)["state"] for each in (job, bystander)] == ["queued", "staging"]


def test_the_console_moves_a_job_and_shows_its_checkpoint(browser, start, resumed):
    job = start()
    assert "move" in buttons(browser, Job.objects.get())

    assert "Being moved" in act(browser, "jobs/job", "move", job["id"], cluster="other")

    resumed(job)
    assert "from attempt 1" in browser.get(f"/admin/jobs/job/{job['id']}/change/").text


def test_a_large_checkpoint_is_left_to_the_threads_of_its_size(scheduler, api):
    job = scheduler.run('cd "$JCS_CHECKPOINT"; [ $JCS_ATTEMPT = 1 ] || exec wc -c a; head -c 17M /dev/zero >a; false')
    other = scheduler.add_cluster("other")
    api.post(f"jobs/{job['id']}/retry/")
    move(api, job, "other")
    place.place()

    save.save(cluster())
    assert api.job(job)["checkpoint"] is None
    save.save(cluster(), SizeClass.MEDIUM)
    restore.restore(other)

    assert [(each["package"], each["bytes_total"]) for each in api.job(job)["transfers"]] == [("checkpoint", 17 << 20)]
    assert api.log(scheduler.finish(job)) == f"{17 << 20} a\n"
