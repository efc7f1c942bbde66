import re

from django.contrib.auth.models import User

from accounts.models import Project, Token
from clusters.models import Cluster
from console.links import page_of
from events.models import Delivery, Webhook
from inference.models import Service
from jobs.models import Attempt, Job, Queue, Task
from tests.integration.console.helpers import act, as_shown, buttons
from tests.integration.harness import Api, cluster
from tests.integration.web.helpers import nothing_changes, project_with, text_of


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

    assert "fine: “Retry” does not apply to it just now." in page
    assert "Retried: stopped." in page
    assert api.get("tasks/stopped/")["state"] == "queued"


def test_checking_clusters_says_what_was_found(scheduler, browser, tmp_path):
    (tmp_path / "file").touch()
    mended = scheduler.add_cluster("mended", workdir=str(tmp_path / "file/work"))
    offline = scheduler.add_cluster("off", status="offline")
    assert "mended: It is unreachable." in act(browser, "clusters/cluster", "probe", mended.pk)

    (tmp_path / "file").unlink()
    page = act(browser, "clusters/cluster", "probe", mended.pk, offline.pk)

    assert "Healthy: mended." in page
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


def test_what_destroys_asks_first_and_takes_only_the_rows_that_it_named(api, browser):
    tasks = [api.submit(command="true", name=f"early-{number}") for number in range(3)]

    with nothing_changes():
        everything = {"action": "cancel", "select_across": 1, "index": 0, "_selected_action": tasks[0]["id"]}
        asking = browser.post("/admin/jobs/task/", everything)
        assert "Yes, cancel" in text_of(browser.post(page_of(Task.objects.first(), "do", "cancel")))
    api.submit(command="true", name="late")
    named = re.findall(r'name="_selected_action" value="(\d+)"', asking.text)
    browser.post("/admin/jobs/task/", as_shown(asking) | {"_selected_action": named})

    assert "Cancel: 3 tasks" in text_of(asking)
    assert list(Task.objects.order_by("pk").values_list("state", flat=True)) == ["cancelled"] * 3 + ["queued"]


def test_a_button_leads_back_to_its_page_and_never_off_the_site(api, browser):
    pause = page_of(Queue.objects.get(), "do", "pause")

    assert browser.post(pause, {"back": "/admin/?period=week"})["Location"] == "/admin/?period=week"
    assert browser.post(pause, {"back": "//example.invalid/"})["Location"] == page_of(Queue.objects.get())
    assert api.get("queues/default/")["status"] == "paused"


def test_a_page_offers_only_what_makes_sense(api, browser):
    task = Task.objects.get(pk=api.submit(command="true", hold=True)["id"])
    assert buttons(browser, task) == ["release", "rerun", "priority", "cancel"]

    api.post(f"tasks/{task.pk}/cancel/")

    assert buttons(browser, task) == ["retry", "rerun"]


def test_a_raised_priority_goes_first(api, scheduler, browser, new_puppet):
    scheduler.add_cluster("local", capacity={"cpu": 1})
    first, second, third = (api.start(new_puppet().command()) for _ in range(3))

    act(browser, "jobs/task", "priority", second["task"], priority="high")
    assert api.post(f"tasks/{third['task']}/priority/", {"priority": "Very High"})["priority"] == "very_high"

    scheduler.reach(third, "running")
    assert [api.get(f"jobs/{job['id']}/explain/")["position"] for job in (second, first)] == [1, 2]
    assert api.post(f"tasks/{first['task']}/priority/", {"priority": "top"}, status=400)


def test_draining_changes_nothing_else_of_a_cluster(api, scheduler, browser):
    before = api.get("clusters/local/")

    act(browser, "clusters/cluster", "drain", cluster().pk)

    assert api.get("clusters/local/") == before | {"status": "draining"}


def test_scaling_is_checked_as_the_api_checks_it(api, browser):
    api.apply({"kind": "Service", "name": "chat", "command": "x", "instances": {"min": 0, "max": 2, "target": 3}})
    service = Service.objects.get().pk

    assert "This is below min, which is 3." in act(browser, "inference/service", "scale", service, min=3, max=2)
    assert "limited to 1,000" in act(browser, "inference/service", "scale", service, min=5000)
    act(browser, "inference/service", "scale", service, min=1, max=4)

    assert api.get("services/chat/")["instances"] == {"min": 1, "max": 4, "target": 3, "idle": "5m"}


