"""Services from the API down, with real instances. The gateways are rows that the tests write."""

from datetime import timedelta

import pytest
from django.db.models import F
from django.db.models.functions import Now

from events.models import Event
from inference import reconciling
from inference.models import Gateway, Instance, Service
from jobs.models import Job
from jobs.states import FINAL
from tests.integration.harness import Api, ServiceScheduler
from tests.integration.web.helpers import at_once, check_refusals, project_with, push, refusal

IDLE = {"kind": "Service", "name": "chat", "command": "serve", "instances": {"min": 0, "max": 2}}


@pytest.fixture
def scheduler(scheduler):
    return ServiceScheduler(scheduler.api)


def report(**fields):
    now = {"routes_as_of": Now(), "reported_at": Now(), "called_at": Now(), "held": {}, "load": {}}
    if not Gateway.objects.update(**now | fields):
        Gateway.objects.create(name="test", **now | fields)


def unfinished_jobs():
    return Job.objects.exclude(state__in=FINAL).count()


def test_an_instance_is_a_job_that_takes_traffic_only_once_it_is_healthy(scheduler, api, steering):
    steering.set("loading")
    api.apply(steering.definition(model="smol"))
    (instance,) = scheduler.settle("starting")["running"]
    scheduler.until(lambda: "refused" in (api.get("services/chat/")["running"][0]["message"] or ""))

    steering.clear("loading")

    service = scheduler.settle("ready")
    assert (service["state"], service["instances"], service["url"]) == (
        "ready",
        1,
        "http://localhost:8701/services/default/chat/",
    )
    expected = {"id": instance["id"], "cluster": "local", "state": "ready", "model": "smol", "accelerator": None}
    assert service["running"][0].items() >= expected.items()
    assert api.get("queues/default/")["used"] == {"cpu": 0.1}
    steering.set(f"sick.{instance['job']}")
    assert scheduler.settle("unhealthy")["running"][0]["message"] == "/health answers 503."
    steering.clear(f"sick.{instance['job']}")
    scheduler.settle("ready")
    told = list(
        Event.objects.filter(subject=f"instance:{instance['id']}").order_by("pk").values_list("type", flat=True)
    )
    assert told == ["instance.starting", "instance.ready", "instance.unhealthy", "instance.ready"]


def test_loops_at_once_start_no_more_than_are_wanted(scheduler, api):
    api.apply(IDLE)
    report(load={Service.objects.get().pk: 100})

    at_once([reconciling.reconcile] * 5)

    assert Instance.objects.count() == Job.objects.count() == 2


def test_a_spread_service_shows_each_clusters_own_error_and_serves_from_the_rest(scheduler, api, steering):
    scheduler.add_cluster("broken", setup="exit 7")
    scheduler.add_cluster("tiny", capacity={"cpu": "50m"})
    scheduler.add_cluster("closed", status="draining")
    api.apply(steering.definition(spread=True, clusters=["local", "broken", "tiny", "closed"]))

    service = scheduler.until(
        lambda: len((s := api.get("services/chat/"))["errors"]) == 3 and s["state"] == "degraded" and s
    )

    errors = {each["cluster"]: each["message"] for each in service["errors"]}
    assert ("exit code 7" in errors["broken"], "ever run" in errors["tiny"], "draining" in errors["closed"]) == (
        True,
    ) * 3
    assert [each["cluster"] for each in service["running"] if each["state"] == "ready"] == ["local"]
    api.call("DELETE", "services/chat/", status=204)
    scheduler.until(lambda: not Service.objects.exists())
    assert unfinished_jobs() == 0


def test_a_crash_loop_backs_off_says_why_and_keeps_its_logs(scheduler, api, settings):
    api.apply(IDLE | {"command": "echo no weights; exit 3", "instances": 1})
    scheduler.until(lambda: api.get("services/chat/")["state"] == "failed")
    settings.JCS_RETRY_DELAY_SECONDS = 3600
    service = scheduler.settle()
    failed = api.get("services/chat/instances/")["results"]

    scheduler.tick()

    assert service["message"] == f"{len(failed)} instances in a row failed on local: The command exited with code 3."
    assert Instance.objects.count() == len(failed)
    assert api.log({"id": failed[0]["job"]}).endswith("no weights\n")
    assert refusal(api, "POST", f"tasks/{failed[0]['task']}/retry/", status=409)[0] == "owned"
    assert [each["state"] for each in api.post("services/chat/start/")["running"]] == ["starting"]


