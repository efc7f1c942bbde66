"""Roles, and isolation between projects, on every route of the schema."""

import pytest

from tests.integration.harness import Api
from tests.integration.web.helpers import names, nothing_changes, project_with, push, refusal
from tests.integration.web.routes import Vision, routes_of

_SHARED = ("clusters", "flavours", "images", "queues", "stores")
_CHANGES = ("POST {}/", "PUT {}/{{name}}/", "PATCH {}/{{name}}/", "DELETE {}/{{name}}/")
# Not even a project's admin may.
FOR_OPERATORS = [
    *(change.format(noun) for noun in _SHARED for change in _CHANGES),
    *("POST clusters/{name}/check/run/", "GET clusters/{name}/check/run/"),
    *("POST clusters/{name}/check/", "POST clusters/{name}/evict/", "POST projects/", "DELETE projects/{name}/"),
    *("GET users/", "POST users/", "GET users/{name}/", "PATCH users/{name}/"),
]
# What a viewer or a member of the project gets, and what an admin of another project gets.
FOR_ADMINS = {
    **{f"{method} projects/{{name}}/": (403, 403) for method in ("PUT", "PATCH")},
    **{f"{method} projects/{{name}}/members/{{user}}/": (403, 403) for method in ("PUT", "DELETE")},
    **{change.format("webhooks"): (403, 400) for change in (*_CHANGES, "GET {}/", "GET {}/{{name}}/")},
    **{f"POST webhooks/{{name}}/{verb}/": (403, 400) for verb in ("rotate", "redeliver", "deliveries/{id}/redeliver")},
    "GET webhooks/{name}/deliveries/": (403, 400),
    "GET webhooks/{name}/deliveries/{id}/": (403, 400),
    "GET audit/": (403, 400),
}
# The same for a viewer, on every route. One that is missing here fails the test.
RULES = {
    **dict.fromkeys(FOR_OPERATORS, (403, 403)),
    **FOR_ADMINS,
    **{f"GET {noun}/{name}": (200, 200) for noun in _SHARED for name in ("", "{name}/")},
    **dict.fromkeys(["GET info/", "GET projects/", "GET tokens/"], (200, 200)),
    "POST /pcm/v1/schedule/queryResources": (200, 400),
    "POST tokens/": (201, 201),
    "GET tokens/{id}/": (404, 404),
    "DELETE tokens/{id}/": (404, 404),
    "GET tasks/": (200, 400),
    "POST tasks/": (403, 400),
    "GET tasks/{id}/": (200, 404),
    "POST tasks/{id}/cancel/": (403, 404),
    "POST tasks/{id}/priority/": (403, 404),
    "POST tasks/{id}/release/": (403, 404),
    "POST tasks/{id}/rerun/": (403, 404),
    "POST tasks/{id}/retry/": (403, 404),
    "GET jobs/": (200, 400),
    "GET jobs/{id}/": (200, 404),
    "POST jobs/{id}/cancel/": (403, 404),
    "POST jobs/{id}/fetch/": (403, 404),
    "POST jobs/{id}/retry/": (403, 404),
    "POST jobs/{id}/move/": (403, 404),
    "POST jobs/{id}/sessions/": (403, 404),
    "POST jobs/{id}/open/": (403, 404),
    "POST services/{name}/open/": (403, 400),
    "GET jobs/{id}/checkpoint/": (200, 404),
    "POST jobs/{id}/checkpoint/": (403, 404),
    "POST jobs/{id}/checkpoint/package/": (403, 404),
    "GET jobs/{id}/events/": (200, 404),
    "GET jobs/{id}/explain/": (200, 404),
    "GET jobs/{id}/logs/": (200, 404),
    "GET jobs/{id}/metrics/": (200, 404),
    "GET jobs/{id}/usage/": (200, 404),
    "GET jobs/top/": (200, 400),
    **{f"GET environments/{rest}": (200, 400) for rest in ("", "{id}/", "{id}/logs/")},
    "DELETE environments/{id}/": (403, 400),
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
    **{f"GET schedules/{rest}": (200, 400) for rest in ("", "{name}/")},
    **{change.format("schedules"): (403, 400) for change in _CHANGES},
    **{f"POST schedules/{{name}}/{verb}/": (403, 400) for verb in ("run", "pause", "resume")},
    **dict.fromkeys(["GET me/", "PATCH me/"], (200, 200)),
    "POST apply/": (403, 400),
    "GET secrets/": (200, 400),
    "POST secrets/": (403, 400),
    "GET secrets/{name}/": (200, 400),
    "PUT secrets/{name}/": (403, 400),
    "DELETE secrets/{name}/": (403, 400),
    "GET projects/{name}/": (200, 404),
    "GET events/": (200, 400),
    "GET usage/": (200, 400),
    "POST /pcm/v1/schedule/createTask": (403, 400),
    "POST /pcm/v1/schedule/runTask": (403, 404),
    "POST /pcm/v1/schedule/cancelTask": (403, 404),
    "POST /pcm/v1/inference/createTask": (403, 400),
}


