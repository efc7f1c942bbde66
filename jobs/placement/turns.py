"""Whose turn it is: queues by weighted share; inside one, priority, then users by share, then age."""

import heapq
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from math import inf

from jobs.placement.fairness import Usage
from jobs.placement.snapshot import Line, Owner, Waiting

# How far into one line a pass looks for a job that can pass the ones before it.
LOOK_AHEAD = 200


class Cursor:
    """A line, from the first job that this pass has not dealt with."""

    def __init__(self, line: Line, skipped: Collection[int], depth: int = LOOK_AHEAD) -> None:
        self.line = line
        self._unread: Iterator[Waiting] = islice((job for job in line.jobs if job.id not in skipped), depth)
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


class Turns:
    """Iterating gives the cursor whose head goes next. The caller moves it on, and may change `usage` for its owner."""

    def __init__(self, cursors: Iterable[Cursor], usage: Usage) -> None:
        self._usage = usage
        self._lines: defaultdict[Owner, list[tuple[int, int, Cursor]]] = defaultdict(list)
        self._weights: dict[Owner, float] = {}
        for cursor in cursors:
            if self._put_back(cursor):
                self._weights[Owner(cursor.line.queue.name)] = cursor.line.queue.weight
        self._standings = usage.standings(self._weights)
        users: defaultdict[str, dict[Owner, float]] = defaultdict(dict)
        for owner in self._lines:
            users[owner.queue][owner] = 1
        self._users: defaultdict[str, list[tuple[int, float, int, Owner]]] = defaultdict(list)
        for in_queue in users.values():
            self._standings |= usage.standings(in_queue)
            for owner in in_queue:
                self._line_up(owner)

    def __iter__(self) -> Iterator[Cursor]:
        queues = [self._place_of(queue) for queue in self._weights]
        heapq.heapify(queues)
        while queues:
            queue = heapq.heappop(queues)[-1]
            owner = heapq.heappop(self._users[queue.queue])[-1]
            _, job_id, cursor = heapq.heappop(self._lines[owner])
            if cursor.head and cursor.head.id == job_id:  # Else it was placed out of turn.
                yield cursor
            self._put_back(cursor)
            self._line_up(owner)
            if self._users[queue.queue]:
                heapq.heappush(queues, self._place_of(queue))

    def _put_back(self, cursor: Cursor) -> bool:
        if head := cursor.head:
            heapq.heappush(self._lines[cursor.line.owner], (-head.priority, head.id, cursor))
        return head is not None

    def _line_up(self, owner: Owner) -> None:
        if lines := self._lines[owner]:
            claim = self._usage.claim(owner, 1, self._standings[owner])
            heapq.heappush(self._users[owner.queue], (lines[0][0], claim, lines[0][1], owner))

    def _place_of(self, queue: Owner) -> tuple[float, float, int, Owner]:
        standing = self._standings[queue]
        return self._usage.claim(queue, self._weights[queue], standing), standing, self._users[queue.queue][0][2], queue
