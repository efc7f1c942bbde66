from datetime import timedelta
from pathlib import Path

import pytest
from django.db.models import F

from jobs.models import Attempt, Task
from jobs.services.operate import write_off
from jobs.steps import sync, tidy
from storage.models import Store
from tests.integration.harness import cluster
from tests.support.files import read_tree
from tests.support.waiting import eventually

DAY = timedelta(days=1)


@pytest.fixture
def tidy_later(scheduler, settings):
    settings.JCS_KEEP_TASKS_SECONDS = 86400

    def run(days):
        scheduler.tick()
        Task.objects.update(finished_at=F("finished_at") - days * DAY)
        Attempt.objects.update(ended_at=F("ended_at") - days * DAY)
        tidy.tidy()
        return sorted(Task.objects.values_list("name", flat=True))

    return run


def test_an_old_task_goes_with_its_logs_and_its_output_and_usage_stay(scheduler, api, tidy_later, tmp_path, browser):
    maker = {"name": "make", "command": 'echo 1 | tee "$JCS_OUTPUT/a"; :', "sweep": {"n": [1, 2]}}
    user = {"name": "use", "command": 'cp -r "$SCH_DATA_IN" "$JCS_OUTPUT/all"', "inputs": {"dataset": {"job": "make"}}}
    scheduler.run_task(name="old", labels={"a": "b"}, jobs=[maker, user | {"output": "model"}])
    api.submit(name="held", command="true", hold=True)
    Attempt.objects.update(started_at=F("finished_at") - timedelta(hours=1))
    usage, logs = api.get("usage/")["results"], Path(Store.objects.get().url, "projects")
    assert (usage[0]["cpu_hours"], tidy_later(0)) == (3, ["held", "old"])
    assert len(list(logs.glob("*/logs/*/*"))) == 2

    assert tidy_later(2) == ["held"]

    assert api.get("usage/")["results"] == api.get("usage/?cluster=local&user=admin")["results"] == usage
    assert len([name for name in read_tree(api.pull("model", tmp_path / "back")) if name.endswith("/a")]) == 2
    assert not list(logs.glob("*/logs/*/*"))
    scheduler.run("true", name="old")
    assert api.get("usage/")["total"]["attempts"] == 4


def test_tasks_are_kept_by_default(scheduler):
    scheduler.run("true")
    scheduler.tick()
    Task.objects.update(finished_at=F("finished_at") - 9999 * DAY)

    tidy.tidy()

    assert Task.objects.count() == 1


def test_a_task_stays_while_a_cluster_keeps_its_work(scheduler, tidy_later):
    scheduler.run('touch "$JCS_OUTPUT/half"; false', name="output")
    scheduler.run('touch "$JCS_CHECKPOINT/step"; false', name="checkpoint")

    assert tidy_later(2) == ["checkpoint", "output"]
    assert tidy_later(7) == ["output"]


def test_a_written_off_attempt_is_kept_until_its_cluster_can_stop_it(scheduler, api, puppet, settings, tidy_later):
    settings.JCS_FAULT_RETRIES = 0
    scheduler.reach(api.start(puppet.command(), name="lost"), "running")
    puppet.await_start()
    api.call("PATCH", "clusters/local/", {"status": "offline"})
    write_off(Attempt.objects.get(), "admin")

    assert tidy_later(2) == ["lost"]

    api.call("PATCH", "clusters/local/", {"status": "online"})
    eventually(lambda: sync.sync(cluster()) or not puppet.is_running)
    assert tidy_later(2) == []
