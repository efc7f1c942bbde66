"""Any order of requests, steps, news and lost answers keeps the states consistent, and lets every job end."""

from collections import Counter, defaultdict
from itertools import pairwise

import pytest
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models.functions import Now
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from accounts.access import Caller
from clusters.drivers.base import Abilities, Cause, Driver, LogChunk, Observation, Status
from clusters.drivers.registry import drivers
from clusters.errors import OutcomeUnknown, Rejected, Unavailable
from clusters.models import Cluster
from clusters.resources import Node
from events.models import Event
from experiments.admission import admit
from jcs_common.errors import Conflict
from jobs.models import Attempt, Dependency, Job, Task
from jobs.services.submit import submit
from jobs.states import FINAL, HOLDS_CAPACITY, JOB_MOVES, LIVE, RETRY_MOVES, Phase, task_state
from jobs.steps import clean, collect, launch, loop, place, poll, restore, sync
from jobs.transitions import endings, requests
from jobs.transitions.unit_of_work import attempts_transition
from tests.integration.harness import cluster, skip_waits

QUOTA = 3
_QUEUED, _RUNNING = Observation(Status.QUEUED, "h"), Observation(Status.RUNNING, "h")
_SUCCESS = Observation(Status.FINISHED, "h", Cause.EXITED, 0)
_ENDS = [_SUCCESS, *(Observation(Status.FINISHED, "h", cause, 1) for cause in Cause if cause != Cause.PEER_FAILED)]
_SEARCH = {"space": {"n": {"int": [0, 9]}}, "trials": 2, "minimize": "loss"}
_TASKS = [
    {"command": "x"},
    {"command": "x", "retries": 1},
    {"command": "x", "hold": True},
    {"jobs": [{"name": "a", "command": "x"}, {"command": "x", "after": ["a"]}]},
    {"jobs": [{"name": "a", "command": "x", "sweep": {"n": [1, 2]}}, {"command": "x", "after": ["a"]}]},
    {
        "jobs": [
            {"name": "a", "command": "x", "sweep": {"n": [1, 2]}, "max_running": 1},
            {"name": "b", "command": "x", "after": ["a"], "when": "failure"},
            {"name": "c", "command": "x", "after": ["a", "b"]},
            {"command": "x", "after": ["c"], "when": "always"},
        ]
    },
    {"jobs": [{"name": "a", "command": "x", "search": _SEARCH}, {"command": "x", "after": ["a"]}]},
]
_TROUBLES = [None, None, None, "refuses", "is down", "loses the request", "loses the answer"]
_ANY = st.integers(0, 20)


class Scripted(Driver):
    """A cluster on which nothing happens until the test says so."""

    needs_workdir = False
    known, trouble = {}, None

    @classmethod
    def abilities(cls, config):
        return Abilities(data=False)

    def probe(self, *, may_create):
        return [Node("n", 8000, 1 << 30)]

    def submit(self, launches):
        if self.trouble == "refuses":
            return {each.key: Rejected("No.") for each in launches}
        self._call(lambda: self.known.update({each.key: self.known.get(each.key, _QUEUED) for each in launches}))
        return {each.key: self.known[each.key] for each in launches}

    def poll(self, refs):
        self._call(lambda: None)
        return {ref.key: self.known.get(ref.key, Observation(Status.ABSENT)) for ref in refs}

    def cancel(self, refs):
        """One that waits is taken out at once. One that runs may yet end in any way."""
        waiting = [ref.key for ref in refs if self.known.get(ref.key, _QUEUED) == _QUEUED]
        self._call(
            lambda: self.known.update(dict.fromkeys(waiting, Observation(Status.FINISHED, cause=Cause.CANCELLED)))
        )

    def read_logs(self, ref, offset, limit, rank=0):
        return LogChunk(b"", 0)

    def list_owned(self):
        return self.unfinished()

    def cleanup(self, refs):
        return {}

    @classmethod
    def unfinished(cls):
        return [key for key, seen in cls.known.items() if seen.status != Status.FINISHED]

    def _call(self, effect):
        if self.trouble == "is down":
            raise Unavailable("Down.")
        if self.trouble != "loses the request":
            effect()
        if self.trouble in ("loses the request", "loses the answer"):
            raise OutcomeUnknown("No answer.")


def pick(rows, index):
    rows = list(rows)
    return rows[index % len(rows) :][:1] if rows else []


