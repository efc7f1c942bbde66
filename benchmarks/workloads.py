"""Nodes and jobs for the replay: from CSV files in the format of Alibaba's cluster-trace-gpu-v2023, or generated."""

import csv
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from clusters.resources import Node, devices_of

DAY = 86400


@dataclass(frozen=True)
class TracedJob:
    resources: dict[str, str]
    seconds: int
    gpu_share: float = 1  # Of its one GPU, as traced.


def read_nodes(file: Path) -> list[Node]:
    rows = _rows(file, numbers=["cpu_milli", "memory_mib", "gpu"], texts=["sn", "model"])
    return [
        Node(text["sn"], n["cpu_milli"], n["memory_mib"] << 20, devices_of("gpu", n["gpu"], text["model"]))
        for n, text in rows
    ]


def read_jobs(file: Path) -> list[TracedJob]:
    """Those that have a GPU and were scheduled, with whole GPUs."""
    numbers = ["cpu_milli", "memory_mib", "num_gpu", "gpu_milli", "scheduled_time", "deletion_time"]
    jobs = []
    for n, text in _rows(file, numbers, texts=["gpu_spec"], needed="scheduled_time"):
        types = ",".join(dict.fromkeys(filter(None, map(str.strip, text["gpu_spec"].split("|")))))
        gpu = f"{types}:{n['num_gpu']}".removeprefix(":")
        resources = {"cpu": f"{max(n['cpu_milli'], 1)}m", "memory": f"{n['memory_mib']}Mi", "gpu": gpu}
        if n["num_gpu"]:
            seconds = min(max(n["deletion_time"] - n["scheduled_time"], 1), DAY)
            jobs.append(TracedJob(resources, seconds, n["gpu_milli"] / 1000 if n["num_gpu"] == 1 else 1))
    return jobs


def _rows(
    file: Path, numbers: Sequence[str], texts: Sequence[str], needed: str = ""
) -> Iterator[tuple[dict[str, int], dict[str, str]]]:
    try:
        lines = file.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise SystemExit(f"Cannot read {file}: {error}") from None
    reader = csv.DictReader(lines, restval="")
    if missing := [name for name in (*numbers, *texts) if name not in (reader.fieldnames or [])]:
        raise SystemExit(f"{file} lacks the columns {', '.join(missing)}.")
    for row in reader:
        if needed and not row[needed].strip():
            continue
        try:
            yield {name: int(float(row[name])) for name in numbers}, {name: row[name].strip() for name in texts}
        except (ValueError, OverflowError) as error:
            raise SystemExit(f"{file}, line {reader.line_num}: {error}") from None


def generate() -> tuple[list[Node], list[TracedJob]]:
    """Mostly short jobs on one GPU, with a long tail and a few that need a whole node."""
    chance = random.Random(0)
    kinds = [("A100", 8), ("A100", 8), ("T4", 2)]
    nodes = [
        Node(f"node-{number}", 96_000, 384 << 30, devices_of("gpu", count, model))
        for number, (model, count) in enumerate(kinds * 4)
    ]
    jobs = []
    for _ in range(1500):
        gpu = chance.choices(["1", "T4:1", "A100:1", "2", "4", "8"], [80, 5, 8, 3, 2, 2])[0]
        resources = {"cpu": chance.choice(["4", "8"]), "memory": "16Gi", "gpu": gpu}
        seconds = min(int(chance.lognormvariate(7, 1.6)) + 1, DAY)
        jobs.append(TracedJob(resources, seconds, [1, 0.5, 0.25][seconds % 3] if gpu == "1" else 1))
    return nodes, jobs
