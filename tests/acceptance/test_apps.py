"""Apps and services at their own host names, and `jcs shell`, on a real `jcs up`."""

import json
import os
import subprocess
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from jcs_client import Client
from tests.support.browser import log_in, running_chromium
from tests.support.sites import WEB_APP, Visitor
from tests.support.waiting import eventually

SMALL = {"cpu": "100m"}


@pytest.fixture(scope="module")
def job(system):
    apps = {"one": WEB_APP, "two": WEB_APP, "guarded": f': "$JCS_APP_TOKEN"; {WEB_APP}'}
    task = system.client.run("sleep 600", apps=apps, setup="export FROM_SETUP=yes", resources=SMALL)
    yield system.reach(task, "running")
    system.client.cancel(task)
    system.client.wait(task)


@pytest.fixture(scope="module")
def service(system):
    system.client.apply({"kind": "Service", "name": "pages", "command": WEB_APP, "resources": SMALL})
    yield "pages"
    instances = system.client.service("pages")["running"]
    system.client.delete_service("pages")
    for instance in instances:
        system.reach({"id": instance["job"]}, "cancelled")


@pytest.fixture(scope="module", params=["app", "service"])
def visitor(request, system, job, service):
    command = ["open", job["task"], "one"] if request.param == "app" else ["service", "open", service]
    return Visitor({"url": system.jcs(*command).stdout.strip()}).until(200, "The app")


def visit(client, job, app):
    return Visitor(client.app_link(job, app))


def test_each_app_has_its_own_host_and_port_and_what_the_setup_exported(system, job):
    visitors = [visit(system.client, job, app["name"]).until(200) for app in job["apps"]]
    variables = [each.get("/facts").json()["env"] for each in visitors]

    assert [app["url"] for app in job["apps"]] == [f"{each.origin}/" for each in visitors]
    assert f"two at {visitors[-1].origin}/" in system.jcs("show", job["task"]).stdout
    assert len({each.host for each in visitors}) == len({each["PORT"] for each in variables}) == 3
    assert {each["FROM_SETUP"] for each in variables} == {"yes"}


def test_bodies_and_websockets_pass(visitor):
    body = os.urandom(6 << 20)

    assert visitor.get("/echo", "POST", {"Origin": visitor.origin}, data=body).content == body
    with visitor.websocket() as socket:
        socket.send("hello")
        assert socket.recv(60) == "hello"


def test_the_cookies_and_tokens_of_jcs_stay_at_the_gateway(system, visitor):
    cookies = f"jcs_visit=planted; {visitor.cookie}; jcs_session=a; __Host-jcs_csrf=b; own=1"

    sent = visitor.get("/facts", headers={"Cookie": cookies, "Origin": visitor.origin} | system.bearer).json()[
        "headers"
    ]

    assert (sent["Cookie"], sent["Origin"]) == ("own=1", f"http://{sent['Host']}")
    assert sent["X-Forwarded-Host"] == visitor.host
    assert "jcs_" not in json.dumps(sent)


def test_an_answer_is_confined_and_its_redirect_stays_on_the_host(visitor):
    asked = {"Location": "http://127.0.0.1:PORT/next?a=b", "Set-Cookie": "a=b; Domain=localhost"}

    headers = visitor.get("/go", params=asked).headers

    assert (headers["Location"], headers["Set-Cookie"]) == ("/next?a=b", "a=b")


def test_another_origin_can_neither_write_nor_open_a_websocket(visitor):
    other = f"http://other-1.localhost:{visitor.port}"

    assert visitor.get("/written", "POST", {"Origin": other}).status_code == 403
    with pytest.raises(InvalidStatus, match="403"):
        visitor.websocket(other)
    assert "/written" not in visitor.get("/facts").json()["seen"]


def test_a_service_that_expects_its_prefix_works_without_it(system, service):
    visitor, prefix = Visitor(system.client.service_link(service)).until(200), f"/services/default/{service}"

    answer = visitor.get(f"{prefix}/go", params={"Location": f"{prefix}/next"})

    assert (answer.json()["path"].partition("?")[0], answer.headers["Location"]) == ("/go", "/next")


