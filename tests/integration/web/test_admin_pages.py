import pytest
from django.contrib import admin
from django.contrib.auth.models import Group, Permission, User
from django.db.models.functions import Now
from django.urls import reverse

from inference.models import Gateway
from jobs.models import Attempt, Job
from tests.integration.harness import ServiceScheduler, cluster
from tests.integration.web.helpers import add_catalogue, nothing_changes, own_models, push, text_of
from tests.support.portal import candidate, item, order

MARKUP = "<marquee>"
DEFINITIONS = {"Cluster", "Flavour", "Image", "Project", "Queue", "Service", "Store", "Webhook"}


def url(model, page, *args):
    return reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_{page}", args=args)


@pytest.fixture
def _populated(api, scheduler, steering, tmp_path):
    """A row of every model, with markup wherever users write."""
    api.apply(
        {"kind": "Project", "name": MARKUP, "description": MARKUP, "members": {"admin": "admin"}},
        {"kind": "Store", "name": MARKUP, "url": str(tmp_path / MARKUP), "default_for": MARKUP},
        {"kind": "Queue", "name": MARKUP, "projects": MARKUP},
        {"kind": "Cluster", "name": MARKUP, "driver": "local", "setup": f"# </textarea>{MARKUP}"},
        {"kind": "Webhook", "name": MARKUP, "project": MARKUP, "url": f"http://127.0.0.1:9/{MARKUP}"},
    )
    add_catalogue(api, MARKUP)
    api.call("PUT", "secrets/default/", {"value": "replaced"})
    api.pcm("schedule/createTask", order(candidate(cluster().pk), name=MARKUP, code=[item(MARKUP)]))
    api.post("tokens/", {"name": MARKUP}, status=201)
    push(api, MARKUP, query=f"project={MARKUP}")
    api.post("uploads/", {"store": MARKUP}, status=201)
    first = {"name": MARKUP, "command": f"echo '{MARKUP}'", "inputs": {"data": MARKUP}, "env": {"A": MARKUP}}
    scheduler.run_task(
        **dict.fromkeys(["name", "description", "project", "queue"], MARKUP),
        labels={MARKUP: MARKUP},
        jobs=[first | {"clusters": MARKUP}, {"command": "false", "after": MARKUP, "sweep": {"a": [MARKUP]}}],
    )
    api.apply(steering.definition(MARKUP, model=MARKUP))
    ServiceScheduler(api).settle("ready", name=MARKUP)
    Gateway.objects.create(name=MARKUP, routes_as_of=Now())
    api.apply({"kind": "Queue", "name": MARKUP, "status": "paused"})
    api.start("true", queue=MARKUP)
    scheduler.tick()
    Group.objects.create(name=MARKUP)


def test_every_model_is_registered():
    assert [model for model in own_models() if not admin.site.is_registered(model)] == []


@pytest.mark.usefixtures("_populated")
def test_every_page_renders_with_users_text_escaped(browser):
    assert [model for model in own_models() if not model.objects.exists()] == []
    pages = ["/admin/"]
    for model, model_admin in admin.site._registry.items():
        pages.append(url(model, "changelist"))
        if model_admin.search_fields:
            pages.append(url(model, "changelist") + "?q=marquee")
        if row := model.objects.order_by("pk").last():
            pages.append(url(model, "change", row.pk))
        if model.__name__ in DEFINITIONS:
            pages.append(url(model, "delete", row.pk))
        if model.__name__ in DEFINITIONS or model not in own_models():
            pages.append(url(model, "add"))

    answers = {page: browser.get(page) for page in pages}

    assert {page: answer.status_code for page, answer in answers.items()} == dict.fromkeys(pages, 200)
    assert [page for page, answer in answers.items() if MARKUP in answer.text] == []
    assert MARKUP in text_of(answers["/admin/jobs/task/"])


@pytest.mark.usefixtures("_populated")
def test_state_cannot_be_added_changed_or_deleted(browser):
    with nothing_changes():
        for model in own_models():
            if model.__name__ in DEFINITIONS:
                continue
            pk = model.objects.last().pk
            pages = [url(model, "change", pk)] + ([] if model.__name__ == "Secret" else [url(model, "delete", pk)])
            for page in pages if model.__name__ == "Token" else [*pages, url(model, "add")]:
                assert browser.post(page, {"state": "succeeded", "post": "yes"}).status_code == 403, page


def test_a_task_leads_to_its_jobs_and_a_job_to_its_attempts(api, scheduler, browser):
    job = scheduler.run("exit 3")

    task_page = browser.get(f"/admin/jobs/task/{job['task']}/change/")
    job_page = browser.get(url(Job, "change", job["id"]))

    assert url(Job, "change", job["id"]) in task_page.text
    assert url(Attempt, "change", Attempt.objects.get().pk) in job_page.text
    assert "State failed Reason exit_code Message The command exited with code 3." in text_of(job_page)


def test_definitions_are_shown_in_plain_words(scheduler, browser):
    cluster = scheduler.add_cluster("big", capacity={"cpu": 2.5, "memory": "4Gi", "gpu": "A100:2"})
    scheduler.api.apply({"kind": "Queue", "name": "narrow", "clusters": ["big", "local"], "projects": []})

    assert "2.5 cpu, 4 GiB, 2 A100 gpu" in text_of(browser.get(f"/admin/clusters/cluster/{cluster.pk}/change/"))
    assert "narrow Open big, local none - - 1.0 default Open all all" in text_of(browser.get("/admin/jobs/queue/"))


def test_staff_who_are_not_operators_can_only_look(api, browser):
    task = api.submit(command="true")
    staff = User.objects.create_user("staff", is_staff=True)
    staff.user_permissions.set(Permission.objects.exclude(content_type__app_label="auth"))
    browser.force_login(staff)
    queue = f"/admin/jobs/queue/{Job.objects.get().queue_id}/"

    assert "Name default" in text_of(browser.get(f"{queue}change/"))
    with nothing_changes():
        browser.post("/admin/jobs/task/", {"action": "cancel", "_selected_action": task["id"]})
        for page in (f"{queue}change/", f"{queue}delete/", "/admin/jobs/queue/add/", "/admin/accounts/token/add/"):
            assert browser.post(page, {"definition": "name: default\nstatus: closed"}).status_code == 403


def test_the_admin_needs_a_login_and_a_token_is_not_one(api):
    assert api.http.get("/admin/jobs/task/")["Location"] == "/admin/login/?next=/admin/jobs/task/"
