"""Faults of Ray itself, and settings of its head, on a lab that these tests may spoil."""

import json

import pytest

from clusters.drivers.base import Cause, StopSignal
from clusters.drivers.ray import claims
from clusters.resources import Accelerators, Resources
from tests.contract.sites.ray import RaySite, options_of
from tests.lab.ray import STAY_LOCAL, Ray
from tests.support.waiting import eventually

pytestmark = pytest.mark.clusters

START_TIMEOUT = 30  # It also binds the jobs that must start, on a head that is new.


@pytest.fixture(scope="module")
def head():
    resources = {"accelerator_type:A100": 1, "DCU": 1, "TPU": 0}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(STAY_LOCAL, "RAY_OVERRIDE_RESOURCES", json.dumps(resources))
        patch.setitem(STAY_LOCAL, "RAY_JOB_START_TIMEOUT_SECONDS", START_TIMEOUT)
        patch.setitem(STAY_LOCAL, "RAY_enable_autoscaler_v2", 1)  # As under KubeRay and `ray up`.
        with Ray(sh="bash") as lab:
            yield lab


@pytest.fixture
def shared(head, new_config):
    return RaySite(new_config(options=options_of(head)), head)


@pytest.fixture
def bare(head, new_config, private_workdir):
    return RaySite(new_config(options=options_of(head), workdir=""), head)


def test_types_and_kinds_are_asked_for_and_a_job_that_waits_too_long_is_rejected(shared, bare):
    def wanting(gpu_type="A100", dcus=1):
        return Resources(100, accelerators={"gpu": Accelerators(1, (gpu_type,)), "dcu": Accelerators(dcus)})

    waiting = [
        (shared, shared.start("true", resources=wanting("H100"))),
        (bare, bare.start("true", resources=wanting(dcus=2))),
    ]

    assert {(device.kind, device.site_type) for device in shared.nodes[0].devices} == {("gpu", "A100"), ("dcu", "A100")}
    assert shared.output_of("echo ran", resources=wanting()) == "ran\n"
    for site, ref in waiting:
        seen = site.finish(ref)
        assert (seen.cause, f"within {START_TIMEOUT}" in seen.message) == (Cause.REJECTED, True)


def test_the_newer_autoscaler_shows_what_is_in_use_and_sigint_arrives_where_sh_is_bash(shared):
    program = "import time\ntry: print('ready', flush=True); time.sleep(600)\nexcept KeyboardInterrupt: print('saved')"
    wanted = Resources(1500, 1 << 30, accelerators={"gpu": Accelerators(1)})
    ref = shared.start(["python", "-c", program], resources=wanted, stop_signal=StopSignal.INT, grace=10)
    eventually(lambda: shared.log(ref))
    eventually(lambda: shared.driver.probe(may_create=False)[0].used == {"cpu": 1500, "memory": 1 << 30, "gpu": 1})

    shared.driver.cancel([ref])

    assert (shared.finish(ref).cause, shared.log(ref)) == (Cause.CANCELLED, "ready\nsaved\n")


def test_after_a_restart_of_the_head_a_job_has_its_exit_file_or_is_lost(head, shared, bare, new_puppet, monkeypatch):
    monkeypatch.setattr(claims, "SILENCE", 5)
    first, second = new_puppet(), new_puppet()
    done, running = shared.start("echo kept; exit 4"), shared.start(first.command())
    running_bare = bare.start(second.command())
    shared.finish(done)
    # Otherwise it may find the time to record an eviction while the head goes down.
    first.process().parent().suspend()
    second.await_start()
    waiting = shared.start("true", resources=Resources(cpu=9000))

    head.restart()

    assert shared.ask("GET", "/api/jobs/").json() == []
    assert (shared.see(done).cause, shared.see(done).exit_code, shared.log(done)) == (Cause.EXITED, 4, "kept\n")
    assert [shared.finish(ref).cause for ref in (running, waiting)] == [Cause.LOST] * 2
    assert (bare.finish(running_bare).cause, bare.log(running_bare)) == (Cause.LOST, "")
    assert shared.finish(shared.submit(shared.launches[1])).cause == Cause.LOST
    assert first.starts == 1


def test_a_job_that_ray_kills_for_memory_is_out_of_memory(head, shared, bare, puppet, monkeypatch):
    # This head finds its node short of memory at all times. It is of no use afterwards.
    monkeypatch.setitem(STAY_LOCAL, "RAY_memory_usage_threshold", "0.001")
    monkeypatch.setitem(STAY_LOCAL, "RAY_JOB_START_TIMEOUT_SECONDS", 900)  # A new head can be slow to start a job.
    head.restart()

    started = [(site, site.start(puppet.command())) for site in (shared, bare)]

    assert [site.finish(ref).cause for site, ref in started] == [Cause.OUT_OF_MEMORY] * 2
    assert not puppet.is_running
