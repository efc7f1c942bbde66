"""What a token's scope and its tie to a project keep it from, and revoking it with those that it made."""

import re
from importlib import import_module

import pytest
from django.contrib.auth.models import User
from django.db import connection

from accounts.models import Token
from accounts.tokens import issue_token, revoke_token
from jcs_common.errors import Forbidden
from tests.integration.harness import Api
from tests.integration.web.helpers import check_refusals, names, nothing_changes, project_with, refusal, text_of


def made(api, **fields):
    created = api.post("tokens/", {"name": "made", **fields}, status=201)
    caller = Api(created["token"])
    caller.token = created
    return caller


def every_route(api):
    paths = api.get("schema/?format=json", headers={"Accept": "application/vnd.oai.openapi+json"})["paths"]
    found = [(method.upper(), re.sub(r"\{\w+\}", "1", path)) for path, methods in paths.items() for method in methods]
    assert {("POST", "/pcm/v1/schedule/queryResources"), ("POST", "/api/v1/tokens/")} < set(found)
    return [route for route in found if "/logins/" not in route[1]]  # Those take no token.


@pytest.mark.parametrize("scope", ["read", "inference"])
def test_a_scope_is_checked_on_every_route_of_rest_and_the_portal(api, scope):
    caller = made(api, scope=scope)

    with nothing_changes():
        for method, path in every_route(api):
            answer = caller.http.generic(method, path, "{}", "application/json")
            is_refused = answer.status_code == 403 and f"scope is {scope}" in answer.text
            assert is_refused != ((scope, method) == ("read", "GET")), (method, path)


def test_metrics_take_only_an_untied_operators_token_that_may_read_and_the_console_takes_none(api):
    kinds = [{}, {"scope": "read"}, {"scope": "inference"}, {"only_project": True}]

    assert [made(api, **fields).http.get("/metrics").status_code for fields in kinds] == [200, 200, 403, 403]
    assert api.http.get("/admin/")["Location"].startswith("/admin/login/")


def test_an_operators_tied_token_is_an_admin_of_its_project_and_nothing_more(api):
    project_with(api, "vision")
    other, tied = api.submit(command="true", name="other"), made(api, project="vision", only_project=True)

    assert tied.submit(command="true", name="own")["project"] == "vision"
    assert tied.apply({"kind": "Project", "name": "vision", "description": "Mine"})[0]["outcome"] == "updated"
    assert tied.post("services/", {"name": "chat", "command": "true"}, status=201)["running"]
    assert [tied.get("info/")[key] for key in ("operator", "project")] == [False, "vision"]
    assert names(tied.get("projects/")) == ["vision"]
    assert {row["project"] for path in ("tasks/", "audit/") for row in tied.get(path)["results"]} == {"vision"}
    assert tied.get("clusters/local/")["options"] is None
    with nothing_changes():
        assert "only in the project 'vision'" in refusal(tied, "GET", "tasks/?project=default")[2]
        assert refusal(tied, "POST", "tasks/", {"command": "true", "project": "default"})[0] == "unknown_project"
        refusal(tied, "GET", f"tasks/{other['id']}/", status=404)
        refusal(tied, "POST", f"jobs/{other['jobs'][0]['id']}/cancel/", status=404)
        tied.pcm("schedule/cancelTask", {"taskId": other["id"]}, status=404)
        for method, path, body in [
            ("GET", "users/", b""),
            ("PATCH", "clusters/local/", {}),
            ("PATCH", "projects/default/", {}),
            ("POST", "apply/", {"kind": "Queue", "name": "mine"}),
            ("POST", "tokens/", {"name": "x", "portal": True}),
        ]:
            refusal(tied, method, path, body, 403)
    assert User.objects.get(username="admin").is_superuser


def test_a_tie_gives_no_more_than_the_users_role_and_ends_with_the_project(api):
    (ada,) = project_with(api, "vision", ada="viewer")
    tied = made(ada, only_project=True)
    assert "may only view" in refusal(tied, "POST", "tasks/", {"command": "true"}, 403)[2]

    api.call("DELETE", "projects/vision/members/ada/", status=204)
    assert "ada is not in it" in refusal(tied, "GET", "secrets/")[2]

    api.call("DELETE", "projects/vision/", status=204)
    refusal(tied, "GET", "info/", status=401)