class Lives(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        Scripted.known = {}
        self.caller = Caller(User.objects.get(username="admin"))
        self.final, self.written_off = {}, set()
        self.savepoint = transaction.savepoint()

    @initialize(documents=st.lists(st.sampled_from(_TASKS), min_size=1, max_size=3))
    def begin(self, documents):
        for document in documents:
            self.submit(document)

    @rule(document=st.sampled_from(_TASKS))
    def submit(self, document):
        submit(self.caller, document)

    @rule(index=_ANY, ask=st.sampled_from([requests.cancel, requests.retry, requests.release]))
    def ask(self, index, ask):
        for task in pick(Task.objects.order_by("pk"), index):
            try:
                ask(task, "admin")
            except Conflict:
                return
            if ask is requests.retry:
                for job in task.jobs.all():
                    if self.final.get(job.pk) != "succeeded":
                        self.final.pop(job.pk, None)

    @rule(index=_ANY)
    def write_off(self, index):
        attempts = pick(Attempt.objects.filter(phase__in=LIVE).select_related("job").order_by("pk"), index)
        with attempts_transition([each.pk for each in attempts], LIVE, actor="admin") as (unit, fresh):
            for attempt in fresh:
                endings.write_off(unit, attempt)
                self.written_off.add(attempt.key)

    @rule(trouble=st.sampled_from(_TROUBLES))
    def start(self, trouble):
        self.step(sync.sync, None)
        admit()
        Job.objects.filter(state="queued").update(due_at=Now())
        place.place()
        if Attempt.objects.filter(phase="staging", awaits_checkpoint=True).exists():  # After a write-off.
            self.step(restore.restore, None)
        self.step(launch.launch, trouble)

    @rule(
        step=st.sampled_from([launch.launch, poll.poll, collect.collect, clean.clean]),
        trouble=st.sampled_from(_TROUBLES),
    )
    def step(self, step, trouble):
        skip_waits()
        Scripted.trouble = trouble
        step(cluster("scripted"))

    @rule()
    def tick(self):
        loop.job_loop()
        place.place()

    @rule(index=_ANY, news=st.sampled_from([_RUNNING, _SUCCESS]) | st.sampled_from(_ENDS), is_seen=st.booleans())
    def happen(self, index, news, is_seen):
        for key in pick(Scripted.unfinished(), index):
            Scripted.known[key] = news
        if is_seen:
            self.step(poll.poll, None)

    @invariant()
    def jobs_follow_their_attempts(self):
        attempts = defaultdict(list)
        for attempt in Attempt.objects.order_by("number"):
            attempts[attempt.job_id].append(attempt)
        for job in Job.objects.all():
            own = attempts[job.pk]
            assert [each.phase for each in own if each.is_current] == ([job.state] if job.state in set(Phase) else [])
            assert [each.number for each in own] == list(range(1, job.attempt_count + 1))
            assert job.state == self.final.get(job.pk, job.state)
            live = {each.key for each in own}.intersection(Scripted.unfinished()) - self.written_off
            assert len(live) <= (job.state in LIVE)
            if job.state == "succeeded":
                assert Scripted.known[own[-1].key] == _SUCCESS
            if job.state in FINAL:
                self.final[job.pk] = job.state
        assert (
            sum(each.is_current and each.phase in HOLDS_CAPACITY for own in attempts.values() for each in own) <= QUOTA
        )

    @invariant()
    def tasks_follow_their_jobs(self):
        counts = defaultdict(Counter)
        for task, state in Job.objects.values_list("task", "state"):
            counts[task][state] += 1
        for task in Task.objects.all():
            counted = task.jobs.exclude(is_excused=True, state__in=FINAL).values_list("state", flat=True)
            assert (task.counts, task.state) == (counts[task.pk], task_state(counted))
        started = Dependency.objects.filter(
            job__attempt_count__gt=0, job__when="success", needs_sweep__search__isnull=True
        )
        assert set(started.values_list("needs__state", "needs_sweep__jobs__state")) <= {
            ("succeeded", None),
            (None, "succeeded"),
        }

    def teardown(self):
        try:
            self._let_all_end()
            self._check_events()
        finally:
            transaction.savepoint_rollback(self.savepoint)

    def _let_all_end(self):
        for task in Task.objects.filter(state="held"):
            requests.release(task, "admin")
        for _ in range(3 * Job.objects.count() + 3):
            if not (Job.objects.exclude(state__in=FINAL).exists() or Attempt.objects.exclude(phase="closed").exists()):
                return self.jobs_follow_their_attempts()
            self.start(None)
            Scripted.known.update(dict.fromkeys(Scripted.unfinished(), _SUCCESS))
            for step in (poll.poll, collect.collect, clean.clean):
                self.step(step, None)
        raise AssertionError(f"Stuck: {list(Job.objects.values_list('name', 'state', 'message'))}")

    def _check_events(self):
        told = defaultdict(list)
        for data in Event.objects.filter(type__startswith="job.").order_by("pk").values_list("data", flat=True):
            told[data["job"]].append(data)
        for job in Job.objects.all():
            assert told[job.pk][-1]["state"] == job.state
            for before, after in pairwise(told[job.pk]):
                assert after["previous"] == before["state"]
                assert after["state"] in (JOB_MOVES | RETRY_MOVES)[before["state"]]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_states_stay_consistent_in_any_order_of_events(api, monkeypatch):
    monkeypatch.setitem(drivers(), "scripted", Scripted)
    Cluster.objects.update(status="offline")
    api.apply(
        {"kind": "Cluster", "name": "scripted", "driver": "scripted"},
        {"kind": "Queue", "name": "default", "quota": {"cpu": QUOTA}},
    )
    options = settings(
        max_examples=25,
        stateful_step_count=30,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    with transaction.atomic():
        run_state_machine_as_test(Lives, settings=options)
