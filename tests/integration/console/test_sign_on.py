"""Single sign-on against a real provider, and the codes of `jcs login --browser`."""

import json

import pytest
import requests
from django.contrib.auth import get_user
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from django.db.models.functions import Now
from django.test import Client

from accounts.models import Identity, LoginRequest, Token
from jcs_project import environment
from tests.integration.console.helpers import act, logged_in
from tests.integration.harness import Api
from tests.integration.web.helpers import nothing_changes, refusal, text_of
from tests.support.provider import running_provider
from tests.support.system import free_port


@pytest.fixture(scope="module")
def shared_provider():
    with running_provider() as running:
        yield running


@pytest.fixture
def provider(shared_provider, settings):
    for name, value in shared_provider.settings.items():
        setattr(settings, name, value)
    return shared_provider


@pytest.fixture
def sign_on(provider):
    """Returns the name of the user who is then logged in, and the text of the page."""

    def go(subject, browser=None, method="get", **claims):
        provider.set_account(subject, **claims)
        browser = browser or Client(SERVER_NAME="localhost")
        callback = provider.answer(getattr(browser, method)("/admin/sign-on/")["Location"], sub=subject)
        page = browser.get(callback, follow=True)
        return get_user(browser).get_username(), text_of(page)

    return go


def roles(api):
    project = api.get("projects/vision/")
    return project["members"] | project["members_by_group"]


def test_an_account_is_its_subject_and_never_joins_a_user_by_name_or_address(api, sign_on):
    api.call("PATCH", "users/admin/", {"email": "admin@example.org"})
    claims = {"preferred_username": "Admin", "email": "admin@example.org"}

    name, page = sign_on("1", **claims)

    assert (name, "The name Admin is taken, so you are Admin-2." in page) == ("Admin-2", True)
    assert sign_on("2", **claims, email_verified=True)[0] == "Admin-3"
    assert sign_on("1", preferred_username="renamed")[0] == "Admin-2"
    assert sign_on("3", preferred_username="Zoë <van> Dijk/")[0] == "Zoë-van-Dijk"
    found = [(each["email"], each["operator"]) for each in api.get("users/")["results"][1:3]]
    assert found == [("", False), ("admin@example.org", False)]


def test_a_groups_role_goes_with_the_group_and_a_role_by_hand_stays(api, sign_on):
    groups = {"lab": "member", "leads": "admin"}
    api.apply({"kind": "Project", "name": "vision", "groups": groups})
    assert "Your work in vision" in sign_on("ada", groups=["lab", "choir"])[1]
    assert refusal(api, "DELETE", "projects/vision/members/ada/", b"", 409)[2].endswith("group 'lab', not by hand.")
    api.call("PUT", "projects/vision/members/ada/", {"role": "viewer"})
    api.call("PUT", "projects/vision/", api.get("projects/vision/"))  # That gives no role by hand.

    for listed, role in [(["lab"], "member"), (["lab", "leads"], "admin"), ([], "viewer"), ("lab", "member")]:
        sign_on("ada", groups=listed)
        assert roles(api) == {"ada": role}

    api.call("DELETE", "projects/vision/members/ada/", status=204)
    assert roles(api) == {"ada": "member"}
    api.call("PATCH", "projects/vision/", {"groups": {"lab": "viewer"}})
    assert roles(api) == {"ada": "viewer"}
    sign_on("ada", groups=[])
    assert roles(api) == {}
    entry = api.get("audit/?action=project.follow_groups")["results"][0]
    assert (entry["user"], entry["details"]["role"]) == ("ada", {"from": "viewer", "to": None})


@pytest.mark.parametrize("claims", [{}, {"_claim_names": {"groups": "src1"}}, {"groups": {"href": "elsewhere"}}])
def test_a_missing_claim_or_a_pointer_is_not_taken_for_no_groups(api, sign_on, browser, claims):
    api.apply({"kind": "Project", "name": "vision", "groups": {"lab": "member"}})
    sign_on("ada", groups=["lab"])

    assert "The provider did not list your groups" in sign_on("ada", **claims)[1]

    assert roles(api) == {"ada": "member"}
    act(browser, "accounts/identity", "forget_groups", Identity.objects.get().pk)
    assert roles(api) == {}


