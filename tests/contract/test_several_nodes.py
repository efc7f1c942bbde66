"""All ranks start or none does, and one that fails stops the rest."""

import pytest

from clusters.drivers.base import Cause
from tests.support.waiting import eventually

pytestmark = pytest.mark.sites("ssh", "slurm", "kubernetes")


def by_rank(*commands):
    return "case $JCS_NODE_RANK in\n" + "".join(f"{n})\n{each}\n;;\n" for n, each in enumerate(commands)) + "esac"


def test_each_rank_has_its_log_and_all_agree_on_the_master(site):
    ref = site.start('echo "$JCS_NODE_RANK/$JCS_NUM_NODES $MASTER_ADDR:$MASTER_PORT"', nodes=2)

    assert site.finish(ref).exit_code == 0
    (first, master), (second, same) = (site.log(ref, rank).split() for rank in (0, 1))
    assert (first, second, same) == ("0/2", "1/2", master)


def test_the_ranks_talk_over_the_masters_address_and_port(site):
    ref = site.start(
        by_rank(
            'busybox nc -l -p "$MASTER_PORT" -e echo pong',
            'until busybox nc "$MASTER_ADDR" "$MASTER_PORT" 2>/dev/null; do sleep 0.1; done',
        ),
        nodes=2,
    )

    assert site.finish(ref).exit_code == 0
    assert site.log(ref, 1) == "pong\n"


def test_a_rank_that_succeeds_early_leaves_the_others_running(site, puppet):
    ref = site.start(by_rank("echo done", puppet.command()), nodes=2)
    eventually(lambda: site.log(ref) == "done\n")

    puppet.finish()

    seen = site.finish(ref)
    assert (seen.cause, seen.exit_code) == (Cause.EXITED, 0)


def test_a_failing_rank_stops_the_rest_and_is_named(site, new_puppet):
    waiting, failing = new_puppet(), new_puppet()
    ref = site.start(by_rank(waiting.command(), failing.command(then="exit 9")), nodes=2)
    waiting.await_start()

    failing.let_go()

    seen = site.finish(ref)
    assert (seen.cause, seen.exit_code, seen.message) == (Cause.EXITED, 9, "That was rank 1.")
    assert not waiting.is_running


def test_a_cancel_warns_every_rank(site, puppet):
    ref = site.start(puppet.command(first="trap 'echo saved; exit 0' TERM"), nodes=2, grace=600)
    puppet.await_start(2)

    site.driver.cancel([ref])

    assert site.finish(ref).cause == Cause.CANCELLED
    assert ["saved" in site.log(ref, rank) for rank in (0, 1)] == [True, True]


def test_no_rank_starts_if_one_cannot(site, puppet):
    launch = site.launch(puppet.command(), nodes=2)
    site.shell(f"mkdir -p attempts/{launch.key}/blame.1")

    assert site.finish(site.submit(launch)).cause == Cause.START_FAILED
    assert puppet.starts == 0


def test_the_time_limit_ends_every_rank(site, puppet):
    ref = site.start(puppet.command(), nodes=2, time_limit=4, grace=1)

    assert site.finish(ref).cause == Cause.TIME_LIMIT
    assert (puppet.starts, puppet.is_running) == (2, False)
