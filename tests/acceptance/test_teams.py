"""Webhooks, secrets and portals' tokens, on a real `jcs up`."""

import csv
import json
import subprocess
from contextlib import suppress

import psutil
import pytest

from jcs_client import Client
from jcs_common.runtime.home import Home
from jcs_project.up import postgres
from tests.support.system import System
from tests.support.waiting import eventually


def test_a_team_is_set_up_and_accounted_for_from_the_command_line(system, receiver, tmp_path):
    hook = {"kind": "Webhook", "name": "site", "project": "team", "url": receiver.url, "events": "task.succeeded"}
    cluster = {"kind": "Cluster", "name": "teams", "driver": "local", "projects": ["team"]}
    (tmp_path / "team.json").write_text(json.dumps([{"kind": "Project", "name": "team"}, hook, cluster]))

    secret = system.jcs("apply", "-f", tmp_path / "team.json").stdout.partition("not shown again: ")[2].split()[0]
    system.jcs("user", "create", "tess")
    system.jcs("project", "set-member", "tess", "admin", "-p", "team")
    tess = {
        "JCS_URL": system.url,
        "JCS_TOKEN": system.jcs("token", "create", "t", "--user", "tess", "--expires-in", "2d").stdout.strip(),
    }
    system.jcs("run", "--wait", "--name", "first", "--cluster", "teams", "--", "true", env=tess)

    assert eventually(lambda: receiver.events(secret))[0]["data"]["name"] == "first"
    (row,) = csv.DictReader(system.jcs("usage", "--csv", "--by", "user,cluster", env=tess).stdout.splitlines())
    assert (row["user"], row["cluster"], row["attempts"]) == ("tess", "teams", "1")
    for command, words in {
        "usage": "(total)",
        "events --type task.succeeded": "task.succeeded  first",
        "audit": "task.submit",
        "token list": "in 1d",
        "webhook deliveries site": "task.succeeded  delivered",
        "webhook rotate site": "whsec_",
    }.items():
        assert words in system.jcs(*command.split(), env=tess).stdout
    system.client.apply(cluster | {"status": "offline"})


def test_the_gateway_follows_a_tokens_expiry_and_its_acting_for_a_user(system, serve):
    served, client = serve(), system.client
    served.ready()
    for user in ("insider", "outsider"):
        client.create_user(user)
    client.set_member("insider", "viewer")
    portal = client.create_token("portal", user="outsider", portal=True)

    def status(token, user=None):
        headers = {"Authorization": f"Bearer {token}"} | ({"JCS-Act-As": user} if user else {})
        return system.http.get(f"{served.url}health", headers=headers).status_code

    assert [status(portal["token"], user) for user in ("insider", None, "admin", "nobody")] == [200, 404, 403, 403]
    assert status(served.token, "insider") == 403
    eventually(lambda: next(each for each in client.tokens() if each["id"] == portal["id"])["last_used_at"])
    assert Client(system.url, portal["token"], act_as="insider").info()["user"] == "insider"
    short = client.create_token("short", expires_in="3s")["token"]
    eventually(lambda: status(short) == 401)


@pytest.mark.slow
def test_a_receiver_that_was_down_gets_every_event_while_others_hang(own_system, new_receiver, silent_url):
    client, late, prompt = own_system.client, new_receiver(), new_receiver().start()
    # More than a worker has threads.
    for project in (f"dead-{n}" for n in range(3)):
        hooks = [{"kind": "Webhook", "name": f"w{n}", "project": project, "url": silent_url} for n in range(20)]
        client.apply({"kind": "Project", "name": project}, *hooks)
    client.update_cluster("local", projects="all")
    hooks = [{"kind": "Webhook", "name": name, "url": each.url} for name, each in (("late", late), ("prompt", prompt))]
    late_secret, prompt_secret = (each["secret"] for each in client.apply(*hooks))
    for project in (f"dead-{n}" for n in range(3)):
        client.submit({"command": "true", "project": project})

    client.project = "default"
    client.wait(client.submit({"command": "exit ${{ params.code }}", "sweep": {"code": [0, 1, 2]}}))
    events = list(client.feed())
    eventually(lambda: prompt.events(prompt_secret) == events, explain=lambda: client.webhooks())
    assert client.deliveries("late")[-1]["attempts"][0]["error"].startswith("Cannot connect")
    own_system.kill_everything()
    own_system.start()
    late.start()

    eventually(
        lambda: {each["id"]: each for each in late.events(late_secret)} == {each["id"]: each for each in events},
        timeout=120,
    )
    assert {"task.failed", "job.failed", "job.succeeded"} <= {each["type"] for each in events}


@pytest.mark.slow
def test_no_secret_is_in_a_dump_an_answer_a_log_or_a_process_list(tmp_path, puppet, receiver):
    value, key, password = "hush-9f3a1c-value", "hush-9f3a1c-key", "hush-9f3a1c-password"
    with System(tmp_path, JCS_LOG_LEVEL="DEBUG") as system:
        client = system.client
        system.jcs("secret", "set", "TOKEN", input=value)
        system.jcs("user", "create", "ada", "--password", input=password)
        far = {"kind": "Cluster", "name": "far", "driver": "ssh", "status": "offline", "workdir": "/work"}
        client.apply(far | {"ssh": {"host": "127.0.0.1", "key": key}})
        (hook,) = client.apply({"kind": "Webhook", "name": "site", "url": receiver.url})
        token = client.create_token("laptop")["token"]
        task = client.submit({"command": puppet.command('set -x; echo "$TOKEN"; set +x', "false"), "secrets": "TOKEN"})
        puppet.await_start()

        seen = {"processes": _command_lines(), "live log": eventually(lambda: client.logs(task))}
        assert "3 value(s)" in system.manage("rotate_key")
        puppet.let_go()
        job = client.wait(task)["jobs"][0]["id"]
        eventually(lambda: "task.failed" in [each["type"] for each in receiver.events(hook["secret"])])
        eventually(lambda: client.job(task)["timestamps"]["returned"])
        lists = "tasks jobs secrets clusters stores tokens users webhooks webhooks/site/deliveries events audit usage"
        for path in [*lists.split(), *(f"jobs/{job}/{part}" for part in ("logs", "events", "explain"))]:
            seen[path] = json.dumps(client._call("GET", f"{path}/"))
        seen |= {"dump": _dump(system), "calls": str(receiver.calls), "output": system.output}
        files = [*system.home.glob("*.log"), *(each for each in (system.home / "store").rglob("*") if each.is_file())]
        seen |= {str(file): file.read_text(errors="replace") for file in files}

    assert "*" * len(value) in seen["live log"]
    assert "*" * len(value) in seen[f"jobs/{job}/logs"]
    assert "accounts_secret" in seen["dump"]
    assert [
        place for place, text in seen.items() if any(each in text for each in ("9f3a1c", token, hook["secret"][6:]))
    ] == []


def _command_lines():
    lines = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            lines.append(" ".join(process.cmdline()))
    return "\n".join(lines)


def _dump(system):
    config, (server,) = postgres.django_config(Home(system.home)), system.children("database")
    command = [
        server.exe().removesuffix("postgres") + "pg_dump",
        "-h",
        config["HOST"],
        "-p",
        str(config["PORT"]),
        "-U",
        "jcs",
        "jcs",
    ]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
