from datetime import timedelta

from django.contrib.auth.models import User
from django.db.models import F
from django_celery_beat.models import PeriodicTask

from events.models import AuditEntry
from jcs_project.schedule import add_missing_entries
from jobs.steps import tidy
from tests.integration.harness import Api, ServiceScheduler, cluster, save_any
from tests.integration.web.helpers import project_with, refusal
from tests.integration.web.routes import Vision, routes_of

# They change nothing that outlasts them.
UNRECORDED = {
    "POST clusters/{name}/check/",
    "POST uploads/",
    "DELETE uploads/{id}/",
    "POST uploads/{id}/blobs/{digest}/",
    "PUT uploads/{id}/blobs/{digest}/",
    "POST /pcm/v1/schedule/queryResources",
}
PATCHES = {
    "clusters": {"region": "south"},
    "flavours": {"resources": {"cpu": 3}},
    "images": {"reference": "third"},
    "projects": {"description": "Again", "members": {"owen": "admin"}},
    "queues": {"weight": 3},
    "me": {"email": "admin@example.org"},
    "schedules": {"cron": "@weekly"},
    "services": {"command": "z"},
    "stores": {"default_for": ["default"]},
    "users": {"email": "other@example.org"},
    "webhooks": {"events": ["task.*"]},
}


def trail(api, query=""):
    return [(each["user"], each["action"], each["name"]) for each in api.get(f"audit/?{query}")["results"]][::-1]


def test_every_route_that_changes_something_leaves_an_entry(api, scheduler, steering, puppet, tmp_path):
    vision = Vision(api, tmp_path)
    unbuilt = "DELETE environments/{id}/"  # A worker would drop it, since no job waits for it.
    assert vision.call(api, unbuilt).status_code == 204
    assert trail(api)[-1][1].endswith(".delete")
    failed = scheduler.run('touch "$JCS_OUTPUT/a" "$JCS_CHECKPOINT/a"; false', project="vision")
    running = scheduler.reach(api.start(puppet.command(), project="vision", apps={"board": "true"}), "running")
    of_running = ["POST jobs/{id}/open/", "POST jobs/{id}/sessions/"]
    vision.ids["jobs"] = running["id"]
    assert [vision.call(api, route).status_code for route in of_running] == [200, 200]
    assert [action for _, action, _ in trail(api)[-2:]] == ["job.open", "job.exec"]
    puppet.let_go()
    scheduler.finish(running)
    for variant in ("1", "2"):  # So that there is something to roll back to.
        api.apply(steering.definition("served", variant, project="vision"))
        ServiceScheduler(api).until(lambda: api.get("services/served/?project=vision")["state"] == "ready")
    started = api.post("services/", {"name": "started", "project": "vision", "command": "x"}, status=201)
    vision.ids |= {"tasks": failed["task"], "jobs": failed["id"], "services": started["running"][0]["id"]}
    left_out = {*UNRECORDED, unbuilt, *of_running}
    routes = [route for route in routes_of(api) if not route.startswith("GET") and route not in left_out]
    order = (
        "runTask",
        "fetch",
        "checkpoint",
        "jobs/{id}/retry",
        "move",
        "retry",
        "members",
        "instances",
        "POST",
        "PUT",
        "PATCH",
    )
    deletions = sorted((r for r in routes if r.startswith("DELETE")), key=lambda route: -route.count("/"))
    changes = sorted(set(routes) - set(deletions), key=lambda r: (next(i for i, w in enumerate(order) if w in r), r))
    vision.bodies["PUT stores/{name}/"] = {"url": api.get("stores/default/")["url"], "default_for": "vision"}

    for route in [*changes, *deletions]:
        noun, before = route.split()[1].partition("/")[0], AuditEntry.objects.count()
        name = "served" if route.endswith("rollback/") else "started" if "instances" in route else None
        if route.startswith("PATCH"):  # PUT has made this very change.
            vision.bodies[route] = PATCHES[noun]
        if route == f"DELETE {noun}/{{name}}/" and noun in ("clusters", "projects", "queues", "stores"):
            name = "new"
        if route == "POST tasks/{id}/retry/":  # Its job has just been retried alone.
            api.post(f"jobs/{failed['id']}/cancel/")
        if route.endswith("checkpoint/package/"):
            save_any(cluster())
        if route.endswith("evict/"):
            name = api.post("clusters/", {"name": "drained", "driver": "local", "status": "draining"}, status=201)[
                "name"
            ]
            before += 1
        answer = vision.call(api, route, name)
        assert answer.status_code < 300, (route, answer.content)
        assert AuditEntry.objects.count() > before, route


