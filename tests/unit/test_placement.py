import json
from dataclasses import replace

import pytest

from clusters.drivers.base import Share
from clusters.resources import Device, Node
from jobs.placement.cluster_state import ClusterState
from jobs.placement.planner import plan
from jobs.placement.snapshot import Allocation, Backlog, ClusterView, QueueView, Requirements, Snapshot, Waiting
from jobs.placement.strategies import Wait, decide, why_never

GIB = 2**30
QUEUE = QueueView("default")
ANY = Requirements()


def node(name="n", cpu=4, memory=8 * GIB, gpus=()):
    return Node(name, cpu * 1000, memory, tuple(Device("gpu", str(n), model) for n, model in enumerate(gpus)))


def cluster(name, *nodes, **fields):
    return ClusterView(name, nodes or [node()], **fields)


def using(name, cpu=0, memory=0, gpus=()):
    return Allocation(name, cpu * 1000, memory, [Share("n", {"gpu": gpus})])


def backlog(jobs, requirements=ANY):
    return Backlog(
        requirements.scheduling_key(1, 1),
        QUEUE,
        requirements,
        [Waiting(n, priority, requirements.time_limit) for priority, n in jobs],
    )


def decision(clusters, requirements=ANY, allocations=(), queue=QUEUE):
    waiting = Waiting(1, time_limit=requirements.time_limit)
    return decide(
        Backlog(requirements.scheduling_key(1, 1), queue, requirements),
        waiting,
        ClusterState(Snapshot(clusters, allocations)),
    )


def outcome(*args, **kwargs):
    return decision(*args, **kwargs).outcome


@pytest.mark.parametrize(
    ("allocations", "chosen"),
    [
        ([], "big"),
        ([using("big", cpu=1)], "small"),
        ([using("big", cpu=3), using("small", cpu=1)], "big"),
        ([using("big", memory=6 * GIB), using("small", cpu=2)], "small"),
        ([using("big", gpus=["0"]), using("small", cpu=1)], "small"),
    ],
)
def test_the_cluster_whose_busiest_resource_is_least_used_wins(allocations, chosen):
    clusters = [cluster("small"), cluster("big", node(cpu=16, gpus=["T4", "T4"]))]

    assert outcome(clusters, allocations=allocations).cluster == chosen


def test_one_pass_spreads_jobs_over_equal_clusters():
    placed = plan(Snapshot([cluster("a"), cluster("b")]), [backlog([(0, job) for job in range(4)])], 100).placed

    assert [allocation.cluster for allocation in placed.values()] == ["a", "b", "a", "b"]


@pytest.mark.parametrize(("cpus", "limit", "order"), [(9, 9, [4, 5, 2, 3, 1]), (3, 9, [4, 5, 2]), (9, 2, [4, 5])])
def test_jobs_go_by_priority_then_age_across_shapes(cpus, limit, order):
    backlogs = [backlog([(100, 5), (0, 2), (-100, 1)]), backlog([(100, 4), (0, 3)], Requirements(time_limit=60))]

    assert list(plan(Snapshot([cluster("a", node(cpu=cpus))]), backlogs, limit).placed) == order


def test_a_job_that_must_wait_does_not_hold_back_one_that_fits_on_another_node():
    large = backlog([(100, 1)], Requirements({"cpu": "4"}))
    result = plan(
        Snapshot([cluster("a", node(), node("small", cpu=1))], [using("a", cpu=1)]), [large, backlog([(0, 2)])], 100
    )

    assert list(result.placed) == [2]
    assert result.waits == {large.scheduling_key: Wait("no_capacity", "Waiting for room on a.")}


def test_a_small_job_leaves_the_large_and_the_gpu_nodes_free():
    nodes = [node("gpu", cpu=2, gpus=["T4"]), node("large", cpu=64), node("small")]

    assert outcome([cluster("a", *nodes)]).shares[0].node == "small"


def test_only_free_devices_of_an_accepted_type_are_granted():
    clusters = [cluster("a", node(gpus=["T4", "A100", "NVIDIA H100", "A100", "A100"]))]

    assert outcome(clusters, Requirements({"gpu": "a100,h100:2"}), [using("a", gpus=["1"])]).shares[0].devices == {
        "gpu": ["2", "3"]
    }


@pytest.mark.parametrize(("machines", "granted"), [(("m", "m"), "1"), (("m", "other"), "0"), (("", ""), "0")])
def test_clusters_on_one_machine_share_its_devices(machines, granted):
    clusters = [cluster(name, node(gpus=["T4", "T4"]), machine=m) for name, m in zip("ab", machines, strict=True)]
    requirements = Requirements({"gpu": "1"}, clusters=["b"])

    assert outcome(clusters, requirements, [using("a", cpu=4, gpus=["0"])]).shares[0].devices == {"gpu": [granted]}


@pytest.mark.parametrize(
    ("requirements", "cpu", "gpus"),
    [
        (ANY, 2000, {"gpu": ["0"]}),
        (Requirements({"cpu": "3", "gpu": "0"}), 3000, {}),
        (Requirements({"cpu": "3"}, {"a": {"cpu": "4"}, "b": {"gpu": "8"}}), 4000, {"gpu": ["0"]}),
    ],
)
def test_resources_come_from_the_override_then_the_job_then_the_cluster(requirements, cpu, gpus):
    clusters = [cluster("a", node(gpus=["T4"]), default_resources={"cpu": "2", "memory": "1Gi", "gpu": "1"})]

    allocation = outcome(clusters, requirements)

    assert (allocation.cpu, allocation.memory, allocation.shares) == (cpu, GIB, [Share("n", gpus)])


