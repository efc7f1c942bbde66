"""Environments with real packages, on real clusters."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from jcs_client import Executor
from tests.contract.sites.ray import options_of
from tests.lab.images import APPTAINER_BIN, apptainer_image
from tests.lab.install import WHEELS
from tests.lab.rootfs import PYTHON
from tests.support.files import write_tree
from tests.support.indexes import add_to_index
from tests.support.waiting import eventually

pytestmark = pytest.mark.clusters

FIT = """from sklearn.linear_model import LinearRegression
print(round(LinearRegression().fit([[0], [1]], [0, 3]).coef_[0]))"""
NUMPY = {"python": {"requirements": ["numpy"]}, "command": "python -c 'import numpy; print(numpy.arange(3).sum())'"}
ALPHA = {"python": {"requirements": ["alpha"]}, "command": "python -c 'import alpha; print(alpha.version)'"}


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    """One task, for every cluster."""
    folder = write_tree(tmp_path_factory.mktemp("code"), {"fit.py": FIT, "requirements.txt": "numpy\nscikit-learn\n"})
    return {"command": "python fit.py", "inputs": {"code": folder}, "python": {"requirements": "requirements.txt"}}


def finish(system, task):
    job = system.client.job(system.client.wait(task, 150)["jobs"][0])
    assert job["state"] == "succeeded", (job["message"], system.client.logs(job))
    return job


def run(system, task, cluster, **fields):
    job = finish(system, system.client.submit(task | {"clusters": [cluster], **fields}))
    return job, system.client.logs(job).splitlines()[-1]


def builds_on(system, cluster):
    return [each for each in system.client.environments() if each["cluster"] == cluster]


def test_fifty_jobs_on_slurm_cause_one_build_and_run_without_a_network(
    system, add, slurm, login_node, training, tmp_path
):
    shell = write_tree(tmp_path, {"offline": '[ -z "$SLURM_JOB_ID" ] || exec unshare --net bash "$@"; exec bash "$@"'})
    hpc = add("slurm", ssh=login_node.definition, shell=f"sh {shell}/offline", max_pending=50)
    task = training | {"clusters": [hpc], "command": "python -c 'import numpy'"}

    with ThreadPoolExecutor(10) as pool:
        tasks = list(pool.map(system.client.submit, [task] * 50))
    jobs = [finish(system, each) for each in tasks]

    (built,) = builds_on(system, hpc)
    assert {(job["environment"]["id"], len(job["attempts"])) for job in jobs} == {(built["id"], 1)}
    assert len(list(Path(tmp_path, hpc, "claims").glob("build-*"))) == 1
    assert {"numpy", "scikit-learn"} <= built["packages"].keys()
    assert (
        run(system, training, hpc, setup="test $(grep -c : /proc/net/dev) = $(unshare -n grep -c : /proc/net/dev)")[1]
        == "3"
    )


@pytest.mark.parametrize("packages", ["NumPy", pytest.param("scikit-learn too", marks=pytest.mark.thorough)])
def test_the_same_task_runs_on_kubernetes_in_an_image_without_packages(
    system, add, new_kubernetes_cluster, training, tmp_path, packages
):
    for file in WHEELS.iterdir():  # The lab's pods reach no index.
        add_to_index(tmp_path / "index", file.name, file.read_bytes())
    cloud = add(**new_kubernetes_cluster(), index_url=(tmp_path / "index").as_uri())
    system.client.apply({"kind": "Image", "name": "python", "reference": PYTHON})
    task = NUMPY if packages == "NumPy" else training

    job, answer = run(system, task, cloud, image="python", setup="! /usr/bin/python3 -c 'import numpy' 2>&-")

    assert (answer, builds_on(system, cloud)[0]["image"], len(job["attempts"])) == ("3", PYTHON, 1)


def test_a_build_outlives_all_of_jcs_and_a_killed_builder_or_a_purge_costs_no_job(system, hpc, index, tmp_path):
    def start_held(task):
        index.is_open.clear()
        index.requests.clear()
        submitted = system.client.submit(task | {"clusters": [hpc]})
        eventually(lambda: index.requests)
        return submitted, system.client.job(submitted)["environment"]["id"]

    system.client.update_cluster(hpc, index_url=index.url)
    task, build = start_held(ALPHA)
    system.kill_everything()
    system.start()
    index.is_open.set()
    assert finish(system, task)["environment"]["id"] == build

    task, build = start_held(ALPHA | {"python": {"requirements": ["beta"]}})
    for process in psutil.process_iter(["exe"]):
        if (process.info["exe"] or "").startswith(str(tmp_path)):
            process.kill()
    index.is_open.set()
    assert finish(system, task)["environment"]["id"] != build

    (tmp_path / hpc).rename(tmp_path / "purged")  # At once, since JCS is still cleaning up in it.
    job, answer = run(system, ALPHA, hpc)
    assert (answer, job["environment"]["cached"]) == ("2.0", False)


@pytest.mark.parametrize("driver", ["slurm", "ray"])
def test_a_cluster_whose_shell_is_a_machine_of_jcs_builds_in_a_job(system, add, index, request, driver):
    lab = request.getfixturevalue(driver)
    options = {"slurm_conf": str(lab.conf)} if driver == "slurm" else options_of(lab)
    setup = 'echo "In the queue: ${SLURM_JOB_ID:+yes}${RAY_JOB_ID:+yes}${RAY_ADDRESS:+yes}"'
    name = add(driver, options=options, index_url=index.folder.as_uri(), setup=setup)  # Ray's lab has no network.

    job, answer = run(system, ALPHA, name)

    assert answer == "2.0"
    assert "In the queue: yes" in "".join(system.client.stream_environment_log(job["environment"]["id"]))


def test_an_environment_is_built_in_its_image_and_is_read_only_there(system, add, login_node, index):
    name = add("ssh", ssh=login_node.definition, index_url=index.url, setup=f"PATH={APPTAINER_BIN}:$PATH")
    system.client.apply({"kind": "Image", "name": "sif", "clusters": {name: str(apptainer_image(PYTHON))}})

    job, answer = run(system, ALPHA, name, image="sif", setup='if touch "$VIRTUAL_ENV/new"; then exit 1; fi')

    assert answer == "2.0"
    assert "Using /usr/bin/python3" in "".join(system.client.stream_environment_log(job["environment"]["id"]))


def test_conda_files_and_pythons_that_the_cluster_lacks_come_from_the_channel(system, add, login_node, index, tmp_path):
    name = add("ssh", ssh=login_node.definition, index_url=index.url, setup="PATH=/usr/bin:/bin")
    file = "dependencies:\n  - python=3.12\n  - jq\n  - pip: [alpha]\nvariables: {MODE: fast}\n"
    code = write_tree(tmp_path / "code", {"environment.yml": file})
    command = 'echo $(python -c "import alpha, sys; print(sys.version[:4])") $MODE $("$CONDA_PREFIX/bin/jq" -n 1+1)'

    job, answer = run(system, {"conda": "environment.yml", "inputs": {"code": code}, "command": command}, name)
    _, version = run(system, {"python": {"version": "3.12"}, "command": "python -V"}, name)

    assert (answer, version[:11]) == ("3.12 fast 2", "Python 3.12")
    assert {"jq", "python", "alpha"} <= job["environment"]["packages"].keys()
    first, second = Path(tmp_path, name).glob("environments/*/*/data/*/lib/python3.12/os.py")
    assert first.samefile(second)
    assert not (login_node.home / ".conda/environments.txt").exists()


def test_a_function_runs_in_the_environment_that_its_executor_names(system, hpc, index):
    system.client.update_cluster(hpc, index_url=index.url)

    with Executor(system.client, clusters=[hpc], python={"requirements": ["alpha==1.0"]}) as executor:
        assert executor.submit(eval, "__import__('alpha').version").result(150) == "1.0"
