"""Roles, and isolation between projects, on every route of the schema."""

import hashlib
import json

import pytest

from tests.integration.harness import Api
from tests.integration.web.helpers import add_catalogue, names, nothing_changes, project_with, push, refusal

# What a viewer of the project gets, and what a member of another project gets.
IN_A_PROJECT = {
    "GET tasks/": (200, 400),
    "POST tasks/": (403, 400),
    "GET tasks/{id}/": (200, 404),
    "POST tasks/{id}/cancel/": (403, 404),
    "POST tasks/{id}/release/": (403, 404),
    "POST tasks/{id}/retry/": (403, 404),
    "GET jobs/": (200, 400),
    "GET jobs/{id}/": (200, 404),
    "POST jobs/{id}/cancel/": (403, 404),
    "POST jobs/{id}/fetch/": (403, 404),
    "GET jobs/{id}/events/": (200, 404),
    "GET jobs/{id}/explain/": (200, 404),
    "GET jobs/{id}/logs/": (200, 404),
    "GET packages/": (200, 400),
    "GET packages/{name}/": (200, 400),
    "GET packages/{name}/versions/": (200, 400),
    "POST packages/{name}/versions/": (403, 400),
    "GET packages/{name}/versions/{number}/": (200, 400),
    "GET packages/{name}/versions/{number}/archive/": (200, 400),
    "DELETE packages/{name}/": (403, 400),
    "POST packages/{name}/register/": (403, 400),
    "DELETE packages/{name}/versions/{number}/": (403, 400),
    "GET packages/{name}/versions/{number}/layout/": (200, 400),
    "GET packages/{name}/versions/{number}/blobs/{digest}/": (200, 400),
    "PUT packages/{name}/versions/{number}/copies/{cluster}/": (403, 400),
    "DELETE packages/{name}/versions/{number}/copies/{cluster}/": (403, 400),
    "POST uploads/": (403, 400),
    "DELETE uploads/{id}/": (403, 400),
    "GET uploads/{id}/base/": (403, 400),
    "POST uploads/{id}/blobs/{digest}/": (403, 400),
    "PUT uploads/{id}/blobs/{digest}/": (403, 400),
    "GET services/": (200, 400),
    "POST services/": (403, 400),
    "GET services/{name}/": (200, 400),
    **{f"{method} services/{{name}}/": (403, 400) for method in ("PUT", "PATCH", "DELETE")},
    **{f"POST services/{{name}}/{verb}/": (403, 400) for verb in ("scale", "stop", "start", "restart", "rollback")},
    "GET services/{name}/instances/": (200, 400),
    "GET services/{name}/instances/{id}/": (200, 400),
    "DELETE services/{name}/instances/{id}/": (403, 400),
    **{f"POST services/{{name}}/instances/{{id}}/{verb}/": (403, 400) for verb in ("stop", "start", "restart")},
    "POST apply/": (403, 400),
    "GET secrets/": (200, 400),
    "POST secrets/": (403, 400),
    "GET secrets/{name}/": (200, 400),
    "PUT secrets/{name}/": (403, 400),
    "DELETE secrets/{name}/": (403, 400),
    "GET projects/{name}/": (200, 404),
}
FOR_ALL_TO_READ = ("clusters", "flavours", "images", "queues", "stores", "projects", "info")


@pytest.fixture
def routes(api):
    paths = api.get("schema/?format=json")["paths"]
    return [f"{method.upper()} {path.removeprefix('/api/v1/')}" for path in paths for method in paths[path]]


@pytest.fixture
def status_of(api):
    """Calls a route on the things of the project `vision`."""
    api.apply({"kind": "Project", "name": "vision"})
    task = api.submit(command="true", name="secret", project="vision", hold=True)
    push(api, "weights", query="project=vision")
    add_catalogue(api, "default", "vision")
    ids = {"tasks": task["id"], "jobs": task["jobs"][0]["id"], "tokens": 1}
    service = {"name": "default", "command": "x"}
    ids["services"] = api.post("services/?project=vision", service, status=201)["running"][0]["id"]
    ids["uploads"] = api.post("uploads/?project=vision", {}, status=201)["id"]
    bodies = {"POST services/": service, "POST apply/": {"kind": "Service", **service}, "POST uploads/": {}}
    bodies["POST services/{name}/scale/"] = {"instances": 2}
    others = {"number": 1, "digest": hashlib.sha256(b"x").hexdigest(), "cluster": "local"}
    named = {"packages": "weights", "projects": "vision", "clusters": "local"}

    def call(caller, route):
        method, template = route.split()
        noun = template.partition("/")[0]
        path = template.format(id=ids.get(noun), name=named.get(noun, "default"), **others)
        query = "" if "{id}" in template and noun in ("tasks", "jobs", "tokens") else "?project=vision"
        body = json.dumps(bodies.get(route, {"command": "x"}))
        return caller.http.generic(method, f"/api/v1/{path}{query}", body).status_code

    return call


def test_no_route_answers_without_a_token(routes, status_of, browser):
    nobody = Api("")
    nobody.http = browser  # Being logged in to the admin is not enough.

    assert {status_of(nobody, route) for route in routes} == {401}
    assert browser.get("/api/v1/tasks/")["WWW-Authenticate"] == "Bearer"


def test_viewers_only_read_and_outsiders_see_nothing(api, routes, status_of):
    (viewer,) = project_with(api, "vision", vera="viewer")
    (outsider,) = project_with(api, "speech", otto="admin")

    def expected(route):
        method, path = route.split()
        is_open = method == "GET" and path.startswith(FOR_ALL_TO_READ)
        return IN_A_PROJECT.get(route, (200, 200) if is_open else (403, 403))

    routes = [route for route in routes if "tokens/" not in route]
    with nothing_changes():
        found = {route: (status_of(viewer, route), status_of(outsider, route)) for route in routes}

    assert found == {route: expected(route) for route in [*routes, *IN_A_PROJECT]}


def test_another_projects_names_are_not_listed_usable_or_suggested(api, status_of):
    (outsider,) = project_with(api, "speech", otto="member")

    assert [names(outsider.get(path)) for path in ("tasks/", "jobs/", "packages/")] == [[], [], []]
    assert names(outsider.get("projects/")) == ["speech"]
    for method, path, body, status, detail in [
        ("GET", "tasks/secret/", b"", 404, "Unknown task 'secret'. There are none."),
        ("GET", "packages/weights/versions/1/archive/", b"", 404, "Unknown package 'weights'. There are none."),
        ("POST", "tasks/", {"command": "x", "inputs": {"a": "weights"}}, 400, "There are none."),
        ("POST", "tasks/", {"command": "x", "project": "visio"}, 400, "The nearest are: speech."),
    ]:
        assert refusal(outsider, method, path, body, status)[2].endswith(detail)


def test_members_and_project_admins_work_on_their_projects_tasks_until_removed(api):
    members = project_with(api, "vision", mia="member", ada="admin")

    for member in members:
        task = api.submit(command="true", project="vision")
        assert member.post(f"tasks/{task['id']}/cancel/")["state"] == "cancelled"
        assert push(member, f"data-{task['id']}")["version"] == 1
        assert refusal(member, "POST", "apply/", [{"kind": "Queue", "name": "mine"}], 403)[0] == "permission_denied"
    project_with(api, "vision", ada="admin")

    assert [len(member.get("tasks/")["results"]) for member in members] == [0, 2]
