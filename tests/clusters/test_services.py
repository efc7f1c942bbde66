"""Instances on real clusters, reached by each way."""

import json
import os
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import openai
import psutil
import pytest
import yaml
from playwright.sync_api import expect

from clusters.endpoints import port_in
from tests.clusters.test_deployment import running
from tests.contract.sites.kubernetes import documented
from tests.contract.sites.ray import options_of
from tests.lab.install import APPS_BIN, CHAT_MODEL, LLAMA_BIN
from tests.lab.rootfs import PYTHON
from tests.lab.sshd import Sshd
from tests.support.browser import running_chromium
from tests.support.compose import ROOT
from tests.support.services import SteadyLoad
from tests.support.sites import Visitor
from tests.support.system import free_port
from tests.support.waiting import eventually

pytestmark = pytest.mark.clusters
EXAMPLE = Path(__file__).parents[2] / "examples/llm/service.yaml"


def end(served):
    """While its cluster is still there."""
    served.client.stop_service(served.name)
    eventually(lambda: not served.states(), explain=served.show)


def test_the_openai_client_streams_from_llama_cpp_on_slurm_over_ssh(system, hpc):
    client = system.client
    client.update_cluster(hpc, setup=f"PATH={shlex.quote(str(LLAMA_BIN))}:$PATH")
    client.push(CHAT_MODEL, "smollm")
    client.apply(yaml.safe_load(EXAMPLE.read_text()) | {"clusters": [hpc]})
    http = openai.DefaultHttpxClient(trust_env=False)
    chat = openai.OpenAI(
        base_url=f"{system.gateway}/v1", api_key=client.create_token("chat")["token"], http_client=http, max_retries=0
    ).chat
    assert client.service("chat")["running"] == []

    question = [{"role": "user", "content": "What is the capital of France?"}]
    stream = chat.completions.create(model="smollm", messages=question, stream=True, temperature=0, max_tokens=20)
    pieces = [text for chunk in stream if chunk.choices and (text := chunk.choices[0].delta.content)]

    assert len(pieces) > 3
    assert "Paris" in "".join(pieces)
    (instance,) = client.service("chat")["running"]
    assert (instance["cluster"], instance["state"], instance["model"]) == (
        hpc,
        "ready",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    )
    assert tunnels_of(system, hpc)
    client.delete_service("chat")
    system.reach({"id": instance["job"]}, "cancelled")


WRITE_CURVE = """import os
from tensorboard.summary import Writer
writer = Writer("runs")
for step in range(20): writer.add_scalar("loss", 1 / (step + 1), step)
writer.close()
print("ran in Slurm job", os.environ["SLURM_JOB_ID"])"""


