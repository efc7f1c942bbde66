import math
import random

import pytest

from experiments.search.judging import Curve, hopeless
from experiments.search.sampling import Trial, ask
from jobs.spec.search import SearchSpec
from jobs.states import JobState

SPACE = {"lr": {"log": [1e-5, 1e-1]}, "depth": {"int": [2, 8]}, "drop": {"float": [0, 0.5]}, "kind": ["a", "007"]}


def spec(space=SPACE, direction="minimize"):
    return SearchSpec.model_validate({"space": space, "trials": 40, direction: "loss"})


def search(spec, objective, count, seed):
    history = []
    for number in range(count):
        params = ask(spec, history, f"{seed}.{number}")
        value = objective(params)
        history.append(Trial(params, JobState.FAILED if value is None else JobState.SUCCEEDED, value))
    return history


def distance(params):
    return abs(math.log10(float(params["lr"])) + 2)


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_later_trials_gather_where_the_results_were_good(direction, sign):
    history = search(spec(direction=direction), lambda params: sign * distance(params), 40, 1)

    # At random, the mean distance is 1.25.
    assert sum(distance(each.params) for each in history[20:]) / 20 < 0.6
    for params in (each.params for each in history):
        assert 1e-5 <= float(params["lr"]) <= 0.1
        assert params["depth"] in list("2345678")
        assert params["kind"] in ("a", "007")
        assert len(params["drop"]) <= 12


def test_the_sampler_leaves_a_region_where_trials_fail():
    def objective(params):
        return None if float(params["lr"]) > 1e-3 else random.Random(params["lr"]).random()

    assert sum(each.value is None for each in search(spec(), objective, 40, 1)[20:]) < 6


def test_a_seed_repeats_a_search_and_no_setting_is_tried_twice_while_others_are_left():
    small = spec({"a": {"int": [1, 4]}, "b": ["x", "y", "z"], "c": {"float": [0.1234567891, 0.1234567891]}})

    first, again, other = (search(small, lambda params: int(params["a"]), 13, seed) for seed in (1, 1, 2))

    assert first == again != other
    assert len({frozenset(each.params.items()) for each in first[:12]}) == 12
    assert {each.params["c"] for each in first} == {"0.1234567891"}


def judged(own, peers=None, direction="minimize", succeeded=(1,)):
    """The verdict on a trial beside three whose loss falls from about 100 to 0 over 100 steps."""
    peers = peers or [[(step, 100 - step + offset) for step in range(0, 101, 10)] for offset in (-1, 0, 1)]
    searched = spec(direction=direction)
    curves = {pk: Curve(points) for pk, points in enumerate([own, *peers])}
    return hopeless(searched, curves, [0], succeeded).get(0)


def falling(offset, steps):
    return [(step, 100 - step + offset) for step in steps]


@pytest.mark.parametrize("steps", [[25], range(26), [0, 3, 25]])
def test_trials_are_compared_at_equal_steps_even_if_they_report_at_others(steps):
    assert judged(falling(-0.6, steps)) is None
    assert judged(falling(0.6, steps), direction="maximize") is None

    behind, below = judged(falling(-0.4, steps)), judged(falling(0.4, steps), direction="maximize")

    assert (behind.step, behind.peers) == (25, 3)
    assert (behind.value - behind.bar, below.value - below.bar) == pytest.approx((0.1, -0.1))


def test_a_trial_that_is_ahead_of_the_others_is_judged_where_they_are():
    assert judged([(100, 5), (1000, -50)]) == (100, 5, -0.5, 3)


def test_a_spike_is_forgiven_but_a_lucky_start_and_a_last_value_that_is_no_number_are_not():
    assert judged([*falling(-10, range(30)), (30, 500)]) is None
    assert judged([(20, None), (30, 60)]) is None
    assert judged([(10, 0), (20, 90), (40, 90)]).value == pytest.approx(90)
    assert judged([(20, 10), (30, None)]).value is None


def test_nothing_is_judged_in_the_warm_up_before_a_success_or_against_too_few():
    assert judged([(9, 500)]) is None
    assert judged([(10, 500)])
    assert judged([(50, 500)], succeeded=()) is None
    assert judged([(50, 500)], peers=[[(50, 1)], [(50, 1)], [(60, 1)]]) is None
