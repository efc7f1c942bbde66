import time
from datetime import timedelta

import pytest
from django.db import transaction
from django.db.models import F
from django.db.models.functions import Now
from django.utils.http import http_date
from standardwebhooks import WebhookVerificationError

from events import delivering, sending
from events.models import Delivery, Event, Webhook
from experiments.notices import slack
from jobs.steps import tidy
from tests.integration.harness import ServiceScheduler
from tests.integration.web.helpers import check_refusals, project_with, text_of


def hook(api, url, name="portal", **fields):
    """Its secret."""
    return api.post("webhooks/", {"name": name, "url": url, **fields}, status=201)["secret"]


def deliver():
    """One round, with no wait for a back-off."""
    Webhook.objects.filter(lease_token=None).update(due_at=Now())
    Delivery.objects.exclude(due_at=None).update(due_at=Now())
    for webhook in Webhook.objects.values_list("pk", flat=True):
        delivering.deliver(webhook, slack.render)


def log(api, query=""):
    return api.get(f"webhooks/portal/deliveries/?{query}")["results"][::-1]


def test_a_receiver_gets_the_feeds_own_objects_for_its_patterns_and_project(api, scheduler, receiver, steering):
    project_with(api, "vision")
    patterns = ["task.*", "job.failed", "service.*", "instance.*"]
    secret = hook(api, receiver.url, events=patterns)
    scheduler.run("exit 3", name="naïve ✓")
    scheduler.run("exit 3", project="vision")
    api.apply(steering.definition("chat"))
    ServiceScheduler(api).settle("ready")

    deliver()

    events = receiver.events(secret)
    assert events == api.get(f"events/?project=default&type={','.join(patterns)}")["results"]
    assert {"task.failed", "job.failed", "service.starting", "service.ready", "instance.ready"} <= {
        e["type"] for e in events
    }
    assert [(each["state"], each["event"]) for each in log(api)] == [("delivered", event) for event in events]
    deliver()
    assert len(receiver.calls) == len(events)


def test_a_change_that_is_rolled_back_sends_nothing(api, receiver):
    hook(api, receiver.url)

    with transaction.atomic():
        api.submit(command="true")
        assert Delivery.objects.count() == 2
        transaction.set_rollback(True)

    assert not Delivery.objects.exists()


def test_an_outage_is_logged_and_backed_off_from_and_loses_nothing(api, new_receiver, monkeypatch):
    monkeypatch.setattr(delivering, "_JITTER", 0)
    receiver = new_receiver()
    secret = hook(api, receiver.url)
    api.submit(command="true")

    rests = []
    for _ in range(4):
        deliver()
        rests.append(round(Webhook.objects.values_list(F("due_at") - Now(), flat=True).get().total_seconds()))
    webhook = api.get("webhooks/portal/")
    assert (rests, webhook["pending"], "Cannot connect" in webhook["message"]) == ([1, 2, 4, 8], 2, True)
    receiver.start()
    delivering.deliver(webhook["id"], slack.render)
    assert receiver.calls == []

    deliver()
    assert [event["type"] for event in receiver.events(secret)] == ["task.queued", "job.queued"]
    assert [attempt["status"] for attempt in log(api)[0]["attempts"]] == [None] * 4 + [204]
    assert [api.get("webhooks/portal/")[key] for key in ("pending", "message", "failing_since")] == [0, "", None]


def test_an_event_that_is_refused_holds_up_no_other_and_keeps_its_id(api, receiver):
    secret = hook(api, receiver.url)
    receiver.answer = lambda event: (422 if event["type"] == "task.queued" else 200, {})
    api.submit(command="true")

    deliver()
    assert [each["state"] for each in log(api)] == ["pending", "delivered"]
    receiver.answer = lambda event: (200, {})
    deliver()

    first, second, third = (headers["webhook-id"] for _, headers, _ in receiver.calls)
    assert (first == third != second, len(receiver.events(secret))) == (True, 2)


def test_a_redirect_is_not_followed_and_a_request_to_wait_is_heeded(api, receiver, new_receiver):
    elsewhere = new_receiver().start()
    hook(api, receiver.url)
    api.submit(command="true")

    receiver.answer = lambda event: (307, {"Location": elsewhere.url})
    deliver()
    assert (elsewhere.calls, log(api)[0]["attempts"][0]["error"]) == (
        [],
        "It answered 307. Redirects are not followed.",
    )
    receiver.answer = lambda event: (429, {"Retry-After": "120"})
    deliver()
    assert Webhook.objects.filter(due_at__gt=Now() + timedelta(seconds=100)).exists()


