import pytest
from hypothesis import given
from hypothesis import strategies as st

from inference.decisions.autoscaling import Bounds, Load, decide

BOUNDS = Bounds(least=0, most=4, target=8, idle=100)


def follow(*loads, bounds=BOUNDS, every=10):
    """The number wanted after each load. None is a missing count."""
    marks, counts = {}, []
    for tick, load in enumerate(loads):
        count, marks = decide(bounds, Load() if load is None else Load(load, True), marks, 1000 + tick * every)
        counts.append(count)
    return counts


@pytest.mark.parametrize(("load", "count"), [(0, 0), (1e-9, 1), (8, 1), (8.0000001, 1), (8.1, 2), (1000, 4)])
def test_it_goes_up_at_once_to_what_the_load_needs(load, count):
    assert follow(load) == [count]


def test_it_goes_down_only_to_the_most_that_was_needed_within_the_idle_time():
    assert follow(30, 10, 1, 0, 0, 0, every=40) == [4, 4, 4, 2, 1, 0]


def test_missing_counts_are_not_idleness():
    assert follow(20, None, None, None, None, 0, 0, 0, every=40) == [3, 3, 3, 3, 3, 3, 3, 0]


def test_nor_is_a_time_in_which_nobody_looked():
    assert follow(20, None, 0, every=10_000) == [3, 3, 0]


def test_some_counts_are_enough_to_go_up():
    assert decide(BOUNDS, Load(20, is_complete=False), {}, 0)[0] == 3


def test_new_bounds_hold_at_once():
    _, marks = decide(BOUNDS, Load(100, True), {}, 0)

    assert decide(Bounds(0, 2, 8, 100), Load(), marks, 1)[0] == 2
    assert decide(Bounds(5, 9, 8, 100), Load(), marks, 1)[0] == 5


def test_steady_load_leaves_the_marks_as_they_are_for_a_while():
    _, marks = decide(BOUNDS, Load(20, True), {}, 0)

    assert decide(BOUNDS, Load(20, True), marks, 1) == (3, marks)


@given(st.lists(st.none() | st.floats(0, 100), min_size=2, max_size=30), st.integers(1, 200), st.integers(0, 3))
def test_it_stays_in_bounds_and_never_falls_on_a_missing_count(loads, every, least):
    counts = follow(*loads, bounds=Bounds(least, 4, 8, 100), every=every)

    assert all(least <= count <= 4 for count in counts)
    assert all(now >= before for before, now, load in zip(counts, counts[1:], loads[1:], strict=False) if load is None)
