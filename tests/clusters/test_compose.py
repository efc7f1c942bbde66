"""The manual's commands for Docker Compose, on a real engine. Building the image is `make test-compose`."""

import json
import re

import openai
import pytest
import yaml

from jcs_client import Client
from tests.acceptance.test_docs import blocks
from tests.clusters.test_deployment import answers, loopback
from tests.lab.base import LabError
from tests.lab.docker import Docker
from tests.lab.install import CHAT_MODEL, LLAMA_BIN
from tests.support.compose import INSTALLATION, ROOT, Checkout, make_base_images
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(1200)
ROLES = ("migrate", "web", "gateway", "steps", "transfers", "beat", "flower")


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    with Docker() as docker:
        make_base_images(docker)
        yield Checkout(tmp_path / "checkout", docker)


def documented(word):
    return next(block for block in blocks("production.md", "sh") if "docker compose" in block and word in block)


def configure(checkout, mounts=()):
    """Writes .env as the manual does, with free ports. Returns the addresses of web, the gateway and Flower."""
    ports = {name: checkout.docker.free_port() for name in ("JCS_PORT", "JCS_GATEWAY_PORT", "JCS_FLOWER_PORT")}
    checkout.run(documented("openssl").splitlines()[0])
    for name, port in ports.items():
        checkout.run(f"echo {name}={port} >>.env")
        checkout.docker.publish(port)
    services = {role: {"volumes": [f"{folder}:{folder}:ro" for folder in mounts]} for role in ROLES}
    services["steps"]["volumes"].append(f"{LLAMA_BIN.parent}:{LLAMA_BIN.parent}:ro")
    for role in ROLES[1:]:  # They start while other tests use the processor.
        services[role]["healthcheck"] = {"start_period": "300s"}
    checkout.override(services | {name: {"healthcheck": {"interval": "1s"}} for name in ("postgres", "redis")})
    return [f"http://127.0.0.1:{port}" for port in ports.values()]


def log_in(checkout, web):
    password = re.search(r"password: (\S+)", checkout.run("docker compose logs migrate"))[1]
    return Client.login(web, user="admin", password=password)


def check_a_task_runs(client):
    task = client.wait(client.run('echo hi | tee "$JCS_OUTPUT/a"'), 60)
    assert (task["state"], client.logs(task)) == ("succeeded", "hi\n")
    return task


def check_a_model_answers(client, gateway):
    client.update_cluster("local", setup=f"PATH={LLAMA_BIN}:$PATH")
    client.push(CHAT_MODEL, "smollm")
    client.apply(yaml.safe_load((ROOT / "examples/llm/service.yaml").read_text()))
    token, http = client.create_token("chat")["token"], openai.DefaultHttpxClient(trust_env=False)
    chat = openai.OpenAI(base_url=f"{gateway}/v1", api_key=token, http_client=http, max_retries=0).chat
    question = [{"role": "user", "content": "What is the capital of France?"}]

    answer = chat.completions.create(model="smollm", messages=question, temperature=0, max_tokens=10)

    assert "Paris" in answer.choices[0].message.content
    assert client.service("chat")["url"].startswith(gateway)
    client.delete_service("chat")


def test_the_image_does_not_run_as_root():
    last_stage = (ROOT / "Dockerfile").read_text().rpartition("FROM ")[2]

    assert re.findall(r"^USER (\S+)", last_stage, re.MULTILINE) == ["10001"]


@pytest.mark.clusters
def test_the_compose_file_runs_a_task_and_serves_a_model(checkout):
    with pytest.raises(LabError, match=r"JCS_(DATABASE|REDIS)_PASSWORD.*Set it in .env"):
        checkout.run("touch .env; docker compose up")
    web, gateway, flower = configure(checkout, INSTALLATION)
    services = json.loads(checkout.run("docker compose config --format=json"))["services"]
    assert {each["host_ip"] for service in services.values() for each in service.get("ports", [])} == {"127.0.0.1"}

    # The engine is offline, so this also shows that starting builds no image that is there.
    checkout.run("docker tag unbuilt jcs; docker compose up --detach --wait")

    client = log_in(checkout, web)
    check_a_task_runs(client)
    check_a_model_answers(client, gateway)
    tasks, login = f"{flower}/api/tasks", ("admin", services["flower"]["environment"]["JCS_FLOWER_PASSWORD"])
    assert (answers(tasks), "jcs.job_loop" in loopback().get(tasks, auth=login).text) == (False, True)
    checkout.run("docker compose stop beat; docker compose exec web touch --date=-1min run/beat.alive")
    with pytest.raises(LabError, match="ended with 1"):
        checkout.docker.run(
            "exec", "jcs-web-1", "sh", "-c", services["beat"]["healthcheck"]["test"][1].replace("$$", "$")
        )


@pytest.mark.compose
def test_the_built_image_runs_a_task_serves_a_model_and_is_restored_from_a_backup(checkout):
    web, gateway, _ = configure(checkout)
    with checkout.docker.online():
        checkout.run("docker compose up --detach --wait")
    client = log_in(checkout, web)
    task = check_a_task_runs(client)
    assert checkout.run("docker compose exec web id -u") == "10001\n"
    check_a_model_answers(client, gateway)

    interrupted = client.run('echo "try $JCS_ATTEMPT"; [ "$JCS_ATTEMPT" != 1 ] || sleep 600')
    eventually(lambda: client.logs(interrupted) == "try 1\n")
    checkout.run("docker compose restart steps")
    assert (client.wait(interrupted, 120)["state"], client.logs(interrupted)) == ("succeeded", "try 2\n")

    back_up, restore = documented("pg_dump").split("\n\n")
    checkout.run(f"{back_up}\ndocker compose down --volumes\n{restore}")
    eventually(lambda: answers(f"{web}/healthz"), timeout=120)
    assert client.logs(task) == "hi\n"
    check_a_task_runs(client)