def test_jupyterlab_runs_a_cell_and_tensorboard_draws_its_curve_on_slurm_over_ssh(system, hpc, tmp_path):
    client, board = system.client, "board=tensorboard --logdir runs --port $PORT --reload_interval 1 --load_fast false"
    options = ["--cluster", hpc, "--setup", f"PATH={APPS_BIN}:$PATH; export HOME={tmp_path}", "--app", board]
    link = system.jcs("notebook", "--no-install", "--name", "lab", *options, timeout=180).stdout.strip()
    attempt, asked = client.job("lab")["attempts"][0], []

    with running_chromium() as chromium:
        (lab := chromium.new_page()).on("request", lambda request: asked.append(request.url))
        lab.goto(link)
        lab.locator(".jp-LauncherCard[data-category=Notebook]").first.click()
        expect(lab.get_by_text("| Idle")).to_be_visible()
        lab.locator(".jp-Cell .cm-content").fill(WRITE_CURVE)
        lab.keyboard.press("Shift+Enter")
        expect(lab.locator(".jp-OutputArea").first).to_contain_text(f"ran in Slurm job {attempt['external_id']}")

        (page := chromium.new_page()).goto(system.jcs("open", "lab", "board").stdout.strip())
        tags = "fetch('/data/plugin/scalars/tags').then(answer => answer.text())"
        eventually(lambda: page.title() == "TensorBoard" and "loss" in page.evaluate(tags))
        page.goto(client.job("lab")["apps"][0]["url"] + "?fresh#scalars")
        curve = page.locator("tf-scalar-card .line-plot path.line").last
        expect(curve).to_have_attribute("d", re.compile(r"M[^L]+(L[^L]+){19}$"))

        # The cluster's other users reach the port, but have no token.
        port = client.exec("lab", 'cat "$JCS_APPS/notebook.port"').stdout.decode().strip()
        direct = f"import http.client as h; c = h.HTTPConnection('127.0.0.1', {port}); c.request('GET', '/api/kernels')"
        assert client.exec("lab", ["python", "-c", f"{direct}; print(c.getresponse().status)"]).stdout == b"403\n"
        lab.get_by_role("menuitem", name="File").click()
        lab.locator(".lm-Menu").get_by_text("Shut Down", exact=True).click()
        lab.get_by_role("button", name="Shut Down", exact=True).click()
        job = system.reach("lab", "succeeded")

    client.pull(job["output"], tmp_path / "out")
    assert {each.name for each in (tmp_path / "out").iterdir()} >= {"Untitled.ipynb", "runs"}
    assert {urlsplit(url).netloc for url in asked if url.startswith("http")} == {urlsplit(link).netloc}


def test_redirects_and_websockets_pass_through_the_example_nginx(serve, system, tmp_path):
    served, port = serve(), free_port()
    common, _, models = re.split(r"(?m)^(?=server )", (ROOT / "deploy/nginx.conf").read_text())
    models = re.sub(r"ssl_cert.*", "", models).replace("443 ssl", f"127.0.0.1:{port}")
    site = common + models.replace(":8701", f":{system.port + 1}")
    (tmp_path / "nginx.conf").write_text(f"daemon off; pid nginx.pid; events {{}} http {{ access_log off; {site} }}")
    served.url = served.url.replace(system.gateway, f"http://127.0.0.1:{port}")

    with running(tmp_path, "nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"):
        eventually((tmp_path / "nginx.pid").exists)
        check_redirects_and_websockets(served)
    end(served)


def tunnels_of(system, cluster):
    return list(system.home.rglob(f"{system.client.cluster(cluster)['id']}-*/*tunnels.sock"))


def check_redirects_and_websockets(served):
    prefix = urlsplit(served.url).path
    for to in ("/docs/", "http://{host}/docs/", f"{prefix}docs/"):
        answer = served.call("docs", params={"status": 307, "to": to}, allow_redirects=False)
        assert answer.headers["Location"] == f"{prefix}docs/", to
    with served.websocket() as connection:
        assert "authorization" not in json.loads(connection.recv(60))["headers"]
        connection.send(message := os.urandom(3 << 20))
        assert connection.recv(60) == message
    assert served.call("mirror", "POST", data=message).content == message
    # Kubernetes' proxy cuts off about one such answer in sixty, unless the request has `Expect`.
    assert all(served.call("mirror", "POST", data=message[:100_000]).content == message[:100_000] for _ in range(200))


def check_a_kill_under_load(served):
    """Only what the killed instance held may fail: here, one request."""
    served.ready(2, timeout=120)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(served.call, "held", "POST")
        (doomed,) = eventually(lambda: served.steering.noted("held"))
        served.steering.set(f"die.{doomed}")
        assert call.result().status_code == 502
    with SteadyLoad(served) as load:
        load.await_more()
        eventually(lambda: doomed not in [each["job"] for each in served.show()["running"]], explain=served.show)
        served.ready(2, timeout=120)
    assert load.failures == []


