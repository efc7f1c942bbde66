"""Schedules and notices, on a real `jcs up`."""

import json

import psycopg
import pytest

from jcs_common.runtime.home import Home
from jcs_project.up import postgres
from tests.support.docs import blocks
from tests.support.files import write_tree
from tests.support.mail import MailServer
from tests.support.system import System
from tests.support.waiting import eventually


def test_the_manuals_schedule_is_applied_with_its_code_and_steered(system, tmp_path):
    example = blocks("schedules.md", "yaml")[0]
    write_tree(tmp_path, {"nightly.yaml": example, "src/eval.py": "print('evaluated')", "model/weights": "1"})
    write_tree(tmp_path, {"bad.yaml": example.replace("./src", "./none")})
    system.client.push(tmp_path / "model", "best-model")

    assert "task.inputs.code" in system.jcs("apply", "-f", tmp_path / "bad.yaml", code=2).stderr
    write_tree(tmp_path, {"flat.yaml": "{kind: Schedule, name: flat, cron: '@daily', inputs: {code: ./src}}"})
    packages = system.client.packages()
    assert "task" in system.jcs("apply", "-f", tmp_path / "flat.yaml", code=2).stderr
    assert system.client.packages() == packages
    assert "It next runs at" in system.jcs("apply", "-f", tmp_path / "nightly.yaml").stderr
    assert system.client.apply(tmp_path / "nightly.yaml")[0]["outcome"] == "unchanged"
    assert system.client.pause_schedule("nightly")["next_run_at"] is None
    task = system.client.wait(json.loads(system.jcs("schedule", "run", "nightly", "--json").stdout))

    assert task["state"] == "succeeded"
    assert system.jcs("schedule", "list").stdout.split()[-2:] == ["succeeded", "-"]
    system.client.delete_schedule("nightly")


def connect(system):
    config = postgres.django_config(Home(system.home))
    names = {"dbname": "NAME", "user": "USER", "password": "PASSWORD", "host": "HOST", "port": "PORT"}
    return psycopg.connect(**{name: config.get(key) or None for name, key in names.items()})


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_a_kill_of_everything_in_a_run_gives_one_task_and_loses_no_mail(tmp_path):
    with MailServer() as smtp, System(tmp_path, JCS_EMAIL_URL=smtp.url) as system:
        system.client.set_email("admin@example.org")
        system.client.cancel(system.client.run("true", name="earlier", hold=True, notify="cancelled"))
        task = {"command": f"echo ran | tee -a {tmp_path}/starts; exit 3", "notify": "failed"}
        system.client.apply({"kind": "Schedule", "name": "n", "cron": "0 0 29 2 *", "overlap": "allow", "task": task})
        first, second = connect(system), connect(system)
        first.execute("UPDATE experiments_schedule SET due_at = now() + '2s'")
        first.commit()
        # This lock stops the run after it has written its task, and just before it writes its next due time.
        first.execute("LOCK experiments_schedule IN SHARE MODE")
        second.autocommit = True
        stopped = "SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE 'UPDATE%_schedule%'"
        eventually(lambda: second.execute(stopped).rowcount)
        system.kill_everything()
        first.close()
        second.close()

        system.start()
        smtp.start()

        eventually(lambda: len(smtp.mails) >= 2)
        assert [each["state"] for each in system.client.tasks()] == ["failed", "cancelled"]
        assert system.client.schedule("n")["next_run_at"][4:] == "-02-29T00:00:00Z"
        assert (tmp_path / "starts").read_text() == "ran\n"
        has_log = sorted((each["Subject"].split()[2], "    ran\n" in each.get_content()) for each in smtp.mails)
        assert has_log == [("earlier", False), ("n", True)]
