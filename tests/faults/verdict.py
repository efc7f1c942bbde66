"""Each check yields a sentence for every broken promise that it finds."""

import re
from collections import Counter, defaultdict
from contextlib import suppress

import psutil

from jcs_client.tasks import FINAL
from tests.faults.installation import CAPACITY, ON_SMALL_DISK, QUOTA, TIGHT_QUEUE, TRAIL
from tests.faults.journal import most_at_once, read_journal
from tests.faults.portal import result_of

_RESULTS = ("succeeded", "failed", "broke")
_REQUEUED = ("moving", "preempted")


def leftovers(site):
    for workdir in site.workdirs.values():
        for folder in ("attempts", "checkpoints", "incoming"):
            yield from (f"{path} is left." for path in (workdir / folder).iterdir())
    yield from (f"Slurm still has {name}." for name in site.slurm.run("squeue", "--noheader", "--format=%j").split())
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("JCS_OUTPUT", "").startswith(f"{site.folder}/"):
                yield f"Process {process.pid} of a job is left."


def broken_resumes(entries):
    """No cluster is lost for good here, so each attempt must find the last step that any had saved."""
    newest = Counter()
    for entry in entries:
        what, step = entry.what.split(":")
        if what == "torn":
            yield f"Attempt {entry.attempt} of job {entry.job} found step {step} torn."
        elif int(step) < newest[entry.job]:
            yield f"Attempt {entry.attempt} of job {entry.job} went back from step {newest[entry.job]} to {step}."
        newest[entry.job] = int(step)


def broken_copies(copies_by_job):
    for job, copies in copies_by_job.items():
        newest = 0
        for files in copies:
            step = max((int(re.search(r"\d+", path)[0]) for path in files), default=0)
            if step and [files.get(f"step-{step}/{name}") for name in "ab"] != [f"{step}\n"] * 2:
                yield f"The store had a torn checkpoint of job {job}: {files}."
            if step < newest:
                yield f"The stored checkpoint of job {job} went back from step {newest} to {step}."
            newest = step


class Verdict:
    def __init__(self, site, portal):
        self._site, self._portal = site, portal
        self.journal = read_journal(site.journal)
        self.stored = {job["id"]: job for job in site.client.jobs()}
        self._steps = read_journal(site.steps)
        self._notes = defaultdict(list)
        for entry in self.journal:
            self._notes[entry.job].append(entry)
        self.most_in_queue = most_at_once(self.journal, lambda entry: self.stored[entry.job]["queue"])

    def problems(self):
        checks = (self._lost, self._repeats, self._excess, self._changes, self._wrong_results, self._checkpoints)
        return [*(problem for check in checks for problem in check()), *leftovers(self._site)]

    def resumed_elsewhere(self):
        count, saved_on = 0, {}
        for entry in self._steps:
            count += entry.what.startswith("found") and saved_on.get(entry.job, entry.cluster) != entry.cluster
            if entry.what.startswith("saved"):
                saved_on[entry.job] = entry.cluster
        return count

    def preemptions(self):
        return sum(bool(each["preempted_by"]) for job in self.stored.values() for each in job["attempts"])

    def _checkpoints(self):
        return [*broken_resumes(self._steps), *broken_copies(self._portal.stored_steps)]

    def _both(self):
        return [(job, self.stored[job.id]) for job in self._portal.jobs.values() if job.id in self.stored]

    def _lost(self):
        yield from (f"Job {each} is lost." for each in self._portal.jobs.keys() - self.stored.keys())
        yield from (f"Job {each} was made twice." for each in self.stored.keys() - self._portal.jobs.keys())
        for job, stored in self._both():
            said = [entry.what for entry in self._notes[job.id]]
            allowed = {job.fate}
            if job.may_be_cancelled:
                allowed |= {"cancelled", "skipped", *(["failed"] if said[-1:] == ["stumbled"] else [])}
            if stored["state"] not in FINAL:
                yield f"Job {job.id} is stuck: {stored['state']}, {stored['message']}"
            elif stored["state"] not in allowed:
                yield f"Job {job.id} is {stored['state']}, not {job.fate}: {stored['message']}"
            elif stored["state"] == "succeeded" and said[-1:] != ["succeeded"]:
                yield f"Job {job.id} is shown as succeeded, but wrote {said}."
            elif stored["state"] == "skipped" and said:
                yield f"Job {job.id} is shown as skipped, but ran."

    def _repeats(self):
        starts = Counter((entry.job, entry.attempt) for entry in self.journal if entry.what == "started")
        for (job, attempt), count in starts.items():
            if count > 1:
                yield f"Attempt {attempt} of job {job} started {count} times."
        for job, entries in self._notes.items():
            # A program that is warned as it finishes is run again, since its exit code may mean only that it saved.
            warned = {each["number"] for each in self.stored[job]["attempts"] if each["reason"] in _REQUEUED}
            if any(entry.what in _RESULTS and entry.attempt not in {*warned, entries[-1].attempt} for entry in entries):
                yield f"Job {job} ran again after it had its result."

    def _excess(self):
        if (most := self.most_in_queue[TIGHT_QUEUE]) > QUOTA:
            yield f"{most} jobs ran at once under a quota of {QUOTA}."
        for cluster, most in most_at_once(self.journal, lambda entry: entry.cluster).items():
            if most > CAPACITY[cluster]:
                yield f"{most} jobs ran at once on {cluster}, which has room for {CAPACITY[cluster]}."

    def _changes(self):
        for job, first in self._portal.first_results.items():
            if job in self.stored and (last := result_of(self.stored[job])) != first:
                yield f"Job {job} ended as {first}, and is now {last}."
        told = defaultdict(list)
        for event in self._site.client.feed(types=["job.*"]):
            told[event["data"]["job"]].append(event["data"]["state"])
        for job, stored in self.stored.items():
            if told[job][-1:] != [stored["state"]] or FINAL.intersection(told[job][:-1]):
                yield f"Job {job} is {stored['state']}, and its events say {told[job]}."

    def _wrong_results(self):
        client = self._site.client
        for job, stored in self._both():
            has_gap = stored["cluster"] == ON_SMALL_DISK and "log_incomplete" in {
                each["code"] for each in stored["warnings"]
            }
            has_log = stored["state"] in ("succeeded", "failed") and not has_gap
            if has_log and f"log of {job.id}\n" not in (log := client.logs(stored)):
                yield f"Job {job.id} has the log {log!r}."
            has_output = job.kind == "writer" and stored["state"] == "succeeded"
            if has_output != bool(stored["output"]):
                yield f"Job {job.id}, which is {stored['state']}, has the output {stored['output']}."
            elif has_output:
                client.pull(stored["output"], folder := self._site.folder / "pulled" / str(job.id))
                expected = TRAIL + "".join(f"{each}\n" for each in (job.reads, job.id) if each)
                if (found := {path.name: path.read_text() for path in folder.iterdir()}) != {"trail": expected}:
                    yield f"Job {job.id} returned {found}."
