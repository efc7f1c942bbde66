from datetime import timedelta

import pytest

from jcs_common.runtime.backoff import backoff
from jobs.retry import Budget, Past, Retry, decide, next_place
from jobs.states import Reason

LEFT, SPENT = Budget(3, 0), Budget(3, 3)


def retry(is_fault, seconds):
    return Retry(is_fault, timedelta(seconds=seconds))


@pytest.mark.parametrize(
    ("reason", "retry_on", "own", "faults", "expected"),
    [
        ("exit_code", ["exit_code"], LEFT, SPENT, retry(False, 5)),
        ("exit_code", ["exit_code"], Budget(3, 2), LEFT, retry(False, 20)),
        ("exit_code", ["exit_code"], Budget(100, 99), LEFT, retry(False, 300)),
        ("exit_code", ["exit_code"], SPENT, LEFT, None),
        ("exit_code", ["exit_code"], Budget(0, 0), LEFT, None),
        ("out_of_memory", ["exit_code"], LEFT, LEFT, None),
        ("bad_output", ["exit_code"], LEFT, LEFT, None),
        ("time_limit", ["exit_code"], LEFT, LEFT, None),
        ("time_limit", ["time_limit"], Budget(3, 2), LEFT, retry(False, 0)),
        ("time_limit", ["time_limit"], SPENT, LEFT, None),
        ("lost", ["lost"], LEFT, Budget(3, 1), retry(True, 10)),
        ("lost", ["lost"], LEFT, SPENT, retry(False, 5)),
        ("lost", ["exit_code"], LEFT, SPENT, None),
    ],
)
def test_a_failure_is_retried_from_the_right_budget_after_a_growing_delay(reason, retry_on, own, faults, expected):
    assert decide(Reason(reason), retry_on, own, faults, 5) == expected


@pytest.mark.parametrize("reason", ["lost", "preempted", "rejected", "staging_failed", "cluster_unreachable"])
def test_a_fault_of_the_infrastructure_costs_the_user_nothing(reason):
    assert decide(Reason(reason), [], Budget(0, 0), LEFT, 5) == retry(True, 5)


def test_a_backoff_doubles_up_to_its_cap():
    assert [backoff(n).total_seconds() for n in (0, 1, 2, 3, 5, 6, 10**6)] == [1, 1, 2, 4, 16, 30, 30]


def quick(cluster, reason="exit_code", checkpoint=False):
    return Past(cluster, reason, timedelta(seconds=59), checkpoint)


def slow(cluster, checkpoint=False):
    return Past(cluster, "exit_code", timedelta(seconds=60), checkpoint)


@pytest.mark.parametrize(
    ("history", "prefer", "avoid"),
    [
        ([], "", ()),
        ([slow("a")], "", ()),
        ([quick("b"), quick("a")], "", ("a", "b")),
        ([quick("a"), slow("b"), quick("c")], "", ("c",)),
        ([quick("a", "preempted")], "", ()),
        ([slow("a", checkpoint=True), slow("b", checkpoint=True)], "b", ()),
        ([slow("a", checkpoint=True), quick("b")], "a", ("b",)),
        ([slow("a", checkpoint=True), quick("a", checkpoint=True)], "a", ()),
        ([slow("a", checkpoint=True), *[quick("a", checkpoint=True)] * 2], "a", ("a",)),
        ([quick("a", "time_limit", checkpoint=True)] * 3, "a", ()),
    ],
)
def test_a_retry_prefers_its_checkpoint_and_avoids_where_it_failed_quickly(history, prefer, avoid):
    assert next_place(history) == (prefer, avoid)
