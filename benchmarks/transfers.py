"""A 2 GiB file and 100,000 small files: pushed, staged over SSH and returned, beside tar and sha256sum."""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from benchmarks.datasets import GIB, PATIENCE, WAYS, Site, new_site, seconds_between, write_large, write_small
from jcs_common.quantities import describe_size


def timed(action: Callable[[], object]) -> float:
    os.sync()  # Or this would pay for what the last step wrote.
    began = time.monotonic()
    action()
    return time.monotonic() - began


def by_hand(site: Site, data: Path) -> float:
    login, target = site.sshd, site.system.folder / "by-hand"
    ssh = f"ssh -F none -p {login.port} -i {login.key_file} -o UserKnownHostsFile={login.known_hosts_file} 127.0.0.1"
    there = f"mkdir {target} && cd {target} && tar -xf - && find . -type f -exec sha256sum {{}} + >/dev/null"
    seconds = timed(lambda: subprocess.run(f"tar -cf - . | {ssh} '{there}'", shell=True, cwd=data, check=True))
    shutil.rmtree(target)
    return seconds


def staged(site: Site) -> float:
    os.sync()
    return seconds_between(site.run("true"), "placed", "staged")


def loopback_bytes() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def measure(way: str, data: Path, runs: int) -> dict[str, str]:
    with new_site(way) as site:
        jcs, answers = site.system.jcs, []
        push = timed(lambda: jcs("package", "push", data, "data", "--store", "in", timeout=PATIENCE))
        (data / "note").write_text(way)
        again = timed(lambda: answers.append(jcs("package", "push", data, "data", "--store", "in", timeout=PATIENCE)))
        reference, cold = [], []
        for run in range(runs):
            if run:
                site.evict("data")
            reference.append(by_hand(site, data))
            cold.append(staged(site))
        assert [each["direct"] for each in site.system.client.package("data")["copies"]] == [WAYS[way][1]]
        before = loopback_bytes()
        warm = staged(site)
        moved = loopback_bytes() - before
        job = site.run('cp -R "$SCH_DATA_IN/." "$JCS_OUTPUT" && sync', output="back")
        assert site.system.client.package("back")["digest"] == site.system.client.package("data")["digest"]
        pull = timed(lambda: jcs("package", "pull", "back", site.system.folder / "pulled", timeout=PATIENCE))
    return {
        "push": f"{push:.1f} s",
        "push, one file changed": f"{again:.1f} s, {answers[0].stdout.strip().rpartition(', ')[2]}",
        "tar | ssh tar, sha256sum": f"{statistics.median(reference):.1f} s",
        "staging": f"{statistics.median(cold):.1f} s",
        "speed / that of tar": " ".join(f"{one / other:.2f}" for one, other in zip(reference, cold, strict=True)),
        "warm staging": f"{warm:.2f} s",
        "all traffic of a warm job": describe_size(moved),
        "return": f"{seconds_between(job, 'finished', 'returned'):.1f} s",
        "pull": f"{pull:.1f} s",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--way", action="append", choices=WAYS)
    parser.add_argument("--runs", type=int, default=3, help="of staging and its reference, by turns")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="jcs-bench-") as folder:
        write_large(Path(folder, "weights.bin"), 2 * GIB)
        write_small(Path(folder), 100_000, 4096)
        for way in asked.way or WAYS:
            print(
                way,
                *(f"  {name:28}{value}" for name, value in measure(way, Path(folder), asked.runs).items()),
                sep="\n",
                flush=True,
            )


if __name__ == "__main__":
    main()
