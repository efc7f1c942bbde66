"""Whether a job fits on a cluster: now, later or never."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from math import inf

from clusters.drivers.base import Share
from clusters.resources import DEFAULT_POOL, WHOLE, Node, Resources
from jcs_common.formats.quantities import describe_size, format_duration
from jobs.placement import nodes as on_nodes
from jobs.placement.cluster_state import ClusterState, Reservation, within
from jobs.placement.fairness import beyond_quota
from jobs.placement.snapshot import Allocation, Backlog, ClusterView, Progress, Requirements, Waiting


class Fit(StrEnum):
    CHOSEN = "chosen"
    FITS = "fits"
    QUEUES = "queues"  # It would wait in the cluster's own queue.
    FULL = "full"
    RESERVED = "reserved"
    QUOTA = "quota"
    UNAVAILABLE = "unavailable"
    UNREACHABLE = "unreachable"
    NEVER = "never"
    EXCLUDED = "excluded"


@dataclass(frozen=True)
class Prospect:
    """A cluster that could run a backlog's jobs, if it had room."""

    cluster: ClusterView
    wanted: Resources
    count: int
    amounts: Counter[str]
    nodes: list[Node]

    @cached_property
    def full(self) -> "Verdict":
        return Verdict(self.cluster.name, Fit.FULL, prospect=self)


@dataclass(frozen=True)
class Verdict:
    cluster: str
    fit: Fit
    detail: str = ""
    allocation: Allocation | None = None
    prospect: Prospect | None = None
    # Another job of the backlog might get another answer, if its time limit were no longer than this.
    would_fit_within: float = 0
    quota: str = ""  # The one in the way.
    left_of_gpu: int = WHOLE


def assess(backlog: Backlog, job: Waiting, cluster: ClusterView, state: ClusterState) -> Verdict:
    key = f"{backlog.scheduling_key} {backlog.queue.clusters is None or cluster.name in backlog.queue.clusters}"
    if (prospect := cluster.memo.get(key)) is None:
        prospect = cluster.memo[key] = _prospect(backlog, cluster)
    is_too_long = job.time_limit and cluster.max_time_limit and job.time_limit > cluster.max_time_limit
    if is_too_long and not (isinstance(prospect, Verdict) and prospect.fit == Fit.EXCLUDED):
        detail = f"limits jobs to {format_duration(cluster.max_time_limit or 0)}"
        return Verdict(cluster.name, Fit.NEVER, detail, would_fit_within=cluster.max_time_limit or 0)
    objection = _against_data(job, cluster, state) if job.inputs else None
    if isinstance(prospect, Verdict):
        is_temporary = prospect.fit not in (Fit.EXCLUDED, Fit.NEVER)
        return objection if objection and objection.fit == Fit.NEVER and is_temporary else prospect
    if objection:
        return objection
    if backlog.queue.quota or backlog.queue.user_quota:
        if quota := beyond_quota(backlog, prospect.amounts):  # No prospect, so nothing is kept for it there.
            return Verdict(cluster.name, Fit.QUOTA, f"is not tried: {quota}", quota=quota)
        if quota := state.usage.obstacle(backlog, prospect.amounts):
            return Verdict(cluster.name, Fit.QUOTA, f"is not tried: {quota}", prospect=prospect, quota=quota)
    if not state.explains and state.is_out_of(cluster, prospect.wanted):
        return prospect.full
    reservation = state.reservations.get(cluster.name)
    if reservation and reservation.is_over_by_then(ends_at(job, cluster, state)):
        reservation = None
    memo, known = state.memo[cluster.name], (backlog.scheduling_key, reservation is None)
    verdict: Verdict | None = memo.get(known)
    if verdict is None:
        verdict = memo[known] = _room_for(backlog, prospect, state, reservation)
    return verdict


