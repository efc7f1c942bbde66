"""Stops the trials that have fallen behind. They get their warning and their grace, as for a cancel."""

from experiments.metrics import store
from experiments.search.judging import Curve, Verdict, hopeless
from experiments.search.results import spec_of
from jobs.models import Attempt, Sweep
from jobs.states import JobState, Phase, Reason, StopIntent
from jobs.transitions import endings
from jobs.transitions.unit_of_work import attempts_transition

_PEERS = 100  # The latest trials that succeeded, and as many of the others.


def prune(sweep_id: int) -> None:
    sweep = Sweep.objects.filter(pk=sweep_id, search__early_stop=True).first()
    if sweep is None:
        return
    spec, latest = spec_of(sweep), sweep.jobs.order_by("-pk").values_list("pk", flat=True)
    # A user who retries a pruned trial wants to see its end.
    attempts = Attempt.objects.filter(job__in=sweep.jobs.filter(state=JobState.RUNNING), is_current=True)
    running = dict(attempts.exclude(job__attempts__reason=Reason.PRUNED).values_list("job", "pk"))
    if not (running and (succeeded := list(latest.filter(state=JobState.SUCCEEDED)[:_PEERS]))):
        return
    ids = {*running, *succeeded, *latest.exclude(state=JobState.SUCCEEDED)[:_PEERS]}
    curves = {pk: Curve(points) for pk, points in store.series_of(ids, spec.metric).items() if points}
    if verdicts := hopeless(spec, curves, running, succeeded):
        with attempts_transition([running[pk] for pk in verdicts], [Phase.RUNNING]) as (unit, fresh):
            for attempt in (each for each in fresh if each.is_current):
                endings.stop(unit, attempt, StopIntent.PRUNE, _explain(spec.metric, verdicts[attempt.job_id]))


def _explain(metric: str, verdict: Verdict) -> str:
    own = f"its {metric} was no number" if verdict.value is None else f"its {metric} was around {verdict.value:.4g}"
    others = f"the best quarter of {verdict.peers} other trials had reached {verdict.bar:.4g}"
    return f"Stopped early: at step {verdict.step:.10g}, {own}, and {others}."