@pytest.mark.parametrize(("status", "model"), [(503, Webhook), (500, Delivery)])
def test_a_request_to_wait_may_be_a_date_and_may_come_with_a_refusal(api, receiver, status, model):
    hook(api, receiver.url, events=["task.*"])
    api.submit(command="true")

    waits = []
    for header in (http_date(time.time() + 300), "9" * 400, "soon"):
        receiver.answer = lambda event, header=header: (status, {"Retry-After": header})
        deliver()
        waits.append(round(model.objects.values_list(F("due_at") - Now(), flat=True).get().total_seconds(), -2))

    assert waits == [300, 600, 0]


def test_events_that_failed_together_are_retried_apart(api, receiver):
    hook(api, receiver.url)
    receiver.answer = lambda event: (500, {})
    api.submit(command="true", sweep={"n": [1, 2, 3]})
    Delivery.objects.update(failures=9)

    deliver()

    assert len(set(Delivery.objects.values_list("due_at"))) > 2


def test_a_receiver_that_is_gone_is_called_no_more_until_the_webhook_is_resumed(api, receiver):
    secret = hook(api, receiver.url)
    receiver.answer = lambda event: (410, {})
    api.submit(command="true")

    deliver()
    deliver()

    webhook = api.get("webhooks/portal/")
    assert (len(receiver.calls), webhook["status"], "410 Gone" in webhook["message"]) == (1, "paused", True)
    receiver.answer = lambda event: (200, {})
    api.call("PATCH", "webhooks/portal/", {"status": "active"})
    deliver()
    assert len(receiver.events(secret)) == 2


def test_a_receiver_that_never_answers_times_out(api, silent_url, monkeypatch):
    monkeypatch.setattr(sending, "TIMEOUT", 0.2)
    hook(api, silent_url)
    api.submit(command="true")

    deliver()

    assert [len(each["attempts"]) for each in log(api)] == [1, 0]
    assert api.get("webhooks/portal/")["message"] == "No answer came within 0.2 s."


def test_what_a_dead_worker_had_claimed_is_sent_again_and_only_then(api, receiver):
    secret = hook(api, receiver.url)
    api.submit(command="true")
    webhook = Webhook.objects.get().pk
    batch = delivering._claim(webhook)

    delivering.deliver(webhook, slack.render)
    assert receiver.calls == []
    Webhook.objects.update(due_at=Now())
    delivering.deliver(webhook, slack.render)
    delivering._record(batch, [sending.Result(500, "It woke up late.")])

    assert (len(receiver.events(secret)), [each["state"] for each in log(api)]) == (2, ["delivered"] * 2)


def test_deliveries_are_given_up_after_days_and_can_be_sent_again(api, receiver):
    secret = hook(api, receiver.url)
    receiver.answer = lambda event: (503, {})
    api.submit(command="true")
    deliver()
    for rows, column in ((Webhook, "failing_since"), (Event, "timestamp")):
        rows.objects.update(**{column: F(column) - timedelta(days=4)})
    api.submit(command="true")
    deliver()
    assert [each["state"] for each in log(api)] == ["failed", "failed", "pending", "pending"]
    receiver.answer = lambda event: (200, {})

    assert api.post("webhooks/portal/redeliver/") == {"count": 4}
    delivering.deliver(Webhook.objects.get().pk, slack.render)
    assert api.post(f"webhooks/portal/deliveries/{log(api)[0]['id']}/redeliver/")["state"] == "pending"
    deliver()

    assert (len(receiver.events(secret)), len(log(api, "state=delivered"))) == (5, 4)


def test_a_paused_webhook_collects_and_retention_spares_what_is_being_sent(api, receiver, settings):
    secret = hook(api, receiver.url, status="paused")
    api.submit(command="true")
    deliver()
    assert receiver.calls == []

    api.call("PATCH", "webhooks/portal/", {"status": "active"})
    settings.JCS_KEEP_EVENTS_SECONDS = 0
    tidy.tidy()
    deliver()
    tidy.tidy()

    assert (len(receiver.events(secret)), Event.objects.count(), log(api)) == (2, 0, [])


