"""kill -9 with jobs in flight: every accepted job ends correctly, and no command starts twice."""

import shlex
import threading
from collections import Counter

import pytest

from jcs_client import JcsError
from tests.support.files import write_tree
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


class Portal(threading.Thread):
    """Keeps two-job pipelines flowing, so that each kill finds work in every state."""

    def __init__(self, client, starts):
        super().__init__(daemon=True)
        self.client, self.accepted, self.must_stop = client, {}, threading.Event()
        self.note = f'echo "$JCS_JOB_ID" >>{shlex.quote(str(starts))}'

    def task(self, number):
        first = f'{self.note}; cat rows >"$JCS_OUTPUT/rows"; echo {number} >>"$JCS_OUTPUT/rows"'
        second = f'{self.note}; cat "$SCH_DATA_IN/rows"; exit {number % 3}'
        return {
            "jobs": [
                {"name": "first", "command": first, "inputs": {"code": "rows"}},
                {"name": "second", "command": second, "inputs": {"dataset": {"job": "first"}}},
            ]
        }

    def run(self):
        while not self.must_stop.wait(0.1):
            self.offer()

    def offer(self):
        number = len(self.accepted)
        try:
            if len(self.client.tasks(state=["queued", "running"])) < 12:
                self.accepted[number] = self.client.submit(self.task(number), idempotency_key=f"key-{number}")
        except JcsError:
            pass  # The same key is offered again.

    def await_more(self):
        count = len(self.accepted)
        eventually(lambda: len(self.accepted) >= count + 6)


def test_jobs_survive_the_death_of_workers_broker_database_and_everything(own_system, new_puppet, tmp_path):
    system, client = own_system, own_system.client
    client.push(write_tree(tmp_path / "rows", {"rows": "head\n"}), "rows")
    through, meanwhile = new_puppet(), new_puppet()
    lasting = [client.run(each.command(then='echo done | tee "$JCS_OUTPUT/x"')) for each in (through, meanwhile)]
    through.await_start()
    meanwhile.await_start()
    portal = Portal(client, tmp_path / "starts")
    portal.start()

    for role in ("worker", "broker", "beat", "web", "database"):
        portal.await_more()
        system.kill(role)
    portal.await_more()
    system.kill_everything()
    meanwhile.finish()
    assert through.is_running
    system.start()
    portal.await_more()
    portal.must_stop.set()
    portal.join()
    through.let_go()

    for task in lasting:
        assert (client.wait(task, 60)["state"], client.logs(task)) == ("succeeded", "done\n")
    assert (through.starts, meanwhile.starts) == (1, 1)
    for number, task in portal.accepted.items():
        second = client.job(client.wait(task, 60)["jobs"][1])
        assert (second["exit_code"], client.logs(second)) == (number % 3, f"head\n{number}\n")
        assert second["state"] == ("failed" if number % 3 else "succeeded")
    assert len(client.tasks(limit=None)) == len(portal.accepted) + 2
    jobs = [job for task in portal.accepted.values() for job in task["jobs"]]
    assert Counter((tmp_path / "starts").read_text().split()) == {str(job["id"]): 1 for job in jobs}
    assert {len(job["attempts"]) for job in client.jobs()} == {1}