def _against_data(job: Waiting, cluster: ClusterView, state: ClusterState) -> Verdict | None:
    """Why the job's inputs cannot go there. Inputs in use always fit the cache, so eviction can make room."""
    name = cluster.name
    if stuck := next((each for each in job.inputs_on(name) if each.no_copy and each.home != name), None):
        detail = f"lacks {stuck.package}, which may not leave {stuck.home}"
        return Verdict(name, Fit.NEVER, detail, would_fit_within=inf)
    if cluster.cache_size is None:
        return None
    own, limit = job.cached_on(name), describe_size(cluster.cache_size)
    if (size := sum(own.values())) > cluster.cache_size:
        detail = f"has a cache of {limit}, and the inputs take {describe_size(size)}"
        return Verdict(name, Fit.NEVER, detail, would_fit_within=inf)
    pinned = state.pinned[name]
    if own.keys() - pinned.keys() and sum((pinned | own).values()) > cluster.cache_size:
        detail = f"has {describe_size(sum(pinned.values()))} of its {limit} cache in use, too much to add the inputs"
        return Verdict(name, Fit.FULL, detail, would_fit_within=inf)
    return None


def ends_at(job: Waiting, cluster: ClusterView, state: ClusterState) -> float:
    return state.now + (job.time_limit or cluster.max_time_limit or inf)


def _prospect(backlog: Backlog, cluster: ClusterView) -> Prospect | Verdict:
    requirements, name = backlog.requirements, cluster.name
    if requirements.clusters is not None and name not in requirements.clusters:
        return Verdict(name, Fit.EXCLUDED, "is not among the job's clusters")
    if backlog.queue.clusters is not None and name not in backlog.queue.clusters:
        return Verdict(name, Fit.EXCLUDED, f"is not open to the queue {backlog.queue.name}")
    if cluster.projects is not None and requirements.project not in cluster.projects:
        return Verdict(name, Fit.EXCLUDED, f"is not open to the project {requirements.project}")
    if inability := _inability(requirements, cluster):
        return Verdict(name, Fit.NEVER, inability)
    wanted, pools = requirements.resources_on(cluster), set(requirements.pools.get(name) or [DEFAULT_POOL])
    nodes = [node for node in cluster.nodes or [] if node.elastic or pools.intersection(node.pools)]
    able = [node for node in nodes if on_nodes.fits(wanted, node)]
    if cluster.nodes is not None and not on_nodes.choose(wanted, requirements.nodes, able):
        where = "" if DEFAULT_POOL in pools else f" in {', '.join(sorted(pools))}"
        return Verdict(name, Fit.NEVER, f"has {on_nodes.lack(wanted, requirements.nodes, nodes)}{where}")
    if cluster.status != "online":
        return Verdict(name, Fit.UNAVAILABLE, f"is {cluster.status}")
    if cluster.unreachable:
        return Verdict(name, Fit.UNREACHABLE, "is unreachable")
    if cluster.is_full:
        return Verdict(name, Fit.UNAVAILABLE, "has no space left in its workdir")
    if cluster.nodes is None:
        return Verdict(name, Fit.UNAVAILABLE, "has not been probed yet")
    up = [node for node in able if not node.problem]
    if len(up) < len(able) and not on_nodes.choose(wanted, requirements.nodes, up):
        return Verdict(name, Fit.UNAVAILABLE, "has the nodes that it needs out of service")
    amounts = Counter({resource: amount * requirements.nodes for resource, amount in wanted.amounts().items()})
    return Prospect(cluster, wanted, requirements.nodes, amounts, up)


def _inability(requirements: Requirements, cluster: ClusterView) -> str:
    able, image = cluster.abilities, requirements.references.get(cluster.name) or requirements.image_on(cluster.name)
    if not able.data and {"", cluster.name}.intersection(requirements.moves_data):
        return "has no workdir that JCS can reach, so jobs there have no inputs or output"
    if not able.data and requirements.environment_on(cluster.name):
        return "has no workdir that JCS can reach, so it cannot keep an environment"
    if not able.data and requirements.prefer:
        return "has no workdir that JCS can reach, so the job's checkpoint cannot follow it there"
    if able.picks_nodes and requirements.resources_on(cluster).gpu_share < WHOLE:
        return "cannot give a share of a GPU, as only local and SSH clusters do"
    if requirements.has_secrets and not able.secrets:
        return "has no safe way to pass secrets"
    if requirements.nodes > 1 and not able.several_nodes:
        return "runs jobs on one node only"
    if image and not able.images:
        return "cannot run images"
    if image and not requirements.reference_on(cluster):
        return f"does not have the image {image}"
    return "needs an image, and has no default_image" if able.needs_image and not image else ""


