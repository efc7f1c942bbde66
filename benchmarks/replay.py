"""Replays a GPU workload through the product's placement code, with its nodes dealt into four clusters."""

import argparse
import random
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks import workloads
from benchmarks.simulation import Job, Policy, Simulation, strict_order
from benchmarks.workloads import TracedJob
from clusters.drivers.base import Abilities
from clusters.resources import Node, Resources
from jobs.placement.forecast import forecast
from jobs.placement.planner import plan
from jobs.placement.snapshot import ClusterView, QueueView, Requirements, Snapshot
from jobs.placement.strategies import why_never

CLUSTERS = 4
JOBS_PER_DATASET = 30
BURST_EVERY, MIN_RUN = 6 * 3600, 300
ESTIMATE_EVERY = 3600
PARTS = ["order", "shares", "data", "borrowing", "fractions", "estimates"]
_PINS = Abilities(picks_nodes=False)


class Replay:
    def __init__(self, nodes: Sequence[Node], traced: Sequence[TracedJob]) -> None:
        self.clusters = [ClusterView(f"c{n}", nodes[n::CLUSTERS], abilities=_PINS) for n in range(CLUSTERS)]
        self.gpus = sum(cluster.total["gpu"] for cluster in self.clusters)
        empty = Snapshot(self.clusters)
        self.traced = [
            each for each in traced if not why_never(Requirements(each.resources), QueueView("default"), empty)
        ]

    def jobs(self, strategy: str | None = None) -> list[Job]:
        return [
            Job(number, Requirements(each.resources, time_limit=each.seconds, strategy=strategy), each.seconds)
            for number, each in enumerate(self.traced)
        ]

    def order(self) -> None:
        print(f"\n{'Policy':28}{'GPU use':>9}{'mean wait':>12}{'of 8-GPU jobs':>16}")
        policies: dict[str, Policy] = {"strict first in, first out": strict_order, "JCS": plan}
        for name, policy in policies.items():
            done = Simulation(self.clusters, self.jobs(), policy).run()
            self.report(name, done)

    def report(self, name: str, done: Simulation) -> None:
        large = [job for job in done.jobs.values() if gpus_of(job) == 8]
        print(f"{name:28}{self.use(done):9.1%}{wait(list(done.jobs.values())):>12}{wait(large):>16}", flush=True)

    def shares(self) -> None:
        """Each queue has every job, and is measured until the first has started its last."""
        queues, count = [QueueView("heavy", weight=2), QueueView("light")], len(self.traced)
        jobs = [job for _ in queues for job in self.jobs()]
        for number, job in enumerate(jobs):
            job.id, job.queue = 2 * (number % count) + number // count, queues[number // count]
        done = Simulation(self.clusters, jobs)
        for _ in done.passes():
            if sum(job.allocation is None for job in jobs[:count]) < count / 10:
                break
        heavy, light = (done.gpu_seconds(done.now, queue.name) for queue in queues)
        print(f"\nGPU time of two busy queues weighted 2 and 1: {heavy / light:.3f} to 1", flush=True)

    def data(self) -> None:
        """Each job reads one data set, chosen at random with a few much used. Each starts out on one cluster."""
        print(f"\n{'Strategy':28}{'GPU use':>9}{'mean wait':>12}{'moved':>12}{'÷ least_load':>15}")
        baseline = 0
        for strategy in ("least_load", "balanced", "data_locality"):
            chance, jobs = random.Random(0), self.jobs(strategy)
            sets = [(f"set-{n}", chance.randint(10, 500) << 30) for n in range(len(jobs) // JOBS_PER_DATASET + 1)]
            for job in jobs:
                job.dataset = chance.choices(sets, [1 / (rank + 1) for rank in range(len(sets))])[0]
            done = Simulation(self.clusters, jobs)
            done.copies.update({name: frozenset([chance.choice(self.clusters).name]) for name, _ in sets})
            moved = done.run().bytes_moved
            baseline = baseline or moved or 1
            figures = f"{self.use(done):9.1%}{wait(jobs):>12}{moved / (1 << 40):8.1f} TiB{moved / baseline:15.2f}"
            print(f"{strategy:28}{figures}", flush=True)

    def borrowing(self) -> None:
        """Two queues have half the GPUs each. One has every job; the other gets a random few every six hours."""
        half = {"gpu": self.gpus // 2}
        print(f"\n{'Quotas':34}{'GPU use':>9}{'bursts on time':>16}{'preemptions':>13}{'GPU time lost':>15}")
        cases = {
            "fixed": ({}, 0),
            "borrowing, saving when warned": (half, 0),
            "borrowing, saving every 10 min": (half, 600),
        }
        for name, (borrow, saves_every) in cases.items():
            steady, bursty = (
                QueueView(each, quota=half, borrow=borrow, min_run=MIN_RUN) for each in ("steady", "bursty")
            )
            jobs = [replace(job, queue=steady) for job in self.jobs()]
            bursts = self.bursts(bursty)
            for job in jobs + bursts:
                job.requirements, job.saves_every = replace(job.requirements, preemptible=bool(borrow)), saves_every
            done, preemptions, started = Simulation(self.clusters, jobs + bursts), 0, set[int]()
            for decided in done.passes():
                preemptions += len(decided.victims)
                started.update(job for job in decided.placed if job < len(jobs))
                if len(started) >= 0.95 * len(jobs):
                    break
            busy = done.gpu_seconds(done.now)
            entitled = [job for job in within_quota(bursts) if job.arrives_at + MIN_RUN + job.grace < done.now]
            on_time = sum(bool(job.runs) and job.runs[0][0] - job.arrives_at <= MIN_RUN + job.grace for job in entitled)
            figures = f"{busy / (self.gpus * done.now):9.1%}{on_time / len(entitled):8.1%} of {len(entitled):<4}"
            print(f"{name:34}{figures}{preemptions:13,}{done.lost_gpu_seconds / busy:15.2%}", flush=True)

    def bursts(self, queue: QueueView) -> list[Job]:
        """Each asks for between a quarter of the queue's quota and all of it."""
        chance, traced, jobs = random.Random(0), self.jobs(), list[Job]()
        longest = sum(gpus_of(job) * job.duration for job in traced) / queue.quota["gpu"]
        for at in range(BURST_EVERY // 2, int(longest) + BURST_EVERY, BURST_EVERY):
            wanted = chance.uniform(0.25, 1) * queue.quota["gpu"]
            while wanted > 0:
                jobs.append(
                    replace(chance.choice(traced), id=len(traced) + len(jobs), queue=queue, arrives_at=at, runs=[])
                )
                wanted -= gpus_of(jobs[-1])
        return jobs

    def fractions(self) -> None:
        print(f"\n{'GPUs':28}{'GPU use':>9}{'mean wait':>12}{'of 8-GPU jobs':>16}")
        self.report("whole", Simulation(self.clusters, self.jobs()).run())
        jobs = self.jobs()
        for job, traced in zip(jobs, self.traced, strict=True):
            if 0 < traced.gpu_share < 1:
                gpu = traced.resources["gpu"].removesuffix("1") + str(traced.gpu_share)
                job.requirements = replace(job.requirements, resources=traced.resources | {"gpu": gpu})
        self.report("shares as traced", Simulation(self.clusters, jobs).run())

    def estimates(self) -> None:
        """Every hour, one random job among the first hundred in the queue is given an estimate, and one among all."""
        print(f"\n{'Time limits':28}{'GPU use':>9}{'mean wait':>12}{'of 8-GPU jobs':>16}")
        for name, most in (("exact", 1), ("1 to 10 times too long", 10)):
            chance, jobs = random.Random(0), self.jobs()
            for job in jobs:
                job.requirements = replace(job.requirements, time_limit=int(job.duration * chance.uniform(1, most)))
            done, due = Simulation(self.clusters, jobs), 0.0
            told: dict[str, list[tuple[Job, float, float | None]]] = {"the first 100": [], "any": []}
            for _ in done.passes():
                if done.now >= due and (queued := [job for job in jobs if not job.runs]):
                    due = done.now + ESTIMATE_EVERY
                    for answers, among in zip(told.values(), (100, len(queued)), strict=True):
                        job = queued[place := chance.randrange(min(among, len(queued)))]
                        answers.append(
                            (job, done.now, forecast(*done.snapshot(), job.id, "default", place + 1).starts_at)
                        )
            self.report(name, done)
            for which, answers in told.items():
                known = [(job.runs[0][0] - asked, at - asked) for job, asked, at in answers if at is not None]
                error = statistics.median(abs(said - real) for real, said in known) / 3600
                waited = statistics.median(real for real, _ in known) / 3600
                print(f"  {which}: {len(known)} of {len(answers)}; medians: error {error:.2f} h, wait {waited:.2f} h")

    def use(self, done: Simulation) -> float:
        """The share of GPU time that is busy until 95% of the jobs have started."""
        starts = sorted(job.started_at for job in done.jobs.values() if job.started_at is not None)
        assert len(starts) == len(done.jobs), "Some jobs never started."
        until = starts[int(len(starts) * 0.95)] or min(job.duration for job in done.jobs.values())
        return done.gpu_seconds(until) / (self.gpus * until)


def gpus_of(job: Job) -> int:
    return Resources.parse(job.requirements.resources).accelerator_count


def within_quota(jobs: Sequence[Job]) -> Iterator[Job]:
    """Those that fit their queue's quota on arrival, beside all the earlier ones that had not ended."""
    unfinished: list[Job] = []
    for job in jobs:
        unfinished = [each for each in unfinished if not each.runs or each.runs[-1][1] > job.arrives_at] + [job]
        if sum(map(gpus_of, unfinished)) <= job.queue.quota["gpu"]:
            yield job


def wait(jobs: Sequence[Job]) -> str:
    return f"{statistics.mean(job.started_at or 0 for job in jobs) / 3600:.1f} h" if jobs else "-"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", nargs="?", type=Path, help="The list of nodes. Default: a generated workload.")
    parser.add_argument("jobs", nargs="?", type=Path, help="The list of pods.")
    parser.add_argument("--every", type=int, default=50, help="Take every Nth node of the file. Default: 50.")
    parser.add_argument("--only", choices=PARTS)
    options = parser.parse_args()
    if bool(options.nodes) != bool(options.jobs) or options.every < 1:
        parser.error("give both files or neither, and --every 1 or more")
    if options.nodes:
        nodes, traced = workloads.read_nodes(options.nodes)[:: options.every], workloads.read_jobs(options.jobs)
    else:
        nodes, traced = workloads.generate()
    replay = Replay(nodes, traced)
    left_out = len(traced) - len(replay.traced)
    print(f"{len(nodes)} nodes with {replay.gpus} GPUs; {len(replay.traced)} jobs, and {left_out} that no node fits")
    for part in [options.only] if options.only else PARTS:
        if replay.traced:
            getattr(replay, part)()


if __name__ == "__main__":
    main()
