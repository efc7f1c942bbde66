"""Whose turn it is: queues by weighted share, borrowers last; inside one, priority, users by share, then age."""

import heapq
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from math import inf

from jobs.placement.fairness import Usage
from jobs.placement.snapshot import Backlog, Owner, Waiting

# How far into one backlog a pass looks for a job that can pass the ones before it.
LOOK_AHEAD = 200


class Cursor:
    """A backlog, from the first job that this pass has not dealt with."""

    def __init__(self, backlog: Backlog, skipped: Collection[int], depth: int = LOOK_AHEAD) -> None:
        self.backlog = backlog
        self._unread: Iterator[Waiting] = islice((job for job in backlog.jobs if job.id not in skipped), depth)
        self._longest = inf
        self._read: deque[Waiting] = deque()

    @property
    def head(self) -> Waiting | None:
        return self._read[0] if self._read else next(self.jobs(), None)

    def jobs(self) -> Iterator[Waiting]:
        yield from list(self._read)
        for job in self._unread:
            self._read.append(job)
            yield job

    def remove(self, job: Waiting) -> None:
        self._read.remove(job)

    def keep_within(self, time_limit: float) -> None:
        """Give up on the jobs that may run for longer."""

        def is_short(job: Waiting) -> bool:
            return (job.time_limit or inf) <= time_limit

        if time_limit < self._longest:
            self._longest = time_limit
            self._read = deque(filter(is_short, self._read))
            self._unread = filter(is_short, self._unread) if time_limit else iter(())


class FairShareOrder:
    """Iterating gives the cursor whose head goes next. The caller moves it on, and may change `usage` for its owner."""

    def __init__(self, cursors: Iterable[Cursor], usage: Usage) -> None:
        self._usage = usage
        self._backlogs: defaultdict[Owner, list[tuple[int, int, Cursor]]] = defaultdict(list)
        self._weights: dict[Owner, float] = {}
        for cursor in cursors:
            if self._put_back(cursor):
                self._weights[Owner(cursor.backlog.queue.name)] = cursor.backlog.queue.weight
        self._leads = usage.leads(self._weights)
        users: defaultdict[str, dict[Owner, float]] = defaultdict(dict)
        for owner in self._backlogs:
            users[owner.queue][owner] = 1
        self._users: defaultdict[str, list[tuple[int, float, int, Owner]]] = defaultdict(list)
        for in_queue in users.values():
            self._leads |= usage.leads(in_queue)
            for owner in in_queue:
                self._push_user(owner)

    def __iter__(self) -> Iterator[Cursor]:
        queues = [self._sort_key(queue) for queue in self._weights]
        heapq.heapify(queues)
        while queues:
            queue = heapq.heappop(queues)[-1]
            owner = heapq.heappop(self._users[queue.queue])[-1]
            _, job_id, cursor = heapq.heappop(self._backlogs[owner])
            if cursor.head and cursor.head.id == job_id:  # Else it was placed out of turn.
                yield cursor
            self._put_back(cursor)
            self._push_user(owner)
            if self._users[queue.queue]:
                heapq.heappush(queues, self._sort_key(queue))

    def _put_back(self, cursor: Cursor) -> bool:
        if head := cursor.head:
            heapq.heappush(self._backlogs[cursor.backlog.owner], (-head.priority, head.id, cursor))
        return head is not None

    def _push_user(self, owner: Owner) -> None:
        if backlogs := self._backlogs[owner]:
            share_for_weight = self._usage.share_for_weight(owner, 1, self._leads[owner])
            heapq.heappush(self._users[owner.queue], (backlogs[0][0], share_for_weight, backlogs[0][1], owner))

    def _sort_key(self, queue: Owner) -> tuple[bool, float, float, int, Owner]:
        lead, (*_, job_id, owner) = self._leads[queue], self._users[queue.queue][0]
        backlog = self._backlogs[owner][0][-1].backlog
        share = self._usage.share_for_weight(queue, self._weights[queue], lead)
        return self._usage.would_borrow(backlog), share, lead, job_id, queue
