import os
import subprocess
from dataclasses import replace

import psutil
import pytest

from clusters.drivers.base import Cause, Share, Status
from clusters.drivers.script_files import script
from clusters.resources import Accelerators, Resources
from tests.support.measuring import HALF_A_SECOND, StandInGpus, check_known_load, reading_of
from tests.support.waiting import eventually

MIB = 1 << 20


def test_processor_time_and_peak_memory_are_those_of_a_known_load_with_forked_workers(site):
    check_known_load(site)


@pytest.mark.sites("local")
def test_a_job_that_no_poll_has_measured_still_has_its_processor_time(site):
    seen = site.finish(site.start(HALF_A_SECOND))

    assert 0.48 <= seen.usage.cpu_seconds < 0.9
    assert seen.notes == ()


@pytest.mark.sites("local")
def test_so_has_one_that_was_cancelled(site):
    ref = site.start(f"sh -c '{HALF_A_SECOND}; echo ready; sleep 600'; true")
    eventually(lambda: "ready" in site.log(ref))
    site.driver.cancel([ref])

    assert 0.48 <= site.finish(ref).usage.cpu_seconds < 0.9


@pytest.mark.sites("kubernetes")
def test_a_pod_with_only_busybox_is_measured_while_it_runs(site):
    ref = site.start("head -c 30000000 /dev/zero >/dev/shm/held; sleep 600")

    assert reading_of(site, ref, lambda usage: usage.memory > 30e6).memory < 35e6


@pytest.mark.sites("ssh")
def test_the_ranks_processor_times_are_added_up(site):
    seen = site.finish(site.start(HALF_A_SECOND, nodes=2))

    assert 0.96 <= seen.usage.cpu_seconds < 2


@pytest.mark.sites("local")
def test_a_session_counts_as_the_jobs_use_even_after_it_has_ended(site):
    ref = site.start("sleep 600")
    code = "import sys, time; held = b'x' * (50 << 20)\nwhile time.process_time() < 0.3: pass\nsys.stdin.read()"
    marked = os.environ | {"JCS_SESSION": f"{ref.key}.0.a1b2"}
    with subprocess.Popen(["python3", "-c", code], env=marked, stdin=subprocess.PIPE):
        reading_of(site, ref, lambda usage: usage.memory > 50 * MIB and usage.cpu_seconds >= 0.28)

    assert reading_of(site, ref, lambda usage: usage.memory < 10 * MIB).peak_memory > 50 * MIB
    site.driver.cancel([ref])
    assert site.finish(ref).usage.cpu_seconds >= 0.28


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    return StandInGpus(tmp_path, monkeypatch)


def with_gpus(*ids):
    return {"resources": Resources(100, 0, {"gpu": Accelerators(len(ids))}), "shares": [Share("here", {"gpu": ids})]}


@pytest.mark.sites("local")
def test_gpu_figures_are_those_of_the_granted_devices_and_a_mig_slice_is_never_idle(site, gpus):
    gpus.show((100, 9000), (40, 1000), (80, 3000), ("[N/A]", "[Insufficient Permissions]"), (0, 500))
    busy, sliced, idle = (site.start("sleep 600", **with_gpus(*ids)) for ids in (["1", "GPU-2a1b"], ["3"], ["4"]))

    usage = reading_of(site, busy, lambda usage: usage.gpu_seconds > 1)
    assert usage.gpu_busy_seconds / usage.gpu_seconds == pytest.approx(0.6, abs=0.02)
    assert (usage.peak_gpu_memory, usage.idle_seconds) == (3000 * MIB, 0)
    first = reading_of(site, sliced)
    usage = reading_of(site, sliced, lambda usage: usage.clock > first.clock)
    assert (usage.gpu_seconds, usage.peak_gpu_memory, usage.idle_seconds) == (0, None, 0)

    for activity in ((0, 600), (3, 600), ("[Unknown Error]", 600)):
        reading_of(site, idle, lambda usage: usage.idle_seconds > 0)
        gpus.show(*[activity] * 5)
        reading_of(site, idle, lambda usage: usage.idle_seconds == 0)
        gpus.show(*[(0, 600)] * 5)


@pytest.mark.sites("local")
def test_an_nvidia_smi_that_hangs_holds_up_neither_polls_nor_a_cancel(site, gpus, tmp_path):
    gpus.run(f"echo $$ >>{tmp_path}/asked; exec sleep 600")
    ref = replace(site.start("sleep 600", **with_gpus("0")), wants_usage=True)
    eventually(lambda: site.see(ref).status == Status.RUNNING and (tmp_path / "asked").exists())

    assert site.see(ref).status == Status.RUNNING
    site.driver.cancel([ref])
    assert site.finish(ref).cause == Cause.CANCELLED
    (hung,) = (tmp_path / "asked").read_text().split()
    psutil.Process(int(hung)).kill()


@pytest.mark.parametrize("shell", [["sh"], ["busybox", "sh"]])
def test_a_cgroup_v2_is_read_without_its_page_cache_and_a_confined_job_has_all_gpus_in_sight(tmp_path, gpus, shell):
    if shell[0] == "busybox" and subprocess.run(["sh", "-c", "command -v busybox"], check=False).returncode:
        pytest.skip("busybox is not installed")
    (folder := tmp_path / "attempts/key").mkdir(parents=True)
    (folder / "gpus.0").write_text("2 6,7\n")
    (tmp_path / "memory.stat").write_text("anon 6000000000\nfile 9000000000\nkernel 5\nshmem 1000\nanon_thp 7\n")
    (tmp_path / "cpu.stat").write_text("usage_usec 7200500000\nuser_usec 7000000000\n")
    gpus.show((10, 40000), (30, 80000))
    groups = os.environ | {"memory_group": str(tmp_path), "cpu_group": str(tmp_path)}

    subprocess.run([*shell, "-c", f"{script('measure')}\nmeasure key.0:7"], cwd=tmp_path, env=groups, check=True)

    fields = (folder / "usage.0").read_text().split(",")
    assert fields[1:7] == ["7200.50", "6000001000", "6000001000", "0.2000", str(80000 * MIB), str(80000 * MIB)]
