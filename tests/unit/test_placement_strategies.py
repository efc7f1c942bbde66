"""Data, and clusters that are shared with other people."""

from dataclasses import replace

import pytest

from jobs.placement import planner
from jobs.placement.planner import PATIENCE, SECOND_TRIES, plan
from jobs.placement.snapshot import Backlog, Input, Owner, Progress, QueueView, Requirements, Snapshot, Stalled, Waiting
from tests.unit.test_placement import GIB, QUEUE, cluster, node, using

TWO = [cluster("a"), cluster("b")]
SHARED = cluster("hpc", replace(node(cpu=64), used={"cpu": 64000}), others={"cpu": 64000}, max_pending=3)


def reading(number, *sets):
    """Each set is its name, its size in GiB and the clusters that have it."""
    return Waiting(number, inputs=[Input(name, name, size * GIB, frozenset(where)) for name, size, where in sets])


def backlog(strategy, *jobs, queue=QUEUE, **fields):
    return Backlog(f"{strategy}{fields}", queue, Requirements(strategy=strategy, **fields), jobs)


def where(clusters, *backlogs, allocations=(), **snapshot):
    return {
        job: allocation.cluster
        for job, allocation in plan(Snapshot(clusters, allocations, **snapshot), backlogs, 100).placed.items()
    }


@pytest.mark.parametrize(
    ("strategy", "busy", "expected"),
    [
        ("least_load", 3, {1: "a"}),
        ("balanced", 3, {1: "b"}),
        ("balanced", 4, {1: "a"}),
        ("data_locality", 3, {1: "b"}),
        ("data_locality", 4, {}),
    ],
)
def test_strategies_differ_in_what_they_give_up_for_the_data(strategy, busy, expected):
    job = reading(1, ("code", 1, "a"), ("images", 50, "b"))

    assert where(TWO, backlog(strategy, job), allocations=[using("b", cpu=busy)]) == expected


def test_a_copy_that_this_pass_started_draws_the_next_job():
    jobs = [reading(1, ("x", 1, "")), reading(2, ("x", 1, "")), reading(3, ("y", 1, ""))]

    assert where(TWO, backlog("balanced", *jobs)) == {1: "a", 2: "a", 3: "b"}


def test_an_input_for_one_cluster_replaces_the_usual_one_there():
    job = Waiting(1, inputs=[Input("d", "full", 9 * GIB), Input("d", "sample", GIB, cluster="b")])

    assert where(TWO, backlog("data_locality", job)) == {1: "b"}


@pytest.mark.parametrize("holder", [cluster("b", unreachable=True), cluster("b", status="draining"), cluster("c")])
def test_data_on_a_cluster_that_cannot_be_used_is_not_waited_for(holder):
    assert where([cluster("a"), holder], backlog("data_locality", reading(1, ("x", 1, "b")))) == {1: "a"}


def test_a_job_that_waits_for_its_data_does_not_hold_back_one_whose_data_is_elsewhere():
    jobs = backlog("data_locality", reading(1, ("x", 1, "b")), reading(2, ("y", 1, "a")))

    assert where(TWO, jobs, allocations=[using("b", cpu=4)]) == {2: "a"}


def test_the_search_for_a_job_with_nearer_data_is_bounded_for_the_whole_pass(monkeypatch):
    decided, decide = [], planner.decide
    monkeypatch.setattr(planner, "decide", lambda *given: decided.append(1) or decide(*given))
    monkeypatch.setattr(planner, "NEARER_LOOKS", 1000)
    jobs = backlog("balanced", *(reading(n, (f"set{n}", 1, "b")) for n in range(300)))

    placed = where([cluster("a", node(cpu=100)), cluster("b")], jobs, allocations=[using("b", cpu=4)])

    assert list(placed) == list(range(100))
    assert len(decided) == 100 + 1000 / 2


def test_balanced_lets_a_like_job_with_its_data_there_have_the_room_but_not_for_long():
    jobs = backlog("balanced", reading(1, ("x", 1, "b")), reading(2, ("y", 1, "a")))
    allocations = [using("a", cpu=3), using("b", cpu=4)]

    first = plan(Snapshot(TWO, allocations), [jobs], 100)

    assert list(first.placed) == [2]
    assert where(TWO, jobs, allocations=allocations, scheduler_state=first.scheduler_state, now=PATIENCE - 1) == {
        2: "a"
    }
    assert where(TWO, jobs, allocations=allocations, scheduler_state=first.scheduler_state, now=PATIENCE) == {1: "a"}


def test_a_full_shared_cluster_gets_a_bounded_number_of_jobs_and_only_those_with_no_room_elsewhere():
    jobs = backlog("balanced", *(reading(n, ("x", 1, ["hpc"])) for n in range(10)))
    pending = replace(using("hpc", cpu=1), progress=Progress.PENDING)

    assert list(where([SHARED, cluster("a")], jobs, allocations=[pending]).values()) == ["a"] * 4 + ["hpc"] * 2


def test_an_idle_cluster_with_a_scheduler_is_filled_in_one_pass():
    assert (
        len(where([cluster("hpc", node(cpu=64), max_pending=3)], backlog("balanced", *map(Waiting, range(70))))) == 64
    )


def stalled_on_hpc(jobs, *others, **fields):
    allocation = replace(using("hpc", cpu=1), owner=Owner(jobs.queue.name, jobs.user), progress=Progress.STALLED)
    return Snapshot(
        [SHARED, cluster("a")], [allocation, *others], stalled=[Stalled(jobs, Waiting(1), allocation, **fields)]
    )


def test_a_stalled_job_moves_within_its_quota_and_the_room_is_kept_until_it_has():
    jobs = backlog("balanced", queue=QueueView("q", quota={"cpu": 1000}))
    rival = backlog("balanced", Waiting(2), clusters=["a"])

    asked = plan(stalled_on_hpc(jobs, using("a", cpu=3)), [rival], 100)
    leaving = plan(stalled_on_hpc(jobs, using("a", cpu=3), is_leaving=True), [rival], 100)

    assert (asked.moves, asked.placed, asked.scheduler_state.holders) == ({1: "a"}, {}, [1])
    assert (leaving.moves, leaving.placed, leaving.scheduler_state.holders) == ({}, {}, [1])


@pytest.mark.parametrize(("fields", "busy"), [({}, 4), ({"clusters": ["hpc"]}, 0), ({"move_to": "hpc"}, 0)])
def test_a_stalled_job_keeps_its_place_unless_it_can_start_elsewhere(fields, busy):
    assert plan(stalled_on_hpc(backlog("balanced", **fields), using("a", cpu=busy)), [], 100).moves == {}


def test_a_job_that_has_left_its_cluster_gets_the_room_before_the_next_stalled_one():
    jobs = backlog("balanced")
    snapshot = replace(stalled_on_hpc(jobs, using("a", cpu=3)), holders=[(jobs, Waiting(7))])

    result = plan(snapshot, [], 100)

    assert (result.placed[7].cluster, result.moves) == ("a", {})


def test_a_pass_gives_up_on_many_lines_that_all_wait_for_their_data():
    read = []

    def waiting(first):
        for number in range(first, first + 200):
            read.append(number)
            yield reading(number, ("x", 1, "b"))

    backlogs = [Backlog(str(n), QUEUE, Requirements(strategy="data_locality"), waiting(200 * n)) for n in range(20)]

    assert where(TWO, *backlogs, allocations=[using("b", cpu=4)]) == {}
    assert SECOND_TRIES <= len(read) <= SECOND_TRIES + len(backlogs)
