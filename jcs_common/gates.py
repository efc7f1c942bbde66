"""Caps how many threads of a process do the same work at once."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable


class Gate:
    """A caller past the cap does not wait: it leaves word, and one inside goes round again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside: Counter[Hashable] = Counter()
        self._asked_again: set[Hashable] = set()

    def run(self, key: Hashable, cap: int, work: Callable[[], object]) -> None:
        with self._lock:
            if self._inside[key] >= cap:
                self._asked_again.add(key)
                return
            self._inside[key] += 1
        again = True
        while again:
            finished = False
            try:
                work()
                finished = True
            finally:
                with self._lock:
                    again = finished and key in self._asked_again
                    # After a failure the word stays, for whoever finishes next.
                    if again:
                        self._asked_again.remove(key)
                    else:
                        self._inside[key] -= 1
