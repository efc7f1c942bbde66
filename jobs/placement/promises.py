"""The room that is kept for a job while its victims stop, so that they cannot take it back."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime

from jobs.placement import nodes as on_nodes
from jobs.placement.cluster_state import ClusterState
from jobs.placement.fit import allocation_of, for_job
from jobs.placement.preemption import Preemption
from jobs.placement.snapshot import Allocation, Backlog, Promise, Waiting
from jobs.placement.strategies import Decision, Wait, some_of
from jobs.states import Reason


def room(
    promise: Promise | None, backlog: Backlog, job: Waiting, decision: Decision, state: ClusterState
) -> Allocation | None:
    """The promised allocation; None if the job could no longer go to that cluster."""
    for prospect in decision.prospects:
        if promise and prospect.cluster.name == promise.cluster:
            allocation = allocation_of(backlog, prospect, promise.shares, promise.site_types)
            return for_job(allocation, backlog, job, prospect.cluster, state)
    return None


def fulfilled(promised: Allocation, decision: Decision, state: ClusterState) -> Decision | None:
    """The decision to start in exactly the promised room, if that is free. Other room may be promised to others."""
    verdict = next(each for each in decision.awaited if each.cluster == promised.cluster)
    if not (verdict.allocation and (prospect := verdict.prospect)):
        return None
    free = {node.name: state.free(prospect.cluster, node) for node in prospect.nodes}
    for share in promised.shares:
        if not (node := free.get(share.node)) or not on_nodes.fits(prospect.wanted, node):
            return None
        for kind, ids in share.devices.items():
            if not {*ids} <= {device.id for device in on_nodes.matching(prospect.wanted, kind, node)}:
                return None
    return replace(decision, outcome=promised)


def waiting_for_victims(promise: Promise) -> Wait:
    return Wait(Reason.NO_CAPACITY, f"Waiting for {_jobs(promise.victims)} to stop, to make room on {promise.cluster}.")


def waiting_for_min_run(wait: Wait, found: Preemption) -> Wait:
    when = f"{datetime.fromtimestamp(found.possible_at, UTC):%Y-%m-%d %H:%M:%S} UTC"
    victims = _jobs(each.job for each in found.victims if not each.occupant.is_stopping)
    return replace(wait, message=f"{wait.message} It can preempt {victims} after min_run, at {when}.")


def _jobs(ids: Iterable[int]) -> str:
    names = [str(each) for each in sorted(ids)]
    return f"job{'s' * (len(names) > 1)} {some_of(names, ', ')}"
