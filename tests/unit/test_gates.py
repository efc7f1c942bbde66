"""A call made from inside the work stands for another thread's, with no race to arrange."""

import pytest

from jcs_common.gates import Gate


def fail():
    raise RuntimeError


def test_callers_past_the_cap_cause_one_more_round_between_them():
    gate, ran = Gate(), []

    def work():
        ran.append("inside")
        if len(ran) == 1:
            gate.run("key", 1, fail)
            gate.run("key", 1, fail)

    gate.run("key", 1, work)

    assert ran == ["inside", "inside"]


@pytest.mark.parametrize(("key", "cap"), [("other", 1), ("key", 2)])
def test_a_caller_within_its_cap_does_its_own_work(key, cap):
    gate, ran = Gate(), []

    gate.run("key", cap, lambda: gate.run(key, cap, lambda: ran.append("second")))

    assert ran == ["second"]


def test_a_failure_frees_its_place():
    gate, ran = Gate(), []
    with pytest.raises(RuntimeError):
        gate.run("key", 1, fail)

    gate.run("key", 1, lambda: ran.append("next"))

    assert ran == ["next"]


def test_word_left_with_one_that_fails_is_taken_up_by_another():
    gate, ran = Gate(), []

    def second():
        gate.run("key", 2, lambda: ran.append("third"))
        fail()

    def first():
        ran.append("first")
        if len(ran) == 1:
            with pytest.raises(RuntimeError):
                gate.run("key", 2, second)

    gate.run("key", 2, first)

    assert ran == ["first", "first"]
