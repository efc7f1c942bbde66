import json
from datetime import timedelta
from unittest import mock

import pytest
from django.db.models import F
from django.db.models.functions import Now

from console.links import page_of
from events import delivering
from events.models import Delivery, Event, Webhook
from experiments.models import Notice, Schedule
from experiments.notices import collecting, mail, slack
from experiments.schedules import runs
from experiments.search import trials
from jobs.models import Task
from jobs.steps import collect
from tests.integration.harness import Api
from tests.integration.web.helpers import at_once, check_refusals, project_with, refusal, text_of
from tests.support.mail import MailServer


@pytest.fixture
def stopped_smtp(api, settings):
    with MailServer() as server:
        settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
        settings.JCS_SENDS_MAIL, settings.EMAIL_HOST, settings.EMAIL_PORT = True, "127.0.0.1", server.port
        api.call("PATCH", "me/", {"email": "admin@example.org"})
        yield server


@pytest.fixture
def smtp(stopped_smtp):
    return stopped_smtp.start()


def send():
    """One round, with no wait for a back-off."""
    Notice.objects.exclude(due_at=None).update(due_at=Now())
    mail.send_due()


def post():
    Delivery.objects.exclude(due_at=None).update(due_at=Now())
    delivering.deliver(Webhook.objects.get().pk, slack.render)


def texts(receiver):
    return [json.loads(body)["text"] for body, _, _ in receiver.calls]


def cancelled(api, **fields):
    return api.post(f"tasks/{api.submit(command='true', notify='cancelled', **fields)['id']}/cancel/")


def test_a_failure_is_mailed_with_its_reason_and_a_clean_end_of_its_log(api, scheduler, smtp, settings):
    settings.JCS_PUBLIC_URL = "https://jcs.example.org"
    api.post("secrets/", {"name": "KEY", "value": "hush-hush"}, status=201)
    command = r"seq 50000; echo $KEY; printf 'hush\033[31m-hush\033[0m\n1%%\r99%% ✓\n'; exit 3"
    scheduler.run(command, name="naïve", secrets="KEY", notify="failed")
    scheduler.run("true", notify="failed")
    scheduler.run("false")

    send()
    send()

    (sent,) = smtp.mails
    assert (sent["To"], sent["Subject"]) == ("admin@example.org", "[JCS] Task naïve failed in default")
    assert "on local: The command exited with code 3. (exit_code)" in sent.get_content()
    assert "    50000\n    *********\n    *********\n    99% ✓\n" in sent.get_content()
    assert f"https://jcs.example.org{page_of(Task.objects.get(name='naïve'))}" in sent.get_content()


def test_a_sweep_sends_one_mail_and_one_message_and_again_after_a_retry(api, scheduler, smtp, receiver):
    api.apply({"kind": "Webhook", "name": "slack", "url": receiver.url, "format": "slack", "events": "*.failed"})
    command = "echo '<!channel>' ${{ params.n }}; exit ${{ params.n }}"
    task = api.submit(name="grid", command=command, sweep={"n": [0, 4, 4]}, notify="failed")
    scheduler.finish_task(task)

    send()
    post()

    (sent,), (text,) = smtp.mails, texts(receiver)
    assert all("1 succeeded, 2 failed." in each and "(n=4) on local" in each for each in (sent.get_content(), text))
    assert text.endswith("```\n&lt;!channel&gt; 4\n```")
    scheduler.finish_task(api.post(f"tasks/{task['id']}/retry/"))
    send()
    assert len({each["Message-ID"] for each in smtp.mails}) == 2


def search(command, trials):
    spec = {"space": {"x": [7]}, "trials": trials, "minimize": "loss"}
    return {"name": "tune", "command": command, "append_params": False, "search": spec}


def mailed_end(scheduler, smtp, *jobs):
    task = scheduler.api.submit(jobs=jobs, notify=["failed", "succeeded"])
    scheduler.until(lambda: send() or smtp.mails, lambda: scheduler.api.get(f"tasks/{task['id']}/"))
    return smtp.mails[0].get_content()


