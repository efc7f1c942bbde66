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
