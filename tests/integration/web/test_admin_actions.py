import re

from django.contrib.auth.models import User

from accounts.models import Project, Token
from tests.integration.harness import Api
from tests.integration.web.helpers import nothing_changes, project_with, text_of


def act(browser, page, action, *ids):
    return text_of(browser.post(f"/admin/{page}/", {"action": action, "_selected_action": ids}, follow=True))


def test_tasks_are_released_cancelled_and_retried_in_the_operators_name(api, browser):
    job = api.start("true", hold=True)

    for action in ("release", "cancel", "retry"):
        act(browser, "jobs/task", action, job["task"])
    act(browser, "jobs/job", "cancel", job["id"])

    events = api.get(f"jobs/{job['id']}/events/")["results"]
    assert [event["data"]["state"] for event in events] == ["held", "queued", "cancelled", "queued", "cancelled"]
    assert {event["actor"] for event in events} == {"admin"}


def test_one_refusal_is_shown_and_does_not_stop_the_rest(api, browser):
    cancelled, queued = (api.submit(command="true", name=name)["id"] for name in ("stopped", "fine"))
    api.post(f"tasks/{cancelled}/cancel/")

    page = act(browser, "jobs/task", "retry", cancelled, queued)

    assert "No job of 'fine' has failed" in page
    assert "Retried: 1." in page
    assert api.get("tasks/stopped/")["state"] == "queued"


def test_checking_clusters_says_what_was_found(scheduler, browser, tmp_path):
    (tmp_path / "file").touch()
    mended = scheduler.add_cluster("mended", workdir=str(tmp_path / "file/work"))
    offline = scheduler.add_cluster("off", status="offline")
    assert "mended: It is unreachable." in act(browser, "clusters/cluster", "probe", mended.pk)

    (tmp_path / "file").unlink()
    page = act(browser, "clusters/cluster", "probe", mended.pk, offline.pk)

    assert "Healthy: 1." in page
    assert "off: It is offline, so it is not contacted." in page
    assert scheduler.api.get("clusters/mended/")["health"] == "healthy"


def test_a_token_is_created_shown_once_and_revoked(browser):
    ada = User.objects.create_user("ada")

    created = browser.post("/admin/accounts/token/add/", {"name": "portal", "user": ada.pk})

    (secret,) = re.findall(r"jcs_[\w-]{43}", text_of(created))
    assert Api(secret).get("info/")["user"] == "ada"
    # A list's search and actions would be sent to this address, which only adds.
    assert 'id="changelist' not in created.text
    assert not created.cookies.get("messages")
    token = Token.objects.get(name="portal")
    assert secret not in browser.get(f"/admin/accounts/token/{token.pk}/change/").text
    assert secret not in act(browser, "accounts/token", "revoke", token.pk)
    Api(secret).get("info/", status=401)


def test_a_token_is_checked_as_the_api_checks_it(browser):
    ada, project = User.objects.create_user("ada"), Project.objects.get()

    with nothing_changes():
        page = browser.post("/admin/accounts/token/add/", {"name": "a/b", "user": ada.pk, "project": project.pk})

    assert "A name cannot contain '/'" in text_of(page)
    assert "ada is not a member of this project." in text_of(page)


def test_a_user_is_deleted_with_tokens_and_roles_but_not_with_tasks(api, browser):
    _, busy = project_with(api, "default", idle="member", busy="member")
    busy.submit(command="true")

    for user in User.objects.exclude(username="admin"):
        browser.post(f"/admin/auth/user/{user.pk}/delete/", {"post": "yes"})

    assert sorted(User.objects.values_list("username", flat=True)) == ["admin", "busy"]