def test_the_secret_is_shown_once_survives_edits_and_rotates_with_an_overlap(api, receiver, browser):
    definition = {"kind": "Webhook", "name": "portal", "url": receiver.url}
    old = api.apply(definition)[0]["secret"]
    answer = api.get("webhooks/portal/")
    assert [api.apply(each)[0] for each in (definition, answer | {"kind": "Webhook"})] == [
        {"kind": "Webhook", "name": "portal", "project": "default", "outcome": "unchanged"}
    ] * 2
    assert old[6:] not in str([answer, api.get("audit/"), list(Webhook.objects.values())])

    new = api.post("webhooks/portal/rotate/")["secret"]
    api.submit(command="true")
    deliver()
    assert receiver.events(old) == receiver.events(new) != []
    Webhook.objects.update(old_secret_until=Now())
    api.submit(command="true")
    deliver()
    assert len(receiver.events(new)) == 4
    with pytest.raises(WebhookVerificationError):
        receiver.events(old)
    page = browser.post("/admin/events/webhook/add/", {"definition": f"name: other\nurl: {receiver.url}"})
    assert "It is not shown again. whsec_" in text_of(page)


def test_admins_may_call_only_the_hosts_that_operators_allow(api, receiver, settings):
    (ada,) = project_with(api, "vision", ada="admin")
    settings.JCS_WEBHOOK_HOSTS = ["*.example.invalid", "127.0.0.2:80"]
    refused = [receiver.url, "http://example.invalid/", "http://badexample.invalid/", "http://127.0.0.2:81/"]
    check_refusals(
        ada, "webhooks/", [({"name": "x", "url": url}, "host_not_allowed", "url", "may not call") for url in refused]
    )
    for index, url in enumerate(["https://a.b.EXAMPLE.invalid/x", "http://127.0.0.2/"]):
        hook(ada, url, f"allowed{index}", status="paused")

    secret = hook(api, receiver.url, project="vision")
    ada.call("PATCH", "webhooks/portal/", {"events": ["task.*"]})
    check_refusals(
        ada, "webhooks/portal/", [({"url": f"{receiver.url}2"}, "host_not_allowed", "url", "")], method="PATCH"
    )
    settings.JCS_WEBHOOK_HOSTS = ["127.0.0.1"]
    hook(ada, receiver.url, "withdrawn")
    settings.JCS_WEBHOOK_HOSTS = []
    ada.submit(command="true")
    deliver()

    assert [event["type"] for event in receiver.events(secret)] == ["task.queued"]
    assert "JCS_WEBHOOK_HOSTS" in ada.get("webhooks/withdrawn/")["message"]


def test_a_bad_webhook_is_refused(api):
    good = {"name": "portal", "url": "http://127.0.0.1:9/", "status": "paused"}
    cases = [
        *(
            ({"url": url}, "invalid", "url", "not a URL")
            for url in ("portal/hooks", "ftp://127.0.0.1", "http://[", "http://")
        ),
        ({"url": "http://me:hush@127.0.0.1/"}, "invalid", "url", "no user or password"),
        ({"url": "http://169.254.0.1/"}, "host_not_allowed", "url", "link-local"),
        ({"events": ["job.faild"]}, "invalid", "events.0", "Did you mean 'job.failed'?"),
        ({"events": ["cluster.*"]}, "invalid", "events.0", "Unknown type of event"),
        ({"events": []}, "invalid", "events", "cannot be empty"),
        ({"secret": "hunter2"}, "invalid", "secret", "24 to 64 bytes"),
    ]
    check_refusals(api, "webhooks/", [(good | fields, *expected) for fields, *expected in cases])
    for index in range(20):
        hook(api, **good | {"name": f"hook{index}"})
    check_refusals(api, "webhooks/", [(good, "limit_exceeded", None, "20 webhooks")])


def test_a_handler_that_fails_on_one_type_holds_up_no_other(api, receiver):
    secret = hook(api, receiver.url)
    receiver.answer = lambda event: (500 if event["type"] == "job.queued" else 200, {})
    api.post(f"tasks/{api.submit(command='true', sweep={'n': [1, 2, 3]})['id']}/cancel/")

    delivering.deliver(Webhook.objects.get().pk, slack.render)

    assert receiver.events(secret)[-1]["type"] == "task.cancelled"
    assert len(log(api, "state=pending")) == 3


def test_an_operators_upkeep_does_not_exempt_a_teams_webhook_from_the_list(api, receiver, settings):
    (ada,) = project_with(api, "vision", ada="admin")
    settings.JCS_WEBHOOK_HOSTS = ["127.0.0.1"]
    hook(ada, receiver.url)
    api.call("PATCH", "webhooks/portal/?project=vision", {"events": ["task.*"]})
    settings.JCS_WEBHOOK_HOSTS = []
    api.post("webhooks/portal/rotate/?project=vision")

    ada.submit(command="true")
    deliver()

    assert receiver.calls == []
