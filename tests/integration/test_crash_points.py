"""Each step is killed before and after each of its calls to a cluster or a store."""

import itertools
import multiprocessing
import os
import shlex
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
from django.db import connection
from django.db.models.functions import Now

from clusters.shells.base import Shell
from jobs.models import Attempt, CheckpointFolder, Sweep
from jobs.states import FINAL, Phase
from jobs.steps import clean, collect, gather, launch, poll, restore, save, stage, sync
from storage import cache
from storage.models import Copy
from storage.sizes import SizeClass
from storage.stores.folder import FolderObjects
from tests.integration.harness import cluster
from tests.support.files import write_tree
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow
_FORK = multiprocessing.get_context("fork")


class Crash:
    """Stands in for a step. It runs the real one in a child, which gets kill -9 at the nth call of all its runs."""

    def __init__(self, step, moment, number):
        self._step, self._moment, self._left = step, moment, _FORK.Value("i", number, lock=False)
        self.has_happened = False

    def __call__(self, *arguments):
        if self.has_happened:
            return self._step(*arguments)
        connection.close()
        child = _FORK.Process(target=self._run_doomed, args=arguments)
        child.start()
        child.join()
        assert child.exitcode in (0, -signal.SIGKILL)
        self.has_happened = bool(child.exitcode)
        for model in (Attempt, CheckpointFolder, Copy, Sweep):
            model.objects.filter(lease_token__isnull=False).update(due_at=Now())
        return None

    def _run_doomed(self, *arguments):
        converse = Shell.converse

        @contextmanager
        def watched_converse(*given):
            with self._call(), converse(*given) as call:
                yield call

        Shell.converse = watched_converse
        for name in ("put", "size_of", "_read", "delete"):
            setattr(FolderObjects, name, self._call()(getattr(FolderObjects, name)))
        self._step(*arguments)
        connection.close()

    @contextmanager
    def _call(self):
        self._pass("before")
        yield
        self._pass("after")

    def _pass(self, moment):
        if moment == self._moment:
            self._left.value -= 1
            if self._left.value < 0:
                os.kill(os.getpid(), signal.SIGKILL)


def await_commands():
    """So that the number of polls does not depend on the machine's speed."""
    attempts = Path(cluster().workdir) / "attempts"
    for key in Attempt.objects.filter(phase=Phase.RUNNING, job__name__in=["make.0", "use"]).values_list("key"):
        eventually((attempts / key[0] / "exit.0").exists)


def live_through(scheduler, api, folder, puppet):
    """Inputs, a checkpoint, a gathered sweep, an output, a cancel and an eviction."""
    api.push("rows", write_tree(folder / "rows", {"rows": f"{folder.name}\n"}))
    note = f"echo $JCS_JOB_ID >>{shlex.quote(str(folder / 'starts'))}; echo said"
    make = f'{note}; touch "$JCS_CHECKPOINT/x"; cp "$SCH_DATA_IN/rows" "$JCS_OUTPUT"; :'
    use = f'{note}; cat "$SCH_DATA_IN/make.0/rows" >"$JCS_OUTPUT/result"'
    maker, user, victim = api.submit(
        jobs=[
            {"name": "make", "command": make, "sweep": {"n": [1]}, "inputs": {"dataset": "rows"}},
            {"name": "use", "command": use, "inputs": {"dataset": {"job": "make"}}},
            {"name": "victim", "command": puppet.command()},
        ]
    )["jobs"]
    scheduler.reach(victim, "running")
    puppet.await_start()
    api.post(f"jobs/{victim['id']}/cancel/")
    scheduler.until(lambda: await_commands() or api.job(user)["state"] in FINAL)
    scheduler.until(lambda: not Attempt.objects.exclude(phase=Phase.CLOSED).exists())
    sync.sync(cluster())
    cache.evict_unused(Copy.objects.all())
    scheduler.until(lambda: not Copy.objects.exists())

    jobs = [api.job(each) for each in (maker, user, victim)]
    assert [(job["state"], len(job["attempts"])) for job in jobs] == [("succeeded", 1)] * 2 + [("cancelled", 1)]
    assert (folder / "starts").read_text().split() == [str(maker["id"]), str(user["id"])]
    assert (puppet.starts, puppet.is_running, api.log(maker), api.log(user)) == (1, False, "said\n", "said\n")
    assert jobs[1]["output"].endswith(":1")
    assert (api.pull(jobs[1]["output"], folder / "back") / "result").read_text() == f"{folder.name}\n"
    workdir = Path(cluster().workdir)
    assert [
        path for name in ("attempts", "checkpoints", "copies", "incoming") for path in (workdir / name).iterdir()
    ] == []


def _crash_points():
    """A kill before a call differs from one after the last only by the commits between, which matter at a start."""
    starting = [stage.stage, launch.launch]
    for step in (*starting, poll.poll, collect.collect, gather.gather, clean.clean, sync.sync, cache.remove_evicted):
        for moment in ("before", "after"):
            marks = [] if moment == "after" or step in starting else [pytest.mark.thorough]
            yield pytest.param(step, moment, marks=marks, id=f"{step.__name__}-{moment}")


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("step", "moment"), list(_crash_points()))
def test_a_step_that_is_killed_at_any_call_loses_nothing(
    scheduler, api, new_puppet, tmp_path, monkeypatch, settings, step, moment
):
    settings.JCS_KEEP_CHECKPOINTS_SECONDS = 0
    for number in itertools.count():
        monkeypatch.setattr(f"{step.__module__}.{step.__name__}", crash := Crash(step, moment, number))
        live_through(scheduler, api, tmp_path / f"round-{number}", new_puppet())
        if not crash.has_happened:
            break

    assert number > 0


class Crashes:
    """Kills a step at its first call, then at its second, and so on, until a run gets through; then begins again.

    Each number is tried twice, since what a killed run has done shortens the next.
    """

    def __init__(self, step, moment, work):
        self._step, self._moment, self._work, self._in_a_row, self.count = step, moment, work, 0, 0

    def __call__(self, where, size):
        if size == SizeClass.SMALL and self._work(where).exists():
            (crash := Crash(self._step, self._moment, self._in_a_row // 2))(where, size)
            self._in_a_row = self._in_a_row + 1 if crash.has_happened else 0
            self.count += crash.has_happened


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_checkpoint_follows_its_job_though_its_steps_are_killed_at_any_call(scheduler, api, monkeypatch, moment):
    folders, attempts = CheckpointFolder.objects.exclude(due_at=None), Attempt.objects.filter(awaits_checkpoint=True)
    monkeypatch.setattr(save, "save", Crashes(save.save, moment, lambda on: folders.filter(attempt__cluster=on)))
    monkeypatch.setattr(restore, "restore", Crashes(restore.restore, moment, lambda on: attempts.filter(cluster=on)))
    job = scheduler.run("""cd "$JCS_CHECKPOINT"; [ $JCS_ATTEMPT = 1 ] || exec stat -c '%n %Y %s' state
        echo kept >state; touch -d @1000 state; exit 1""")
    scheduler.add_cluster("other")
    api.post(f"jobs/{job['id']}/retry/")
    api.post(f"jobs/{job['id']}/move/", {"cluster": "other"})

    job = scheduler.finish(job)
    scheduler.until(lambda: not folders.exists())

    assert (job["cluster"], len(job["attempts"]), job["warnings"], api.log(job)) == ("other", 2, [], "state 1000 5\n")
    left = [Path(cluster().workdir, "checkpoints"), Path(cluster("other").workdir, "incoming")]
    assert [path for each in left for path in each.iterdir()] == []
    assert min(save.save.count, restore.restore.count) > 5
