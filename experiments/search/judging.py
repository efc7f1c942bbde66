"""Decides which trials are hopeless, by Optuna's percentile pruner. Trials are compared only at equal steps."""

from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from math import nan
from statistics import mean, median, quantiles
from typing import NamedTuple

from experiments.search.studies import new_study
from jobs.spec.search import SearchSpec

WARM_UP = 0.1  # Of the steps that a whole trial takes.
LEAST_PEERS = 3
_RECENT, _READINGS = 0.25, 8  # A trial is judged by this part of its steps so far, read at this many places.
KEPT_PERCENT = 25  # As in successive halving with its usual factor of four.


class Verdict(NamedTuple):
    step: float
    value: float | None
    bar: float  # What it would have needed.
    peers: int


class Curve:
    """A trial's value at any step that it has passed."""

    def __init__(self, points: Sequence[tuple[float, float | None]]) -> None:
        self.reach, self.has_diverged = points[-1][0], points[-1][1] is None
        self.steps = [step for step, value in points if value is not None]
        self._values = [value for _, value in points if value is not None]

    def at(self, step: float) -> float:
        """Between two of its own steps, the value lies on the line between them."""
        after = bisect_left(self.steps, step)
        if self.steps[after] == step:
            return self._values[after]
        part = (step - self.steps[after - 1]) / (self.steps[after] - self.steps[after - 1])
        return self._values[after - 1] * (1 - part) + self._values[after] * part

    def level(self, spec: SearchSpec, start: float, end: float) -> float | None:
        """The mean of the better half of its values over these steps, so that a spike does not count against it."""
        if not self.steps or start < self.steps[0] or end > self.steps[-1]:
            return None
        steps = (max(end - (end - start) * back / (_READINGS - 1), start) for back in range(_READINGS))
        return mean(sorted(map(self.at, steps), reverse=not spec.minimize)[: _READINGS // 2])


def hopeless(
    spec: SearchSpec, curves: Mapping[int, Curve], running: Collection[int], succeeded: Collection[int]
) -> dict[int, Verdict]:
    """By job id. Nothing is judged until a trial has succeeded, and so has shown how many steps there are."""
    lengths = [curves[pk].reach for pk in succeeded if pk in curves]
    verdicts = {}
    for pk in running if lengths else ():
        others = [curve for other, curve in curves.items() if other != pk]
        if pk in curves and len(others) >= LEAST_PEERS:
            step = min(curves[pk].reach, sorted(each.reach for each in others)[-LEAST_PEERS])
            if step >= WARM_UP * median(lengths) and (verdict := _judge(spec, curves[pk], others, step)):
                verdicts[pk] = verdict
    return verdicts


def _judge(spec: SearchSpec, own: Curve, others: Sequence[Curve], step: float) -> Verdict | None:
    from optuna.pruners import PercentilePruner
    from optuna.trial import create_trial

    start = min(max([step * (1 - _RECENT), *own.steps[:1]]), step)
    peers = [value for each in others if (value := each.level(spec, start, step)) is not None]
    value = None if own.has_diverged else own.level(spec, start, step)
    if len(peers) < LEAST_PEERS or (value is None and not own.has_diverged):
        return None
    study = new_study(spec, pruner=PercentilePruner(KEPT_PERCENT, n_startup_trials=0))
    study.add_trials([create_trial(value=each, intermediate_values={0: each}) for each in peers])
    trial = study.ask()
    trial.report(nan if value is None else value, 0)
    bar = quantiles(peers, n=100, method="inclusive")[(KEPT_PERCENT if spec.minimize else 100 - KEPT_PERCENT) - 1]
    return Verdict(step, value, bar, len(peers)) if trial.should_prune() else None