def test_an_attempt_can_be_written_off_only_on_a_dead_cluster(api, scheduler, browser, puppet):
    job = scheduler.reach(api.start(puppet.command()), "running")
    assert "write_off" not in buttons(browser, Job.objects.get())
    Cluster.objects.update(status="offline")

    assert "write_off" in buttons(browser, Job.objects.get())
    browser.post(page_of(Attempt.objects.get(), "do", "write_off"), {"confirmed": 1})

    assert api.job(job)["attempts"][0]["message"] == "Written off by admin."


def test_a_row_that_left_the_lists_filter_before_the_confirmation_is_still_acted_on(api, browser):
    task = api.submit(command="true", hold=True)
    asking = browser.post("/admin/jobs/task/?state__exact=held", {"action": "cancel", "_selected_action": task["id"]})
    api.post(f"tasks/{task['id']}/release/")

    done = browser.post(re.search(r'method="post" action="([^"]+)" class="jc', asking.text)[1], as_shown(asking))

    assert (Task.objects.get().state, done["Location"]) == ("cancelled", "/admin/jobs/task/?state__exact=held")


def test_two_failed_jobs_of_one_task_are_retried_without_a_complaint(scheduler, browser):
    jobs = scheduler.run_task(jobs=[{"command": "false"}] * 2)

    page = act(browser, "jobs/job", "retry", *(job["id"] for job in jobs.values()))

    assert ("Retried: 2." in page, "has failed" in page, Task.objects.get().state) == (True, False, "queued")


def test_only_the_ticked_jobs_are_retried_though_one_needs_another(api, browser):
    jobs = [{"name": "a"}, {"name": "b", "after": "a"}, {"name": "other"}]
    task = api.submit(jobs=[job | {"command": "x"} for job in jobs])
    api.post(f"tasks/{task['id']}/cancel/")

    page = act(browser, "jobs/job", "retry", *(job["id"] for job in task["jobs"][:2]))

    assert "Retried: 2." in page
    assert [api.job(job)["state"] for job in task["jobs"]] == ["queued", "waiting", "cancelled"]


def test_a_rerun_is_made_once_and_shown(api, browser):
    task = api.submit(name="train", command="x", params={"lr": 1, "old": 2})
    asking = browser.post("/admin/jobs/task/", {"action": "rerun", "_selected_action": task["id"]})
    form = as_shown(asking) | {"changes": "params.lr=1e-3\r\nparams.old\r\n"}

    pages = [text_of(browser.post("/admin/jobs/task/", form, follow=True)) for _ in range(2)]

    new = api.get("tasks/train@latest/")
    assert (Task.objects.count(), api.job(new["jobs"][0])["spec"]["params"]) == (2, {"lr": "1e-3"})
    assert all("Rerun of train" in page for page in pages)
    for listing, term in (("task", "train@latest"), ("job", "train@latest"), ("job", "train@latest/main")):
        (found,) = browser.get(f"/admin/jobs/{listing}/", {"q": term}).context["cl"].result_list
        assert str(found).startswith(new["name"])
    assert "Did you mean 'params'?" in act(browser, "jobs/task", "rerun", task["id"], changes="parms.lr=1")


def test_operators_cannot_lock_themselves_out(browser):
    page = page_of(me := User.objects.get())
    form = {
        "username": "admin",
        "is_active": "on",
        "is_staff": "on",
        "date_joined_0": "2020-01-01",
        "date_joined_1": "0:00",
    }

    assert "lock themselves out" in text_of(browser.post(page, form))
    assert "lock themselves out" in text_of(browser.post(page_of(me, "delete"), {"post": "yes"}))
    assert browser.post(page, form | {"is_superuser": "on"}).status_code == 302


def test_failed_deliveries_are_sent_again_singly_or_all_at_once(api, browser, receiver):
    api.post("webhooks/", {"name": "portal", "url": receiver.url}, status=201)
    api.submit(command="true")
    Delivery.objects.update(state="failed", due_at=None)
    states = Delivery.objects.order_by("pk").values_list("state", flat=True)

    act(browser, "events/delivery", "redeliver", Delivery.objects.earliest("pk").pk)
    assert list(states.all()) == ["pending", "failed"]

    assert "Sending: portal." in act(browser, "events/webhook", "redeliver", Webhook.objects.get().pk)
    assert list(states.all()) == ["pending", "pending"]