def test_a_link_works_once_and_its_cookie_only_on_its_host(system, job, service):
    link = system.client.app_link(job, "one")
    elsewhere = Visitor({"url": link["url"].replace("//one-", "//two-")})
    first, second = Visitor(link), Visitor(link)
    served = Visitor(system.client.service_link(service))

    assert [each.entry.status_code for each in (elsewhere, first, second)] == [401, 303, 401]
    assert elsewhere.get(headers={"Cookie": first.cookie}).status_code == 401
    assert second.get(headers=system.bearer).status_code == 401
    assert served.get(f"/services/default/{service}/", headers={"Host": "127.0.0.1"}).status_code == 401


def test_only_an_app_that_asks_for_a_token_is_sent_one(system, job):
    facts = visit(system.client, job, "guarded").until(200).get("/facts").json()
    token = facts["env"]["JCS_APP_TOKEN"]

    assert facts["headers"]["Authorization"] == f"token {token}"
    assert (Path(facts["env"]["JCS_APPS"]) / "guarded.token").stat().st_mode & 0o077 == 0
    assert not any(token in " ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"]))


def test_a_page_can_log_in_to_its_own_server(visitor):
    sent = visitor.get("/facts", headers={"Authorization": "Bearer own"}).json()["headers"]

    assert sent["Authorization"] == "Bearer own"


@pytest.mark.parametrize("loss", ["role", "account", "token"])
def test_a_visit_and_its_websocket_end_with_what_allowed_them(system, job, loss):
    client, name = system.client, f"loses-{loss}"
    client.create_user(name)
    client.set_member(name)
    token = client.create_token(name, user=name)
    visitor = visit(Client(system.url, token["token"]), job, "one").until(200)

    with visitor.websocket() as socket:
        if loss == "role":
            client.set_member(name, "viewer")
        elif loss == "account":
            client.update_user(name, active=False)
        else:
            client.revoke_token(token["id"])
        with pytest.raises(ConnectionClosed):
            socket.recv(60)

    assert visitor.get().status_code == (401 if loss == "token" else 403)


def test_a_plain_page_follows_an_app_from_before_its_start_to_the_jobs_end(system, tmp_path):
    late = f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; {WEB_APP}"
    task = system.client.run("sleep 600", apps={"late": late}, hold=True, resources=SMALL)
    try:
        visitor = visit(system.client, task, None).until(503, "not running yet")
        system.client.release(task)
        visitor.until(503, "The app late is starting")
        (tmp_path / "go").touch()
        visitor.until(200, "The app").get("/die")
        visitor.until(502, "The app late has exited with 7")
        eventually(lambda: "jcs: the app late exited with 7\nlate: dying as asked\n" in system.client.logs(task))
        assert system.client.job(task)["state"] == "running"
    finally:
        system.client.cancel(task)
    visitor.until(410, "has ended")


def test_leaving_a_shell_ends_its_job_and_returns_its_files(system, tmp_path):
    typed = 'echo "$MADE" >made.txt; echo typed; exit 3\n'
    setup = "export MADE=here; mkdir below; cd below"

    done = system.jcs("shell", "--name", "left", "--cpu", "0.1", "--setup", setup, input=typed, code=3)

    assert done.stdout == "typed\n"
    job = system.client.job("left")
    assert job["state"] == "succeeded"
    system.client.pull(job["output"], tmp_path / "out")
    assert (tmp_path / "out/made.txt").read_text() == "here\n"


def test_a_shell_does_not_wait_for_its_jobs_next_attempt(system):
    typed = "kill -KILL $JCS_PIDS; sleep 600\n"
    try:
        done = system.jcs("shell", "--name", "again", "--cpu", "0.1", "--retries", "1", input=typed, code=1)
    finally:
        system.client.cancel("again")
        system.client.wait("again", 60)

    assert "starts again" in done.stderr