@pytest.mark.parametrize("volume", [{}, {"volume": None}], ids=["volume", "no volume"])
def test_a_service_answers_from_real_pods(serve, add, new_kubernetes_cluster, steering, volume):
    cloud = add(**new_kubernetes_cluster(default_image=PYTHON, **volume))
    served = serve(python="python3", clusters=cloud, instances=2, resources={"cpu": "100m", "gpu": 1}, health=None)

    seen = served.call("a%20b?x=1", "POST", data=b"abc").json()

    assert (seen["jcs_cluster"], seen["path"], seen["size"]) == (cloud, "/a%20b?x=1", 3)
    assert not {"authorization", "expect"} & set(seen["headers"])
    assert served.call("x?status=503").json()["path"] == "/x?status=503"
    check_redirects_and_websockets(served)
    visitor = Visitor(served.client.service_link(served.name))
    script = re.search('src="(.*?)"', visitor.get("/page").text)[1]  # The proxy has rewritten it.
    seen = visitor.get(script, headers={"Authorization": "Bearer own"}).json()
    assert (seen["path"], seen["headers"].get("authorization")) == ("/static/app.js?v=1", None)
    assert served.ready(2, timeout=120)[0]["accelerator"].endswith(":1")
    if not volume:
        check_a_kill_under_load(served)
        lines = served.call("stream", stream=True).iter_lines()
        assert next(lines) == b"first"
        steering.set("go")
        assert list(lines) == [b"last"]
    end(served)


def test_a_role_without_the_pod_proxy_is_named(serve, add, new_kubernetes_cluster):
    role = "\n".join(line for line in documented("Role").splitlines() if "pods/proxy" not in line)
    served = serve(python="python3", clusters=add(**new_kubernetes_cluster(role, default_image=PYTHON, volume=None)))

    eventually(lambda: "may not use pods/proxy" in str(served.show()["running"]), explain=served.show)
    end(served)


@pytest.mark.parametrize("is_direct", [False, True], ids=["tunnel", "direct"])
def test_a_killed_instance_on_an_ssh_host_fails_only_what_it_held(serve, system, add, start, is_direct):
    far = add("ssh", ssh=start(Sshd()).definition, direct_instances=is_direct)
    served = serve(clusters=far, instances=2, health=None)

    check_a_kill_under_load(served)

    assert bool(tunnels_of(system, far)) != is_direct
    check_redirects_and_websockets(served)
    assert served.call("drop", "POST", data=bytes(900_000)).status_code == 502
    assert len(served.steering.noted("dropped")) == 1
    (gateway,) = system.children("gateway")
    before = gateway.num_fds()
    for _ in range(50):
        served.call("drop")
    eventually(lambda: gateway.num_fds() < before + 10)
    end(served)


def test_a_host_that_forbids_tunnels_is_named(serve, add, start):
    served = serve(clusters=add("ssh", ssh=start(Sshd(extra_config="AllowTcpForwarding no")).definition))

    eventually(lambda: "AllowTcpForwarding" in str(served.show()["running"]), explain=served.show)
    end(served)


def test_a_lost_clusters_instance_is_replaced_elsewhere_and_stopped_on_its_return(serve, system, add, start):
    host = start(Sshd())
    far = add("ssh", ssh=host.definition)
    system.client.apply({"kind": "Queue", "name": "one", "quota": {"cpu": "100m"}})
    near = add("local", status="draining")
    served = serve(queue="one", clusters=[far, near])
    served.ready()
    server = psutil.Process(served.call().json()["pid"])
    system.client.update_cluster(near, status="online")

    host.stop()

    assert eventually(lambda: (answer := served.call()).ok and answer).json()["jcs_cluster"] == near
    assert server.is_running()
    host.start()
    eventually(lambda: not server.is_running())
    end(served)


@pytest.mark.parametrize("workdir", [{}, {"workdir": None}], ids=["workdir", "no workdir"])
def test_a_service_answers_from_ray(serve, add, ray, workdir):
    name = add("ray", options=options_of(ray), **workdir)
    served = serve(python="python3", clusters=name)
    job = {"id": served.show()["running"][0]["job"]}

    ray.publish(eventually(lambda: port_in(served.client.logs(job).encode()), timeout=120))

    assert served.call().json()["jcs_cluster"] == name
    end(served)
