"""Once an attempt is reported finished, nothing of it runs or can start."""

import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from clusters.drivers.base import Cause


def test_a_cancel_warns_before_it_kills(site, puppet):
    ref = site.start(puppet.command(first="trap 'echo saved; exit 0' TERM"), grace=600)
    puppet.await_start()

    site.driver.cancel([ref])

    assert site.finish(ref).cause == Cause.CANCELLED
    assert "saved" in site.log(ref)


def test_a_cancel_needs_no_handle_and_can_be_repeated(site, puppet):
    ref = site.start(puppet.command())
    puppet.await_start()

    for _ in range(3):
        site.driver.cancel([replace(ref, handle="")])

    assert site.finish(ref).cause == Cause.CANCELLED
    assert not puppet.is_running


def test_a_cancel_keeps_a_late_submit_from_starting(site, puppet):
    launch = site.launch(puppet.command())

    site.driver.cancel([launch.ref])

    assert site.finish(site.submit(launch)).cause == Cause.CANCELLED
    assert puppet.starts == 0


def test_a_cancel_after_the_end_keeps_the_real_result(site):
    ref = site.start("exit 5")
    site.finish(ref)

    site.driver.cancel([ref])

    assert (site.see(ref).cause, site.see(ref).exit_code) == (Cause.EXITED, 5)


def test_a_tree_that_ignores_sigterm_is_killed_whole(site, new_puppet):
    leader, *children = (new_puppet() for _ in range(4))
    deaf = "trap '' TERM"
    ways = ["{} &", "(setsid {} &)", "(env -i {} &)"]
    spawn = [way.format(child.in_own_shell(first=deaf)) for way, child in zip(ways, children, strict=True)]
    ref = site.start(leader.command(first="\n".join([deaf, *spawn])), grace=0.3)
    for each in (leader, *children):
        each.await_start()

    site.driver.cancel([ref])

    assert site.finish(ref).cause == Cause.CANCELLED
    assert [each.is_running for each in (leader, *children)] == [False] * 4


@pytest.fixture
def crowd():
    """Enough processes for wrappers to share their searches."""
    sleepers = [subprocess.Popen(["sleep", "600"]) for _ in range(600)]
    yield
    for each in sleepers:
        each.kill()
        each.wait()


@pytest.mark.sites("local")
@pytest.mark.parametrize("can_share", [True, False])
def test_on_a_crowded_host_each_wrapper_still_stops_just_its_own(site, new_puppet, crowd, can_share):
    lists = Path(site.driver.workdir.root, "processes")
    if not can_share:
        lists.touch()
    spared, *daemons = (new_puppet() for _ in range(4))
    refs = [site.start(f"(setsid {each.in_own_shell()} &); sleep 600", grace=0.3) for each in (spared, *daemons)]
    for each in (spared, *daemons):
        each.await_start()

    site.driver.cancel(refs[1:])

    assert {site.finish(ref).cause for ref in refs[1:]} == {Cause.CANCELLED}
    assert [each.is_running for each in (spared, *daemons)] == [True, False, False, False]
    assert len([*lists.glob("*]")]) == can_share
    site.driver.cancel(refs[:1])
    site.finish(refs[0])


def test_children_that_outlive_the_command_are_stopped(site, new_puppet):
    parent, child = new_puppet(), new_puppet()
    ref = site.start(parent.command(first=f"setsid {child.in_own_shell()} &"), grace=0.3)
    child.await_start()

    parent.let_go()

    assert site.finish(ref).exit_code == 0
    assert not child.is_running


def test_stopping_one_attempt_leaves_the_others(site, new_puppet):
    doomed, spared = new_puppet(), new_puppet()
    refs = [site.start(each.command()) for each in (doomed, spared)]
    doomed.await_start()
    spared.await_start()

    site.driver.cancel(refs[:1])
    site.finish(refs[0])

    assert spared.is_running


def test_the_time_limit_warns_and_then_kills(site, puppet):
    ref = site.start(puppet.command(first="trap 'echo warned' TERM"), time_limit=7, grace=3)

    assert site.finish(ref).cause == Cause.TIME_LIMIT
    assert "warned" in site.log(ref)
    assert not puppet.is_running


@pytest.mark.of_the_wrapper
def test_a_command_that_signals_its_own_group_still_reports(site):
    seen = site.finish(site.start("kill -KILL 0"))

    assert (seen.cause, seen.exit_code) == (Cause.EXITED, 137)


def test_an_eviction_is_no_success_even_if_the_command_exits_0(site, puppet):
    ref = site.start(puppet.command(first="trap 'exit 0' TERM"))
    puppet.await_start()

    site.evict(ref, puppet)

    assert site.finish(ref).cause == Cause.PREEMPTED
    assert not puppet.is_running
