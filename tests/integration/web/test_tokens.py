import base64
import hashlib

from django.contrib.auth.models import User

from accounts.models import Token
from tests.integration.harness import Api
from tests.integration.web.helpers import check_refusals, names, project_with, refusal


def password(credentials):
    return {"Authorization": "Basic " + base64.b64encode(credentials.encode()).decode()}


def test_a_token_is_shown_once_and_stored_only_as_a_hash(api):
    created = api.post("tokens/", {"name": "laptop"}, status=201)
    secret = created.pop("token")

    assert Api(secret).get("info/")["user"] == "admin"
    assert Token.objects.get(name="laptop").digest == hashlib.sha256(secret.encode()).hexdigest()
    assert secret not in str(list(Token.objects.values()))
    assert api.get("tokens/")["results"][0] == created
    assert api.get(f"tokens/{created['id']}/") == created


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


def test_acting_as_another_user_is_refused_not_ignored(api):
    User.objects.create_user("ada", password="secret")

    for credentials in ({}, password("ada:secret")):
        headers = credentials | {"JCS-Act-As": "bob"}
        assert refusal(api, "POST", "tokens/", {"name": "x"}, 403, headers=headers)[0] == "not_supported"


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