def test_a_user_connects_their_account_or_an_operator_moves_it_and_its_roles_follow(api, sign_on, browser):
    api.apply({"kind": "Project", "name": "vision", "groups": {"lab": "member"}})
    ada, _ = logged_in("ada"), logged_in("bob")
    claims = {"preferred_username": "ada", "groups": ["lab"]}
    assert sign_on("1", logged_in("ada"), **claims)[0] == "ada-2"  # A link from another site connects nothing.

    assert "Single sign-on as ada now logs in as ada." in sign_on("1", ada, "post", **claims)[1]

    assert (sign_on("1", **claims)[0], roles(api)) == ("ada", {"ada": "member"})
    act(browser, "accounts/identity", "move", Identity.objects.get().pk, user="bob")
    assert (sign_on("1", **claims)[0], roles(api)) == ("bob", {"bob": "member"})
    act(browser, "accounts/identity", "delete", Identity.objects.get().pk)
    assert roles(api) == {}


def test_a_former_providers_groups_give_no_role_once_the_new_one_lists_them(api, sign_on):
    api.apply({"kind": "Project", "name": "vision", "groups": {"lab": "admin"}})
    sign_on("ada", groups=["lab"])
    Identity.objects.update(issuer="https://former.example.org")

    sign_on("ada", logged_in("ada"), "post", groups=[])

    assert roles(api) == {}


def test_an_inactive_user_is_kept_out(api, sign_on):
    sign_on("ada")
    api.call("PATCH", "users/ada/", {"active": False})

    answers = [sign_on("ada"), sign_on("ada", logged_in("bob"), "post")]

    assert [(name, "ada has been made inactive" in page) for name, page in answers] == [("", True), ("bob", True)]
    assert Identity.objects.get().user.username == "ada"


def test_a_callback_works_once_in_the_browser_that_began_and_leads_only_into_jcs(provider):
    browser, other = Client(SERVER_NAME="localhost"), Client(SERVER_NAME="localhost")

    def callback(place, **form):
        return provider.answer(browser.get("/admin/sign-on/", {"next": place})["Location"], **form)

    assert "You were not let in." in text_of(browser.get(callback("", action="deny"), follow=True))
    address = callback("/admin/usage/", sub="ada")
    assert "was begun in another browser" in text_of(other.get(address, follow=True))
    assert (browser.get(address)["Location"], get_user(other).is_anonymous) == ("/admin/usage/", True)
    assert "has expired" in text_of(browser.get(address, follow=True))
    assert browser.get(callback("//elsewhere.invalid/", sub="ada"))["Location"] == "/admin/"


def test_passwords_and_tokens_work_while_the_provider_is_down(api, provider, settings):
    settings.JCS_OIDC_ISSUER = f"http://127.0.0.1:{free_port()}"
    api.post("users/", {"name": "ada", "password": "first horse 123"}, status=201)
    browser = Client(SERVER_NAME="localhost")

    assert "provider does not answer. Passwords still work." in text_of(browser.get("/admin/sign-on/", follow=True))

    browser.post("/admin/login/", {"username": "ada", "password": "first horse 123"})
    assert get_user(browser).username == "ada"


@pytest.fixture
def garble(monkeypatch):
    """Replaces the provider's answers at one address by what `change` makes of them."""
    send = requests.Session.send

    def at(path, change, status=200):
        def garbled(session, request, **options):
            answer = send(session, request, **options)
            if request.path_url.endswith(path):
                answer._content, answer.status_code = json.dumps(change(answer.json())).encode(), status
            return answer

        monkeypatch.setattr(requests.Session, "send", garbled)

    return at


@pytest.mark.parametrize(
    ("path", "change"),
    [
        ("/token", lambda sent: sent | {"id_token": None, "userinfo": {"iss": "x", "sub": "unchecked"}}),
        ("/token", lambda sent: sent | {"id_token": sent["id_token"][:-8] + "A" * 8}),
        ("/token", lambda sent: sent | {"id_token": "no token"}),
        ("/token", lambda _: []),
        ("/jwks", lambda _: {"keys": []}),
        ("/userinfo", lambda sent: sent | {"sub": "another"}),
    ],
)
def test_an_answer_that_is_not_openid_connect_logs_nobody_in(sign_on, garble, path, change):
    garble(path, change)

    name, page = sign_on("ada")

    assert (name, "Single sign-on failed." in page, Identity.objects.count()) == ("", True, 0)