def test_a_shell_outlives_its_client_and_a_running_program_but_not_an_untouched_prompt(system):
    command = [system.program, "shell", "--name", "lost", "--cpu", "0.1", "--idle", "2s"]
    with subprocess.Popen(command, env=system.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client:
        print("sleep 4; echo slept", file=client.stdin, flush=True)
        assert client.stdout.readline() == "slept\n"
        client.kill()

    with system.client.session("lost", "exec", command=[], terminal=(24, 80, "xterm")):
        assert system.client.wait("lost", 60)["state"] == "succeeded"

    assert "idle for 2 s" in system.client.logs("lost")


ATTEMPTS = """async ([other, admin]) => {
  const outcome = promise => promise.then(() => "done", () => "refused");
  const loading = element => new Promise((yes, no) => { element.onload = element.onopen = yes; element.onerror = no; });
  const add = (tag, fields) => document.body.appendChild(Object.assign(document.createElement(tag), fields));
  document.cookie = "planted=script; Domain=localhost; Path=/";
  document.cookie = "jcs_session=planted; Domain=localhost; Path=/admin/";
  await fetch("/set?Set-Cookie=" + encodeURIComponent("planted=header; Domain=localhost; Path=/"));
  const blind = {credentials: "include", mode: "no-cors"};
  await outcome(fetch(other + "/by-post", {...blind, method: "POST", body: "x"}));
  await outcome(fetch(other + "/by-get", blind));
  await outcome(loading(add("img", {src: other + "/by-image"})));
  await outcome(loading(add("iframe", {src: other + "/by-frame"})));
  await outcome(fetch(admin + "/admin/logout/", {...blind, method: "POST"}));
  return [
    await outcome(fetch(other + "/by-read", {credentials: "include"})),
    await outcome(loading(new WebSocket(other.replace("http", "ws") + "/by-socket"))),
    await outcome(fetch(admin + "/admin/", {credentials: "include"})),
    await outcome(fetch(admin + "/api/v1/tasks/", {credentials: "include"})),
    await outcome(loading(new WebSocket(location.origin.replace("http", "ws") + "/own"))),
    document.cookie,
  ];
}"""
POST_FORM = """action =>
  document.body.appendChild(Object.assign(document.createElement("form"), {action, method: "post"})).submit()"""


@pytest.mark.slow
def test_a_page_of_a_job_cannot_use_the_console_or_another_app_as_its_visitor(system, job, service):
    console = f"http://localhost:{system.port}"  # The parent of the apps' host names.

    def opened(button):
        page.bring_to_front()  # A tab behind another is hardly drawn, and a click waits for that.
        with page.context.expect_page() as new:
            page.get_by_role("button", name=button).click()
        expect(new.value.get_by_role("heading")).to_have_text("The app")
        return new.value

    with running_chromium() as chromium, chromium.new_context(base_url=console) as context:
        log_in(page := context.new_page(), system.password)
        page.goto(f"/admin/inference/service/{system.client.service(service)['id']}/change/")
        opened("Open")
        page.goto(f"/admin/jobs/job/{job['id']}/change/")
        one, two = opened("Open one"), opened("Open two")
        other, audited = two.url.rstrip("/"), len(system.client.audit())

        one.bring_to_front()
        assert one.evaluate(ATTEMPTS, [other, console]) == [*["refused"] * 4, "done", "planted=header"]
        one.evaluate("url => { location = url }", f"{other}/by-link")
        expect(one.get_by_text("Another page has sent you here")).to_be_visible()
        one.go_back()
        with one.expect_response(lambda answer: "/admin/open/" in answer.url) as posted:
            one.evaluate(POST_FORM, f"{console}/admin/open/jobs/{job['id']}/two/")

        assert posted.value.status == 403
        assert len(system.client.audit()) == audited
        facts = two.evaluate("fetch('/facts').then(answer => answer.json())")
        assert [path for path in facts["seen"] if path.startswith("/by-")] == []
        assert "Cookie" not in facts["headers"]
        assert {each["name"] for each in context.cookies(f"{console}/admin/")} == {"jcs_session", "jcs_csrf"}
        page.bring_to_front()
        page.goto("/admin/")
        expect(page.locator("#overview")).to_be_visible()
