"""Preemption and borrowing, one case at a time, on the simulated clock."""

from dataclasses import replace

import pytest

from benchmarks.simulation import Job, Simulation
from clusters.drivers.base import Abilities
from jobs.placement.planner import PATIENCE, plan
from jobs.placement.snapshot import Progress, QueueView
from tests.unit.test_placement_order import backlog, gpus, machine

QUEUE = QueueView("default", min_run=10)
WEEK = 7 * 86400


def lender(name, quota, borrow=8):
    return QueueView(name, quota={"gpu": quota}, borrow={"gpu": borrow}, min_run=10)


def filler(number, count=1, queue=QUEUE, at=0, nodes=1, **fields):
    return Job(number, gpus(count, preemptible=True, nodes=nodes), WEEK, queue, arrives_at=at, **fields)


def urgent(number, count=1, queue=QUEUE, at=100, priority=100, **fields):
    return Job(number, gpus(count, **fields), 1000, queue, priority=priority, arrives_at=at)


def stopped(clusters, jobs):
    """By victim: when it was stopped, and for which job."""
    simulation = Simulation(clusters, jobs)
    return {job: (simulation.now, asker) for each in simulation.passes() for job, asker in each.victims.items()}


def test_the_room_goes_to_the_job_that_asked_and_the_victim_runs_again_later():
    victim, asker = filler(1, 4), urgent(2, 8)

    assert stopped([machine(8)], [victim, asker, filler(3, at=110)]) == {1: (100, 2)}
    assert (asker.started_at, victim.runs) == (130, [(0, 130), (1130, 1130 + WEEK - 100)])


@pytest.mark.parametrize("victim", [filler(1, priority=100), replace(filler(1), requirements=gpus(1))])
def test_nothing_is_stopped_of_equal_priority_or_that_is_not_preemptible(victim):
    assert stopped([machine(1)], [victim, urgent(2)]) == {}


@pytest.mark.parametrize(("priority", "victims"), [(0, [1]), (100, [])])
def test_a_service_also_takes_room_from_its_own_priority(priority, victims):
    assert (
        list(stopped([machine(1)], [filler(1, priority=priority), urgent(2, priority=0, is_service=True)])) == victims
    )


def test_a_victim_gets_its_min_run_and_the_job_says_so():
    simulation = Simulation([machine(1)], [filler(1), urgent(2, at=3)])

    messages = [(simulation.now, wait.message) for each in simulation.passes() for wait in each.waits.values()]

    assert messages[:2] == [
        (3, "Waiting for room on a. It can preempt job 1 after min_run, at 1970-01-01 00:00:10 UTC."),
        (10, "Waiting for job 1 to stop, to make room on a."),
    ]


def test_victims_are_spared_where_the_job_fits_without_them():
    assert list(stopped([machine(8)], [filler(1, 4), Job(2, gpus(3), WEEK), filler(3, at=50), urgent(4, 4)])) == [1]


def test_the_lowest_priority_goes_first_and_then_the_least_work():
    jobs = [filler(1, priority=-100), filler(2, at=10), filler(3, at=50), filler(4, at=20), urgent(5, 2)]

    assert sorted(stopped([machine(4)], jobs)) == [1, 3]


def test_nobody_is_stopped_if_the_room_would_be_on_different_nodes():
    firm = [Job(n, gpus(3), WEEK, QUEUE) for n in (1, 2)]

    assert stopped([machine(4, nodes=2)], [*firm, filler(3), filler(4), urgent(5, 2)]) == {}


def test_a_victim_with_several_nodes_is_stopped_once_and_serves_two_jobs():
    jobs = [filler(1, 4, nodes=2), filler(2, 4, priority=50, at=1), urgent(3, 4), urgent(4, 4, at=110)]

    assert stopped([machine(4, nodes=3)], jobs) == {1: (100, 3)}
    assert [job.started_at for job in jobs[2:]] == [130, 130]


def test_two_jobs_do_not_count_on_the_same_room():
    jobs = [filler(1), filler(2, at=1), urgent(3), urgent(4, at=110)]

    assert stopped([machine(2)], jobs) == {2: (100, 3), 1: (110, 4)}
    assert [job.started_at for job in jobs[2:]] == [130, 140]


def test_the_room_is_freed_when_the_job_that_asked_is_gone():
    simulation = Simulation([machine(2)], [filler(1), urgent(2, 2), filler(3, at=110)]).run(until=110)
    snapshot, backlogs = simulation.snapshot()

    decided = plan(replace(snapshot, holders=[]), [each for each in backlogs if each.requirements.preemptible], 100)

    assert (3 in simulation.running, list(decided.placed), decided.scheduler_state.promises) == (False, [3], [])


