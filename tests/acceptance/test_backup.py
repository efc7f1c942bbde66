import shutil
import tarfile

import pytest

from tests.support.commands import Puppet
from tests.support.files import write_tree
from tests.support.system import System

pytestmark = pytest.mark.slow
WRITE = 'cat "$JCS_INPUT_DATA/rows" >"$JCS_OUTPUT/copy"; echo "$JCS_ATTEMPT $(echo "$KEY" | rev)" >"$JCS_OUTPUT/who"'


@pytest.fixture(scope="module")
def taken(tmp_path_factory):
    """A backup of a busy JCS, which is then stopped. Its job goes on."""
    folder = tmp_path_factory.mktemp("old")
    puppet = Puppet(folder / "puppet")
    with System(folder) as old:
        client, fields = old.client, {"inputs": {"data": "data"}, "secrets": ["KEY"]}
        client.update_cluster("local", capacity={"cpu": 4})
        client.set_secret("KEY", "drawkcab")
        client.push(write_tree(folder / "data", {"rows": "1,2\n"}), "data")
        client.wait(client.run(f"echo logged; {WRITE}", name="done", output="done", **fields))
        old.reach(client.run(puppet.command(then=WRITE), name="running", output="running", **fields), "running")
        client.run(WRITE, name="held", output="held", hold=True, **fields)
        client.run('sleep 0.1; echo "${{ params.n }}" >"$JCS_OUTPUT/n"', name="busy", sweep={"n": list(range(25))})
        old.jcs("backup", "backup.tar")
        assert (folder / "backup.tar").stat().st_mode & 0o777 == 0o600
    yield old, folder / "backup.tar", puppet
    shutil.rmtree(puppet.folder)


def restored(taken, folder):
    new = System(folder)
    new.jcs("restore", taken[1])
    return new


def check_whole(new, tmp_path, attempt_of_running):
    client = new.client
    client.release("held")
    tasks = {name: client.wait(name, 120) for name in ("done", "running", "held", "busy")}
    assert {task["state"] for task in tasks.values()} == {"succeeded"}, tasks
    for name, attempt in (("done", 1), ("running", attempt_of_running), ("held", 1)):
        client.pull(name, tmp_path / name)
        assert [(tmp_path / name / file).read_text() for file in ("copy", "who")] == ["1,2\n", f"{attempt} backward\n"]
    for job in tasks["busy"]["jobs"]:
        client.pull(job["output"], tmp_path / job["name"])
        assert (tmp_path / job["name"] / "n").read_text() == f"{job['params']['n']}\n"
    assert client.logs("done") == "logged\n"


def test_on_the_same_machine_a_running_job_is_taken_up(taken, tmp_path):
    old, _, puppet = taken
    with restored(taken, tmp_path) as new:
        assert (new.bearer, new.client.task("running")["state"]) == (old.bearer, "running")
        puppet.let_go()

        check_whole(new, tmp_path, attempt_of_running=1)
        assert puppet.starts == 1


def test_a_stopped_home_is_backed_up_too_and_a_damaged_archive_restores_nothing(taken, tmp_path):
    old, new = taken[0], System(tmp_path)
    old.jcs("backup", tmp_path / "stopped.tar")
    whole = (tmp_path / "stopped.tar").read_bytes()
    with tarfile.open(tmp_path / "stopped.tar") as tar:
        at = tar.getmember("home/encryption_key").offset_data

    for content, words in [
        (whole[: len(whole) // 2], "cut short"),
        (whole[:at] + b"?" + whole[at + 1 :], "damaged"),
        (whole.replace(b'{"format": 1', b'{"format": 9'), "Install that version"),
        (b"notes", "not a backup"),
    ]:
        (tmp_path / "bad.tar").write_bytes(content)
        assert words in new.jcs("restore", "bad.tar", code=1).stderr
        assert [path.name for path in new.home.iterdir()] == ["run"]
    assert "is not empty" in old.jcs("restore", tmp_path / "stopped.tar", code=1).stderr
    assert "no database" in new.jcs("backup", "none.tar", code=1).stderr
    assert "Cannot write" in old.jcs("backup", tmp_path / "no/such/folder.tar", code=1).stderr


def test_with_the_old_machine_gone_what_was_running_runs_again(taken, tmp_path):
    old, _, puppet = taken
    puppet.finish()
    old.home.rename(old.home.with_name("gone"))

    with restored(taken, tmp_path) as new:
        check_whole(new, tmp_path, attempt_of_running=2)


def test_a_shell_without_the_servers_environment_is_told_what_a_backup_lacks(tmp_path):
    with System(tmp_path, JCS_ENCRYPTION_KEY="only-the-server-has-it") as system:
        taken = system.jcs("backup", "backup.tar", env={"JCS_ENCRYPTION_KEY": ""})
    restored = system.jcs("restore", "backup.tar", "--home", "new", env={"JCS_ENCRYPTION_KEY": ""})

    assert "lacks the encryption key" in taken.stderr
    assert "lacks the encryption key" in restored.stderr
