from dataclasses import replace

import pytest

from benchmarks.simulation import Job, Simulation
from jobs.placement.forecast import forecast
from tests.unit.test_placement_order import gpus, machine
from tests.unit.test_preemption import filler, urgent


def limited(number, count, seconds):
    return Job(number, gpus(count, time_limit=seconds), seconds)


def estimate(simulation, job, position=1):
    return forecast(*simulation.snapshot(), job, "default", position)


def test_with_exact_time_limits_it_is_when_each_job_does_start():
    jobs = [limited(n, [1, 8, 2, 1, 4][n % 5], 10 + n * 37 % 90) for n in range(30)]
    simulation = Simulation([machine(8)], jobs)
    next(passes := simulation.passes())

    estimates = {job.id: estimate(simulation, job.id).starts_at for job in jobs if not job.runs}

    list(passes)
    assert len(estimates) > 20
    assert estimates == {job: jobs[job].started_at for job in estimates}


def test_behind_a_job_without_a_limit_nobody_can_know():
    found = estimate(Simulation([machine(1)], [Job(1, gpus(1), 5), limited(2, 1, 5)]).run(until=0), 2)

    assert (found.starts_at, found.basis) == (None, "It waits for jobs that have no time limit.")


def test_it_counts_on_preemption():
    assert estimate(Simulation([machine(1)], [filler(1), urgent(2, at=3)]).run(until=3), 2).starts_at == 10 + 30


def test_far_down_a_queue_it_follows_from_the_pace():
    first = limited(0, 1, 60)
    simulation = Simulation([machine(2)], [replace(first, id=n, runs=[]) for n in range(1002)]).run(until=0)

    found = estimate(simulation, 1001, position=1000)

    assert (found.starts_at, found.basis[:7]) == (pytest.approx(500 * 60, rel=0.01), "Roughly")


def test_a_start_beyond_any_calendar_is_not_given():
    first = limited(0, 1, 3650 * 86400)
    simulation = Simulation([machine(1)], [replace(first, id=n, runs=[]) for n in range(1000)]).run(until=0)

    assert estimate(simulation, 999, position=999).starts_at is None


def test_a_job_that_room_is_kept_for_is_counted_once():
    jobs = [limited(0, 1, 10), *(limited(n, 1, 100) for n in (1, 2, 3))]
    snapshot, (backlog,) = Simulation([machine(1)], jobs).run(until=0).snapshot()
    backlog = replace(backlog, jobs=(waiting := list(backlog.jobs)))

    found = forecast(replace(snapshot, holders=[(backlog, waiting[1])]), [backlog], 3, "default", 3)

    assert found.starts_at == 210
