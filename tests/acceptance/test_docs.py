"""The manual's examples, run as written."""

import shlex
import subprocess
import sys

from tests.support.docs import blocks
from tests.support.files import write_tree
from tests.support.inside import running
from tests.support.waiting import eventually


def test_the_python_example_works(system, tmp_path):
    subprocess.run(
        [sys.executable, "-c", blocks("interfaces.md", "python")[0]], cwd=tmp_path, env=system.env, check=True
    )

    assert (tmp_path / "results/where").read_text() == "local\n"


def test_the_portal_example_works(system, tmp_path):
    write_tree(tmp_path, {"digits/seven.png": ""})
    create, run = blocks("portals.md", "json")

    def call(route, body):
        return system.http.post(f"{system.url}/pcm/v1/schedule/{route}", body, headers=system.bearer).json()["data"]

    held = call("createTask", create)
    call("runTask", run.replace('"taskID": 1', f'"taskID": {held["taskID"]}').replace("/data", str(tmp_path)))
    system.client.pull(system.client.wait(held["taskID"])["jobs"][0]["output"], tmp_path / "results")

    assert [each["packageID"] for each in held["scheduleDatas"]] == [41]
    assert (tmp_path / "results/files").read_text() == "seven.png\n"


def test_the_example_of_a_program_inside_a_job_works(system, tmp_path):
    write_tree(tmp_path, {"fix.yaml": "lr: 0.1\n"})

    with running(system, clusters=["local"]) as task:
        example = blocks("inside.md", "python")[1].replace('"train"', repr(task))
        subprocess.run([sys.executable, "-c", example], cwd=tmp_path, env=system.env, check=True)

    assert (tmp_path / "back.yaml").read_text() == "lr: 0.1\n"


def test_the_example_of_metrics_works_while_its_job_runs_and_after(system, puppet):
    example = shlex.join([sys.executable, "-c", blocks("metrics.md", "python")[0]])
    (job,) = system.client.run(puppet.command(first=example, then="""echo '{"loss": 0}' >>"$JCS_METRICS" """))["jobs"]
    eventually(lambda: system.client.job(job["id"])["metrics"] == {"loss": 1 / 3})
    puppet.finish()

    assert system.reach(job["id"], "succeeded")["metrics"] == {"loss": 0}
