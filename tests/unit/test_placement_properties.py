"""Random clusters, queues and jobs, run to the end through the planner."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from benchmarks.simulation import BATCH, Job, Simulation
from clusters.drivers.base import Abilities
from clusters.resources import WHOLE, Accelerators, Node, devices_of
from jobs.placement.cluster_state import ClusterState
from jobs.placement.planner import plan
from jobs.placement.snapshot import Backlog, ClusterView, QueueView, Requirements, Snapshot, Waiting
from jobs.placement.strategies import Wait, decide, why_never

GIB = 1 << 30


def world(seed):
    chance = random.Random(seed)

    def some(names):
        return chance.choice([None, None, chance.sample(names, chance.randint(1, len(names)))])

    def new_node(name):
        devices = devices_of("gpu", chance.choice([0, 2, 4, 8]), chance.choice(["A100", "T4"]))
        return Node(name, chance.choice([4, 16]) * 1000, chance.choice([8, 64]) * GIB, devices)

    clusters = [
        ClusterView(
            f"c{number}",
            [new_node(f"n{n}") for n in range(chance.randint(1, 3))],
            max_time_limit=chance.choice([None, None, 300]),
        )
        for number in range(chance.randint(1, 4))
    ]
    names = [cluster.name for cluster in clusters]
    queues = [
        QueueView(
            f"q{number}",
            (allowed := some(names)) and frozenset(allowed),
            quota=chance.choice([{}, {"gpu": 8}, {"cpu": 12_000, "gpu": 4}]),
            user_quota=chance.choice([{}, {"gpu": 4}, {"memory": 32 * GIB}]),
            weight=chance.choice([1, 2, 5]),
        )
        for number in range(3)
    ]
    jobs = []
    for number in range(80):
        seconds = chance.randint(1, 300)
        resources = {
            "cpu": chance.choice(["0.5", "2", "8"]),
            "memory": chance.choice(["0B", "4Gi", "32Gi"]),
            "gpu": chance.choice(["0", "1", "1", "2", "4", "8", "A100:1", "A100,T4:2"]),
        }
        requirements = Requirements(
            resources,
            clusters=some(names),
            time_limit=chance.choice([None, seconds, 2 * seconds]),
            strategy=chance.choice(["balanced", "least_load", "data_locality"]),
            nodes=chance.choice([1, 1, 1, 2]),
        )
        owner = chance.choice(queues), chance.choice(["ada", "bob"]), chance.choice([0, 0, 100])
        dataset = chance.choice([None, ("x", GIB), ("y", 9 * GIB)])
        jobs.append(Job(number, requirements, seconds, *owner, chance.choice([0, chance.randint(0, 2000)]), dataset))
    return Simulation(clusters, jobs)


def sharing_world(seed):
    """The same, with shares of GPUs, queues that borrow, and preemptible jobs that lose all their work when stopped."""
    chance, plain = random.Random(seed), world(seed)
    queues = {
        name: replace(
            queue, borrow={each: 2 * amount for each, amount in queue.quota.items()}, min_run=chance.choice([0, 20])
        )
        for name, queue in sorted({job.queue.name: job.queue for job in plain.jobs.values()}.items())
    }
    for job in plain.jobs.values():
        share = {"gpu": chance.choice(["0.25", "0.6", "T4:0.5"])} if chance.random() < 0.2 else {}
        resources = job.requirements.resources | share
        job.requirements = replace(job.requirements, resources=resources, preemptible=chance.random() < 0.7)
        job.queue, job.priority = queues[job.queue.name], chance.choice([-100, 0, 100])
        job.saves_every, job.grace, job.arrives_at = 10**9, chance.choice([1, 30]), chance.randint(0, 500)
    clusters = [replace(each, abilities=Abilities(picks_nodes=False)) for each in plain.clusters]
    return Simulation(clusters, list(plain.jobs.values()))


def check_capacity(simulation):
    used, devices = Counter(), Counter()
    for job_id, allocation in simulation.running.items():
        for share in allocation.shares:
            used.update(
                {
                    (allocation.cluster, share.node, "cpu"): allocation.cpu,
                    (allocation.cluster, share.node, "memory"): allocation.memory,
                }
            )
            ids = share.devices.get("gpu", [])
            devices.update({(allocation.cluster, share.node, each): allocation.gpu_share for each in ids})
        assert len({share.node for share in allocation.shares}) == simulation.jobs[job_id].requirements.nodes
    for cluster in simulation.clusters:
        for node in cluster.nodes:
            assert used[cluster.name, node.name, "cpu"] <= node.cpu
            assert used[cluster.name, node.name, "memory"] <= node.memory
    assert max(devices.values(), default=0) <= WHOLE


def quotas_of(job):
    queue = job.queue
    quotas = {"all": Counter(queue.quota) + Counter(queue.borrow), job.user: queue.user_quota}
    return quotas if job.requirements.preemptible else quotas | {"firm": queue.quota}


def check_quotas(simulation):
    used = Counter()
    for job_id, allocation in simulation.running.items():
        job = simulation.jobs[job_id]
        for scope, quota in quotas_of(job).items():
            for name, limit in quota.items():
                used[job.queue.name, scope, name] += needs(job, simulation.clusters[0])[name]
                assert used[job.queue.name, scope, name] <= limit, allocation


def check_allocation(job, clusters):
    (cluster,) = (each for each in clusters if each.name == job.allocation.cluster)
    assert cluster.name in (job.requirements.clusters or [cluster.name])
    assert cluster.name in (job.queue.clusters or [cluster.name])
    assert (job.requirements.time_limit or 0) <= (cluster.max_time_limit or 10**9)
    asked = Accelerators.parse(job.requirements.resources["gpu"])
    for share in job.allocation.shares:
        types = {each.id: each.type for node in cluster.nodes if node.name == share.node for each in node.devices}
        assert [asked.accepts(types[each]) for each in share.devices.get("gpu", [])] == [True] * asked.count


def needs(job, cluster):
    return Counter(
        {
            name: amount * job.requirements.nodes
            for name, amount in job.requirements.resources_on(cluster).amounts().items()
        }
    )


def can_ever_start(job, clusters):
    quotas = [limit for quota in quotas_of(job).values() for limit in quota.items()]
    is_within_quota = all(needs(job, clusters[0])[name] <= limit for name, limit in quotas)
    return is_within_quota and not why_never(job.requirements, job.queue, Snapshot(clusters))


@pytest.mark.parametrize("seed", range(40))
def test_no_limit_is_exceeded_and_every_job_that_can_fit_starts_among_its_candidates(seed):
    simulation = world(seed)

    for decided in simulation.passes():
        check_capacity(simulation)
        check_quotas(simulation)
        for job_id in decided.placed:
            check_allocation(simulation.jobs[job_id], simulation.clusters)

    started = {job.id for job in simulation.jobs.values() if job.allocation}
    assert started == {job.id for job in simulation.jobs.values() if can_ever_start(job, simulation.clusters)}


def check_victims(simulation, before, decided):
    """`before` is what ran when the pass began."""
    jobs, promises = simulation.jobs, {each.job: each for each in decided.scheduler_state.promises}
    for job_id, asker_id in decided.victims.items():
        victim, asker, promise = jobs[job_id], jobs[asker_id], promises[asker_id]
        assert victim.requirements.preemptible
        assert simulation.now >= victim.runs[-1][0] + victim.queue.min_run
        if victim.queue == asker.queue:
            assert victim.priority < asker.priority
            is_for_quota = any(quotas_of(asker).values())
        else:
            held = [jobs[job] for job in (*simulation.running, *promises) if jobs[job].queue == victim.queue]
            used = sum((needs(job, simulation.clusters[0]) for job in held), Counter())
            assert any(used[name] > amount for name, amount in victim.queue.quota.items())
            is_for_quota = False
        # Free room may be kept for another holder.
        if not is_for_quota and not decided.placed and decided.scheduler_state.holders == [asker_id]:
            others = [each for job, each in before.items() if job == job_id or job not in promise.victims]
            backlog = Backlog(
                f"{asker_id} {promise.cluster}",
                QueueView("any"),
                replace(asker.requirements, clusters=[promise.cluster]),
            )
            spared = decide(backlog, Waiting(0), ClusterState(Snapshot(simulation.clusters, others)))
            assert isinstance(spared.outcome, Wait), f"{asker_id} would have fitted beside {job_id}"


@pytest.mark.parametrize("seed", range(12))
def test_no_victim_is_stopped_in_vain_and_no_jobs_preempt_each_other_for_ever(seed):
    simulation, before, deadlines = sharing_world(seed), {}, {}

    def remembering(snapshot, backlogs, limit):
        before.clear()
        before.update(simulation.running)
        return plan(snapshot, backlogs, limit)

    simulation.policy = remembering
    for number, decided in enumerate(simulation.passes()):
        check_capacity(simulation)
        check_quotas(simulation)
        check_victims(simulation, before, decided)
        for job_id in decided.placed:
            check_allocation(simulation.jobs[job_id], simulation.clusters)
            assert simulation.now <= deadlines.pop(job_id, simulation.now)
        for asker in set(decided.victims.values()):
            assert asker not in deadlines, "It needed more victims."
            deadlines[asker] = simulation.now + 30
        assert number < 2000, "The jobs are not getting anywhere."

    finished = {job.id for job in simulation.jobs.values() if job.runs}
    assert finished == {job.id for job in simulation.jobs.values() if can_ever_start(job, simulation.clusters)}
    assert not deadlines


def test_those_worlds_have_preemptions():
    assert sharing_world(0).run().lost_gpu_seconds


@pytest.mark.parametrize("seed", range(10))
def test_the_same_snapshot_gives_the_same_plan_in_whatever_order_its_lines_come(seed):
    simulation = world(seed)

    def twice(snapshot, backlogs, limit):
        decided = plan(snapshot, backlogs, limit)
        snapshot, backlogs = simulation.snapshot()
        assert plan(snapshot, backlogs[::-1], BATCH) == decided
        return decided

    simulation.policy = twice

    assert any(job.allocation for job in simulation.run().jobs.values())


@pytest.mark.parametrize("seed", range(10))
def test_backfill_never_delays_the_first_blocked_job(seed):
    chance = random.Random(seed)
    clusters = [
        ClusterView(name, [Node(f"n{n}", 64_000, GIB, devices_of("gpu", 8)) for n in range(2)]) for name in "ab"
    ]

    def job(number, gpus, arrives_at):
        seconds = chance.randint(10, 500)
        return Job(number, Requirements({"gpu": str(gpus)}, time_limit=seconds), seconds, arrives_at=arrives_at)

    sizes = (
        [(number, 3, 0) for number in range(8)] + [(8, 8, 1)] + [(n, chance.randint(1, 4), n) for n in range(9, 150)]
    )
    jobs = [job(*each) for each in sizes]
    alone = [Job(each.id, each.requirements, each.duration, arrives_at=each.arrives_at) for each in jobs[:9]]

    Simulation(clusters, jobs).run()
    Simulation(clusters, alone).run()

    assert jobs[8].started_at == alone[8].started_at > 1
    assert any(each.started_at < jobs[8].started_at for each in jobs[9:])