@pytest.mark.parametrize(
    ("view", "queue", "wait"),
    [
        (cluster("a"), QueueView("q", paused=True), Wait("queue_paused", "The queue q is paused.")),
        (cluster("a", status="draining"), QUEUE, Wait("no_cluster", "No cluster can take it: a is draining.")),
        (
            cluster("a", unreachable=True),
            QUEUE,
            Wait("cluster_unreachable", "No cluster can take it: a is unreachable."),
        ),
        (ClusterView("a", None), QUEUE, Wait("no_cluster", "No cluster can take it: a has not been probed yet.")),
    ],
)
def test_a_passing_obstacle_is_a_reason_to_wait_not_to_refuse(view, queue, wait):
    assert outcome([view], queue=queue) == wait
    assert why_never(ANY, queue, Snapshot([view])) is None


def test_each_cluster_gets_a_verdict():
    clusters = [*map(cluster, "abcd"), cluster("e", node(cpu=1))]
    requirements = Requirements({"cpu": "2"}, clusters=["a", "b", "c", "e"])

    verdicts = decision(clusters, requirements, [using("b", cpu=1), using("c", cpu=3)]).verdicts

    assert [(verdict.fit, verdict.detail) for verdict in verdicts] == [
        ("chosen", "has room, at 0% load"),
        ("fits", "has room, at 25% load"),
        ("full", "has free 1 of the 2 cpu needed"),
        ("excluded", "is not among the job's clusters"),
        ("never", "has 1 of the 2 cpu needed"),
    ]


@pytest.mark.parametrize(
    ("view", "requirements", "why"),
    [
        (cluster("a"), Requirements({"cpu": "4.5"}), "a has 4 of the 4.5 cpu needed"),
        (cluster("a"), Requirements({"memory": "9Gi"}), "a has 8 GiB of the 9 GiB memory needed"),
        (
            cluster("a", node(memory=8 * GIB - 2**20)),
            Requirements({"memory": "8Gi"}),
            "a has just short of the 8 GiB memory needed",
        ),
        (
            cluster("a", node(gpus=["T4"])),
            Requirements({"gpu": "A100:1"}),
            "a has 0 of the 1 A100 gpu needed (it has T4)",
        ),
        (cluster("a", node(gpus=["T4"])), Requirements({"npu": "1"}), "a has 0 of the 1 npu needed"),
        (
            cluster("a", node("x", cpu=8), node("y", cpu=64)),
            Requirements({"cpu": "70"}),
            "a has 64 of the 70 cpu needed",
        ),
        (cluster("a", max_time_limit=3600), Requirements(time_limit=3601), "a limits jobs to 1h"),
        (ClusterView("a", []), ANY, "a has no nodes"),
        (cluster("closed"), ANY, "closed is not open to the queue q"),
        (cluster("a"), Requirements(clusters=["old"]), "old has been deleted"),
    ],
)
def test_a_job_that_can_never_fit_is_told_why(view, requirements, why):
    queue = QueueView("q", frozenset({"a"}))

    assert why_never(requirements, queue, Snapshot([view])) == f"No cluster could ever run this job: {why}."


def test_a_job_that_fits_exactly_once_the_cluster_is_empty_is_not_refused():
    snapshot = Snapshot([cluster("a", max_time_limit=60), cluster("b", node(cpu=1))], [using("a", cpu=4)])

    assert why_never(Requirements({"cpu": "4", "memory": "8Gi"}, time_limit=60), QUEUE, snapshot) is None


def test_a_message_names_only_a_few_clusters():
    wait = outcome([*map(cluster, "abcdefg")], allocations=[using(name, cpu=4) for name in "abcdefg"])

    assert wait.message == "Waiting for room on a, b, c, d, e and 2 more."


@pytest.mark.parametrize(("busy", "chosen"), [(3, "b"), (4, "a")])
def test_a_retry_goes_to_its_checkpoint_while_there_is_room(busy, chosen):
    assert outcome([cluster("a"), cluster("b")], Requirements(prefer="b"), [using("b", cpu=busy)]).cluster == chosen


def test_a_job_that_is_being_moved_waits_for_room_where_it_was_sent():
    wait = outcome([cluster("a"), cluster("b")], Requirements(move_to="b"), [using("b", cpu=4)])

    assert wait == Wait("no_capacity", "Waiting for room on b, to which it is being moved.")


@pytest.mark.parametrize("preferred", [cluster("b", status="draining"), cluster("b", unreachable=True), cluster("c")])
def test_a_retry_does_not_wait_for_a_checkpoint_that_is_out_of_reach(preferred):
    assert outcome([cluster("a"), preferred], Requirements(prefer="b")).cluster == "a"


@pytest.mark.parametrize(("busy", "chosen"), [(3, "b"), (4, "a")])
def test_a_cluster_is_avoided_only_while_another_has_room(busy, chosen):
    assert outcome([cluster("a"), cluster("b")], Requirements(avoid=["a"]), [using("b", cpu=busy)]).cluster == chosen


def test_a_shape_survives_storage_and_tells_demands_and_queues_apart():
    requirements = Requirements({"cpu": "1", "gpu": "1"}, avoid=("a",))
    stored = Requirements(**json.loads(json.dumps(replace(requirements, resources={"gpu": "1", "cpu": "1"}).to_json())))

    assert stored.scheduling_key(1, 1) == requirements.scheduling_key(1, 1)
    assert (
        len(
            {
                requirements.scheduling_key(1, 1),
                requirements.scheduling_key(2, 1),
                requirements.scheduling_key(1, 2),
                replace(requirements, prefer="a").scheduling_key(1, 1),
            }
        )
        == 4
    )
    assert replace(requirements, time_limit=1).scheduling_key(1, 1) == replace(
        requirements, time_limit=2
    ).scheduling_key(1, 1)
