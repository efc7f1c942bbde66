"""JCS as users install it: away from the checkout, with only its declared dependencies."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from jcs_client.versions import client_version
from tests.support.commands import processes_in
from tests.support.docs import blocks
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
    run(sys.executable, "-m", "build", "--installer", "uv", "--outdir", "dist", cwd=source)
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
    assert [each.cmdline() for each in processes_in(source)] == []


@pytest.mark.parametrize("package", [wheel, pytest.param(git_url, marks=pytest.mark.thorough)])
def test_an_installed_jcs_runs_a_job_and_serves_the_admins_styles(package, tmp_path):
    source = copy_of_checkout(tmp_path / "source")
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    pins = ["--constraint", ROOT / "requirements.txt"]
    run(
        sys.executable,
        "-m",
        "uv",
        "pip",
        "install",
        "--quiet",
        "--python",
        "venv",
        *pins,
        package(source),
        cwd=tmp_path,
    )
    shutil.rmtree(source)

    with System(tmp_path, program=tmp_path / "venv/bin/jcs", from_scratch=True) as system:
        assert system.jcs("run", "--wait", "--", "echo", "hi").stdout == "hi\n"
        for page in ("/admin/login/", "/api/v1/docs/"):
            styles = re.findall(r'href="([^"]+\.css)"', system.get(page).text)
            assert {system.get(path).headers["Content-Type"].partition(";")[0] for path in styles} == {"text/css"}


IMPORT_EVERYTHING = """
import importlib, pkgutil, jcs_client, jcs_common
for package in (jcs_client, jcs_common):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
"""


def test_the_client_alone_on_python_3_10_follows_the_quickstart(system, tmp_path):
    source, venv = copy_of_checkout(tmp_path / "source"), tmp_path / "venv"
    run(sys.executable, "-m", "jcs_common.runtime.conda", tmp_path / "python", "python=3.10", cwd=tmp_path)
    run(tmp_path / "python/bin/python", "-m", "venv", "--without-pip", venv, cwd=tmp_path)
    url = f"{git_url(source)}#subdirectory=client"
    run(sys.executable, "-m", "pip", "--python", venv, "install", "--quiet", url, cwd=tmp_path)
    from_sdist = zipfile.ZipFile(wheel(source / "client")).namelist()
    shutil.rmtree(source)

    installed = venv / "lib/python3.10/site-packages"
    record = next(installed.glob("jcs_client-*/RECORD")).read_text()
    modules = re.findall(r"^([^,]+\.py),", record, re.MULTILINE)
    assert {module.partition("/")[0] for module in modules} == {"jcs_client", "jcs_common"}
    assert set(modules) == {name for name in from_sdist if name.endswith(".py")}
    assert not (installed / "django").exists()
    assert sum(file.stat().st_size for file in installed.rglob("*") if file.is_file()) < 40e6
    run(venv / "bin/python", "-c", IMPORT_EVERYTHING, cwd=tmp_path)

    project = shutil.copytree(ROOT / "examples/iris", tmp_path / "iris")
    (project / ".jcsignore").write_text("[!a]*.tmp\n")
    env = user_environment(tmp_path) | {"JCS_HOME": str(tmp_path / "no home")}

    def jcs(*words, code=0, **options):
        command = [venv / "bin/jcs", *words]
        done = subprocess.run(command, cwd=project, env=env, capture_output=True, text=True, **options)
        assert done.returncode == code, done.stderr
        return done.stderr if code else done.stdout

    assert jcs("--version") == f"jcs {client_version()}\n"
    assert "Install jcs-scheduler" in jcs("up", code=1)
    assert "Run `jcs init`" in jcs("submit", code=2)
    jcs("login", system.url, "--user", "admin", input=system.password)

    def quickstart(*command):
        path = {"PATH": f"{venv / 'bin'}:{env['PATH']}"}
        return subprocess.run(
            command, cwd=project, env=env | path, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    assert "Accuracy: 0.97" in quickstart("sh", "-ec", "".join(blocks("quickstart.md", "sh")[1:3]))
    assert (project / "results/model.pkl").stat().st_size
    assert jcs("logs", "iris@latest") == "Accuracy: 0.95\n"
    assert "from the cluster's cache" in jcs("show", "iris@latest/main")
    assert re.search(r"iris +succeeded .* ago", jcs("list"))
    assert quickstart("python", "-c", blocks("quickstart.md", "python")[0]) == "332833500\n"
    key = re.search(r"(\w{16}) +local +ready .* requirements.txt", jcs("environment", "list"))[1]
    assert "scikit-learn==" in jcs("environment", "show", key[:6])
    assert "+ numpy==" in jcs("environment", "logs", key)
    assert jcs("environment", "delete", key) == f"Environment {key} deleted from local\n"
    assert "No environment has the key" in jcs("environment", "delete", key, code=2)
