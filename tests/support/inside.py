"""What a user does inside a running job, for every kind of cluster and container."""

import os
import re
import secrets
import socket
import subprocess
from contextlib import contextmanager, suppress

import psutil
import requests

from tests.support.files import read_tree, write_tree
from tests.support.system import free_port
from tests.support.terminal import Terminal
from tests.support.waiting import eventually

PROMPT = "[#$>] "
# The labs' small image has busybox's applets, and their hosts have busybox too.
_SERVE = "echo served >index.html; busybox httpd -f -p 127.0.0.1:{port} &"
_COUNTS = 'echo "$SLURM_NTASKS $SLURM_STEP_ID"'  # Those of the session's own step must not show.


@contextmanager
def cluster_of(system, site, driver, **more):
    """Adds the site's cluster to the system, and yields its name."""
    config, name = site.driver.config, f"{driver}-{secrets.token_hex(2)}"
    fields = {"workdir": config.workdir, "ssh": dict(config.ssh), "options": dict(config.options)}
    fields = {key: value for key, value in (fields | more).items() if value} | {"default_resources": {"cpu": "100m"}}
    system.client.apply({"kind": "Cluster", "name": name, "driver": driver, **fields})
    assert (cluster := system.client.cluster(name))["health"] == "healthy", cluster["message"]
    yield name
    system.client.update_cluster(name, status="offline")


@contextmanager
def running(system, first="", **fields):
    """A job that runs until its folder has the file `go`. Yields its task's name, once `first` has run."""
    command = f"{first}\necho ready; until [ -e go ]; do sleep 0.1; done"
    task = system.client.run(command, **{"grace": "10m"} | fields)
    try:
        job = system.reach(task, "running")
        eventually(lambda: "ready" in system.client.logs(job), explain=lambda: system.client.job(job))
        yield task["name"]
    finally:
        system.client.cancel(task)
        system.client.wait(task, 60)


def session_processes(system, task):
    key, found = system.client.job(task)["attempts"][-1]["key"], []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process] * process.environ().get("JCS_SESSION", "").startswith(key)
    return found


def await_no_session(system, task):
    eventually(lambda: not session_processes(system, task), explain=lambda: session_processes(system, task))


def shell_in(system, task, *more):
    return Terminal([system.program, "exec", task, *more], system.env)


def try_everything(system, folder, is_in_image=False, **fields):
    """exec on streams and on a terminal, cp, forward, and the job's end."""
    port = free_port()
    own = {"setup": 'export FROM_SETUP="$(printf "it\'s\\ntwo")"', "env": {"COLOUR": "blue"}}
    with running(system, f"{_COUNTS} >counts; {_SERVE.format(port=port)}", **own | fields) as task:
        _try_streams(system, task)
        assert not is_in_image or system.client.exec(task, "[ ! -e /etc/debian_version ]").returncode == 0
        _try_copying(system, task, folder)
        _try_forwarding(system, task, port)
        _try_vanishing(system, task)
        with shell_in(system, task) as terminal:
            _try_terminal(system, task, terminal)

            # The shell and its program ignore SIGTERM, and the job's grace is ten minutes.
            terminal.type("sh -c 'trap \"\" HUP TERM; echo deaf$((1+1)); exec sleep 600' &\n")
            terminal.expect("deaf2")
            terminal.type("touch go\n")
            assert system.client.wait(task, 60)["state"] == "succeeded"
            assert terminal.exit_code() != 0
            assert terminal.modes == terminal.modes_before
        await_no_session(system, task)


def _try_streams(system, task):
    script = 'echo "$COLOUR $FROM_SETUP $1"; cat index.html -; echo oops >&2; [ -t 0 ] || exit 7'
    done = system.jcs("exec", task, "--", "sh", "-c", script, "-", "a $(word)", input="typed\n", code=7)
    assert (done.stdout, done.stderr) == ("blue it's\ntwo a $(word)\nserved\ntyped\n", "oops\n")

    assert system.client.exec(task, f"{_COUNTS} | cmp - counts").returncode == 0

    # More than a window holds, in both directions at once.
    data = os.urandom(1 << 20) * 12
    assert system.client.exec(task, ["cat"], stdin=data).stdout == data


def _try_copying(system, task, folder):
    tree = write_tree(folder / "tree", {"a b/ü.txt": "one", "-n": "two"})
    system.client.copy_to(task, tree)
    system.jcs("cp", f"{task}:tree", folder / "back")
    assert read_tree(folder / "back") == read_tree(tree)


def _try_forwarding(system, task, port):
    command = [system.program, "forward", task, f"0:{port}"]
    with subprocess.Popen(command, env=system.env, stdout=subprocess.PIPE, text=True) as forwarding:
        try:
            with requests.Session() as http:
                http.trust_env = False
                assert http.get(forwarding.stdout.readline().strip(), timeout=30).text == "served\n"
        finally:
            forwarding.terminate()
    with socket.create_server(("127.0.0.1", others := free_port())):
        refused = system.jcs("forward", task, f"0:{others}", code=1).stderr
    assert refused == f"Error: No process of the job listens on the port {others}.\n"


def _try_vanishing(system, task):
    script = "trap '' HUP TERM; setsid sleep 600 & echo started; sleep 600"
    with system.client.session(task, "exec", command=["sh", "-c", script]) as session:
        assert next(session.output(print)) == b"started\n"
        assert len(session_processes(system, task)) >= 2
    await_no_session(system, task)


def _try_terminal(system, task, terminal):
    terminal.expect(PROMPT)
    terminal.type("echo $TERM $(stty size)\n")
    terminal.expect("xterm 24 80")
    terminal.resize(50, 132)
    terminal.type("until [ \"$(stty size)\" = '50 132' ]; do sleep 0.1; done; ")
    terminal.type("sh -c 'echo sleep$((1+1)); exec sleep 600'\n")
    terminal.expect("sleep2")
    terminal.type("\x03")
    terminal.expect(PROMPT)
    terminal.type("echo code $?\n")
    terminal.expect("code 130")

    # A full-screen program.
    terminal.type("busybox vi note\n")
    terminal.expect(re.escape("\x1b[50;1H"))
    terminal.type("iwritten\x1b")
    terminal.expect(r"- note \[Modified\]")
    terminal.type(":wq\r")
    eventually(lambda: system.client.exec(task, ["cat", "note"]).stdout == b"written\n")
    terminal.expect(PROMPT)
