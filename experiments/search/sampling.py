"""Chooses a trial's params with Optuna. The study is built anew each time, since PostgreSQL holds the trials."""

import zlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from experiments.search.studies import new_study
from jobs.spec.search import SIGNIFICANT_DIGITS, Dimension, Interval, SearchSpec
from jobs.states import FINAL, JobState

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution
    from optuna.trial import FrozenTrial

# The sampler sees this many of the best trials, and as many of the latest. Its time grows with their number.
_REMEMBERED = 200
_REDRAWS = 100


class Trial(NamedTuple):
    params: Mapping[str, str]
    state: JobState
    value: float | None  # Its last.


def ask(spec: SearchSpec, history: Sequence[Trial], seed: str) -> dict[str, str]:
    """A setting that has been tried comes again only if chance finds no other."""
    from optuna.samplers import RandomSampler, TPESampler

    space = {name: _distribution(each) for name, each in spec.space.items()}
    number = zlib.crc32(seed.encode())
    study = new_study(spec, sampler=TPESampler(seed=number))
    study.add_trials([_frozen(each, spec, space) for each in _remembered(spec, history)])
    tried = {frozenset(each.params.items()) for each in history}
    params = _as_text(spec, study.ask(space).params)
    study.sampler = RandomSampler(number)
    for _ in range(_REDRAWS):
        if frozenset(params.items()) not in tried:
            break
        params = _as_text(spec, study.ask(space).params)
    return params


def _remembered(spec: SearchSpec, history: Sequence[Trial]) -> list[Trial]:
    older = [each for each in history[:-_REMEMBERED] if each.state == JobState.SUCCEEDED and each.value is not None]
    older.sort(key=lambda each: each.value or 0, reverse=not spec.minimize)
    return [*older[:_REMEMBERED], *history[-_REMEMBERED:]]


def _distribution(dimension: Dimension) -> "BaseDistribution":
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if not isinstance(dimension, Interval):
        return CategoricalDistribution(dimension)
    if dimension.whole:
        return IntDistribution(dimension.whole[0], dimension.whole[1])
    return FloatDistribution(dimension.bounds[0], dimension.bounds[1], log=dimension.kind == "log")


def _as_text(spec: SearchSpec, drawn: Mapping[str, Any]) -> dict[str, str]:
    params = {}
    for name, dimension in spec.space.items():
        value = drawn[name]
        if isinstance(dimension, Interval) and not dimension.whole:
            rounded = float(f"{value:.{SIGNIFICANT_DIGITS}g}")
            value = rounded if dimension.bounds[0] <= rounded <= dimension.bounds[1] else value
        params[name] = str(value)
    return params


def _frozen(trial: Trial, spec: SearchSpec, space: dict[str, "BaseDistribution"]) -> "FrozenTrial":
    from optuna.trial import TrialState, create_trial

    params: dict[str, Any] = dict(trial.params)
    for name, dimension in spec.space.items():
        if isinstance(dimension, Interval):
            params[name] = int(params[name]) if dimension.whole else float(params[name])
    if trial.state not in FINAL:  # The sampler keeps away from where others are already looking.
        return create_trial(state=TrialState.RUNNING, params=params, distributions=space)
    if trial.state == JobState.SUCCEEDED and trial.value is not None:
        return create_trial(value=trial.value, params=params, distributions=space)
    # Optuna ignores a failed trial, and would try its neighbours again. A pruned one counts as worse than all others.
    reached = {0: trial.value} if trial.state == JobState.CANCELLED and trial.value is not None else {}
    return create_trial(state=TrialState.PRUNED, params=params, distributions=space, intermediate_values=reached)
