"""Which of its candidates a job goes to, or what it waits for."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from math import inf

from jobs.placement.cluster_state import ClusterState
from jobs.placement.fit import Fit, Prospect, Verdict, assess, for_job
from jobs.placement.snapshot import (
    Allocation,
    Backlog,
    ClusterView,
    Input,
    QueueView,
    Requirements,
    Snapshot,
    Waiting,
)
from jobs.states import Reason

_NAMED_IN_MESSAGE = 5


@dataclass(frozen=True)
class Wait:
    reason: Reason
    message: str


@dataclass(frozen=True)
class Decision:
    verdicts: list[Verdict]
    outcome: Allocation | Wait
    awaited: Sequence[Verdict] = ()  # The clusters that it would go to, if they had room.
    extra_bytes: int = 0  # What it moves, beyond what it would on the best cluster for its data.
    starts_now: bool = False

    @property
    def prospects(self) -> list[Prospect]:
        return [verdict.prospect for verdict in self.awaited if verdict.prospect]

    @property
    def hope_within(self) -> float:
        """If this job must wait, so must those of its backlog whose time limit is longer than this."""
        return max((inf if each.allocation else each.would_fit_within for each in self.verdicts), default=0)


def decide(backlog: Backlog, job: Waiting, state: ClusterState) -> Decision:
    requirements = backlog.requirements
    verdicts = [assess(backlog, job, cluster, state) for cluster in state.clusters]
    if backlog.queue.paused:
        return Decision(verdicts, Wait(Reason.QUEUE_PAUSED, f"The queue {backlog.queue.name} is paused."))
    if backlog.queue.spent_until > state.now:
        renewal = f"{datetime.fromtimestamp(backlog.queue.spent_until, UTC):%Y-%m-%d %H:%M} UTC"
        message = f"The queue {backlog.queue.name} has spent its budget, which is renewed at {renewal}."
        return Decision(verdicts, Wait(Reason.BUDGET, message))
    usable = [verdict for verdict in verdicts if verdict.prospect or verdict.fit == Fit.FULL]
    if not usable:
        is_outage = any(verdict.fit == Fit.UNREACHABLE for verdict in verdicts)
        if not is_outage and (quota := next((verdict.quota for verdict in verdicts if verdict.quota), "")):
            return Decision(verdicts, Wait(Reason.QUOTA, f"Waiting: {quota}."))
        reason = Reason.CLUSTER_UNREACHABLE if is_outage else Reason.NO_CLUSTER
        return Decision(verdicts, Wait(reason, f"No cluster can take it: {_summary(verdicts, requirements)}."))

    weighs_data = requirements.strategy != "least_load"
    cost = {each.cluster: state.bytes_to_move(job, each.cluster) if weighs_data else 0 for each in usable}
    awaited, why = _acceptable(requirements, usable, cost)
    if roomy := [verdict for verdict in awaited if verdict.allocation and verdict.prospect]:
        chosen = min(roomy, key=lambda verdict: _rank(verdict, requirements, cost, state))
        assert chosen.allocation
        assert chosen.prospect
        allocation = for_job(chosen.allocation, backlog, job, chosen.prospect.cluster, state)
        marked = [replace(each, fit=Fit.CHOSEN) if each is chosen else each for each in verdicts]
        extra_bytes = cost[chosen.cluster] - min(cost[each.cluster] for each in awaited)
        return Decision(marked, allocation, awaited, extra_bytes, chosen.fit == Fit.FITS)
    if all(verdict.fit == Fit.QUOTA for verdict in awaited):
        return Decision(verdicts, Wait(Reason.QUOTA, f"Waiting: {awaited[0].quota}."), awaited)
    awaited = [verdict for verdict in awaited if verdict.fit != Fit.QUOTA]
    names = some_of([verdict.cluster for verdict in awaited], ", ")
    kept = " What is free is kept for an earlier job." if any(each.fit == Fit.RESERVED for each in awaited) else ""
    return Decision(verdicts, Wait(Reason.NO_CAPACITY, f"Waiting for room on {names}{why}.{kept}"), awaited)


def _acceptable(requirements: Requirements, usable: list[Verdict], cost: dict[str, int]) -> tuple[list[Verdict], str]:
    if asked := [verdict for verdict in usable if verdict.cluster == requirements.move_to]:
        return asked, ", to which it is being moved"
    if requirements.strategy == "data_locality":
        trusted = [verdict for verdict in usable if verdict.cluster not in requirements.avoid] or usable
        least = min(cost[verdict.cluster] for verdict in trusted)
        nearest = [verdict for verdict in trusted if cost[verdict.cluster] == least]
        return nearest, ", where its data is" if len(nearest) < len(usable) else ""
    return usable, ""


def _rank(
    verdict: Verdict, requirements: Requirements, cost: dict[str, int], state: ClusterState
) -> tuple[object, ...]:
    assert verdict.prospect
    name = verdict.cluster
    history = name in requirements.avoid, cost[name], name != requirements.prefer
    return verdict.fit == Fit.QUEUES, history, verdict.left_of_gpu, state.load(verdict.prospect.cluster), name


def best_to_bind(
    backlog: Backlog,
    job: Waiting,
    state: ClusterState,
    promised: Iterable[tuple[Requirements, int]],
    missing: Mapping[str, int] | None,
) -> str:
    """The cluster to promise to a job that cannot start yet. Even a full cluster will do.

    `promised` counts the waiting jobs by requirements. Those with one candidate are load there, or a burst would all go
    to the same cluster. Where sizes are unknown, `missing` counts the items that each cluster lacks. Some cluster
    must be able to run the job.
    """
    views, coming = {cluster.name: cluster for cluster in state.clusters}, defaultdict[str, Counter[str]](Counter)
    for requirements, count in promised:
        if len(requirements.clusters or ()) == 1 and (view := views.get(next(iter(requirements.clusters or ())))):
            amounts = requirements.resources_on(view).amounts()
            coming[view.name].update({name: amount * requirements.nodes * count for name, amount in amounts.items()})

    def rank(cluster: ClusterView) -> tuple[object, ...]:
        verdict, name = assess(backlog, job, cluster, state), cluster.name
        cost = missing.get(name, 0) if missing else state.bytes_to_move(job, name)
        is_usable = verdict.prospect or verdict.fit == Fit.FULL
        pressure = state.pressure(cluster, coming[name])
        load = verdict.fit != Fit.FITS or (pressure >= 1 and bool(coming[name])), pressure
        preference = (load, cost) if backlog.requirements.strategy == "least_load" else (cost, load)
        return verdict.fit in (Fit.NEVER, Fit.EXCLUDED), not is_usable, preference, name

    return min(state.clusters, key=rank).name


def why_never(
    requirements: Requirements, queue: QueueView, snapshot: Snapshot, inputs: Sequence[Input] = ()
) -> str | None:
    """Why no candidate could run the job even when empty; None if one could, or might."""
    backlog = Backlog(requirements.scheduling_key(0, 0), queue, requirements)
    job = Waiting(0, time_limit=requirements.time_limit, inputs=inputs)
    empty = ClusterState(Snapshot(snapshot.clusters))
    verdicts = [assess(backlog, job, cluster, empty) for cluster in snapshot.clusters]
    if any(verdict.fit not in (Fit.NEVER, Fit.EXCLUDED) for verdict in verdicts):
        return None
    return f"No cluster could ever run this job: {_summary(verdicts, requirements)}."


def _summary(verdicts: Sequence[Verdict], requirements: Requirements) -> str:
    asked_for = [v for v in verdicts if requirements.clusters is None or v.cluster in requirements.clusters]
    candidates = [v for v in asked_for if v.fit != Fit.EXCLUDED] or asked_for
    gone = sorted(set(requirements.clusters or ()) - {v.cluster for v in verdicts})
    causes = [*(f"{v.cluster} {v.detail}" for v in candidates), *(f"{name} has been deleted" for name in gone)]
    return some_of(causes, "; ") or "it has no candidates"


def some_of(items: Sequence[str], separator: str) -> str:
    more = f" and {len(items) - _NAMED_IN_MESSAGE} more" if len(items) > _NAMED_IN_MESSAGE else ""
    return separator.join(items[:_NAMED_IN_MESSAGE]) + more
