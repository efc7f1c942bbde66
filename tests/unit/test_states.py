import pytest

from jobs.states import FINAL, JOB_MOVES, PHASE_MOVES, RETRY_MOVES, JobState, Phase, Priority, task_state


@pytest.mark.parametrize(
    ("jobs", "task"),
    [
        ("held", "held"),
        ("held cancelled", "held"),
        ("queued waiting", "queued"),
        ("queued cancelled skipped", "queued"),
        *[(f"{state} waiting", "running") for state in ["staging", "submitting", "pending", "stopping", "returning"]],
        ("running failed", "running"),
        ("succeeded queued", "running"),
        ("succeeded succeeded", "succeeded"),
        ("succeeded failed skipped", "failed"),
        ("failed cancelled", "failed"),
        ("succeeded cancelled skipped", "cancelled"),
    ],
)
def test_a_tasks_state_follows_from_its_jobs(jobs, task):
    assert task_state(jobs.split()) == task


def test_only_a_retry_leaves_a_final_state_and_never_success():
    assert set(JobState) - set(JOB_MOVES) == FINAL == {"succeeded", "failed", "cancelled", "skipped"}
    assert set(RETRY_MOVES) == {"failed", "cancelled", "skipped"}


def test_a_job_succeeds_only_by_returning_its_output_or_by_reusing_one():
    assert [state for state, moves in JOB_MOVES.items() if "succeeded" in moves] == ["waiting", "returning"]


def test_an_attempt_only_moves_forwards_and_can_always_close():
    order = list(Phase)
    for index, phase in enumerate(order[:-1]):
        for_a_fetch = {Phase.RETURNING} if phase == Phase.CLEANING else set()
        assert {Phase.CLOSED} <= PHASE_MOVES[phase] - for_a_fetch <= set(order[index + 1 :])


def test_the_stored_ranks_of_priorities_never_change():
    ranks = {priority.value: priority.rank for priority in Priority}

    assert ranks == {"very_low": -200, "low": -100, "normal": 0, "high": 100, "very_high": 200}
