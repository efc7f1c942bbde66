from concurrent.futures import ThreadPoolExecutor

from django.db import connection

from jobs.models import Attempt
from jobs.steps import place


def test_a_job_waits_for_room_and_says_so(scheduler, api, puppet):
    scheduler.reach(api.start(puppet.command(), resources={"cpu": 8}), "running")
    second = api.start("true")

    scheduler.tick()

    assert (api.job(second)["state"], api.job(second)["reason"]) == ("queued", "no_capacity")
    puppet.let_go()
    assert scheduler.finish(second)["reason"] is None


def test_higher_priority_goes_first_then_age(scheduler, api, tmp_path):
    for name, priority in [("low", "low"), ("old", "normal"), ("new", "normal"), ("high", "very_high")]:
        api.start(f"echo {name} >>{tmp_path}/order", priority=priority, resources={"cpu": 8})

    scheduler.until(lambda: len(api.get("jobs/?state=succeeded")["results"]) == 4)

    assert (tmp_path / "order").read_text().split() == ["high", "old", "new", "low"]


def test_devices_are_handed_out_without_overlap_even_between_clusters(scheduler, api, new_puppet):
    for name in ("a", "b"):
        scheduler.add_cluster(name, capacity={"cpu": 8, "gpu": "A100:4"})
    puppets = [new_puppet() for _ in range(3)]
    jobs = [
        api.start(each.command(first="echo $CUDA_VISIBLE_DEVICES"), resources={"gpu": "a100:2"}) for each in puppets
    ]

    scheduler.until(lambda: puppets[0].starts and puppets[1].starts)

    assert api.job(jobs[2])["reason"] == "no_capacity"
    puppets[1].let_go()
    scheduler.until(lambda: puppets[2].starts)
    logs = [scheduler.until(lambda job=job: api.log(job)) for job in jobs]
    assert logs == ["0,1\n", "2,3\n", "2,3\n"]


def test_least_load_spreads_jobs_over_clusters(scheduler, api):
    scheduler.add_cluster("other")
    jobs = [api.start("true") for _ in range(4)]

    place.place()

    assert sorted(api.job(job)["cluster"] for job in jobs) == ["local", "local", "other", "other"]


def test_passes_that_run_at_once_never_exceed_capacity(scheduler, api):
    api.submit(jobs=[{"command": "true"}] * 30)

    def one_pass(_):
        place.place()
        connection.close()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(one_pass, range(6)))

    assert Attempt.objects.count() == 8


def test_a_paused_queue_accepts_and_starts_nothing(scheduler, api):
    api.apply({"kind": "Queue", "name": "default", "status": "paused"})
    job = api.start("true")

    scheduler.tick()

    assert (api.job(job)["state"], api.job(job)["reason"]) == ("queued", "queue_paused")
    api.apply({"kind": "Queue", "name": "default", "status": "open"})
    assert scheduler.finish(job)["state"] == "succeeded"


def test_a_draining_cluster_finishes_what_runs_and_starts_nothing(scheduler, api, puppet):
    running = scheduler.reach(api.start(puppet.command()), "running")
    placed = api.start("true")
    place.place()
    scheduler.add_cluster("other")

    api.call("PATCH", "clusters/local/", {"status": "draining"})
    puppet.let_go()

    assert [scheduler.finish(job)["cluster"] for job in (running, placed)] == ["local", "other"]
