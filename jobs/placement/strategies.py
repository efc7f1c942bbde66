"""Which of its candidates a job goes to, or what it waits for."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf

from jobs.placement.fit import Fit, Verdict, assess, ends_at
from jobs.placement.room import Room
from jobs.placement.snapshot import ClusterView, Demand, Grant, Input, Line, Progress, QueueView, Snapshot, Waiting
from jobs.states import Reason

_NAMED_IN_MESSAGE = 5


@dataclass(frozen=True)
class Wait:
    reason: Reason
    message: str


@dataclass(frozen=True)
class Decision:
    verdicts: list[Verdict]
    outcome: Grant | Wait
    awaited: Sequence[Verdict] = ()  # The clusters that it would go to, if they had room.
    extra_bytes: int = 0  # What it moves, beyond what it would on the best cluster for its data.
    starts_now: bool = False

    @property
    def hope_within(self) -> float:
        """If this job must wait, so must those of its line whose time limit is longer than this."""
        return max((inf if each.grant else each.would_fit_within for each in self.verdicts), default=0)


def decide(line: Line, job: Waiting, room: Room) -> Decision:
    demand = line.demand
    verdicts = [assess(line, job, cluster, room) for cluster in room.clusters]
    if line.queue.paused:
        return Decision(verdicts, Wait(Reason.QUEUE_PAUSED, f"The queue {line.queue.name} is paused."))
    usable = [verdict for verdict in verdicts if verdict.prospect or verdict.fit == Fit.FULL]
    if not usable:
        is_outage = any(verdict.fit == Fit.UNREACHABLE for verdict in verdicts)
        if not is_outage and (quota := next((verdict.quota for verdict in verdicts if verdict.quota), "")):
            return Decision(verdicts, Wait(Reason.QUOTA, f"Waiting: {quota}."))
        reason = Reason.CLUSTER_UNREACHABLE if is_outage else Reason.NO_CLUSTER
        return Decision(verdicts, Wait(reason, f"No cluster can take it: {_summary(verdicts, demand)}."))

    weighs_data = demand.strategy != "least_load"
    cost = {each.cluster: room.bytes_to_move(job, each.cluster) if weighs_data else 0 for each in usable}
    awaited, why = _acceptable(demand, usable, cost)
    if roomy := [verdict for verdict in awaited if verdict.grant and verdict.prospect]:
        chosen = min(roomy, key=lambda verdict: _rank(verdict, demand, cost, room))
        assert chosen.grant
        assert chosen.prospect
        grant = replace(chosen.grant, ends_at=ends_at(job, chosen.prospect.cluster, room), progress=Progress.STARTING)
        marked = [replace(each, fit=Fit.CHOSEN) if each is chosen else each for each in verdicts]
        extra_bytes = cost[chosen.cluster] - min(cost[each.cluster] for each in awaited)
        return Decision(marked, grant, awaited, extra_bytes, chosen.fit == Fit.FITS)
    if all(verdict.fit == Fit.QUOTA for verdict in awaited):
        return Decision(verdicts, Wait(Reason.QUOTA, f"Waiting: {awaited[0].quota}."), awaited)
    awaited = [verdict for verdict in awaited if verdict.fit != Fit.QUOTA]
    names = _first([verdict.cluster for verdict in awaited], ", ")
    kept = " What is free is kept for an earlier job." if any(each.fit == Fit.RESERVED for each in awaited) else ""
    return Decision(verdicts, Wait(Reason.NO_CAPACITY, f"Waiting for room on {names}{why}.{kept}"), awaited)


def _acceptable(demand: Demand, usable: list[Verdict], cost: dict[str, int]) -> tuple[list[Verdict], str]:
    # Starting elsewhere would throw the checkpoint away.
    if preferred := [verdict for verdict in usable if verdict.cluster == demand.prefer]:
        return preferred, ", which holds its checkpoint"
    if demand.strategy == "data_locality":
        trusted = [verdict for verdict in usable if verdict.cluster not in demand.avoid] or usable
        least = min(cost[verdict.cluster] for verdict in trusted)
        nearest = [verdict for verdict in trusted if cost[verdict.cluster] == least]
        return nearest, ", where its data is" if len(nearest) < len(usable) else ""
    return usable, ""


def _rank(verdict: Verdict, demand: Demand, cost: dict[str, int], room: Room) -> tuple[object, ...]:
    assert verdict.prospect
    name = verdict.cluster
    return verdict.fit == Fit.QUEUES, name in demand.avoid, cost[name], room.load(verdict.prospect.cluster), name


def best_to_bind(
    line: Line, job: Waiting, room: Room, promised: Iterable[tuple[Demand, int]], missing: Mapping[str, int] | None
) -> str:
    """For a job that must be promised a cluster before it can start, so that a full one will do.

    `promised` counts the waiting jobs of each demand. Those with one candidate are load there, or a burst would all go
    to the same cluster. Where sizes are unknown, `missing` counts the items that each cluster lacks. Some cluster
    must be able to run the job.
    """
    views, coming = {cluster.name: cluster for cluster in room.clusters}, defaultdict[str, Counter[str]](Counter)
    for demand, count in promised:
        if len(demand.clusters or ()) == 1 and (view := views.get(next(iter(demand.clusters or ())))):
            amounts = demand.resources_on(view).amounts()
            coming[view.name].update({name: amount * demand.nodes * count for name, amount in amounts.items()})

    def rank(cluster: ClusterView) -> tuple[object, ...]:
        verdict, name = assess(line, job, cluster, room), cluster.name
        cost = missing.get(name, 0) if missing else room.bytes_to_move(job, name)
        is_usable = verdict.prospect or verdict.fit == Fit.FULL
        pressure = room.pressure(cluster, coming[name])
        load = verdict.fit != Fit.FITS or (pressure >= 1 and bool(coming[name])), pressure
        preference = (load, cost) if line.demand.strategy == "least_load" else (cost, load)
        return verdict.fit in (Fit.NEVER, Fit.EXCLUDED), not is_usable, preference, name

    return min(room.clusters, key=rank).name


def why_never(demand: Demand, queue: QueueView, snapshot: Snapshot, inputs: Sequence[Input] = ()) -> str | None:
    """Why no candidate could run the job even when empty; None if one could, or might."""
    line, job = Line(demand.shape(0, 0), queue, demand), Waiting(0, time_limit=demand.time_limit, inputs=inputs)
    empty = Room(Snapshot(snapshot.clusters))
    verdicts = [assess(line, job, cluster, empty) for cluster in snapshot.clusters]
    if any(verdict.fit not in (Fit.NEVER, Fit.EXCLUDED) for verdict in verdicts):
        return None
    return f"No cluster could ever run this job: {_summary(verdicts, demand)}."


def _summary(verdicts: Sequence[Verdict], demand: Demand) -> str:
    asked_for = [v for v in verdicts if demand.clusters is None or v.cluster in demand.clusters]
    candidates = [v for v in asked_for if v.fit != Fit.EXCLUDED] or asked_for
    return _first([f"{v.cluster} {v.detail}" for v in candidates], "; ") or "it has no candidates"


def _first(items: Sequence[str], separator: str) -> str:
    more = f" and {len(items) - _NAMED_IN_MESSAGE} more" if len(items) > _NAMED_IN_MESSAGE else ""
    return separator.join(items[:_NAMED_IN_MESSAGE]) + more
