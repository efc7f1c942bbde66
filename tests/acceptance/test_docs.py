"""The manual's examples, run as written."""

import re
import subprocess
import sys
from pathlib import Path

from tests.support.files import write_tree

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_quickstart_works(system, tmp_path):
    write_tree(tmp_path, {"count.yaml": blocks("quickstart.md", "yaml")[0], "data/a.txt": "to be or not to\n"})
    env = system.env | {"PATH": f"{system.program.parent}:{system.env['PATH']}"}

    for script in blocks("quickstart.md", "sh")[1:]:
        subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, check=True)

    assert (tmp_path / "results/ranking").read_text().split()[:2] == ["2", "to"]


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
