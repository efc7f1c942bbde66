"""Quotas, shares, reservations and strategies, from the API down."""

from contextlib import ExitStack

import pytest
from django.db import connection, transaction

from clusters.models import Cluster
from jobs.models import Attempt, Installation, Job, Task
from jobs.steps import launch, place
from jobs.transitions import placing
from storage.transfers import staging
from tests.integration.data.helpers import is_anyone_waiting_for_a_lock, meanwhile
from tests.integration.harness import cluster
from tests.integration.web.helpers import at_once, check_refusals, project_with, push
from tests.support.waiting import eventually


def queue(api, name="default", **fields):
    api.apply({"kind": "Queue", "name": name, **fields})


def why(api, job):
    return api.get(f"jobs/{job['id']}/explain/")


def test_passes_at_once_never_exceed_a_quota_over_several_clusters(scheduler, api):
    scheduler.add_cluster("other")
    members = project_with(api, "default", ada="member", bob="member", eve="member")
    queue(api, quota={"cpu": 5}, user_quota={"cpu": 2})
    for member in members:
        member.submit(command="true", sweep={"n": list(range(10))})

    at_once([place.place] * 6)

    users = sorted(Attempt.objects.values_list("job__task__user__username", flat=True))
    assert users == ["ada", "ada", "bob", "bob", "eve"]
    assert (api.get("queues/default/")["used"], api.get("queues/default/")["queued"]) == ({"cpu": 5}, 25)
    clusters = [api.get(f"clusters/{name}/") for name in ("local", "other")]
    assert sum(each["jobs"] for each in clusters) == sum(each["used"].get("cpu", 0) for each in clusters) == 5


def test_a_job_says_which_quota_is_in_its_way_and_starts_when_that_is_raised(scheduler, api, puppet):
    queue(api, quota={"cpu": 2})
    scheduler.reach(api.start(puppet.command(), resources={"cpu": 2}), "running")
    low, job = api.start("true", priority="low"), api.start("true")

    scheduler.tick()

    answer = why(api, job)
    assert (api.job(job)["reason"], answer["clusters"][0]["verdict"]) == ("quota", "quota")
    assert answer["quota"] == "the quota of default is 2 cpu, with 2 cpu in use, and the job needs 1 cpu"
    assert (answer["position"], why(api, low)["position"]) == (1, 2)
    queue(api, quota={"cpu": 3})
    assert scheduler.finish(job)["state"] == "succeeded"


def test_a_bad_quota_or_weight_is_refused(api):
    cases = [
        ({"quota": {"gpu": "A100:2"}}, "quota.gpu", "all types"),
        ({"user_quota": {"memory": 8}}, "user_quota.memory", "no unit"),
        ({"weight": 0}, "weight", "greater than 0"),
        ({"weight": "much"}, "weight", "Expected a number"),
        ({"weight": "nan"}, "weight", "finite"),
    ]
    check_refusals(api, "apply/", [({"kind": "Queue", "name": "q"} | f, "invalid", *rest) for f, *rest in cases])


def test_pausing_a_queue_stops_even_a_job_that_has_been_placed(scheduler, api, puppet):
    job = api.start(puppet.command())
    place.place()

    queue(api, status="paused")
    launch.launch(cluster())
    scheduler.tick()

    assert (api.job(job)["state"], api.job(job)["reason"], puppet.starts) == ("queued", "queue_paused", 0)


def test_room_is_kept_for_a_large_job_while_a_short_one_fills_in(scheduler, api, puppet):
    scheduler.reach(api.start(puppet.command(), time_limit="1h"), "running")
    large = api.start("true", resources={"cpu": 8})
    long, short = api.start("true", time_limit="2h"), api.start("true", time_limit="10m")

    scheduler.finish(short)

    assert "Room is kept for it on local" in why(api, large)["reservation"]
    (verdict,) = why(api, long)["clusters"]
    assert verdict["verdict"] == "reserved"
    assert f"for job {large['id']}; a time limit of 59m" in verdict["detail"]
    puppet.let_go()
    assert scheduler.finish(large)["timestamps"]["finished"] < scheduler.finish(long)["timestamps"]["started"]


def test_a_job_follows_its_data_and_a_copy_in_flight_counts(scheduler, api):
    scheduler.add_cluster("other")
    push(api, "data")
    api.start("true", inputs={"data": "data"}, clusters="other")
    place.place()

    jobs = [api.start("true", inputs={"data": "data"}, strategy=each) for each in ("balanced", "least_load")]
    place.place()

    assert [api.job(job)["cluster"] for job in jobs] == ["other", "local"]


def test_a_job_runs_where_its_input_was_made_and_nothing_is_copied(scheduler, api, monkeypatch):
    scheduler.add_cluster("other")
    monkeypatch.delattr(staging, "stage")
    first = {"name": "first", "command": 'echo made >"$JCS_OUTPUT/file"', "clusters": "other"}
    second = {"name": "second", "command": 'cat "$JCS_INPUT_X/file"', "inputs": {"x": {"job": "first"}}}

    job = scheduler.run_task(jobs=[first, second])["second"]

    assert (job["cluster"], api.log(job)) == ("other", "made\n")


