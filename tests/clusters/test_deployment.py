"""The Compose file and `deploy/`, on the programs that read them."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager, suppress

import pytest
import requests

from jcs_client import Client
from jcs_project.up.children import Child, stop_all
from tests.acceptance.test_docs import blocks
from tests.support.browser import admin_session
from tests.support.compose import ROOT, Deployment, read_config
from tests.support.files import write_tree
from tests.support.system import System, free_port
from tests.support.waiting import eventually

pytestmark = pytest.mark.clusters


@contextmanager
def running(folder, *command):
    child = Child(command[0], list(map(str, command)), folder)
    child.start()
    try:
        yield
    finally:
        stop_all([child], 10)


def loopback():
    session = requests.Session()
    session.trust_env = False
    return session


def answers(url, **options):
    with suppress(requests.ConnectionError):
        return loopback().get(url, timeout=30, **options).ok


def test_compose_refuses_to_start_without_passwords(tmp_path):
    (tmp_path / ".env").touch()

    assert re.search("JCS_(DATABASE|REDIS)_PASSWORD.*Set it in .env", read_config(tmp_path).stderr)


def test_the_image_does_not_run_as_root():
    assert re.findall(r"^USER (\S+)", (ROOT / "Dockerfile").read_text().rpartition("FROM ")[2], re.MULTILINE) == [
        "10001"
    ]


def test_the_services_of_the_compose_file_run_a_job_and_a_service(tmp_path, steering, monkeypatch):
    port = free_port()
    subprocess.run(["sh", "-c", blocks("production.md", "sh")[0].splitlines()[0]], cwd=tmp_path, check=True)
    with (tmp_path / ".env").open("a") as file:
        file.write(f"JCS_PORT={port}\nJCS_GATEWAY_PORT={port + 1}\nJCS_FLOWER_PORT={port + 2}\n")
    config = read_config(tmp_path)
    assert (config.returncode, config.stderr) == (0, "")
    services = json.loads(config.stdout)["services"]
    assert {each["host_ip"] for service in services.values() for each in service.get("ports", [])} == {"127.0.0.1"}
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))

    with Deployment(tmp_path, services) as deployment:
        deployment.start()
        password = re.search(r"password: (\S+)", deployment.output("migrate"))[1]
        client = Client.login(f"http://127.0.0.1:{port}", user="admin", password=password)
        task = client.wait(client.run('echo hi | tee "$JCS_OUTPUT/a"'), 60)
        assert (task["state"], client.logs(task)) == ("succeeded", "hi\n")
        client.apply(steering.definition())
        assert answers(
            client.service("chat")["url"], headers={"Authorization": f"Bearer {client.create_token('t')['token']}"}
        )
        flower, login = (
            f"http://127.0.0.1:{port + 2}/api/tasks",
            ("admin", services["flower"]["environment"]["JCS_FLOWER_PASSWORD"]),
        )
        assert (answers(flower), "jcs.job_loop" in loopback().get(flower, auth=login).text) == (False, True)

        stop_all([deployment.children["beat"]], 30)
        os.utime(tmp_path / "home/run/beat.alive", (0, 0))
        assert (deployment.is_healthy("beat"), deployment.is_healthy("steps")) == (False, True)


def test_prometheus_scrapes_runs_the_dashboards_queries_and_raises_an_alert(tmp_path, steering):
    port = free_port()

    def ask(path, **query):
        return loopback().get(f"http://127.0.0.1:{port}/api/v1/{path}", params=query, timeout=30).json()["data"]

    with System(tmp_path, JCS_METRICS_TOKEN="for-prometheus") as system:
        config = (ROOT / "deploy/prometheus.yml").read_text().replace("8700", str(system.port)).replace("15s", "1s")
        write_tree(
            tmp_path,
            {"prometheus.yml": f"global: {{evaluation_interval: 1s}}\n{config}", "jcs-token": "for-prometheus\n"},
        )
        shutil.copy(ROOT / "deploy/alerts.yml", tmp_path)
        broken = {"kind": "Cluster", "name": "broken", "driver": "local", "workdir": str(tmp_path / "jcs-token/a")}
        system.client.apply(broken, {"kind": "Queue", "name": "default", "quota": {"cpu": 9}}, steering.definition())
        system.client.wait(system.client.run('date >"$JCS_OUTPUT/a"'))
        system.client.wait(system.client.run("false"))
        assert answers(system.client.service("chat")["url"], headers=system.bearer)
        text = system.http.get(f"{system.url}/metrics", headers=system.bearer).text
        subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)

        with running(
            tmp_path,
            "prometheus",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address=127.0.0.1:{port}",
        ):
            eventually(lambda: answers(f"http://127.0.0.1:{port}/-/ready"))
            for panel in json.loads((ROOT / "deploy/grafana.json").read_text())["panels"]:
                query = panel["targets"][0]["expr"].replace("$__rate_interval", "1m")
                eventually(lambda query=query: ask("query", query=query)["result"], explain=lambda query=query: query)
            eventually(
                lambda: {each["labels"]["alertname"] for each in ask("alerts")["alerts"]} == {"JcsClusterUnreachable"}
            )
            assert {rule["health"] for rule in ask("rules")["groups"][0]["rules"]} == {"ok"}


def test_behind_nginx_with_tls_the_admin_logs_in_and_packages_pass(tmp_path, monkeypatch):
    port = free_port()
    url, certificate = f"https://localhost:{port}", tmp_path / "fullchain.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out fullchain.pem"
    subprocess.run(
        [*request.split(), "-addext", "subjectAltName=DNS:localhost"], cwd=tmp_path, check=True, capture_output=True
    )
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
    monkeypatch.setenv("NO_PROXY", "localhost")

    with System(tmp_path, JCS_PUBLIC_URL=url) as system:
        site = (ROOT / "deploy/nginx.conf").read_text().replace("/etc/ssl/jcs", str(tmp_path))
        for old, new in [
            ("listen 443", f"listen 127.0.0.1:{port}"),
            ("jcs.example.org", "localhost"),
            ("8700", system.port),
            ("8701", system.port + 1),
        ]:
            site = site.replace(f":{old}" if old.isdigit() else old, f":{new}" if old.isdigit() else new)
        main = f"daemon off; pid nginx.pid; events {{}} http {{ access_log off; {site} }}"
        write_tree(tmp_path, {"nginx.conf": main, "data/big": os.urandom(3 << 20).hex()})
        with running(tmp_path, "nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"):
            eventually(lambda: answers(f"{url}/healthz", verify=str(certificate)))
            session = admin_session(system, url, verify=str(certificate))
            client = Client(url, system.bearer["Authorization"].split()[1])

            assert client.push(tmp_path / "data", "data")["size"] == 6 << 20
            assert {cookie.secure for cookie in session.cookies} == {True}
            assert "max-age" in session.get(f"{url}/admin/").headers["Strict-Transport-Security"]
            assert system.http.get(f"{system.url}/admin/", allow_redirects=False).headers["Location"] == f"{url}/admin/"