def test_an_instance_stops_only_once_every_live_gateway_has_let_go(scheduler, api, steering, settings):
    api.apply(steering.definition())
    (instance,) = scheduler.settle("ready")["running"]
    report()
    api.post("services/chat/stop/")

    def state_after_ticks():
        for _ in range(3):
            scheduler.tick()
        return api.job({"id": instance["job"]})["state"]

    assert state_after_ticks() == "running"  # Its report is from before the drain.
    report(held={instance["id"]: 0})
    assert state_after_ticks() == "running"
    report(held={instance["id"]: 1}, reported_at=Now() - timedelta(days=1), called_at=Now() - timedelta(days=1))
    assert state_after_ticks() == "running"  # All of JCS was down.
    report()
    assert scheduler.settle()["state"] == "stopped"
    assert unfinished_jobs() == 0


def test_the_autoscaler_never_goes_down_on_missing_counts(scheduler, api, steering):
    api.apply(steering.definition(instances={"min": 0, "max": 2}))

    def wanted_much_later():
        Service.objects.update(marks=dict.fromkeys(Service.objects.get().marks, 0))
        reconciling.reconcile()
        return api.get("services/chat/")["wanted"]

    report(load={Service.objects.get().pk: 9})
    assert wanted_much_later() == 2
    scheduler.settle("ready", "ready")
    report()
    Gateway.objects.update(reported_at=F("reported_at") - timedelta(minutes=1))
    assert wanted_much_later() == 2
    report(called_at=Now() - timedelta(minutes=1))
    assert wanted_much_later() == 2
    Gateway.objects.all().delete()
    assert wanted_much_later() == 2
    report()
    assert wanted_much_later() == 0


def test_one_instance_can_be_stopped_started_and_deleted(scheduler, api, steering):
    api.apply(steering.definition(instances=2))
    first, second = (each["id"] for each in scheduler.settle("ready", "ready")["running"])
    path = f"services/chat/instances/{first}/"

    assert api.post(f"{path}stop/")["state"] == "draining"
    scheduler.settle("ready", "stopped")
    assert unfinished_jobs() == 1
    api.post(f"{path}start/")
    assert [each["id"] for each in scheduler.settle("ready", "ready")["running"]] == [first, second]
    api.call("DELETE", path, status=204)

    assert first not in [each["id"] for each in scheduler.settle("ready", "ready")["running"]]
    assert refusal(api, "POST", f"{path}start/", status=409)[0] == "ended"


def test_a_new_version_of_the_model_rolls_over_when_applied_and_can_be_rolled_back(scheduler, api, steering):
    push(api, "weights", b"1")
    definition = steering.definition(inputs={"model": "weights"})
    api.apply(definition)
    scheduler.settle("ready")
    assert refusal(api, "POST", "services/chat/rollback/", status=409)[0] == "nothing_to_roll_back"
    push(api, "weights", b"2")
    assert api.call("PATCH", "services/chat/", {"max_waiting": 1})["revision"] == 1

    assert api.apply(definition)[0]["outcome"] == "updated"

    service = scheduler.settle("ready")
    assert (service["running"][0]["revision"], service["inputs"]) == (2, {"model": "weights:2"})
    assert api.post("services/chat/rollback/")["inputs"] == {"model": "weights:1"}
    assert scheduler.settle("ready")["running"][0]["revision"] == 1
    assert api.post("services/chat/restart/")["revision"] == 3


def test_a_service_at_zero_keeps_its_packages_until_it_is_deleted(api):
    push(api, "weights")
    api.apply(IDLE | {"inputs": {"model": "weights"}})
    assert "the service 'chat'" in refusal(api, "DELETE", "packages/weights/", status=409)[2]

    api.call("DELETE", "services/chat/", status=204)

    api.call("DELETE", "packages/weights/", status=204)
    assert api.apply(IDLE)[0]["outcome"] == "created"