@pytest.mark.parametrize("metadata", [{}, []])
def test_an_issuer_that_is_no_provider_gets_a_message(provider, garble, metadata):
    garble("/openid-configuration", lambda _: metadata)

    assert "Single sign-on failed." in text_of(Client(SERVER_NAME="localhost").get("/admin/sign-on/", follow=True))


def test_user_info_that_fails_keeps_nobody_out_and_takes_no_role_away(api, sign_on, garble):
    api.apply({"kind": "Project", "name": "vision", "groups": {"lab": "member"}})
    sign_on("ada", groups=["lab"])
    garble("/userinfo", lambda _: {}, 500)

    name, page = sign_on("ada")

    assert (name, "did not list your groups" in page, roles(api)) == ("ada", True, {"ada": "member"})


def test_sign_on_is_off_without_an_issuer_and_half_its_settings_are_refused(monkeypatch):
    browser = Client(SERVER_NAME="localhost")
    assert "sign-on" not in browser.get("/admin/login/").text
    assert browser.get("/admin/sign-on/").status_code == 404
    monkeypatch.setenv("JCS_OIDC_ISSUER", "http://id.example.org")

    with pytest.raises(ImproperlyConfigured, match="JCS_OIDC_ISSUER: It must start with https://"):
        environment.setting("JCS_OIDC_ISSUER", environment.issuer, "")
    with pytest.raises(ImproperlyConfigured, match="JCS_OIDC_CLIENT_ID: It is needed"):
        environment.needed_by("JCS_OIDC_ISSUER", "JCS_OIDC_CLIENT_ID")


@pytest.fixture
def nobody():
    anonymous = Api("")
    anonymous.http = Client(SERVER_NAME="localhost")
    return anonymous


def test_a_code_gives_one_token_and_only_once_it_is_confirmed(api, nobody):
    begun, ada = nobody.post("logins/", {"name": "laptop"}, status=201), logged_in("ada")
    secret, typed = {"secret": begun["secret"]}, {"code": begun["code"].lower().replace("-", " ")}
    with nothing_changes():
        assert "from 127.0.0.1, for a token named “laptop”" in text_of(ada.post(begun["url"], typed))
        nobody.post("logins/token/", secret, status=204)

    ada.post(begun["url"], typed | {"confirm": ""})

    assert "No command line waits" in text_of(logged_in("bob").post(begun["url"], typed | {"confirm": ""}))
    nobody.post("logins/token/", {"secret": begun["code"]}, status=404)
    assert Api(nobody.post("logins/token/", secret, status=201)["token"]).get("me/")["name"] == "ada"
    nobody.post("logins/token/", secret, status=404)
    entries = [(each["user"], each["action"]) for each in api.get("audit/")["results"][:2]]
    assert entries == [("ada", "token.create"), ("ada", "loginrequest.confirm")]


def test_a_code_that_was_refused_or_has_expired_gives_no_token(nobody):
    refused, late, uncollected = (nobody.post("logins/", {"name": "laptop"}, status=201) for _ in range(3))
    ada = logged_in("ada")
    ada.post("/admin/code/", {"code": refused["code"], "refuse": ""})
    ada.post("/admin/code/", {"code": uncollected["code"], "confirm": ""})
    LoginRequest.objects.exclude(code=refused["code"]).update(expires_at=Now())

    for each in (refused, late, uncollected):
        assert "A code works once" in text_of(ada.post("/admin/code/", {"code": each["code"], "confirm": ""}))
        nobody.post("logins/token/", {"secret": each["secret"]}, status=404)
    assert not Token.objects.filter(user=User.objects.get(username="ada")).exists()


def test_guesses_at_a_code_are_limited(nobody):
    begun, guesser = nobody.post("logins/", {"name": "laptop"}, status=201), logged_in("guesser")
    for _ in range(10):
        guesser.post("/admin/code/", {"code": "AAAA-AAAA"})

    assert "Too many codes were wrong." in text_of(guesser.post("/admin/code/", {"code": begun["code"]}))
