import shlex
from functools import partial

import pytest

from tests.integration.harness import Api, ServiceScheduler
from tests.integration.web.helpers import at_once, nothing_changes, push
from tests.support.portal import candidate, item, order

CREATE = "inference/createTask"
NORTH, SOUTH = "1001", "south-1"


def everything(where):
    return {"code": [item(1, where)], "model": [item(2, where)], "image": [item(3, dict.fromkeys(where, "server:1"))]}


@pytest.mark.parametrize("by_rest", [False, True])
def test_an_instance_starts_on_each_cluster_with_code_until_the_task_is_cancelled(api, steering, tmp_path, by_rest):
    scheduler, server = ServiceScheduler(api), steering.definition()
    scheduler.add_cluster("west", external_id="w")
    push(api, "weights", b"ours")
    for side in ("north", "south"):
        (tmp_path / side).mkdir()
        (tmp_path / side / "side").write_text(side)
    data = everything({NORTH: tmp_path / "north"}) | {"model": [item("weights:1")]}
    data["code"].append(item(4, {SOUTH: tmp_path / "south"}))
    data["image"].append(item(5, {SOUTH: "other:1"}))
    script = f'echo "$(cat side "$JCS_INPUT_MODEL/file") $OWN"; exec {shlex.join(server["command"])}'
    candidates = [candidate(each, script, envs=server["env"] | {"OWN": each}) for each in (NORTH, SOUTH, "w")]

    started = api.pcm(CREATE, order(*candidates, name="chat", **data))

    running = {each["cluster"]: each for each in scheduler.settle("ready", "ready")["running"]}
    assert (started["taskName"], sorted(running)) == ("chat", ["north", "south"])
    assert "northours 1001\n" in api.log({"id": running["north"]["job"]})
    assert "southours south-1\n" in api.log({"id": running["south"]["job"]})
    assert api.get(f"tasks/{started['taskId']}/")["id"] == int(started["taskId"]) != started["taskId"]

    api.post("services/chat/restart/")  # The id outlives its own instance.
    scheduler.until(lambda: api.get(f"tasks/{started['taskId']}/")["state"] == "cancelled")
    if by_rest:
        api.post(f"tasks/{started['taskId']}/cancel/")
    else:
        api.pcm("schedule/cancelTask", {"taskID": started["taskId"]})
    assert scheduler.settle()["state"] == "stopped"


def test_a_cluster_that_lacks_something_is_named_and_nothing_starts(api):
    both, data = [candidate(NORTH), candidate(SOUTH)], everything({NORTH: "/a", SOUTH: "/a"})
    too_big = candidate(SOUTH, resources=[{"type": "GPU", "number": 1}])
    cases = [
        (
            order(*both, **data | {"model": [item(2, {NORTH: "/a"})]}),
            "south-1 (south) has code, but lacks the model 'data 2'",
        ),
        (
            order(*both, **data | {"image": []}),
            "dataDistributes.image: The cluster 1001 (north) has code, but lacks any image.",
        ),
        (order(*both, **data | {"code": [item(1)]}), "None of the listed clusters has code"),
        (
            order(both[0], too_big, **data),
            "jobResources.clusters.1.resources: No cluster could ever run this job: south",
        ),
        (
            order(candidate(NORTH, envs={"PORT": 80}), **data),
            "jobResources.clusters.0.runtime.envs.PORT: PORT is set by JCS.",
        ),
    ]
    with nothing_changes():
        for body, words in cases:
            assert words in api.pcm(CREATE, body, status=400)


def test_repeated_names_are_suffixed(api):
    api.apply({"kind": "Service", "name": "other", "model": "a-b-2", "command": "x", "instances": 0})
    body = order(candidate(NORTH), name="a/b", **everything({NORTH: "/a"}))

    started = at_once([partial(Api.of("admin").pcm, CREATE, body) for _ in range(5)])

    assert sorted(each["taskName"] for each in started) == ["a-b", "a-b-3", "a-b-4", "a-b-5", "a-b-6"]
