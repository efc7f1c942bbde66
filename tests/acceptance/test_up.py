import re
import stat

import psutil
import pytest

from tests.support.commands import is_alive
from tests.support.files import write_tree
from tests.support.system import AWKWARD_HOME, System, free_port
from tests.support.waiting import eventually


def test_a_new_home_has_its_defaults_and_a_private_client_file(system):
    assert stat.S_IMODE((system.home / "client.json").stat().st_mode) == 0o600
    assert (system.client.info()["user"], system.client.info()["project"]) == ("admin", "default")
    assert (system.client.cluster("local")["health"], system.client.queues()[0]["name"]) == ("healthy", "default")
    assert system.get("/readyz").json()["checks"] == dict.fromkeys(
        ["database", "broker", "job_loop", "disk", "steps", "transfers"], "ok"
    )


def test_the_printed_password_logs_in(system, tmp_path):
    password = re.search(r"password: (\S+)", system.output)[1]
    elsewhere = {"JCS_HOME": str(tmp_path / "nowhere"), "XDG_CONFIG_HOME": str(tmp_path)}
    assert "jcs login" in system.jcs("list", env=elsewhere, code=1).stderr
    system.jcs("login", system.url, "--user", "admin", input="wrong\n", env=elsewhere, code=1)

    system.jcs("login", system.url, "--user", "admin", input=f"{password}\n", env=elsewhere)

    assert "default" in system.jcs("queue", "list", env=elsewhere).stdout


def test_it_listens_on_loopback_only_and_without_debug_pages(system):
    processes = psutil.Process(system.process.pid).children(recursive=True)
    sockets = [each for process in processes if is_alive(process.pid) for each in _connections(process)]

    listening = {tuple(each.laddr) for each in sockets if each.status == "LISTEN"}
    assert listening == {("127.0.0.1", system.port), ("127.0.0.1", system.port + 1)}
    assert "DEBUG" not in system.get("/no-such-page").text


def _connections(process):
    try:
        return process.net_connections()
    except (psutil.NoSuchProcess, psutil.AccessDenied):
        return []


def test_celery_shows_in_the_lines_of_workers_and_beat(system):
    lines = [" ".join(child.cmdline()) for role in ("worker", "beat") for child in system.children(role)]

    assert ["celery" in line for line in lines] == [True] * 3


def test_a_second_start_on_the_home_or_the_port_is_refused(system, tmp_path):
    assert str(system.process.pid) in system.jcs("up", "--port", free_port(), code=1).stderr
    assert "Address already in use" in system.jcs("up", "--home", tmp_path, "--port", system.port, code=1).stderr
    assert system.is_ready()
    assert (system.home / "client.json").exists()


def test_a_bad_setting_is_refused_by_name(system, tmp_path):
    done = system.jcs("up", "--home", tmp_path, "--port", free_port(), env={"JCS_LEASE": "6"}, code=1)

    assert "JCS_LEASE: '6' has no unit" in done.stderr


@pytest.mark.slow
def test_a_stop_after_the_first_start_leaves_jobs_running_and_the_next_start_picks_them_up(tmp_path, puppet):
    with System(tmp_path, home=AWKWARD_HOME, from_scratch=True) as system:
        task = system.client.run(puppet.command())
        puppet.await_start()
        children = psutil.Process(system.process.pid).children()

        assert system.stop() == 0
        assert not any(is_alive(child.pid) for child in children)
        assert puppet.is_running
        system.start()
        system.client.cancel(task)

        assert system.client.wait(task, 60)["state"] == "cancelled"
        assert (puppet.starts, puppet.is_running) == (1, False)
        assert system.output.count("password:") == 1


@pytest.mark.slow
def test_a_killed_supervisor_takes_its_processes_along_and_its_home_can_move(own_system, tmp_path):
    own_system.client.push(write_tree(tmp_path / "code", {"rows": "1\n"}), "code")
    own_system.client.wait(own_system.client.run("true", inputs={"code": "code"}), 60)
    children = psutil.Process(own_system.process.pid).children()

    own_system.process.kill()
    eventually(lambda: not any(is_alive(child.pid) for child in children))
    own_system.home.rename(tmp_path / "moved")

    with System(tmp_path, home="moved") as moved:
        assert moved.jcs("run", "--wait", "--input", "code=code", "--", "cat", "rows").stdout == "1\n"
    assert not own_system.home.exists()
