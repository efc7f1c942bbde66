"""Sessions in a job on this machine: who may have one, what goes wrong, and what they leave behind."""

import functools
import os
import socket
import subprocess
from contextlib import ExitStack

import pytest

from jcs_client import ApiError, BadInput, Client, JcsError
from tests.support.commands import is_alive
from tests.support.files import awkward_tree, read_tree, write_tree
from tests.support.inside import PROMPT, await_no_session, running, session_processes, shell_in
from tests.support.system import System, free_port
from tests.support.waiting import eventually

HERE = {"clusters": ["local"]}


@pytest.fixture(scope="module")
def task(system):
    system.client.set_secret("HUSH", "a-secret-value")
    with running(system, secrets=["HUSH"], **HERE) as name:
        yield name


def client_of(system, user, role=None, **token):
    system.client.create_user(user)
    if role:
        system.client.set_member(user, role)
    return Client(system.url, system.client.create_token("t", user=user, **token)["token"])


def started(client, task, script="echo started; exec sleep 600"):
    """A session whose command has printed its first line."""
    stack = ExitStack()
    session = stack.enter_context(client.session(task, "exec", command=["sh", "-c", script]))
    next(session.output(print))
    return stack, session


def is_listening(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


def test_a_member_gets_in_and_no_other_does(system, task):
    job = system.client.job(task)

    assert client_of(system, "in-member", "member").exec(job, "echo $HUSH").stdout == b"a-secret-value\n"
    for other, status in [
        (client_of(system, "in-viewer", "viewer"), 403),
        (client_of(system, "in-reader", "member", scope="read"), 403),
        (client_of(system, "in-outsider"), 404),
    ]:
        with pytest.raises(ApiError) as refusal:
            other.exec(job, "true")
        assert refusal.value.status == status
        with pytest.raises(JcsError, match="token"), other._open(system.client._ticket(job, "exec")):
            pass


def test_a_session_ends_when_its_user_becomes_a_viewer(system, task):
    stack, session = started(client_of(system, "in-demoted", "member"), task)

    system.client.set_member("in-demoted", "viewer")

    with stack, pytest.raises(JcsError, match="may not get into"):
        session.relay(print, print)
    await_no_session(system, task)


def test_each_is_in_the_audit_trail_without_secrets(system, task, tmp_path):
    client = client_of(system, "in-audited", "member")
    client.exec(task, ["touch", "a-secret-value"])
    client.copy_from(task, ".", tmp_path / "all")
    with pytest.raises(JcsError), client.forward(task, 9):
        pass

    entries = {each["action"]: each["details"] for each in system.client.audit(user="in-audited")}

    assert entries.keys() == {"job.exec", "job.cp", "job.forward"}
    assert entries["job.exec"]["command"].startswith("touch ")
    assert "a-secret-value" not in str(entries)


def test_bad_input_gets_one_plain_message(system, task, tmp_path):
    held = system.client.run("true", hold=True)["name"]
    (tmp_path / "file").touch()
    with socket.create_server(("127.0.0.1", taken := free_port())):
        for arguments, code, message in [
            (["exec", held], 1, f"The job {held}/main is not running: it is held."),
            (["exec", task, "--rank", "1"], 2, "rank: The job has only rank 0."),
            (["cp", f"{task}:nothing", tmp_path], 1, "The job has no file or folder nothing."),
            (["cp", tmp_path / "nothing", f"{task}:"], 2, f"There is no file or folder {tmp_path}/nothing."),
            (["cp", tmp_path / "file", f"{task}:no/where"], 1, "The job has no folder no."),
            (["cp", f"{task}:.", tmp_path / "no/where"], 2, f"There is no folder {tmp_path}/no."),
            (["forward", task, taken], 1, f"No process of the job listens on the port {taken}."),
            (["forward", task, "http"], 2, "'http' is not a port. Write it like 6006, or 8080:6006."),
        ]:
            assert system.jcs(*arguments, code=code, stdin=subprocess.DEVNULL).stderr == f"Error: {message}\n"
    missing = system.client.exec(task, ["no-such"])
    assert (missing.returncode, missing.stderr) == (127, b"The job has no program no-such.\n")
    assert [each.name for each in tmp_path.iterdir()] == ["file"]


def test_copies_go_where_cp_would_put_them(system, task, tmp_path):
    client, tree = system.client, awkward_tree(tmp_path / "tree")
    (tree / "outside").symlink_to("/usr/bin/env")
    client.copy_to(task, tree, "copy")
    client.copy_to(task, write_tree(tmp_path / "more", {"new": "1"}), "copy")
    client.copy_to(task, f"{write_tree(tmp_path / 'other', {'new': '2'})}/.", "copy/more")
    client.copy_to(task, tmp_path / "more/new", "copy/-renamed")

    assert client.copy_from(task, "copy/", tmp_path) == tmp_path / "copy"
    assert os.readlink(tmp_path / "copy/outside") == "/usr/bin/env"
    assert read_tree(tmp_path / "copy") == read_tree(tree) | {
        "more": None,
        "more/new": (b"2", False),
        "-renamed": (b"1", False),
    }
    assert client.copy_from(task, "copy/-renamed", tmp_path / "one").read_text() == "1"
    with pytest.raises(BadInput, match="cannot replace each other"):
        client.copy_from(task, "copy", tmp_path / "one")


def test_an_upload_that_breaks_off_replaces_nothing(system, task, tmp_path):
    (source := tmp_path / "kept").write_bytes(bytes(8 << 20))
    system.client.exec(task, "mkdir broken && echo old >broken/kept")
    client = Client(system.url, system.bearer["Authorization"].split()[1])
    client.on_progress = lambda _: os.truncate(source, 0)

    with pytest.raises(BadInput, match="shrank"):
        client.copy_to(task, source, "broken")

    await_no_session(system, task)
    assert system.client.exec(task, "ls -A broken; cat broken/kept").stdout == b"kept\nold\n"


def test_a_copy_replaces_only_what_it_names_and_nothing_if_it_cannot_be_whole(system, task, tmp_path):
    client, tree = system.client, write_tree(tmp_path / "merged", {"link": "new", "a\\tb": "odd", ".sub/f": "new"})
    client.exec(task, "mkdir -p merged/.sub; echo precious >other; ln -s ../other merged/link; mkfifo pipe")
    client.copy_to(task, tree)
    assert client.exec(task, "cat other merged/link merged/.sub/f").stdout == b"precious\nnewnew"
    assert client.copy_from(task, "merged/a\\tb", tmp_path).read_text() == "odd"

    write_tree(tree, {"link": "newer", "z/f": ""})
    client.exec(task, "touch merged/z")
    os.mkfifo(tmp_path / "pipe")
    for copy, source, target, why in [
        (client.copy_to, tree, ".", "cannot replace each other"),
        (client.copy_from, "merged", tmp_path, "cannot replace each other"),
        (client.copy_to, tree / "link", "pipe", "neither a file nor a folder"),
        (client.copy_from, "other", tmp_path / "pipe", "neither a file nor a folder"),
    ]:
        with pytest.raises(JcsError, match=why):
            copy(task, source, target)
    assert (client.exec(task, "cat merged/link").stdout, (tree / "link").read_text()) == (b"new", "newer")


def test_a_folder_whose_file_shrank_in_the_job_replaces_nothing(system, task, tmp_path):
    kept = write_tree(tmp_path / "shrinks", {"model": "good"})
    system.client.exec(task, "mkdir shrinks; truncate -s 100M shrinks/model")
    client = Client(system.url, system.bearer["Authorization"].split()[1])
    shrink = functools.cache(lambda: system.client.exec(task, ": >shrinks/model"))
    client.on_progress = lambda _: shrink()

    with pytest.raises(JcsError, match="shrank"):
        client.copy_from(task, "shrinks", tmp_path)

    assert read_tree(kept) == {"model": (b"good", False)}


def test_a_file_that_is_rewritten_during_a_copy_is_named(system, task, tmp_path):
    system.client.exec(task, "mkdir busy; truncate -s 100M busy/model")
    client, model, changed = Client(system.url, system.bearer["Authorization"].split()[1]), tmp_path / "busy/model", []
    rewrite = functools.cache(lambda: system.client.exec(task, "printf x | dd of=busy/model conv=notrunc"))
    client.on_progress = lambda _: rewrite()

    client.copy_from(task, "busy", tmp_path, on_changed=changed.append)
    client.on_progress = lambda _: model.touch()
    client.copy_to(task, model, "busy", on_changed=changed.append)

    assert changed == [model, model]


def test_the_gateway_leaves_closing_to_a_client_that_may_still_have_output_to_read(system, task):
    with system.client.session(task, "exec", command=["true"]) as session:
        assert session.relay(print, print) == 0
        await_no_session(system, task)

        assert session._socket.ping().wait(30)


def test_streams_that_do_not_block_lose_nothing(system, task):
    near, far = socket.socketpair()
    far.setblocking(False)
    command = [system.program, "exec", task, "--", "sh", "-c", "head -c 3000000 /dev/zero; cat"]
    with near, subprocess.Popen(command, env=system.env, stdin=far, stdout=far), near.makefile("rb") as output:
        far.close()
        assert len(output.read(3_000_000)) == 3_000_000
        near.sendall(b"late")
        near.shutdown(socket.SHUT_WR)

        assert output.read() == b"late"


def test_a_server_that_a_session_started_can_be_forwarded_to(system, task):
    port = free_port()
    server = f"""import socket
with socket.create_server(("127.0.0.1", {port})) as listener:
    print(flush=True)
    peer, _ = listener.accept()
    peer.sendall(peer.makefile("rb").read().upper())"""
    with system.client.session(task, "exec", command=["python3", "-c", server]) as session:
        next(session.output(print))
        with system.client.forward(task, port) as local, socket.create_connection(("127.0.0.1", local)) as connection:
            connection.sendall(b"half closed")
            connection.shutdown(socket.SHUT_WR)

            assert connection.makefile("rb").read() == b"HALF CLOSED"


def test_output_that_nobody_reads_holds_up_no_other_session(system, task):
    stack, _ = started(system.client, task, "exec yes")
    with stack:
        assert system.client.exec(task, "head -c 20000000 /dev/zero").stdout == bytes(20_000_000)


@pytest.mark.clusters  # It needs the lab's sshd and rsync.
def test_ssh_rsync_and_sftp_reach_the_job(system, task, tmp_path):
    (config := tmp_path / "config").write_text(system.jcs("ssh-config", task).stdout)
    host, tree = f"{task}.jcs", write_tree(tmp_path / "tree", {"file": "synced\n"})

    def run(*command):
        return subprocess.run(command, env=system.env, capture_output=True, text=True, check=True, timeout=60).stdout

    run("rsync", "-a", "-e", f"ssh -F {config}", f"{tree}/", f"{host}:synced")
    run("scp", "-F", config, f"{host}:synced/file", tmp_path / "back")

    assert run("ssh", "-F", config, host, 'cat synced/file; echo "$HUSH"') == "synced\na-secret-value\n"
    assert (tmp_path / "back").read_text() == "synced\n"
    await_no_session(system, task)


@pytest.mark.slow
def test_sessions_are_limited_and_end_with_jcs_while_the_job_goes_on(tmp_path):
    stubborn = "trap '' HUP TERM; setsid sleep 600 & echo started; sleep 600"
    with System(tmp_path, JCS_MAX_SESSIONS="2") as system, running(system) as task:
        with shell_in(system, task) as terminal, started(system.client, task, stubborn)[0]:
            terminal.expect(PROMPT)
            with pytest.raises(JcsError, match="JCS_MAX_SESSIONS"):
                system.client.exec(task, "true")
            left = [*session_processes(system, task), *system.children("gateway")[0].children(recursive=True)]

            system.stop()

            terminal.expect("JCS is stopping, so the session has ended. The job goes on.")
            assert (terminal.exit_code(), terminal.modes) == (1, terminal.modes_before)
        eventually(lambda: not any(is_alive(each.pid) for each in left))
        system.start()

        with shell_in(system, task) as terminal, started(system.client, task, stubborn)[0]:
            terminal.expect(PROMPT)
            left = [*session_processes(system, task), *system.children("gateway")[0].children(recursive=True)]

            system.kill("gateway")

            terminal.expect("The connection to JCS was lost.")
        eventually(lambda: not any(is_alive(each.pid) for each in left))
        eventually(lambda: is_listening(system.port + 1))

        system.client.exec(task, "touch go")
        job = system.client.job(system.client.wait(task, 60)["jobs"][0])
        assert (job["state"], len(job["attempts"])) == ("succeeded", 1)
