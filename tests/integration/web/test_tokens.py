import base64
import hashlib
from datetime import datetime, timedelta

from django.contrib.auth.models import User
from django.db.models.functions import Now

from accounts.models import Token
from tests.integration.harness import Api
from tests.integration.web.helpers import check_refusals, names, project_with, refusal


def password(credentials):
    return {"Authorization": "Basic " + base64.b64encode(credentials.encode()).decode()}


def test_a_token_is_shown_once_and_stored_only_as_a_hash(api):
    created = api.post("tokens/", {"name": "laptop"}, status=201)
    secret = created.pop("token")

    assert Token.objects.get(name="laptop").digest == hashlib.sha256(secret.encode()).hexdigest()
    assert secret not in str(list(Token.objects.values()))
    assert api.get("tokens/")["results"][0] == created
    assert api.get(f"tokens/{created['id']}/") == created
    assert Api(secret).get("info/")["user"] == "admin"


def test_a_token_stops_working_once_revoked_or_its_user_is_inactive(api):
    created, ada = api.post("tokens/", {"name": "laptop"}, status=201), Api.of("ada")

    api.call("DELETE", f"tokens/{created['id']}/", status=204)
    User.objects.filter(username="ada").update(is_active=False)

    for caller in (Api(created["token"]), ada):
        assert refusal(caller, "GET", "tasks/", status=401)[0] == "authentication_failed"
    assert [token["name"] for token in api.get("tokens/")["results"] if token["revoked_at"]] == ["laptop"]


def test_a_password_gets_a_token_and_nothing_else(api):
    User.objects.create_user("ada", password="pä:ss")

    created = api.post("tokens/", {"name": "login"}, status=201, headers=password("ada:pä:ss"))

    assert Api(created["token"]).get("info/")["user"] == "ada"
    assert refusal(api, "GET", "tasks/", status=401, headers=password("ada:pä:ss"))[0] == "not_authenticated"
    for wrong in ("ada:pass", "bob:pä:ss", "ada", "a\0da:pä:ss"):
        found = refusal(api, "POST", "tokens/", {"name": "login"}, 401, headers=password(wrong))
        assert found[0] == "authentication_failed"


def test_a_token_expires_and_cannot_make_one_that_outlives_it(api):
    created = api.post("tokens/", {"name": "short", "expires_in": "2h"}, status=201)
    short, lasts = Api(created["token"]), [datetime.fromisoformat(created[key]) for key in ("created_at", "expires_at")]
    assert round((lasts[1] - lasts[0]) / timedelta(minutes=1)) == 120

    assert short.post("tokens/", {"name": "child"}, status=201)["expires_at"] == created["expires_at"]
    cases = [
        ({"name": "x", "expires_in": "3h"}, "invalid", "expires_in", "cannot expire after"),
        ({"name": "x", "expires_at": "2020-01-01"}, "invalid", "expires_at", "in the past"),
        ({"name": "x", "expires_at": "soon"}, "invalid", "expires_at", "not a time"),
        ({"name": "x", "expires_in": "30"}, "invalid", "expires_in", "no unit"),
    ]
    check_refusals(short, "tokens/", cases)
    Token.objects.filter(name="short").update(expires_at=Now())
    assert "has expired" in refusal(short, "GET", "info/", status=401)[2]


def test_a_tokens_use_is_noted_at_most_once_a_minute(api):
    created = api.post("tokens/", {"name": "laptop"}, status=201)

    def used_at():
        return Api(created["token"]).get(f"tokens/{created['id']}/")["last_used_at"]

    first = used_at()
    assert (created["last_used_at"], bool(first), used_at()) == (None, True, first)
    Token.objects.update(last_used_at=Now() - timedelta(minutes=2))
    assert used_at() > first


