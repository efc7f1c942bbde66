"""Steady load through changes and faults."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
import pytest
import requests

from tests.support.services import SteadyLoad
from tests.support.system import System, free_port
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    with System(tmp_path_factory.mktemp("loaded"), JCS_GATEWAY_TIMEOUT="6s", JCS_REPLACE_AFTER="3s") as running:
        yield running


@contextmanager
def second_gateway(served):
    """Yields the service's address there, and the process."""
    port, system = free_port(), served.system
    process = subprocess.Popen([sys.executable, "-m", "jcs_project", "gateway", f"--port={port}"], env=system.env)

    def answers():
        with suppress(requests.ConnectionError):
            return system.http.get(f"http://127.0.0.1:{port}/healthz").ok

    try:
        eventually(answers)
        yield served.url.replace(system.gateway, f"http://127.0.0.1:{port}"), process
    finally:
        process.terminate()
        process.wait()


def test_no_request_fails_through_scaling_updates_and_a_rollback(serve):
    served = serve(max_waiting=0)
    served.ready()

    with second_gateway(served) as (other, _), SteadyLoad(served, 6, [served.url, other]) as load:
        served.client.scale_service(served.name, 3)
        served.ready(3)
        served.client.scale_service(served.name, 2)
        served.ready(2)

        served.apply(version="2", instances=2)
        eventually(lambda: served.show()["state"] == "ready")
        second = served.ready(2)
        assert served.call().json()["version"] == "2"

        served.apply(version="sick", instances=2, start_timeout="2s")
        (error,) = eventually(lambda: served.show()["errors"])
        assert (served.show()["state"], "/health answers 503" in error["message"]) == ("updating", True)
        served.client.roll_back_service(served.name)
        assert served.ready(2) == second

        served.client.restart_service(served.name, second[0]["id"])
        eventually(lambda: second[0]["job"] not in [each["job"] for each in served.show()["running"]])
        served.ready(2)
        load.await_more()

    assert load.failures == []
    assert {version for _, version in load.answers} == {"1", "2"}


def test_load_brings_instances_and_its_end_takes_them_away(serve):
    served = serve(instances={"min": 1, "max": 3, "target": 2, "idle": "2s"})

    with SteadyLoad(served, 1) as light:
        with SteadyLoad(served, 12) as heavy:
            served.ready(3)
        served.ready(1)

    assert light.failures == heavy.failures == []
    assert len(heavy.answers) == 3


def test_only_the_requests_that_a_killed_instance_held_fail(serve, steering):
    served = serve(instances=2)
    served.ready(2)
    pids = {seen["job"]: seen["pid"] for seen in (served.call().json() for _ in range(2))}

    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(served.call, "held", "POST") for _ in range(6)]
        eventually(lambda: len(steering.noted("held")) == 6)
        victim = psutil.Process(pids[doomed := steering.noted("held")[0]])
        victim.kill()
        victim.wait(60)
        with SteadyLoad(served) as load:  # It now looks the least busy, and JCS has yet to hear of its end.
            load.await_more()
            steering.set("go")
            eventually(lambda: doomed not in [each["job"] for each in served.show()["running"]])
            served.ready(2)

    assert sorted(call.result().status_code for call in calls) == [200] * 3 + [502] * 3
    assert (steering.noted("held").count(doomed), load.failures) == (3, [])


def test_an_instance_that_hangs_is_replaced(serve):
    served = serve()
    (first,) = served.ready()

    psutil.Process(served.call().json()["pid"]).suspend()

    eventually(
        lambda: [each for each in served.show()["running"] if each["id"] > first["id"] and each["state"] == "ready"]
    )
    assert served.call().json()["job"] != first["job"]
    assert "no answer within" in served.client.instances(served.name)[1]["message"]


def test_an_instance_is_replaced_before_its_time_limit(serve):
    served = serve(time_limit="30s", grace="1s")
    (first,) = served.ready()

    with SteadyLoad(served, 2) as load:
        job = served.system.reach({"id": first["job"]}, "cancelled", "failed")
        load.await_more()

    assert (job["state"], load.failures, served.show()["errors"]) == ("cancelled", [], [])


def test_an_old_instance_outlives_a_request_on_any_gateway_but_not_a_dead_gateway(serve, steering):
    served = serve()
    (old,) = served.ready()

    with second_gateway(served) as (other, process), ThreadPoolExecutor() as pool:
        call = pool.submit(served.call, f"{other}held")
        eventually(lambda: steering.noted("held"))
        served.apply(version="2")
        eventually(lambda: served.states() == ["draining", "ready"])
        eventually(lambda: {served.call().json()["version"] for _ in range(3)} == {"2"})
        # Another whole rollout passes it by.
        served.apply(version="3")
        eventually(lambda: served.call().json()["version"] == "3" and served.states() == ["draining", "ready"])
        assert served.client.job(old["job"])["state"] == "running"
        steering.set("go")
        assert call.result().json()["job"] == old["job"]
        served.ready()

        process.kill()
        served.apply(version="4")
        eventually(lambda: served.call().json()["version"] == "4")
        served.ready()


@pytest.mark.parametrize("server", ["database", "broker"])
def test_the_gateway_serves_while_a_server_is_down(serve, system, server):
    served = serve(instances={"min": 0, "max": 1, "idle": "3s"})
    job = served.call().json()["job"]
    (process,) = system.children(server)
    frozen = [process, *process.children()]

    with SteadyLoad(served, 2) as load:
        try:
            for each in frozen:
                each.suspend()
            load.await_more(300)
            assert system.http.get(served.url, headers={"Authorization": "Bearer wrong"}).status_code == 401
        finally:
            for each in frozen:
                each.resume()
        system.kill(server)
        load.await_more()
        eventually(system.is_ready)
        load.await_more(100)

    assert (load.failures, list(load.answers)) == ([], [(job, "1")])
