from dataclasses import replace

import pytest

from benchmarks.simulation import Job, Simulation
from clusters import resources
from clusters.drivers.base import Abilities
from jobs.placement.snapshot import QueueView, Snapshot
from jobs.placement.strategies import why_never
from tests.unit import test_placement_order
from tests.unit.helpers import problem_of, task_of
from tests.unit.test_placement_order import gpus


def machine(*args, **kwargs):
    return replace(test_placement_order.machine(*args, **kwargs), abilities=Abilities(picks_nodes=False))


def devices(clusters, shares, queue=QueueView("default")):  # noqa: B008
    jobs = [Job(number, gpus(share), 100, queue) for number, share in enumerate(shares)]
    running = Simulation(clusters, jobs).run(until=0).running
    return [f"{each.cluster}/{each.shares[0].node}/{each.shares[0].devices['gpu'][0]}" for each in running.values()]


def test_a_share_goes_to_the_fullest_gpu_that_has_room_on_any_node_or_cluster():
    found = devices([machine(1, "a", nodes=2), machine(2, "b")], [0.5, 0.7, 0.3, 0.25, 0.25, 1, 1])

    assert found == ["a/n0/0", "b/n0/0", "b/n0/0", "a/n0/0", "a/n0/0", "a/n1/0", "b/n0/1"]


def test_a_whole_gpu_is_not_given_while_a_share_of_it_is_taken():
    assert devices([machine(1)], [0.001, 1]) == ["a/n0/0"]


def test_shares_add_up_exactly_in_a_quota():
    assert len(devices([machine(8)], [0.1] * 31, QueueView("q", quota={"gpu": 3}))) == 30


def test_a_cluster_with_its_own_scheduler_says_that_it_cannot_share():
    hpc = test_placement_order.machine(8, "hpc")

    assert "hpc cannot give a share of a GPU" in why_never(gpus(0.5), QueueView("q"), Snapshot([hpc]))


@pytest.mark.parametrize(
    ("text", "usual"), [(".50", "0.5"), ("A100:0.25", "A100:0.25"), ("2.0", "2"), (1 / 3, "0.333")]
)
def test_a_share_is_read_as_people_write_it(text, usual):
    assert str(resources.Accelerators.parse(str(text))) == usual


@pytest.mark.parametrize(
    ("asked", "words"),
    [("gpu: 1.5", "neither whole devices nor a share"), ("gpu: 0.0001", "smallest"), ("npu: 0.5", "Only a gpu")],
)
def test_what_cannot_be_shared_is_refused(asked, words):
    problem = problem_of(task_of, f"command: x\nresources: {{{asked}}}")

    assert (problem.attr, words in problem.detail) == (f"resources.{asked[:3]}", True)
