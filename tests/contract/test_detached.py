"""What only drivers of detached processes have to get right."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from clusters.drivers.base import Cause, Ref, Status
from clusters.drivers.local import LocalDriver
from clusters.errors import ClusterError, OutcomeUnknown
from tests.contract.site import Site
from tests.contract.sites.hosts import opened
from tests.support.commands import is_alive
from tests.support.waiting import eventually

pytestmark = pytest.mark.sites("local", "ssh")


def test_a_command_whose_wrapper_was_killed_is_stopped_before_it_is_lost(site, puppet):
    ref = site.start(puppet.command())

    puppet.process().parent().kill()

    assert site.finish(ref).cause == Cause.LOST
    assert not puppet.is_running


@pytest.mark.parametrize("differs", ["boot", "start"])
def test_a_reused_process_id_is_lost_and_never_signalled(site, puppet, differs):
    stranger = site.start(puppet.command())
    puppet.await_start()
    version, boot, pid, start = stranger.handle.split(":")
    handle = f"{version}:another-boot:{pid}:{start}" if differs == "boot" else f"{version}:{boot}:{pid}:1"
    ref = Ref(site.launch("true").key, handle)
    os.symlink(handle, Path(site.driver.workdir.root, "claims", f"{ref.key}.0"))

    site.driver.cancel([ref])

    assert site.see(ref).cause == Cause.LOST
    puppet.let_go()
    assert site.finish(stranger).cause == Cause.EXITED


def test_an_unmounted_workdir_is_an_outage_not_an_empty_cluster(site):
    root = Path(site.driver.workdir.root)
    launch = site.launch("true")
    away = root.rename(root.with_name("away"))
    root.mkdir()

    for call in (
        lambda: site.driver.poll([Ref(launch.key)]),
        lambda: site.driver.submit([launch]),
        lambda: site.driver.probe(may_create=False),
    ):
        with pytest.raises(ClusterError, match="Is its disk mounted"):
            call()

    shutil.rmtree(root)
    away.rename(root)
    assert site.see(Ref(launch.key)).status == Status.ABSENT


def test_a_finished_attempt_leaves_no_timer_behind(site, puppet):
    ref = site.start(puppet.command(), time_limit=86400)
    wrapper = puppet.process().parent()
    helpers = wrapper.children(recursive=True)

    puppet.let_go()
    site.finish(ref)

    assert [each for each in helpers if is_alive(each.pid)] == []


def test_a_script_that_hangs_is_ended_at_its_timeout(site, puppet):
    with pytest.raises(OutcomeUnknown, match="No answer"):
        site.driver.shell.run(puppet.command(), timeout=2)

    eventually(lambda: puppet.starts and not puppet.is_running)


def test_a_command_that_ends_while_the_workdir_is_away_keeps_its_result(site, puppet):
    checkpoint = site.driver.workdir.checkpoint("job")
    ref = site.start(puppet.command(first='touch "$KEPT/epoch"'), checkpoint=checkpoint, env={"KEPT": checkpoint})
    wrapper, root = puppet.process().parent(), Path(site.driver.workdir.root)

    away = root.rename(root.with_name("away"))
    puppet.finish()
    eventually(lambda: ["sleep", "1"] in command_lines(wrapper))
    away.rename(root)

    seen = site.finish(ref)
    assert (seen.cause, seen.exit_code, seen.left_checkpoint) == (Cause.EXITED, 0, True)


def test_killing_the_timers_sleep_does_not_lift_the_time_limit(site, puppet):
    ref = site.start(puppet.command(), time_limit=4, grace=0)
    command = puppet.process()
    timer = eventually(lambda: next((each for each in command.parent().children() if "timer" in each.cmdline()), None))

    eventually(timer.children)[0].kill()

    assert site.finish(ref).cause == Cause.TIME_LIMIT


def command_lines(process):
    with suppress(psutil.NoSuchProcess):
        return [child.cmdline() for child in process.children()]
    return []


@pytest.mark.parametrize("piece", ["'", "'a", "'\"$x`\\\né"])
def test_text_full_of_quotes_is_carried_where_sh_is_bash(new_config, tmp_path, monkeypatch, piece):
    (tmp_path / "sh").symlink_to(shutil.which("bash"))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    text = piece * (60000 // len(piece.encode()))

    with opened(Site(LocalDriver(new_config(machine="here")))) as site:
        assert site.output_of(["printf", "%s", text], env={"BIG": text}) == text
