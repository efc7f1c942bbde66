"""No click does more than it says."""

import sys
from functools import partial
from importlib import import_module

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.db.models.functions import Now

from accounts.models import Project, Secret, Token
from clusters.models import Cluster
from console import once
from console.admin.queues import QueueAdmin
from console.links import page_of
from inference.models import Revision, Service
from jcs_common.runtime.broker import broker
from jobs.models import Queue
from tests.integration.console.helpers import as_shown
from tests.integration.harness import ServiceScheduler
from tests.integration.web.helpers import at_once, nothing_changes, text_of

TWICE = "That request was sent twice. The second one changed nothing."


def confirmation(browser, row, name="delete"):
    return browser.post(page_of(row, "do", name))


def test_a_rollback_takes_the_revision_that_served_before_names_it_and_acts_once(api, scheduler, steering, browser):
    services = ServiceScheduler(api)

    def release(version):
        api.apply(steering.definition(version=version))
        return settled()

    def settled():
        def serving():
            service = api.get("services/chat/")
            return [(each["revision"], each["state"]) for each in service["running"]] == [
                (service["revision"], "ready")
            ]

        services.until(serving)
        return api.get("services/chat/")["env"]["VERSION"]

    for version in ("first", "good", "bad"):
        release(version)
    api.post("services/chat/rollback/")
    assert (settled(), release("third")) == ("good", "third")

    asked = confirmation(browser, Service.objects.get(), "roll_back")
    assert "chat goes from revision 4 back to revision 2 of" in text_of(asked)
    stale = browser.post("/admin/inference/service/", as_shown(asked) | {"expected": 3}, follow=True)
    assert "would now go back to revision 2. Look again." in text_of(stale)
    answers = [browser.post("/admin/inference/service/", as_shown(asked), follow=True) for _ in range(2)]

    assert (settled(), [TWICE in text_of(each) for each in answers]) == ("good", [False, True])
    assert api.get("audit/?action=service.roll_back")["results"][0]["details"] == {"revision": {"from": 4, "to": 2}}
    api.post("services/chat/stop/")
    services.settle()


def test_a_rollout_that_spans_the_upgrade_can_be_rolled_back_once_it_is_ready(api):
    for command in ("old", "new"):
        api.apply({"kind": "Service", "name": "chat", "command": command, "instances": {"min": 0, "max": 1}})
    old, new = Revision.objects.order_by("number")
    Revision.objects.filter(pk=old.pk).update(ready_at=Now())
    Service.objects.update(stable=old)

    with connection.cursor() as cursor:
        cursor.execute(import_module("inference.migrations.0004_previous_revision")._LINK)
    Revision.objects.filter(pk=new.pk).update(ready_at=Now())
    Service.objects.update(stable=new)

    assert api.post("services/chat/rollback/")["command"] == "old"


def test_a_request_that_never_ends_holds_up_its_repeat_for_minutes_only(browser, monkeypatch):
    form = as_shown(browser.get(page := "/admin/jobs/queue/add/")) | {"name": "research"}
    keys, key_of = [], once._key_of
    monkeypatch.setattr(once, "_key_of", lambda request: keys.append(key_of(request)) or keys[-1])
    monkeypatch.setattr(QueueAdmin, "_save", lambda *_: sys.exit())

    with pytest.raises(SystemExit):
        browser.post(page, form)

    assert 0 < broker().ttl(keys[0]) <= 600


def test_a_double_click_on_save_stores_once_and_shows_no_error(browser):
    form = as_shown(browser.get(page := "/admin/jobs/queue/add/")) | {"name": "research"}

    answers = at_once([partial(browser.post, page, form)] * 2)

    assert [each.headers.get("Location") for each in answers] == [page_of(Queue.objects.get(name="research"))] * 2


def test_reloading_the_page_that_shows_a_token_makes_no_second_one(browser):
    form = as_shown(browser.get(page := "/admin/accounts/token/add/")) | {"name": "ci", "user": User.objects.get().pk}

    first, again = (text_of(browser.post(page, form, follow=True)) for _ in range(2))

    assert ("Copy the token now" in first, "Copy the token now" in again, TWICE in again) == (True, False, True)
    assert Token.objects.filter(name="ci").count() == 1


def test_a_form_that_was_refused_can_be_sent_again_as_it_is(api, browser):
    form = as_shown(browser.get(page := "/admin/jobs/queue/add/")) | {"name": "q", "projects": "vision"}
    assert "Nothing was stored" in text_of(browser.post(page, form))
    api.apply({"kind": "Project", "name": "vision"})

    browser.post(page, form)

    assert api.get("queues/q/")["projects"] == ["vision"]