def test_the_user_that_a_portal_acts_for_is_recorded_and_charged(api, scheduler):
    project_with(api, "vision", zoë="member")
    api.post("users/", {"name": "portal"}, status=201)
    token = api.post("tokens/", {"name": "site", "user": "portal", "portal": True}, status=201)["token"]
    api.apply({"kind": "Queue", "name": "default", "user_quota": {"cpu": 1}})

    for spelling in ("zo%C3%AB", "zoë".encode().decode("latin-1")):
        assert Api(token, act_as=spelling).get("info/")["user"] == "zoë"
    job = scheduler.finish(Api(token, act_as="zo%C3%AB").start("true"))

    assert api.get(f"tasks/{job['task']}/")["user"] == "zoë"
    assert api.get(f"jobs/{job['id']}/events/")["results"][0]["actor"] == "zoë"
    assert [row["user"] for row in api.get("usage/")["results"]] == ["zoë"]
    assert Api(token).get("tasks/")["results"] == []


def test_a_portals_default_project_counts_only_for_those_in_it(api):
    project_with(api, "vision", ada="member", bob="member")
    project_with(api, "default", ada="member")
    project_with(api, "speech", ada="member")
    token = api.post("tokens/", {"name": "site", "portal": True, "project": "speech"}, status=201)["token"]

    assert [Api(token, act_as=user).get("info/")["project"] for user in ("ada", "bob")] == ["speech", "vision"]


def test_acting_for_another_user_is_refused_unless_it_is_allowed(api):
    User.objects.create_user("ada", password="secret")
    User.objects.create_user("gone", is_active=False)
    portal = api.post("tokens/", {"name": "site", "user": "ada", "portal": True}, status=201)["token"]

    for credentials in ({}, password("ada:secret")):
        found = refusal(api, "GET", "tokens/", status=403, headers=credentials | {"JCS-Act-As": "ada"})
        assert "Only a portal's token" in found[2]
    for user in ("nobody", "gone", "", "%00"):
        assert refusal(Api(portal, act_as=user), "GET", "info/", status=403)[0] == "unknown_user"
    assert "admin is an operator" in refusal(Api(portal, act_as="admin"), "GET", "info/", status=403)[2]
    for fields in ({"portal": True}, {"user": "admin"}):
        assert "Only operators" in refusal(Api(portal), "POST", "tokens/", {"name": "x", **fields}, 403)[2]


def test_users_see_and_revoke_only_their_own_tokens(api):
    ada = Api.of("ada")
    theirs = api.post("tokens/", {"name": "theirs"}, status=201)

    assert [token["user"] for token in ada.get("tokens/")["results"]] == ["ada"]
    assert {token["user"] for token in api.get("tokens/")["results"]} == {"ada", "admin"}
    for method in ("GET", "DELETE"):
        assert refusal(ada, method, f"tokens/{theirs['id']}/", status=404)[0] == "not_found"


def test_the_project_is_the_one_asked_for_else_the_tokens_else_the_only_one(api):
    (ada,) = project_with(api, "vision", ada="member")
    assert ada.submit(command="true", name="only")["project"] == "vision"
    cases = [({"name": "x", "project": "default"}, "unknown_project", "project", "vision")]
    check_refusals(ada, "tokens/", cases)

    project_with(api, "speech", ada="member")
    in_speech = Api(ada.post("tokens/", {"name": "x", "project": "speech"}, status=201)["token"])
    in_speech.submit(command="true", name="token")
    in_speech.submit(command="true", name="field", project="vision")
    in_speech.post("tasks/?project=vision", {"command": "true", "name": "query"}, status=201)

    assert names(ada.get("tasks/?project=speech")) == ["token"]
    assert names(ada.get("tasks/?project=vision")) == ["query", "field", "only"]


def test_a_user_with_no_default_project_is_told_what_to_do(api):
    ada, task = Api.of("ada"), {"command": "true"}
    check_refusals(ada, "tasks/", [(task, "unknown_project", "project", "ada is not a member of any project")])

    project_with(api, "vision", ada="member")
    project_with(api, "speech", ada="member")

    check_refusals(ada, "tasks/", [(task, "unknown_project", "project", "Name a project: speech, vision.")])
