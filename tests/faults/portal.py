"""The users: they submit a seeded mix of tasks, cancel some, and remember what they were told."""

import random
import shlex
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from jcs_client import ApiError, JcsError
from jcs_client.tasks import FINAL
from jcs_client.transport import is_temporary
from tests.faults.installation import CAPACITY, TIGHT_QUEUE
from tests.support.waiting import eventually

_JOB = Path(__file__).with_name("job.sh")
_IN_FLIGHT = 30  # Tasks.
_CANCELLED = 0.1
_TRAINER_STEPS, _MOVES_OF_EACH = 10, 2


@dataclass
class Accepted:
    """A job, with what must become of it."""

    id: int
    kind: str
    queue: str
    fate: str
    reads: int | None = None  # The job whose output is its input.
    may_be_cancelled: bool = False


def patiently(call):
    """Through outages. Any other error is a fault of JCS."""

    def answer():
        try:
            return [call()]
        except JcsError as error:
            if not is_temporary(error):
                raise
            return []

    return eventually(answer, timeout=180)[0]


def result_of(job):
    return job["state"], job["exit_code"], job["output"], len(job["attempts"])


class Portal:
    def __init__(self, site, seed):
        self._site, self._client, self._chance = site, site.client, random.Random(seed)
        self.tasks, self.jobs = {}, {}
        self.first_results = {}  # By job id: what it showed when it was first seen to have ended.
        self.stored_steps = defaultdict(list)  # By job id: the files of each stored checkpoint that was fetched.
        self._moves_left, self._mover = {}, random.Random(seed)
        self._to_cancel = {}  # By the number of the task that it is cancelled after.

    def offer(self):
        """Submit the next task once there is room, and cancel those whose turn has come."""
        number = len(self.tasks)
        document, fates = self._next_task()
        eventually(self._has_room, timeout=300, explain=lambda: "The jobs in flight do not end.")
        task = patiently(lambda: self._client.submit(document, idempotency_key=f"task-{number}"))
        ids = [job["id"] for job in task["jobs"]]
        self.tasks[task["id"]] = ids
        for index, (job_id, (kind, fate)) in enumerate(zip(ids, fates, strict=True)):
            reads = ids[index - 1] if index and kind == "writer" else None
            self.jobs[job_id] = Accepted(job_id, kind, document["queue"], fate, reads)
        if fates[0][0] == "trainer":
            self._moves_left[ids[0]] = _MOVES_OF_EACH
        elif fates[0][0] == "endless" or self._chance.random() < _CANCELLED:
            self._to_cancel.setdefault(number + self._chance.choice([0, 1, 3, 10, 30]), []).append(task["id"])
        for doomed in self._to_cancel.pop(number, []):
            self._cancel(doomed)

    def cancel_the_rest(self):
        while self._to_cancel:
            for doomed in self._to_cancel.popitem()[1]:
                self._cancel(doomed)

    def note_results(self):
        for job in patiently(lambda: self._client.jobs(state=sorted(FINAL), limit=30)):
            self.first_results.setdefault(job["id"], result_of(job))

    def move_trainers(self):
        """Read what the store has of each trainer that runs, and then move it."""
        for job in patiently(lambda: self._client.jobs(state=["running"])):
            if job["id"] in self._moves_left and job["checkpoint"]:
                patiently(partial(self._read_checkpoint, job))
            if self._moves_left.get(job["id"]) and self._mover.random() < 0.5:
                patiently(partial(self._move, job))

    def read_last_checkpoints(self):
        for job in (patiently(partial(self._client.job, each)) for each in self._moves_left):
            if job["checkpoint"]:
                patiently(partial(self._read_checkpoint, job))

    def _read_checkpoint(self, job):
        version = self._client._call("POST", f"jobs/{job['id']}/checkpoint/package/")
        with TemporaryDirectory() as folder:
            self._client.pull(version["reference"], folder)
            files = {str(path.relative_to(folder)): path.read_text() for path in Path(folder).glob("step-*/*")}
        self.stored_steps[job["id"]].append(files)

    def _move(self, job):
        try:
            self._client.move(job, self._mover.choice(sorted(CAPACITY.keys() - {job["cluster"]})))
        except ApiError as error:
            if error.status != 409:  # It has ended, or that cluster is down.
                raise
        else:
            self._moves_left[job["id"]] -= 1

    def _has_room(self):
        return len(patiently(lambda: self._client.tasks(state=["queued", "running"]))) < _IN_FLIGHT

    def _cancel(self, task):
        for job_id in self.tasks[task]:
            self.jobs[job_id].may_be_cancelled = True
        patiently(lambda: self._client.cancel(task))

    def _next_task(self):
        """Its document, and each job's kind and fate."""
        chance, job, trail = self._chance, self._job, {"dataset": "trail"}
        succeeds = "succeeded"
        weights = {"plain": 6, "sweep": 3, "pipeline": 4, "flaky": 2, "failing": 2, "trainer": 2, "endless": 1}
        match chance.choices(list(weights), list(weights.values()))[0]:
            case "plain":
                jobs, fates = [job("plain")], [("plain", succeeds)]
            case "sweep":
                size = chance.randint(2, 10)
                jobs, fates = [job("plain", sweep={"n": list(range(size))})], [("plain", succeeds)] * size
            case "pipeline":
                jobs = [job("writer", name="a", inputs=trail), job("writer", inputs={"dataset": {"job": "a"}})]
                fates = [("writer", succeeds)] * 2
            case "flaky":
                jobs, fates = [job("flaky", retries=1)], [("flaky", succeeds)]
            case "failing":
                jobs = [job("failing", name="a"), job("plain", after=["a"])]
                fates = [("failing", "failed"), ("plain", "skipped")]
            case "trainer":
                jobs = [job("trainer", checkpoint={"every": "1s"}, clusters=sorted(CAPACITY), preemptible=True)]
                fates = [("trainer", succeeds)]
            case _:
                jobs, fates = [job("endless")], [("endless", "cancelled")]
        # An endless job in the tight queue could hold up all that must be submitted before it is cancelled.
        is_tight = chance.random() < {"endless": 0, "trainer": 0.5}.get(fates[0][0], 0.25)
        priority = "low" if fates[0][0] == "trainer" else "normal"
        return {"queue": TIGHT_QUEUE if is_tight else "default", "priority": priority, "jobs": jobs}, fates

    def _job(self, kind, **fields):
        seconds = {"endless": 3600, "trainer": _TRAINER_STEPS}.get(kind) or self._chance.choice([0, 0, 0.1, 0.5, 1.5])
        command = "exec " + shlex.join(map(str, ["sh", _JOB, self._site.folder, kind, seconds]))
        clusters = self._chance.sample(sorted(CAPACITY), self._chance.choice([1, 2, 3]))
        return {"command": command, "clusters": clusters, **fields}