def test_emptying_a_filtered_lists_last_page_keeps_the_filter(api, browser):
    job = api.submit(command="true", hold=True, sweep={"n": {"range": [0, 101]}})["jobs"][0]
    back = "/admin/jobs/job/?state__exact=held&p=3"
    form = {"action": "cancel", "_selected_action": job["id"], "confirmed": 1, "back": back}

    answer = browser.post("/admin/jobs/job/", form, follow=True)

    assert answer.redirect_chain[-1][0] == "/admin/jobs/job/?state__exact=held"
    assert "Asked to stop" in text_of(answer)


def test_a_deletion_names_what_it_strands_and_a_stranded_job_says_why(api, scheduler, browser):
    scheduler.add_cluster("small")
    api.post("secrets/", {"name": "KEY", "value": "hush"}, status=201)
    needs = {"command": "true", "clusters": ["small"], "secrets": ["KEY"]}
    api.apply(
        {"kind": "Queue", "name": "limited", "clusters": ["small"]},
        {"kind": "Service", "name": "chat", "instances": {"min": 0, "max": 1}, **needs},
        {"kind": "Schedule", "name": "nightly", "cron": "@daily", "task": {"jobs": [needs]}},
        {"kind": "Project", "name": "vision"},
    )
    task = api.submit(name="train", hold=True, **needs)
    api.submit(name="elsewhere", command="true", hold=True)
    api.post("tokens/", {"name": "laptop", "project": "vision"}, status=201)

    cluster, secret, project = (
        text_of(confirmation(browser, row))
        for row in (Cluster.objects.get(name="small"), Secret.objects.get(), Project.objects.get(name="vision"))
    )

    for words in ("train/main.", "start instances: chat.", "will be refused: nightly."):
        assert (words in cluster, words in secret) == (True, True), words
    assert "will refuse every task: limited." in cluster
    assert "use vision by default, and will use another project: laptop (admin)." in project

    api.call("DELETE", "clusters/small/", status=204)
    api.post(f"tasks/{task['id']}/release/")
    scheduler.tick()
    assert api.job(task["jobs"][0])["message"] == "No cluster can take it: small has been deleted."


def test_taking_over_a_default_store_or_closing_a_cluster_to_waiting_jobs_asks_first(api, browser, tmp_path):
    api.apply({"kind": "Store", "name": "old", "url": str(tmp_path / "old"), "default_for": "default"})
    api.submit(name="train", command="true", hold=True)
    store = "/admin/storage/store/add/", {"name": "new", "url": str(tmp_path / "new"), "default_for": "default"}
    cluster = f"{page_of(Cluster.objects.get())}?edit=form", {"projects": "[]"}

    for (page, typed), words in [
        (store, "of default go to old now, and will go to new."),
        (cluster, "ever: train/main."),
    ]:
        with nothing_changes():
            asked = browser.post(page, as_shown(browser.get(page)) | typed)
        assert words in text_of(asked)
        assert browser.post(page, as_shown(asked)).status_code == 302

    assert (api.get("stores/new/")["default_for"], api.get("clusters/local/")["projects"]) == (["default"], [])


def test_limiting_a_queue_asks_once_however_its_jobs_change(api, scheduler, browser):
    scheduler.add_cluster("small")
    for name, clusters in (("stuck", ["small"]), ("either", ["small", "local"]), ("any", None)):
        api.submit(name=name, command="true", hold=True, **({"clusters": clusters} if clusters else {}))
    page = f"{page_of(Queue.objects.get())}?edit=form"

    asked = browser.post(page, as_shown(browser.get(page)) | {"clusters": "local"})
    api.submit(command="true", hold=True, clusters=["small"])

    assert "will wait for ever: stuck/main. " in text_of(asked)
    assert browser.post(page, as_shown(asked)).status_code == 302


def test_a_key_that_was_typed_is_still_there_when_saving_asks_first(api, browser, tmp_path):
    api.apply({"kind": "Store", "name": "old", "url": str(tmp_path / "old"), "default_for": "default"})
    typed = {"name": "new", "url": "s3://bucket", "default_for": "default", "access_key": "a", "secret_key": "hush"}

    assert as_shown(browser.post("/admin/storage/store/add/", typed))["secret_key"] == "hush"


def test_a_users_open_form_keeps_what_a_colleague_changed_or_shows_the_conflict(api, browser):
    api.post("users/", {"name": "bob", "operator": True}, status=201)
    form = as_shown(browser.get(page := page_of(User.objects.get(username="bob"))))
    api.call("PATCH", "users/bob/", {"active": False, "operator": False, "email": "theirs@example.org"})

    with nothing_changes():
        assert "Someone else has changed this" in text_of(browser.post(page, form | {"email": "mine@example.org"}))
    browser.post(page, form | {"first_name": "Bob"})

    found = User.objects.values_list("first_name", "is_active", "is_superuser", "email").get(username="bob")
    assert found == ("Bob", False, False, "theirs@example.org")
