import shlex
import time
from dataclasses import replace
from pathlib import Path

import pytest

from clusters.resources import Resources
from tests.support import load
from tests.support.waiting import eventually

HALF_A_SECOND = "while read -r line </proc/$$/stat && set -- $line && [ $((${14} + ${15})) -lt 50 ]; do :; done"


def reading_of(site, ref, is_wanted=lambda usage: True):
    def wanted():
        usage = site.see(replace(ref, wants_usage=True)).usage
        if usage and is_wanted(usage):
            return usage
        return time.sleep(0.2)  # On Kubernetes, each look costs the job's own cgroup some processor time.

    return eventually(wanted, explain=lambda: (site.see(replace(ref, wants_usage=True)), site.log(ref)))


def check_known_load(site):
    setup = f"printf %s {shlex.quote(Path(load.__file__).read_text())} >load.py"
    ref = site.start("python3 load.py", setup=setup, resources=Resources(100, 600 << 20), **site.with_python)
    eventually(lambda: "ready" in site.log(ref), explain=lambda: site.log(ref))
    running = reading_of(site, ref, lambda usage: usage.cpu_seconds >= 1.5 and usage.memory >= load.MEMORY)
    site.driver.cancel([ref])
    final, spent = site.finish(ref).usage, float(site.log(ref).rpartition("spent ")[2].split()[0])

    print(f"cpu {final.cpu_seconds / spent - 1:+.1%}, memory {final.peak_memory / load.MEMORY - 1:+.1%}")
    assert running.memory == pytest.approx(load.MEMORY, rel=0.15)
    assert final.peak_memory == pytest.approx(load.MEMORY, rel=0.15)
    assert final.cpu_seconds == pytest.approx(spent, rel=0.15)
    assert (final.gpu_seconds, final.peak_gpu_memory) == (0, None)


class StandInGpus:
    """An nvidia-smi that prints what a test says, as `--format=csv,noheader,nounits` does."""

    def __init__(self, folder, monkeypatch):
        self._answer, program = folder / "gpus.sh", folder / "bin/nvidia-smi"
        program.parent.mkdir()
        query = "--query-gpu=index,uuid,utilization.gpu,memory.used --format=csv,noheader,nounits"
        program.write_text(f'#!/bin/sh\n[ "$*" = "{query}" ] || exit 6\n. {shlex.quote(str(self._answer))}\n')
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(program.parent), prepend=":")

    def show(self, *cards):
        """Each card is its utilisation in percent, and its memory in MiB."""
        self.run("".join(f"echo '{n}, GPU-{n}a1b, {busy}, {memory}'\n" for n, (busy, memory) in enumerate(cards)))

    def run(self, script):
        (new := self._answer.with_suffix(".new")).write_text(script)
        new.replace(self._answer)