def test_a_tied_token_makes_sees_and_revokes_only_tokens_with_the_same_tie(api):
    project_with(api, "vision")
    free, tied = made(api), made(api, project="vision", only_project=True)

    child = made(tied, only_project=False, scope="Inference").token

    assert [child[key] for key in ("project", "only_project", "scope")] == ["vision", True, "inference"]
    assert [row["id"] for row in tied.get("tokens/")["results"]] == [child["id"], child["made_with"]]
    refusal(tied, "DELETE", f"tokens/{free.token['id']}/", status=404)
    cases = [
        ({"name": "x", "project": "default"}, "unknown_project", "project", "only in the project"),
        ({"name": "x", "scope": "write"}, "invalid", "scope", "Valid: full, read, inference"),
    ]
    check_refusals(tied, "tokens/", cases)


def test_a_portals_tie_holds_for_those_it_acts_for(api):
    project_with(api, "vision", ada="viewer", bob="member")
    project_with(api, "speech", ada="member", eve="member")
    secret = made(api, project="vision", only_project=True, portal=True).token["token"]

    assert [names(Api(secret, act_as=user).get("projects/")) for user in ("ada", "eve")] == [["vision"], []]
    assert Api(secret, act_as="bob").submit(command="true")["user"] == "bob"
    refusal(Api(secret, act_as="ada"), "POST", "tasks/", {"command": "true"}, 403)
    refusal(Api(secret, act_as="admin"), "GET", "info/", status=403)


def revoked():
    return set(Token.objects.exclude(revoked_at=None).values_list("name", flat=True))


def test_a_cascade_reaches_all_that_descend_from_a_token_even_through_a_revoked_one(api):
    leaked, _ = made(api, name="leaked"), made(api, name="sibling")
    child = made(leaked, name="child")
    made(child, name="grandchild", user=User.objects.create_user("ada").username)

    api.call("DELETE", f"tokens/{child.token['id']}/", status=204)
    assert revoked() == {"child"}
    misspelt = api.http.delete(f"/api/v1/tokens/{leaked.token['id']}/?cascad=true")
    assert (misspelt["JCS-Ignored-Parameters"], revoked()) == ("cascad", {"leaked", "child"})
    api.call("DELETE", f"tokens/{leaked.token['id']}/?cascade=true", status=204)

    assert revoked() == {"leaked", "child", "grandchild"}
    assert len(api.get("audit/?action=token.revoke")["results"]) == 3


def test_a_token_that_is_revoked_during_its_request_makes_none(api):
    maker = Token.objects.get(pk=made(api).token["id"])
    revoke_token(maker, cascade=True)

    with pytest.raises(Forbidden, match="revoked"):
        issue_token(maker.user, "late", made_with=maker)


def test_an_upgrade_learns_each_tokens_maker_from_the_audit_trail(api):
    child = made(made(api)).token
    Token.objects.update(made_with=None)

    with connection.cursor() as cursor:
        cursor.execute(import_module("accounts.migrations.0004_token_makers").FROM_THE_AUDIT_TRAIL)

    assert Token.objects.get(pk=child["id"]).made_with_id == child["made_with"]


def test_the_console_makes_bounded_tokens_and_revokes_in_cascade(api, browser):
    fields = {"name": "app", "user": User.objects.get(username="admin").pk, "scope": "read", "only_project": "on"}
    assert "Choose its project" in text_of(browser.post("/admin/accounts/token/add/", fields))
    browser.post("/admin/accounts/token/add/", fields | {"project": api.get("projects/default/")["id"]})
    assert Token.objects.values_list("scope", "only_project").get(name="app") == ("read", True)
    child = made(made(api, name="leaked"), name="child").token
    assert "leaked" in text_of(browser.get(f"/admin/accounts/token/{child['id']}/change/"))

    action = {"action": "revoke_all", "_selected_action": child["made_with"], "confirmed": "1"}
    browser.post("/admin/accounts/token/", action)

    assert revoked() == {"leaked", "child"}