def test_a_search_names_its_best_trial_and_blames_no_excused_one(scheduler, smtp):
    command = """[ "$JCS_SWEEP_INDEX" = 1 ] || exit 5; echo '{"loss": 0.25}' >>"$JCS_METRICS\""""

    body = mailed_end(scheduler, smtp, search(command, 2), {"name": "report", "command": "exit 7", "after": ["tune"]})

    assert "Job report on local: The command exited with code 7." in body
    assert "Search tune: 1 succeeded, 1 failed.\nIts best trial is tune.1, with loss 0.25: x=7" in body


def test_a_search_that_was_given_up_says_so_and_counts_only_its_trials(scheduler, smtp, monkeypatch):
    monkeypatch.setattr(trials, "FIRST_TRIALS", 2)

    body = mailed_end(scheduler, smtp, search("echo boom; exit 3", 9) | {"max_running": 1})

    assert "Job tune.0 (x=7) on local: The command exited with code 3." in body
    assert "Search tune: 2 failed.\nThe first 2 trials all failed, so no more are made.\n" in body
    assert "    boom\n" in body


def test_a_search_that_succeeds_without_a_best_trial_says_so(scheduler, smtp):
    assert "It has no best trial: none succeeded with a number for loss." in mailed_end(
        scheduler, smtp, search("true", 1)
    )


def test_a_message_that_outlasts_its_claim_is_posted_once(api, receiver):
    api.apply({"kind": "Webhook", "name": "slack", "url": receiver.url, "format": "slack"})
    cancelled(api)

    def overtaken(event):
        Webhook.objects.update(due_at=Now())
        post()
        return slack.render(event)

    delivering.deliver(Webhook.objects.get().pk, overtaken)

    assert len(receiver.calls) == 1


def test_a_notice_waits_for_the_log_but_not_for_ever(api, scheduler, smtp, receiver):
    api.apply({"kind": "Webhook", "name": "slack", "url": receiver.url, "format": "slack"})
    with mock.patch.object(collect, "collect"):
        scheduler.run("echo last words; false", notify="failed")
        send()
        post()
        assert (smtp.mails, receiver.calls, Notice.objects.get().failures) == ([], [], 0)
        Event.objects.update(timestamp=F("timestamp") + timedelta(hours=1))
        with mock.patch("experiments.notices.summaries._LOG_AWAITED_FOR", timedelta(hours=-2)):
            send()
        assert "Its log has not come back from local yet." in smtp.mails[0].get_content()

    scheduler.until(lambda: post() or receiver.calls)
    assert "last words" in texts(receiver)[0]


def test_a_late_notice_describes_the_end_that_it_is_about(api, scheduler, smtp, tmp_path):
    job = scheduler.run(f"mkdir {tmp_path}/once && echo first try && exit 3; echo second try", notify="failed")
    api.post(f"tasks/{job['task']}/retry/")
    scheduler.finish(job)

    send()

    body = smtp.mails[0].get_content()
    assert all(words in body for words in ("code 3", "first try", "its state is now succeeded")), body


def test_mail_outlasts_an_outage_and_a_dead_worker_and_goes_once(api, stopped_smtp):
    cancelled(api)
    send()
    send()
    notice = Notice.objects.get()
    assert (notice.state, notice.failures, "refused" in notice.message) == ("pending", 2, True)
    stopped_smtp.start()
    with mock.patch.object(mail, "_send", side_effect=SystemExit), pytest.raises(SystemExit):
        send()
    cancelled(api)
    Notice.objects.update(due_at=Now())

    at_once([mail.send_due] * 3)

    assert len(stopped_smtp.mails) == len({each["Message-ID"] for each in stopped_smtp.mails}) == 2


def test_mail_that_cannot_go_says_why_and_holds_up_no_other(api, smtp, settings):
    users = ("gone", "unknown", "busy", "silent")
    for name, member in zip(users, project_with(api, "default", **dict.fromkeys(users, "member")), strict=True):
        member.call("PATCH", "me/", {"email": "" if name == "silent" else f"{name}@example.org"})
        cancelled(member)
    api.call("DELETE", "projects/default/members/gone/", status=204)
    smtp.refusals = {"unknown@example.org": "550 No such user", "busy@example.org": "450 Later"}
    cancelled(api)

    send()

    assert list(Notice.objects.order_by("pk").values_list("state", "message")) == [
        ("failed", "gone may no longer see the project."),
        ("failed", "The mail server refused unknown@example.org: 550 No such user"),
        ("pending", "The mail server refused busy@example.org: 450 Later"),
        ("failed", "silent has no mail address."),
        ("delivered", ""),
    ]
    settings.JCS_WEBHOOK_PATIENCE_SECONDS = 0
    send()
    assert not Notice.objects.filter(state="pending").exists()
    smtp.refusals = {}
    mail.send_again(Notice.objects.get(user__username="busy"))
    send()
    assert [each["To"] for each in smtp.mails] == ["admin@example.org", "busy@example.org"]