def test_a_pass_reads_and_writes_no_more_for_a_longer_backlog(scheduler, api, puppet):
    scheduler.reach(api.start(puppet.command(), resources={"cpu": 8}), "running")

    def rows_touched(more):
        api.submit(command="true", sweep={"n": list(range(more))})
        counted = []

        def count(execute, sql, params, many, context):
            execute(sql, params, many, context)
            counted.append(max(context["cursor"].rowcount, 0))

        place.place()
        with connection.execute_wrapper(count):
            place.place()
        return counted

    assert rows_touched(10) == rows_touched(1000)


def test_why_names_the_quota_that_is_kept_for_an_earlier_job(scheduler, api, puppet):
    queue(api, quota={"cpu": 2})
    scheduler.reach(api.start(puppet.command()), "running")
    api.start("true", resources={"cpu": 2})
    small = api.start("true")

    scheduler.tick()

    answer = why(api, small)
    assert (answer["reason"], answer["clusters"][0]["verdict"]) == ("quota", "quota")
    assert answer["quota"] == "what is left of the quota of default is kept for an earlier job"


def test_why_gives_a_job_its_own_reason_and_not_that_of_its_line(scheduler, api):
    scheduler.add_cluster("other")
    for name in ("local", "other"):
        push(api, name, name.encode())
        api.start("true", inputs={"data": name}, clusters=name, resources={"cpu": 8})
    place.place()
    jobs = [api.start("true", inputs={"data": name}, strategy="data_locality") for name in ("local", "other")]

    place.place()

    assert [why(api, job)["message"].split(",")[0] for job in jobs] == [
        "Waiting for room on local",
        "Waiting for room on other",
    ]


@pytest.mark.parametrize(
    "stored", [{"from_a_later_version": 1}, [1], {"holders": ["x"]}, {"at": None}, {"history": {"default/": "much"}}]
)
def test_a_memory_that_cannot_be_read_is_forgotten(scheduler, api, stored):
    Installation.objects.update(scheduler_state=stored)

    assert scheduler.run("true")["state"] == "succeeded"


def test_use_stops_counting_against_a_queue_once_nobody_waits(scheduler, api, puppet):
    scheduler.reach(api.start(puppet.command(), resources={"cpu": 8}), "running")
    waiting = api.start("true")
    place.place()
    assert Installation.get().scheduler_state["shares"]

    api.post(f"jobs/{waiting['id']}/cancel/")
    place.place()

    assert Installation.get().scheduler_state["shares"] == {}


@pytest.mark.parametrize("damage", [{"min_format": 99}, {"resources": {"cpu": "many"}}])
def test_a_job_whose_requirements_cannot_be_read_holds_up_no_other(scheduler, api, damage):
    bad = api.start("true", resources={"cpu": 2})
    Job.objects.update(requirements=Job.objects.get().requirements | damage)

    assert scheduler.run("true")["state"] == "succeeded"
    assert (api.job(bad)["state"], api.job(bad)["reason"]) == ("queued", "delayed")
    assert (why(api, bad)["reason"], why(api, bad)["clusters"]) == ("delayed", [])


@pytest.mark.parametrize("fault", ["unreadable", "batch"])
def test_a_pass_that_meets_a_fault_still_locks_tasks_in_order(scheduler, api, monkeypatch, fault):
    first, later = api.start("true"), api.start("true", priority="high", resources={"cpu": 2})
    stored, together = Job.objects.filter(pk=later["id"]), placing.place
    if fault == "unreadable":
        stored.update(requirements=stored.get().requirements | {"min_format": 99})
    else:
        monkeypatch.setattr(placing, "place", lambda jobs, on: together(jobs, on) if len(jobs) == 1 else 1 / 0)

    with ExitStack() as threads, transaction.atomic():
        Task.objects.select_for_update().get(pk=first["task"])
        threads.enter_context(meanwhile(place.place))
        eventually(is_anyone_waiting_for_a_lock)
        Task.objects.select_for_update(nowait=True).get(pk=later["task"])

    assert [api.job(each)["state"] for each in (first, later)] == [
        "staging",
        "staging" if fault == "batch" else "queued",
    ]


def test_keys_that_a_later_version_stored_are_ignored(scheduler, api):
    job, later = api.start("true"), {"from_a_later_version": 1}
    stored = Job.objects.get()
    run_spec = stored.run_spec | later | {"program": stored.run_spec["program"] | later}
    Job.objects.update(requirements=stored.requirements | later, run_spec=run_spec)

    assert scheduler.finish(job)["state"] == "succeeded"


def test_a_cluster_whose_record_cannot_be_read_is_left_out(scheduler, api):
    scheduler.add_cluster("broken")
    scheduler.tick()
    Cluster.objects.filter(name="broken").update(inventory=[{"name": "n"}])

    job = api.start("true")
    place.place()

    assert api.job(job)["cluster"] == "local"
    assert why(api, job)["clusters"][0]["verdict"] == "unavailable"