def _room_for(backlog: Backlog, prospect: Prospect, state: ClusterState, reservation: Reservation | None) -> Verdict:
    cluster, wanted, count = prospect.cluster, prospect.wanted, prospect.count
    free = [state.free(cluster, node) for node in prospect.nodes]
    if not (chosen := on_nodes.choose(wanted, count, free)):
        detail = f"has free {on_nodes.lack(wanted, count, free)}" if state.explains else ""
        return Verdict(cluster.name, Fit.FULL, detail, prospect=prospect)
    if reservation:
        chosen = on_nodes.choose(wanted, count, (within(node, reservation.spare.get(node.name)) for node in free))
        if not chosen:
            window = reservation.starts_at - state.now if reservation.starts_at < inf else 0
            return Verdict(cluster.name, Fit.RESERVED, _kept_for(reservation, window), None, prospect, window)
    would_wait = _would_wait(prospect, state)
    pending = sum(state.progress[cluster.name, each] for each in (Progress.PENDING, Progress.STALLED))
    # Where nodes cannot be seen, any job on its way may turn out to wait.
    if would_wait or chosen[0].elastic:
        pending += state.progress[cluster.name, Progress.STARTING]
    if cluster.abilities.picks_nodes and pending >= cluster.max_pending:
        return Verdict(cluster.name, Fit.FULL, f"already has {pending} of our jobs in its own queue or on their way")
    shares = [on_nodes.share_of(wanted, node) for node in chosen]
    allocation = allocation_of(backlog, prospect, shares, on_nodes.site_types(wanted, chosen[0]))
    if would_wait:
        detail = "is busy, so the job would wait in its own queue"
        return Verdict(cluster.name, Fit.QUEUES, detail, allocation, prospect)
    detail, left = f"has room, at {state.load(cluster):.0%} load", on_nodes.left_of_gpu(wanted, chosen[0])
    return Verdict(cluster.name, Fit.FITS, detail, allocation, prospect, left_of_gpu=left)


def allocation_of(
    backlog: Backlog, prospect: Prospect, shares: Sequence[Share], site_types: Mapping[str, Sequence[str]]
) -> Allocation:
    cluster, wanted, requirements = prospect.cluster, prospect.wanted, backlog.requirements
    return Allocation(
        cluster.name,
        wanted.cpu,
        wanted.memory,
        shares,
        site_types,
        requirements.reference_on(cluster),
        backlog.owner,
        progress=Progress.STARTING,
        gpu_share=wanted.gpu_share,
        preemptible=requirements.preemptible,
    )


def for_job(
    allocation: Allocation, backlog: Backlog, job: Waiting, cluster: ClusterView, state: ClusterState
) -> Allocation:
    """Adds what differs between the jobs of a backlog."""
    is_borrowed = state.usage.would_borrow(backlog, allocation.amounts)
    return replace(allocation, ends_at=ends_at(job, cluster, state), is_borrowed=is_borrowed)


def _kept_for(reservation: Reservation, window: float) -> str:
    kept = f"keeps its free room for job {reservation.job}"
    if reservation.starts_at == inf:
        return f"{kept}, which waits for jobs that have no time limit"
    seconds = int(window)
    return f"{kept}; a time limit of {format_duration(seconds)} or less would fit in before it" if seconds else kept


def _would_wait(prospect: Prospect, state: ClusterState) -> bool:
    """Whether the job would wait in the cluster's own queue, behind jobs that are not ours."""
    cluster = prospect.cluster
    if state.progress[cluster.name, Progress.STALLED]:
        return True
    if not any(amount for name, amount in cluster.others.items() if name != "memory"):
        return False
    ours = state.used[cluster.name]
    if any(cluster.total[n] < cluster.others.get(n, 0) + ours[n] + amount for n, amount in prospect.amounts.items()):
        return True
    return not on_nodes.choose(prospect.wanted, prospect.count, map(_as_last_seen, prospect.nodes))


def _as_last_seen(node: Node) -> Node:
    seen, devices = Counter[str](), []
    for device in node.devices:
        seen[device.kind] += 1
        if seen[device.kind] > node.used.get(device.kind, 0):
            devices.append(device)
    cpu, memory = node.cpu - node.used.get("cpu", 0), node.memory - node.used.get("memory", 0)
    return replace(node, cpu=max(cpu, 0), memory=max(memory, 0), devices=tuple(devices))
