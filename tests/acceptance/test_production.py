"""`jcs up` with the settings of docs/production.md."""

import json

import psutil
import pytest

from tests.acceptance.test_docs import blocks
from tests.support.browser import admin_session
from tests.support.metrics import Scrape
from tests.support.system import System
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    with System(tmp_path_factory.mktemp("watched"), options=["--flower"], JCS_LOG_FORMAT="json") as system:
        system.job = system.client.wait(system.client.run('date >"$JCS_OUTPUT/a"'))["jobs"][0]
        yield system


def test_the_deploy_check_is_clean_with_the_documented_settings(tmp_path):
    (block,) = (each for each in blocks("production.md", "sh") if each.startswith("JCS_PUBLIC_URL"))
    system = System(tmp_path, **dict(line.split("=") for line in block.split()))

    assert "no issues (0 silenced)" in system.manage("check", "--deploy", "--fail-level=WARNING")


def test_flower_shows_the_real_steps_behind_a_password(watched):
    flower, password = f"http://127.0.0.1:{watched.port + 2}", (watched.home / "flower_password").read_text().strip()

    def steps():
        watched.client.wait(watched.client.run("true"))  # Flower hears only what is said once it listens.
        return {
            each["name"] for each in watched.http.get(f"{flower}/api/tasks", auth=("admin", password)).json().values()
        }

    eventually(lambda: {"jcs.job_loop", "jcs.place", "jcs.launch", "jcs.return"} <= steps())
    for path, login in [("/", None), ("/tasks", None), ("/api/tasks", None), ("/api/workers", ("admin", "wrong"))]:
        assert watched.http.get(flower + path, auth=login).status_code == 401
    lines = [" ".join(child.cmdline()) for child in psutil.Process(watched.process.pid).children()]
    assert password not in " ".join([*lines, watched.output])


def test_logs_are_json_with_the_ids(watched):
    lines = [json.loads(line) for line in watched.output.splitlines() if line.startswith("{")]

    assert [each["attempt"] for each in lines if each.get("job") == watched.job["id"]] == [1, 1]


def test_metrics_add_up_over_processes_and_outlast_them(watched):
    def scrape():
        return Scrape(watched.http.get(f"{watched.url}/metrics", headers=watched.bearer).text)

    def phases():
        return scrape().by("jcs_job_phase_seconds_count", "phase")

    def await_counts(jobs):
        # The web process, the steps' worker and the transfers' worker each send theirs in their own time.
        expected = dict.fromkeys(["accepting", "queued", "total"], jobs)
        eventually(lambda: phases().items() >= expected.items(), explain=phases)

    count = len(watched.client.tasks())
    await_counts(count)
    watched.kill("worker")
    watched.client.wait(watched.client.run("true"))

    await_counts(count + 1)
    eventually(lambda: scrape().by("jcs_processes", "role") == {"steps": 1, "transfers": 1, "beat": 1})
    eventually(lambda: scrape().by("jcs_step_seconds_count", "step").get("job_loop"))


def test_an_edit_of_the_schedule_takes_effect_and_survives_a_restart(watched):
    def tidied():
        text = watched.http.get(f"{watched.url}/metrics", headers=watched.bearer).text
        return Scrape(text).by("jcs_step_seconds_count", "step").get("tidy", 0) >= 2

    session = admin_session(watched)
    form = {"enabled": "on", "every": "1s", "csrfmiddlewaretoken": session.cookies["jcs_csrf"]}
    assert "every 1s" in session.post(f"{watched.url}/admin/django_celery_beat/periodictask/4/change/", form).text
    eventually(tidied)

    watched.stop()
    watched.start()

    eventually(tidied)  # The counts went with the broker.