@pytest.fixture
def vision(api, tmp_path):
    return Vision(api, tmp_path)


def test_every_route_has_a_rule(api):
    assert sorted(routes_of(api)) == sorted(RULES)


def test_no_route_answers_without_a_token(api, vision, browser):
    nobody = Api("")
    nobody.http = browser  # Being logged in to the admin is not enough.

    assert {vision.call(nobody, route).status_code for route in routes_of(api)} == {401}
    assert browser.get("/api/v1/tasks/")["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize("through_a_portal", [False, True])
def test_viewers_only_read_and_outsiders_see_nothing(api, vision, through_a_portal):
    callers = [*project_with(api, "vision", vera="viewer"), *project_with(api, "speech", otto="admin")]
    expected = RULES
    if through_a_portal:  # An operator's, whose own rights must count for nothing.
        token = api.post("tokens/", {"name": "portal", "portal": True}, status=201)["token"]
        callers, expected = [Api(token, act_as=user) for user in ("vera", "otto")], RULES | {"POST tokens/": (403, 403)}

    def statuses(route):
        return tuple(vision.call(caller, route).status_code for caller in callers)

    with nothing_changes():
        found = {route: statuses(route) for route in routes_of(api) if route != "POST tokens/"}

    assert found | {"POST tokens/": statuses("POST tokens/")} == expected


def test_members_are_not_admins_and_admins_are_not_operators(api, vision):
    member, admin = project_with(api, "vision", mia="member", ada="admin")

    with nothing_changes():
        assert {vision.call(member, route).status_code for route in [*FOR_ADMINS, *FOR_OPERATORS]} == {403}
        assert {vision.call(admin, route).status_code for route in FOR_OPERATORS} == {403}
    assert {vision.call(admin, route).status_code for route in FOR_ADMINS if route.startswith("GET")} == {200}


def test_lists_that_name_no_project_hold_nothing_of_others(api, scheduler, vision):
    scheduler.run("true", project="vision")
    (outsider,) = project_with(api, "speech", otto="admin")

    for path in (route.split()[1] for route in routes_of(api) if route.startswith("GET") and "{" not in route):
        text = outsider.http.get(f"/api/v1/{path}").text
        assert not any(word in text for word in ("vision", "owen", "weights")), path
    assert api.get("usage/")["results"]


def test_another_projects_names_are_not_listed_usable_or_suggested(api, vision):
    (outsider,) = project_with(api, "speech", otto="member")

    assert [names(outsider.get(path)) for path in ("tasks/", "jobs/", "packages/")] == [[], [], []]
    assert names(outsider.get("projects/")) == ["speech"]
    for method, path, body, status, detail in [
        ("GET", "tasks/secret/", b"", 404, "Unknown task 'secret'. There are none."),
        ("GET", "packages/weights/versions/1/archive/", b"", 404, "Unknown package 'weights'. There are none."),
        ("POST", "tasks/", {"command": "x", "inputs": {"a": "weights"}}, 400, "There are none."),
        ("POST", "tasks/", {"command": "x", "project": "visio"}, 400, "There is only 'speech'."),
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
