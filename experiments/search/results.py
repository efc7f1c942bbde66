"""How good each trial of a search turned out."""

from experiments.metrics import store
from jobs.models import Sweep
from jobs.spec.search import SearchSpec
from jobs.states import JobState


def spec_of(sweep: Sweep) -> SearchSpec:
    return SearchSpec.model_validate(sweep.search)


def best_of(sweep: Sweep) -> tuple[int, float] | None:
    """The id and the value of the best trial that has succeeded so far. Of equals, the earliest."""
    spec = spec_of(sweep)
    last = store.last_values(list(sweep.jobs.filter(state=JobState.SUCCEEDED).values_list("pk", flat=True)))
    values = [(pk, value) for pk, metrics in last.items() if (value := metrics.get(spec.metric)) is not None]
    return min(values, key=lambda each: (each[1] if spec.minimize else -each[1], each[0]), default=None)
