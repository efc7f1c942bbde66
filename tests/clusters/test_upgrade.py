"""A home that a release made opens whole, with its jobs in flight."""

import re
from pathlib import Path

import psutil
import pytest

from tests.contract.sites.ray import options_of
from tests.lab.ray import Ray
from tests.support.files import read_tree, write_tree
from tests.support.releases import RELEASES, source_of
from tests.support.repositories import repository
from tests.support.system import System
from tests.support.waiting import eventually

pytestmark = [pytest.mark.clusters, pytest.mark.timeout(400)]


@pytest.fixture(params=RELEASES)
def system(request, tmp_path):
    with System(tmp_path, from_scratch=True, PYTHONPATH=source_of(request.param, tmp_path)) as running:
        yield running


def upgrade(system):
    system.stop()
    del system.env["PYTHONPATH"]
    system.start()


def test_services_and_jobs_that_wait_stop_or_have_ended_go_on_from_there_after_an_upgrade(system, puppet, serve):
    client = system.client
    client.apply({"kind": "Queue", "name": "later", "status": "paused"})
    succeeded, failed = (client.wait(client.run(command), 60) for command in ("echo done", "exit 3"))
    held, queued = client.run("true", hold=True), client.run("true", queue="later")
    chain = [{"name": "a", "command": "true"}, {"name": "b", "command": "true", "after": ["a"]}]
    waiting = client.submit({"queue": "later", "jobs": chain})
    stopping = client.run(puppet.command(first="trap : TERM"), grace="5m")
    puppet.await_start()
    assert client.cancel(stopping)["jobs"][0]["state"] == "stopping"
    served = serve()
    (before,) = served.ready()

    upgrade(system)
    client = served.client = system.client
    assert [each["job"] for each in served.ready()] == [before["job"]]
    psutil.Process(served.call().json()["pid"]).kill()
    client.apply({"kind": "Queue", "name": "later", "status": "open"})
    client.release(held)
    client.retry(failed)
    puppet.let_go()

    assert [client.wait(task, 60)["state"] for task in (held, queued, waiting)] == ["succeeded"] * 3
    assert client.logs(succeeded) == "done\n"
    assert [each["exit_code"] for each in client.job(client.wait(failed, 60)["jobs"][0])["attempts"]] == [3, 3]
    assert (client.wait(stopping, 60)["state"], puppet.starts) == ("cancelled", 1)
    eventually(lambda: served.call().json().get("job") not in (None, before["job"]), explain=served.show)


def check_a_round_trip(system, name, env):
    """Push, run and pull with the client that `env` chooses."""
    write_tree(system.folder / "code", {"weights": name})
    (system.folder / "task.yaml").write_text(
        f'{{name: {name}, command: cp weights "$JCS_OUTPUT", inputs: {{code: code}}, output: made}}'
    )

    for words in ("package push code code", "submit task.yaml --wait", f"show {name}", f"package pull made {name}"):
        system.jcs(*words.split(), env=env)

    assert "succeeded" in system.jcs("list", env=env).stdout
    assert read_tree(system.folder / name) == {"weights": (name.encode(), False)}


def test_clients_and_servers_of_different_releases_work_together_and_a_releases_task_is_resumed(system):
    old, new = {"PYTHONPATH": system.env["PYTHONPATH"]}, {"PYTHONPATH": ""}

    check_a_round_trip(system, "new", new)
    assert "succeeded" in system.jcs("show", "new/main", env=new).stdout
    repository(system.folder / "project", {".env": "KEY=1"})
    noted = system.jcs("run", "--code", "project", "--input", "all=./project", "--", "true", env=new)
    assert "private_files" in noted.stderr
    command = 'echo x >>"$JCS_CHECKPOINT/runs"; cat "$JCS_CHECKPOINT/runs"; exit 1'
    _, last = (system.client.wait(system.client.run(command, name="train"), 60) for _ in range(2))
    assert system.jcs("logs", "train", env=new).stdout == "x\n"
    assert "too old" in system.jcs("rerun", "train", code=1, env=new).stderr
    for words, code in [("run --with numpy -- true", 2), ("cluster check local --run", 1)]:
        assert "upgrade the server" in system.jcs(*words.split(), code=code, env=new).stderr.lower()

    upgrade(system)
    check_a_round_trip(system, "old", old)
    rerun = system.client.wait(system.client.rerun("train@latest", resume=True), 60)
    assert (rerun["rerun_of"], system.client.logs("train@latest")) == (last["id"], "x\nx\n")
    assert system.client.logs(system.client.wait(system.client.retry(last), 60)) == "x\nx\n"


