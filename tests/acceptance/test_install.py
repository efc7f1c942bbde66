"""JCS as users install it: away from the checkout, with only its declared dependencies."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.system import System, user_environment

ROOT = Path(__file__).parents[2]
pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, env=user_environment(cwd), check=True, stdout=subprocess.PIPE).stdout


def copy_of_checkout(target):
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.decode().split("\0"):
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)
    return target


def wheel(source):
    run(sys.executable, "-m", "build", "--outdir", "dist", cwd=source)
    return shutil.move(next(source.glob("dist/*.whl")), source.parent)


def git_url(source):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], [*identity, "commit", "-m", "Test"]):
        run("git", *step, cwd=source)
    return f"git+{source.as_uri()}"


def test_make_demo_trains_a_model_across_two_clusters_and_serves_it(tmp_path):
    source = copy_of_checkout(tmp_path / "source")

    output = run("make", "demo", f"PYTHON={sys.executable}", cwd=source).decode()

    ran = re.findall(r"(\w+) +succeeded +(\S+)", output)
    assert ran == [("prepare", "demo-a"), ("train", "demo-b"), ("score", "demo-a")]
    assert float(re.search(r"Accuracy: ([\d.]+)", output)[1]) > 0.95
    assert re.search(r"An instance on demo-[ab] reads it as 7", output)


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_jcs_runs_a_job_and_serves_the_admins_styles(package, tmp_path):
    source = copy_of_checkout(tmp_path / "source")
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    pins = ["--constraint", ROOT / "requirements.txt"]
    run(tmp_path / "venv/bin/pip", "install", "--quiet", *pins, package(source), cwd=tmp_path)
    shutil.rmtree(source)

    with System(tmp_path, program=tmp_path / "venv/bin/jcs") as system:
        assert system.jcs("run", "--wait", "--", "echo", "hi").stdout == "hi\n"
        for page in ("/admin/login/", "/api/v1/docs/"):
            styles = re.findall(r'href="([^"]+\.css)"', system.get(page).text)
            assert {system.get(path).headers["Content-Type"].partition(";")[0] for path in styles} == {"text/css"}
