"""One pass over the queue: by priority, then by age."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from jobs.placement.fit import Fit, Occupied, Verdict, assess
from jobs.placement.snapshot import Demand, Grant, Line, QueueView, Snapshot
from jobs.states import Reason

DEFAULT_STRATEGY = "least_load"
# Each ranks the clusters that have room; the lowest wins.
STRATEGIES: dict[str, Callable[[Verdict], tuple[float, str]]] = {
    "least_load": lambda verdict: (verdict.load, verdict.cluster),
}
_NAMED_IN_MESSAGE = 5


@dataclass(frozen=True)
class Wait:
    """Why a job stays queued. The message has no figures that change, since every queued job stores it."""

    reason: Reason
    message: str


@dataclass(frozen=True)
class Decision:
    verdicts: list[Verdict]
    outcome: Grant | Wait


@dataclass
class Plan:
    placed: dict[int, Grant] = field(default_factory=dict)  # By job id.
    waits: dict[str, Wait] = field(default_factory=dict)  # By shape.


def plan(snapshot: Snapshot, lines: Sequence[Line], limit: int) -> Plan:
    """Place up to `limit` jobs. Each line must hold its first `limit`, or order between lines is lost."""
    result, occupied = Plan(), Occupied(snapshot)
    in_order = sorted((-priority, job, index) for index, line in enumerate(lines) for priority, job in line.jobs)
    for _, job, index in in_order:
        line = lines[index]
        if len(result.placed) >= limit:
            break
        if line.shape in result.waits:
            continue
        outcome = decide(line.demand, line.queue, snapshot, occupied).outcome
        if isinstance(outcome, Wait):
            result.waits[line.shape] = outcome
        else:
            result.placed[job] = outcome
            occupied.add(outcome)
    return result


def decide(demand: Demand, queue: QueueView, snapshot: Snapshot, occupied: Occupied) -> Decision:
    verdicts = [assess(demand, queue, cluster, occupied) for cluster in snapshot.clusters]
    if queue.paused:
        return Decision(verdicts, Wait(Reason.QUEUE_PAUSED, f"The queue {queue.name} is paused."))
    usable = [verdict for verdict in verdicts if verdict.fit in (Fit.FITS, Fit.FULL)]
    # Starting elsewhere would throw the checkpoint away, so the job waits for its cluster.
    preferred = [verdict for verdict in usable if verdict.cluster == demand.prefer]
    roomy = [verdict for verdict in preferred or usable if verdict.grant]
    roomy = [verdict for verdict in roomy if verdict.cluster not in demand.avoid] or roomy
    chosen = min(roomy, key=STRATEGIES[demand.strategy or DEFAULT_STRATEGY], default=None)
    if chosen and chosen.grant:
        return Decision([replace(v, fit=Fit.CHOSEN) if v is chosen else v for v in verdicts], chosen.grant)
    if preferred:
        message = f"Waiting for room on {demand.prefer}, which holds its checkpoint."
        return Decision(verdicts, Wait(Reason.NO_CAPACITY, message))
    if usable:
        names = _first([verdict.cluster for verdict in usable], ", ")
        return Decision(verdicts, Wait(Reason.NO_CAPACITY, f"Waiting for room on {names}."))
    unreachable = any(verdict.fit == Fit.UNREACHABLE for verdict in verdicts)
    reason = Reason.CLUSTER_UNREACHABLE if unreachable else Reason.NO_CLUSTER
    return Decision(verdicts, Wait(reason, f"No cluster can take it: {_summary(verdicts, demand)}."))


def why_never(demand: Demand, queue: QueueView, snapshot: Snapshot) -> str | None:
    """Why no candidate could run the job even when empty; None if one could, or might."""
    nothing = Occupied(Snapshot(snapshot.clusters))
    verdicts = [assess(demand, queue, cluster, nothing) for cluster in snapshot.clusters]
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
