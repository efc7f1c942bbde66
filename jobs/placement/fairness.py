"""Who uses how much: quotas, and dominant-resource shares."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import groupby
from math import log
from typing import NamedTuple

from jcs_common.formats.quantities import describe_size, format_cpu
from jobs.placement.snapshot import Allocation, Backlog, Owner, QueueView, Snapshot

HALF_LIFE = 6 * 3600


class Limit(NamedTuple):
    owner: Owner
    resource: str
    amount: int
    borrow: int = 0  # The part of `amount` that is above the quota.
    is_firm: bool = False  # It counts only the jobs that are not preemptible.


class Usage:
    """What current attempts hold, summed over clusters, for each queue and for each user in it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._amounts: defaultdict[Owner, Counter[str]] = defaultdict(Counter)
        self._preemptible: defaultdict[str, Counter[str]] = defaultdict(Counter)  # By queue.
        self._awaited: set[Limit] = set()
        in_use: Counter[str] = Counter()
        for allocation in snapshot.allocations:
            in_use.update(allocation.amounts)
        capacity = sum((cluster.total for cluster in snapshot.clusters), Counter[str]())
        # A cluster may hide its size.
        self._total = capacity | in_use
        self._one_job = self._dominant(in_use) / snapshot.held if snapshot.allocations else 1e-9
        self.history = _history(snapshot)

    def add(self, allocation: Allocation, sign: int = 1) -> None:
        if owner := allocation.owner:
            amounts = {name: sign * amount for name, amount in allocation.amounts.items()}
            self._amounts[owner].update(amounts)
            self._amounts[Owner(owner.queue)].update(amounts)
            if allocation.preemptible:
                self._preemptible[owner.queue].update(amounts)

    def used(self, limit: Limit) -> int:
        spared = self._preemptible[limit.owner.queue][limit.resource] if limit.is_firm else 0
        return self._amounts[limit.owner][limit.resource] - spared

    def obstacle(self, backlog: Backlog, wanted: Mapping[str, int], *, wait_for_it: bool = False) -> str:
        """The quota in the way, if one is. With `wait_for_it`, later jobs are kept from taking what that frees."""
        for _, limits in groupby(limits_of(backlog), key=lambda limit: (limit.owner, limit.is_firm)):
            found = ""
            for limit in limits:
                name, used, needed = limit.resource, self.used(limit), wanted.get(limit.resource, 0)
                if needed and used + needed > limit.amount:
                    if wait_for_it:
                        self._awaited.add(limit)
                    by = " by jobs that may not borrow" if limit.is_firm else ""
                    figures = f"{_amount(name, used)} in use{by}, and the job needs {_amount(name, needed)}"
                    found = found or f"{_describe(limit)}, with {figures}"
                elif needed and limit in self._awaited:
                    found = found or f"what is left of {_whose(limit.owner)} is kept for an earlier job"
            if found:
                return found
        return ""

    def is_kept_from(self, backlog: Backlog, wanted: Mapping[str, int]) -> bool:
        """Whether an earlier job waits for a quota that this one needs."""
        return any(wanted.get(limit.resource) and limit in self._awaited for limit in limits_of(backlog))

    def would_borrow(self, backlog: Backlog, wanted: Mapping[str, int] | None = None) -> bool:
        if not (queue := backlog.queue).borrow:
            return False
        wanted, used = wanted or backlog.amounts, self._amounts[Owner(queue.name)]
        return any(wanted.get(name) and used[name] + wanted[name] > queue.quota[name] for name in queue.borrow)

    def above_quota(self, queue: QueueView) -> Counter[str]:
        used = self._amounts[Owner(queue.name)]
        return +Counter({name: used[name] - amount for name, amount in queue.quota.items()})

    def leads(self, weights: Mapping[Owner, float]) -> dict[Owner, float]:
        """From 0 to 1: how far ahead of the others each is, in past use for its weight."""
        past = {owner: self.history.get(_key(owner), 0) / weight for owner, weight in weights.items()}
        ranks = {value: rank for rank, value in enumerate(sorted(set(past.values())))}
        return {owner: ranks[value] / max(len(ranks) - 1, 1) for owner, value in past.items()}

    def share_for_weight(self, owner: Owner, weight: float, lead: float) -> float:
        """The owner with the lowest value goes next. Shares cannot be exact, so past use decides the odd job."""
        return round((self._dominant(self._amounts[owner]) + lead * self._one_job) / weight, 12)

    def shares(self, queues: Collection[str]) -> dict[str, float]:
        return {
            _key(owner): share
            for owner, amounts in self._amounts.items()
            if (not owner.user or owner.queue in queues) and (share := self._dominant(amounts))
        }

    def _dominant(self, amounts: Mapping[str, int]) -> float:
        shares = (amount / (self._total[name] or amount) for name, amount in amounts.items() if amount)
        return float(max(shares, default=0))


def beyond_quota(backlog: Backlog, wanted: Mapping[str, int]) -> str:
    """A quota that would be in the way even with nothing in use, if there is one."""
    for limit in limits_of(backlog):
        if (needed := wanted.get(limit.resource, 0)) > limit.amount:
            return f"{_describe(limit)}, and the job needs {_amount(limit.resource, needed)}"
    return ""


def limits_of(backlog: Backlog, *, may_borrow: bool = True) -> Iterator[Limit]:
    """The user's quota comes first, so that a job which it blocks does not reserve the queue's quota."""
    queue, whole = backlog.queue, Owner(backlog.queue.name)
    for name, amount in queue.user_quota.items():
        yield Limit(backlog.owner, name, amount)
    for name in () if backlog.requirements.preemptible else queue.borrow:
        yield Limit(whole, name, queue.quota[name], is_firm=True)
    for name, amount in queue.quota.items():
        borrow = queue.borrow.get(name, 0) if may_borrow else 0
        yield Limit(whole, name, amount + borrow, borrow)


def _describe(limit: Limit) -> str:
    borrow = f" and {_amount(limit.resource, limit.borrow)} to borrow" if limit.borrow else ""
    return f"{_whose(limit.owner)} is {_amount(limit.resource, limit.amount - limit.borrow)}{borrow}"


def _whose(owner: Owner) -> str:
    return f"{owner.user}'s quota in {owner.queue}" if owner.user else f"the quota of {owner.queue}"


def _history(snapshot: Snapshot) -> dict[str, float]:
    stored = snapshot.scheduler_state
    elapsed = max(snapshot.now - stored.at, 0)
    kept = 0.5 ** (elapsed / HALF_LIFE)
    history = {key: value * kept for key, value in stored.history.items()}
    for key, share in stored.shares.items():
        history[key] = history.get(key, 0) + share * (1 - kept) * HALF_LIFE / log(2)
    return {key: value for key, value in history.items() if value > 1e-6}


def _key(owner: Owner) -> str:
    return f"{owner.queue}/{owner.user}"


def _amount(name: str, amount: int) -> str:
    if name == "memory":
        return f"{describe_size(amount)} of memory"
    return f"{format_cpu(amount) if name == 'cpu' else format(float(amount), 'g')} {name}"