def test_a_job_preempts_for_quota_alone():
    queue = replace(QUEUE, quota={"gpu": 2})
    jobs = [filler(1, 1, queue), filler(2, 1, queue, at=1), urgent(3, 1, queue), urgent(4, 1, queue, at=110)]

    assert stopped([machine(8)], jobs) == {2: (100, 3), 1: (110, 4)}
    assert [job.started_at for job in jobs[2:]] == [130, 140]


def test_only_preemptible_jobs_borrow_and_only_so_much():
    queue = lender("a", 2, borrow=3)
    jobs = [*(Job(n, gpus(1), WEEK, queue) for n in range(3)), *(filler(n, 1, queue) for n in range(3, 9))]

    running = Simulation([machine(8)], jobs).run(until=0).running

    assert {job: each.is_borrowed for job, each in running.items()} == {0: False, 1: False, 3: True, 4: True, 5: True}


def test_a_queue_takes_back_its_quota_whatever_the_priorities_and_no_more():
    a, b = lender("a", 4), lender("b", 4)
    busy = [filler(n, 1, a, priority=200) for n in range(8)]
    burst = [urgent(n, 1, b, priority=-200, preemptible=True) for n in range(8, 14)]

    assert len(stopped([machine(8)], busy + burst)) == 4
    assert [job.started_at for job in burst] == [130] * 4 + [1130] * 2


def test_a_queue_within_its_quota_gives_up_nothing():
    a, b = lender("a", 8), lender("b", 8)

    assert stopped([machine(8)], [*(filler(n, 1, a) for n in range(8)), urgent(8, 1, b)]) == {}


def test_room_that_is_kept_for_a_borrower_goes_to_a_job_within_its_quota():
    a, b = lender("a", 4), lender("b", 4)
    jobs = [filler(1, 4, a), filler(2, 8, a, at=1), filler(3, 1, a, at=2), urgent(4, 4, b)]

    assert stopped([machine(8)], jobs) == {}
    assert jobs[3].started_at == 100


def test_fresh_borrowers_cannot_keep_a_large_job_waiting_for_their_min_run():
    a, b = replace(lender("a", 0), min_run=100), lender("b", 8)
    churn = [replace(filler(n, 1, a, at=n * 15), duration=115) for n in range(100)]

    stopped([machine(8)], [*churn, large := urgent(100, 8, b, at=200)])

    assert large.started_at <= 200 + 100 + 30


def test_a_trickle_of_urgent_small_jobs_delays_a_reservation_only_for_a_while():
    large = Job(1, gpus(2, time_limit=100), 100, arrives_at=1)
    first = [Job(0, gpus(1, time_limit=100), 100), Job(2, gpus(1, time_limit=500), 500, arrives_at=2)]
    trickle = [Job(n, gpus(1, time_limit=100), 100, priority=100, arrives_at=(n - 2) * 60) for n in range(3, 300)]

    Simulation([machine(2)], [*first, large, *trickle]).run()

    assert PATIENCE < large.started_at <= 60 + PATIENCE + 100


def test_a_holder_that_waits_for_quota_does_not_keep_an_urgent_job_from_preempting():
    queue = replace(QUEUE, quota={"gpu": 2})
    snapshot, _ = Simulation([machine(2)], [filler(1, 2, queue)]).run(until=0).snapshot()
    low, high = backlog([2], gpus(2), queue), backlog([3], gpus(1), queue, priority=100)

    decided = plan(replace(snapshot, now=100, holders=[(low, low.jobs[0])]), [low, high], 100)

    assert decided.victims == {1: 3}


@pytest.mark.parametrize(("max_pending", "victims"), [(1, {}), (2, {1: 3})])
def test_nobody_is_stopped_where_too_many_are_pending_for_the_job_to_be_sent(max_pending, victims):
    snapshot, _ = Simulation([machine(2)], [filler(1), Job(2, gpus(1), WEEK)]).run(until=0).snapshot()
    held = [each if each.preemptible else replace(each, progress=Progress.PENDING) for each in snapshot.allocations]
    slurm = replace(snapshot.clusters[0], abilities=Abilities(picks_nodes=True), max_pending=max_pending)

    decided = plan(
        replace(snapshot, now=100, clusters=[slurm], allocations=held),
        [backlog([3], gpus(1), QUEUE, priority=100)],
        100,
    )

    assert decided.victims == victims