def as_a_sites_own(drivers, folder):
    """Installs a copy of the release's Slurm driver, which its manual gives as the model, as the driver `site`."""
    own = {path.name: path.read_text() for path in (drivers / "slurm").glob("*.py")}
    script = repr((drivers / "scripts/slurm.sh").read_text())
    files = {
        f"site_slurm/{name}": text.replace("clusters.drivers.slurm", "site_slurm").replace('script("slurm")', script)
        for name, text in own.items()
    }
    # With all that the release's drivers and shells took from the rest of JCS.
    theirs = "".join(path.read_text() for each in (drivers, drivers.with_name("shells")) for path in each.rglob("*.py"))
    imports = re.findall(r"(?m)^from (?:jcs_common|clusters\.reach)\S* import \w.*\n", theirs)
    files["site_slurm/__init__.py"] = "".join(imports)
    files["site_slurm-0.dist-info/METADATA"] = "Name: site-slurm\nVersion: 0\n"
    files["site_slurm-0.dist-info/entry_points.txt"] = "[jcs.drivers]\nsite = site_slurm.driver:SlurmDriver\n"
    return str(write_tree(folder, files))


@pytest.mark.parametrize("release", RELEASES)
def test_a_driver_that_was_written_for_the_release_works_unchanged(release, slurm, login_node, puppet, tmp_path):
    drivers = Path(source_of(release, tmp_path), "clusters/drivers")
    with System(tmp_path, PYTHONPATH=as_a_sites_own(drivers, tmp_path / "installed")) as system:
        client, where = system.client, {"workdir": str(tmp_path / "work"), "ssh": login_node.definition}
        client.apply({"kind": "Cluster", "name": "pbs", "driver": "site", **where})
        client.push(write_tree(tmp_path / "code", {"weights": "42"}), "code")
        doomed = client.run(puppet.command(), clusters=["pbs"])
        command = 'echo "rank $JCS_NODE_RANK" && cp weights "$JCS_OUTPUT"'
        made = client.run(command, clusters=["pbs"], inputs={"code": "code"}, output="made")
        puppet.await_start()
        system.reach(doomed, "running")
        assert "driver has no way into running jobs" in system.jcs("exec", doomed["name"], code=1).stderr
        client.cancel(doomed)

        assert [client.wait(task, 90)["state"] for task in (made, doomed)] == ["succeeded", "cancelled"]
        assert client.logs(made) == "rank 0\n"
        client.pull("made", tmp_path / "back")
        assert read_tree(tmp_path / "back") == {"weights": (b"42", False)}


def test_jobs_under_the_releases_wrapper_finish_after_an_upgrade(
    system, hpc, add, ssh_hosts, start, new_kubernetes_cluster, new_puppet, tmp_path
):
    clusters = ["local", hpc, add("ssh", ssh=ssh_hosts[0].definition), add("ray", options=options_of(start(Ray())))]
    clusters.append(add(**new_kubernetes_cluster()))
    system.client.push(write_tree(tmp_path / "code", {"weights": "42"}), "code")
    training, doomed = new_puppet(), new_puppet()
    command = training.command(then='cp weights "$JCS_OUTPUT"; ln -sf "$JCS_OUTPUT/weights" "$JCS_OUTPUT/latest"')
    small = {"resources": {"cpu": "100m"}, "inputs": {"code": "code"}}
    jobs = [{"name": name, "command": command, "clusters": [name], **small} for name in clusters]
    jobs.append(
        {"name": "last", "command": "echo", "sweep": {"n": [1]}, "env": {"A": "${{ env.A }}"}, "after": clusters}
    )
    task = system.client.submit({"jobs": jobs})
    stopped = system.client.run(doomed.command(first="trap 'echo saved; exit' TERM"), clusters=[hpc], nodes=2)
    training.await_start(len(clusters))
    doomed.await_start(2)
    assert "warnings" not in system.client.task(task)

    upgrade(system)
    for name in ("local", hpc, clusters[-1]):
        assert system.client.exec(f"{task['name']}/{name}", "cat weights").stdout == b"42"
    training.let_go()
    system.client.cancel(stopped)

    *ran, last = map(system.client.job, system.client.wait(task, 150)["jobs"])
    assert [(job["state"], len(job["attempts"]), job["warnings"]) for job in ran] == [("succeeded", 1, [])] * 5
    assert training.starts == len(clusters)
    for job in ran:
        system.client.pull(job["output"], tmp_path / "back" / job["name"])
        assert read_tree(tmp_path / "back" / job["name"]) == {"weights": (b"42", False), "latest": "weights"}
    assert [bool(job["attempts"][0]["external_id"]) for job in ran] == [False, True, False, True, True]
    assert ran[0]["spec"]["inputs"] == {"code": "code:1"}
    assert (system.client.logs(last), last["spec"]["params"]) == ("--n=1\n", {"n": "1"})
    assert (system.client.wait(stopped, 150)["state"], "saved" in system.client.logs(stopped)) == ("cancelled", True)