def test_the_outbox_is_read_in_parts(api, monkeypatch):
    monkeypatch.setattr(collecting, "_IDS_AT_ONCE", 3)
    for _ in range(3):
        cancelled(api)

    collecting.collect()

    assert Notice.objects.count() == 3


def test_a_refused_run_is_mailed_as_a_failure(api, smtp):
    api.apply({"kind": "Schedule", "name": "nightly", "cron": "@daily", "task": {"command": "x", "notify": "failed"}})
    api.call("PATCH", "queues/default/", {"status": "closed"})
    Schedule.objects.update(due_at=Now())
    runs.run_due()

    send()

    assert smtp.mails[0]["Subject"] == "[JCS] Schedule nightly: run refused in default"
    assert "is closed" in smtp.mails[0].get_content()


def test_a_submit_warns_if_no_mail_would_come(api, settings):
    (ada,) = project_with(api, "default", ada="member")
    task = {"command": "true", "notify": "failed"}

    (warning,) = ada.submit(**task)["warnings"]
    assert (warning["code"], "JCS_EMAIL_URL" in warning["message"], "set-email" in warning["message"]) == (
        "no_mail",
        True,
        True,
    )
    assert ada.apply({"kind": "Schedule", "name": "a", "cron": "@daily", "task": task})[0]["warnings"] == [warning]
    assert ada.submit(command="true")["warnings"] == []
    settings.JCS_SENDS_MAIL = True
    ada.call("PATCH", "me/", {"email": "ada@example.org"})
    assert ada.submit(**task)["warnings"] == []


def test_users_set_only_their_address(api):
    (ada,) = project_with(api, "default", ada="member")
    tied = Api(ada.post("tokens/", {"name": "ci", "project": "default", "only_project": True}, status=201)["token"])

    cases = [
        ({"email": "a@example.org\nBcc: b@example.org"}, "invalid", "email", "valid email"),
        ({"operator": True}, "unknown_key", "operator", "email"),
    ]
    check_refusals(ada, "me/", cases, method="PATCH")
    assert "one project" in refusal(tied, "PATCH", "me/", {"email": "a@example.org"}, 403)[2]


def test_a_slack_url_is_never_shown_and_its_placeholder_goes_nowhere_else(api, browser, receiver):
    definition = {"kind": "Webhook", "name": "slack", "url": f"{receiver.url}/hush", "format": "slack"}
    assert "secret" not in api.apply(definition)[0]
    shown = api.get("webhooks/slack/")

    assert [api.apply(each)[0]["outcome"] for each in (definition, shown | {"kind": "Webhook"})] == ["unchanged"] * 2
    pages = [text_of(browser.get(page)) for page in (page_of(Webhook, "changelist"), page_of(Webhook.objects.get()))]
    assert "hush" not in str([shown, pages, api.get("audit/"), list(Webhook.objects.values())])
    cases = [
        ({"url": shown["url"].replace("127.0.0.1", "localhost")}, "invalid", "url", "whole URL"),
        ({"events": ["task.failed", "job.failed"]}, "invalid", "events.1", "none for each job"),
    ]
    check_refusals(api, "webhooks/slack/", cases, method="PATCH")
    cancelled(api, name="stopped")
    post()
    assert (receiver.paths, texts(receiver)[0].split("\n")[0]) == (
        ["/hooks/jcs/hush"],
        "*Task stopped cancelled in default*",
    )


def test_slack_hears_of_a_service_and_not_of_its_instances_tasks(api, receiver):
    events = ["task.*", "service.*"]
    api.apply({"kind": "Webhook", "name": "slack", "url": receiver.url, "format": "slack", "events": events})
    api.apply({"kind": "Service", "name": "chat", "command": "x"})

    post()

    assert [text.split("\n")[0] for text in texts(receiver)] == ["*Service chat starting in default*"]
    assert api.get("webhooks/slack/")["pending"] == 0
