"""The digits example's search, with and without early stopping: processor time against the best model's accuracy.

An argument sets the number of seeds.
"""

import json
import os
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import yaml

from benchmarks import common
from jcs_client import Client

EXAMPLE = Path(__file__).parents[1] / "examples/digits"
SEEDS = 5


class Result(NamedTuple):
    cpu_seconds: float
    pruned: float
    held_out: float  # The accuracy that the search judged by, in percent.
    test: float  # On images that the search never saw.

    def __str__(self) -> str:
        accuracy = f"{self.held_out:.2f}% held out, {self.test:.2f}% in the test"
        return f"{self.cpu_seconds:5.0f} processor seconds, {self.pruned:4.1f} pruned, {accuracy}"


def search(client: Client, seed: int, early_stop: bool) -> Result:
    document = yaml.safe_load((EXAMPLE / "tune.yaml").read_text().replace("./src", str(EXAMPLE / "src")))
    document["jobs"][1]["search"] |= {"seed": seed, "early_stop": early_stop}
    task = client.submit(document)
    common.seldom(lambda: client.task(task, members=False)["finished_at"], pause=2)
    task = client.task(task)
    assert task["state"] == "succeeded", task
    jobs = {job["name"]: client.job(job) for job in task["jobs"]}
    trials = [job for name, job in jobs.items() if name.startswith("tune.")]
    with tempfile.TemporaryDirectory() as folder:
        client.pull(jobs["score"]["output"], folder)
        score = json.loads(Path(folder, "score.json").read_text())
    return Result(
        sum(
            attempt["usage"]["cpu_seconds"]
            for job in trials
            for attempt in job["attempts"]
            if attempt["timestamps"]["started"]
        ),
        sum(job["reason"] == "pruned" for job in trials),
        100 * task["sweeps"][0]["best"]["value"],
        100 * score["accuracy"],
    )


def main(seeds: int) -> None:
    results: dict[bool, list[Result]] = {False: [], True: []}
    with common.new_system(PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}") as system:
        system.client.apply(EXAMPLE / "clusters.yaml")
        for seed in range(1, seeds + 1):
            for early_stop, found in results.items():
                found.append(search(system.client, seed, early_stop))
                print(f"Seed {seed}, {'stopped early' if early_stop else 'in full':14}{found[-1]}", flush=True)
    full, early = (Result(*map(statistics.mean, zip(*found, strict=True))) for found in results.values())
    print(f"Mean, in full:        {full}\nMean, stopped early:  {early}")
    common.compare("Processor time, stopped early", early.cpu_seconds, full.cpu_seconds, "s", "in full")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else SEEDS)
