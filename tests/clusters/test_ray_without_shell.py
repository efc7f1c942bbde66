"""A real Ray that JCS reaches through its API alone."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from clusters.drivers.base import Cause, LogChunk
from clusters.drivers.ray import driver
from tests.support.waiting import eventually

pytestmark = pytest.mark.clusters


@pytest.fixture
def bare(ray_without_shell):
    return ray_without_shell


@pytest.mark.parametrize("code", [0, 7])
def test_the_result_and_the_exact_log_come_back(bare, code):
    ref = bare.start(rf"printf 'ab\000\377\r\ncd'; exit {code}")

    seen = bare.finish(ref)

    assert (seen.cause, seen.exit_code) == (Cause.EXITED, code)
    assert seen.started_ago >= seen.finished_ago >= 0
    assert bare.driver.read_logs(ref, 0, 100) == LogChunk(b"ab\0\xff\r\ncd", 8)
    assert bare.driver.read_logs(ref, 1, 4) == LogChunk(b"b\0\xff\r", 8)


def test_a_long_log_is_served_in_chunks(bare):
    ref = bare.start("seq 400000; exit 1")
    assert bare.finish(ref).exit_code == 1
    expected = "".join(f"{n}\n" for n in range(1, 400001)).encode()

    chunks = [bare.driver.read_logs(ref, offset, 1 << 20) for offset in range(0, len(expected), 1 << 20)]

    assert chunks == [LogChunk(expected[n << 20 : (n + 1) << 20], len(expected)) for n in range(3)]


def test_rival_submits_start_once_and_the_private_folder_goes_at_the_end(bare, puppet):
    checkpoint = bare.driver.workdir.checkpoint("job-1")
    launch = bare.launch(puppet.command(first=f"touch {checkpoint}/epoch; echo first"), checkpoint=checkpoint)
    assert bare.driver.read_logs(launch.ref, 0, 10) == LogChunk(b"", 0)
    with ThreadPoolExecutor(4) as pool:
        refs = list(pool.map(bare.submit, [launch] * 4))
    eventually(lambda: bare.log(refs[0]) == "first\n")
    made = [Path(each) for each in (bare.driver.workdir.attempt(launch.key), checkpoint)]
    made.append(Path(puppet.process().parent().cmdline()[1]))
    assert all(each.exists() for each in made)

    puppet.let_go()

    seen = bare.finish(refs[0])
    assert (seen.exit_code, seen.left_checkpoint, puppet.starts) == (0, False, 1)
    assert [each for each in made if each.exists()] == []


def test_the_largest_command_and_environment_are_carried_if_they_pack(bare):
    assert bare.output_of("echo ${#BIG} #".ljust(64 << 10, "'"), env={"BIG": "'" * 65000}) == "65000\n"


def test_the_time_limit_is_told_from_a_failure(bare, puppet):
    ref = bare.start(puppet.command(), time_limit=2, grace=1)

    assert bare.finish(ref).cause == Cause.TIME_LIMIT
    assert not puppet.is_running


def test_a_cancel_keeps_a_late_submit_from_starting(bare, puppet):
    launch = bare.launch(puppet.command())

    bare.driver.cancel([launch.ref])

    assert bare.finish(bare.submit(launch)).cause == Cause.CANCELLED
    eventually(lambda: bare.job(launch.ref)["status"] == "SUCCEEDED")
    assert (puppet.starts, bare.log(launch.ref)) == (0, "")


def test_a_command_does_not_outlive_its_supervisor(bare, puppet):
    ref = bare.start(puppet.command(first="trap '' TERM"), grace=600)
    puppet.await_start()

    bare.evict(ref, puppet)

    assert bare.finish(ref).cause == Cause.LOST
    assert not puppet.is_running
    assert not Path(bare.driver.workdir.attempt(ref.key)).exists()


def test_rays_record_outlasts_clean_up_for_a_while_to_stop_a_late_submit(bare, puppet, monkeypatch):
    puppet.let_go()
    launch = bare.launch(puppet.command())
    ref = bare.submit(launch)
    bare.finish(ref)
    assert bare.driver.cleanup([ref]) == {}

    assert bare.finish(bare.submit(launch)).exit_code == 0
    assert (puppet.starts, ref.key in bare.driver.list_owned()) == (1, True)

    monkeypatch.setattr(driver, "KEEP_RECORDS", 0)
    assert bare.driver.cleanup([ref]) == {}
    assert ref.key not in bare.driver.list_owned()