def test_an_answer_can_be_sent_back_and_scaling_keeps_the_rest(api):
    api.apply(IDLE | {"instances": {"min": 0, "max": 2, "target": 3}, "env": {"A": "007"}, "resources": {"cpu": 0.5}})
    answer = api.get("services/chat/")

    assert api.call("PUT", "services/chat/", answer) == answer
    assert api.post("services/chat/scale/", {"instances": 0})["state"] == "stopped"
    scaled = api.post("services/chat/scale/", {"instances": {"min": 0, "max": 5}})
    assert (scaled["instances"], scaled["revision"]) == ({"min": 0, "max": 5, "target": 3, "idle": "5m"}, 1)


def test_a_bad_service_is_refused_with_its_place(api):
    api.apply(IDLE | {"name": "other", "model": "taken"})
    cases = [
        ({"command": None}, "required", "command", "required"),
        ({"sweep": {"a": [1]}}, "unknown_key", "sweep", "no 'sweep'"),
        ({"instance": 2}, "unknown_key", "instance", "'instances'"),
        ({"instances": "two"}, "invalid", "instances", "whole number"),
        ({"instances": -1}, "invalid", "instances", "whole number"),
        ({"instances": 1001}, "limit_exceeded", "instances", "1,000"),
        ({"instances": {"min": 3, "max": 2}}, "invalid", "instances.max", "below min"),
        ({"instances": {"idle": 5}}, "invalid", "instances.idle", "unit"),
        ({"health": "health"}, "invalid", "health", "/health"),
        ({"spread": True}, "required", "clusters", "list the clusters"),
        ({"env": {"PORT": 80}}, "invalid", "env.PORT", "set by JCS"),
        ({"inputs": {"model": {"job": "train"}}}, "invalid", "inputs.model", "is a package"),
        ({"inputs": {"model": "missing"}}, "unknown_package", "inputs.model", "Unknown package"),
        ({"resources": {"gpu": 99}}, "never_fits", "resources", "ever run"),
        ({"model": "taken"}, "in_use", "model", "'other'"),
    ]
    check_refusals(api, "apply/", [(IDLE | change, *expected) for change, *expected in cases])


def test_members_run_their_own_projects_services_and_nothing_else(api):
    member, viewer = project_with(api, "vision", ada="member", bob="viewer")
    api.apply(IDLE)

    assert member.apply(IDLE) == [{"kind": "Service", "name": "chat", "project": "vision", "outcome": "created"}]

    assert viewer.get("services/chat/")["user"] == "ada"
    member.post("apply/", [IDLE, {"kind": "Queue", "name": "mine"}], status=403)
    member.post("apply/", IDLE | {"project": "default"}, status=400)
    for method, path in [("POST", "stop/"), ("POST", "restart/"), ("PUT", ""), ("PATCH", ""), ("DELETE", "")]:
        viewer.call(method, f"services/chat/{path}", IDLE, status=403)
        Api.of("eve").call(method, f"services/chat/{path}?project=vision", IDLE, status=400)


def test_a_member_takes_over_the_service_of_one_who_has_left(api):
    ada, bob = project_with(api, "vision", ada="member", bob="member")
    ada.apply(IDLE)
    project_with(api, "vision", bob="member")
    report(load={Service.objects.get().pk: 1})
    reconciling.reconcile()
    assert "ada, who has left the project" in bob.get("services/chat/")["errors"][0]["message"]

    service = bob.post("services/chat/start/")

    assert (service["user"], service["errors"], len(service["running"])) == ("bob", [], 1)


def test_a_number_that_becomes_a_range_is_kept_for_the_idle_time(api):
    api.apply(IDLE | {"instances": 2})
    report()

    assert api.post("services/chat/scale/", {"instances": {"min": 0, "max": 2}})["wanted"] == 2


def test_an_instance_that_cannot_be_started_again_gives_its_place_back(scheduler, api):
    api.apply(IDLE | {"instances": 1})
    path = f"services/chat/instances/{Instance.objects.get().pk}/"
    api.post(f"{path}stop/")
    scheduler.settle("stopped")
    api.apply({"kind": "Queue", "name": "default", "status": "closed"})

    assert api.post(f"{path}start/")["state"] == "ended"
    assert "closed" in api.get("services/chat/")["errors"][0]["message"]
