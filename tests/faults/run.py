"""One seeded run. The seed fixes the tasks and the order of the faults, but not what each fault catches."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass

from tests.faults import mishaps
from tests.faults.installation import TIGHT_QUEUE, Installation
from tests.faults.portal import Portal, patiently
from tests.faults.verdict import Verdict, leftovers
from tests.support.waiting import eventually

_PATIENCE = 300
_WORK_BETWEEN_FAULTS = 600  # Bytes of the journal: about 15 jobs.


@dataclass
class Report:
    states: Counter
    starts: Counter  # By cluster.
    faults: Counter
    most_under_quota: int
    resumed_elsewhere: int  # Attempts that found a checkpoint from another cluster.
    checkpoints_read: int  # From the store.
    preemptions: int
    seconds: float
    problems: list


class Run:
    """It lasts until `jobs` have been accepted and every fault has struck."""

    def __init__(self, site, seed, jobs, faults):
        self._site, self._seed, self._jobs, self._groups = site, seed, jobs, faults
        self._portal, self._struck = Portal(site, seed), Counter()
        self._is_over = threading.Event()

    def play(self):
        began = time.monotonic()
        with ThreadPoolExecutor() as pool:
            strikers = [pool.submit(self._strike, group) for group in self._groups]
            others = [pool.submit(self._watch), pool.submit(self._offer, strikers)]
            wait([*strikers, *others], return_when=FIRST_EXCEPTION)
            self._is_over.set()
        for each in (*strikers, *others):
            each.result()
        self._settle()
        self._portal.read_last_checkpoints()
        verdict = Verdict(self._site, self._portal)
        return Report(
            Counter(job["state"] for job in verdict.stored.values()),
            Counter(entry.cluster for entry in verdict.journal if entry.what == "started"),
            self._struck,
            verdict.most_in_queue[TIGHT_QUEUE],
            verdict.resumed_elsewhere(),
            sum(map(len, self._portal.stored_steps.values())),
            verdict.preemptions(),
            time.monotonic() - began,
            verdict.problems(),
        )

    def _has_enough(self):
        all_struck = all(self._struck[fault.__name__] for group in self._groups for fault in group)
        return self._is_over.is_set() or (all_struck and len(self._portal.jobs) >= self._jobs)

    def _offer(self, strikers):
        """For as long as a fault may need work to strike at."""
        while not (self._is_over.is_set() or all(each.done() for each in strikers)):
            self._portal.offer()
        self._portal.cancel_the_rest()
        self._is_over.set()

    def _watch(self):
        while not self._is_over.wait(1):
            self._portal.note_results()
            self._portal.move_trainers()

    def _strike(self, group):
        chance = random.Random(f"{self._seed} {group[0].__name__}")
        while True:
            for fault in chance.sample(group, len(group)):
                # Or the few faults of one group would keep its victims down for most of the time.
                self._await_work(max(map(len, self._groups)) // len(group))
                if self._has_enough():
                    return
                fault(self._site, chance)
                self._struck[fault.__name__] += 1

    def _await_work(self, times):
        journal = self._site.journal
        goal = journal.stat().st_size + times * _WORK_BETWEEN_FAULTS
        eventually(
            lambda: self._has_enough() or journal.stat().st_size >= goal,
            timeout=_PATIENCE,
            explain=lambda: "No more jobs run.",
        )

    def _settle(self):
        """The verdict names whatever this waits for in vain."""
        client = self._site.client
        with suppress(AssertionError):
            eventually(lambda: not patiently(lambda: client.tasks(state=["queued", "running"])), timeout=_PATIENCE)
            eventually(lambda: not any(leftovers(self._site)), timeout=_PATIENCE)


def run(folder, seed, jobs, faults=(mishaps.OF_JCS, mishaps.OF_CLUSTERS), **settings):
    with Installation(folder, **settings) as site:
        return Run(site, seed, jobs, faults).play()