def test_an_entry_says_who_changed_which_fields_and_through_what(api):
    project_with(api, "vision", ada="admin", mia="member")
    portal = api.post("tokens/", {"name": "portal", "portal": True}, status=201)

    Api(portal["token"], act_as="ada").call("PUT", "projects/vision/members/mia/", {"role": "viewer"})

    entry = api.get("audit/")["results"][0]
    members = {"from": {"ada": "admin", "mia": "member"}, "to": {"ada": "admin", "mia": "viewer"}}
    assert entry | {"id": 0, "timestamp": "", "subject": ""} == {
        "id": 0,
        "timestamp": "",
        "subject": "",
        "user": "ada",
        "portal": "admin",
        "token": portal["id"],
        "channel": "api",
        "address": "127.0.0.1",
        "action": "project.update",
        "name": "vision",
        "project": "vision",
        "details": {"members": members},
    }


def test_what_was_refused_unchanged_or_done_by_jcs_itself_leaves_none(api, scheduler):
    queue = {"kind": "Queue", "name": "research"}
    api.apply(queue)
    api.apply(queue)
    api.post("apply/", [queue | {"weight": 2}, {"kind": "Queue", "name": "other", "clusters": ["nowhere"]}], status=400)
    scheduler.run('touch "$JCS_OUTPUT/a"', name="job")
    api.apply({"kind": "Service", "name": "chat", "command": "x"})

    actions = ["queue.create", "task.submit", "service.create"]
    assert [action for _, action, _ in trail(api)] == ["cluster.update", *actions]


def test_changes_in_the_admin_are_there_too(api, browser):
    add_missing_entries()
    task, tick = api.submit(command="true", name="job"), PeriodicTask.objects.get(name="Tidy")
    password = dict.fromkeys(["password1", "password2"], "a long password")

    browser.post("/admin/jobs/queue/add/", {"definition": "name: research"})
    browser.post("/admin/jobs/task/", {"action": "cancel", "_selected_action": task["id"], "confirmed": 1})
    browser.post("/admin/auth/user/add/", {"username": "ada", "usable_password": "true", **password})
    ada = f"/admin/auth/user/{User.objects.get(username='ada').pk}/"
    browser.post(f"{ada}password/", {"usable_password": "true", **password})
    browser.post(f"{ada}delete/", {"post": "yes"})
    browser.post(f"/admin/django_celery_beat/periodictask/{tick.pk}/change/", {"every": "1h"})

    entries = [each for each in api.get("audit/")["results"] if each["channel"] == "admin"][::-1]
    actions = ["queue.create", "task.cancel", "user.create", "user.update", "user.delete", "periodictask.update"]
    assert [(each["user"], each["action"]) for each in entries] == [("admin", action) for action in actions]
    assert "a long password" not in str(entries)


def test_a_projects_admins_see_its_trail_and_no_other(api):
    ada, mia = project_with(api, "vision", ada="admin", mia="member")
    mia.post("secrets/", {"name": "KEY", "value": "hush-hush"}, status=201)
    api.post("secrets/", {"name": "OTHER", "value": "hush-hush"}, status=201)

    assert trail(ada) == [("admin", "project.create", "vision"), ("mia", "secret.create", "KEY")]
    assert trail(ada, "user=mia") == trail(api, "action=secret.create&project=vision") == trail(ada)[1:]
    assert trail(mia) == []
    assert "hush" not in str(api.get("audit/"))
    assert refusal(ada, "GET", "audit/?usr=mia")[2].endswith("Did you mean 'user'?")


def test_the_trail_outlives_its_subjects_until_a_retention_is_set(api, settings):
    api.apply({"kind": "Project", "name": "vision"})
    api.call("DELETE", "projects/vision/", status=204)
    AuditEntry.objects.update(timestamp=F("timestamp") - timedelta(days=1000))

    tidy.tidy()
    assert [each["project"] for each in api.get("audit/")["results"]] == ["vision", "vision"]
    api.apply({"kind": "Queue", "name": "recent"})
    settings.JCS_KEEP_AUDIT_SECONDS = 86400
    tidy.tidy()
    assert trail(api) == [("admin", "queue.create", "recent")]
