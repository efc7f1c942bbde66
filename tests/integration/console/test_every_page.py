import pytest
from django.contrib import admin
from django.contrib.auth.models import User
from django.db.models.functions import Now
from django.urls import reverse

from accounts import identities
from accounts.identities import Account
from clusters.models import Cluster
from experiments.notices import collecting
from inference.models import Gateway
from jcs_project.schedule import add_missing_entries
from jobs.models import Attempt, Job, PastUsage, Sample, Task
from storage.models import Package
from tests.integration.harness import ServiceScheduler, cluster
from tests.integration.web.helpers import add_catalogue, nothing_changes, own_models, push, text_of
from tests.support.job_metrics import give_metrics
from tests.support.portal import candidate, item, order

MARKUP = "<marquee>"
DEFINITIONS = {"Cluster", "Flavour", "Image", "Project", "Queue", "Schedule", "Service", "Store", "Webhook"}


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
    api.post("logins/", {"name": MARKUP}, status=201)
    identities.attach(Account(MARKUP, MARKUP, MARKUP, "", [MARKUP]), User.objects.get())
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
    api.post(f"services/{MARKUP}/open/")
    scheduler.until(Sample.objects.exists)
    Gateway.objects.create(name=MARKUP, routes_as_of=Now())
    api.apply({"kind": "Queue", "name": MARKUP, "status": "paused"})
    api.start("true", queue=MARKUP)
    assert scheduler.run("true", python={"requirements": [f"a {MARKUP}"]})["reason"] == "environment_failed"
    saver = scheduler.run('touch "$JCS_CHECKPOINT/state"')
    give_metrics(saver["id"], [{MARKUP: 1}])
    api.post(f"jobs/{saver['id']}/checkpoint/")
    scheduler.until(lambda: api.job(saver)["checkpoint"])
    task = {"command": f"echo '{MARKUP}'", "notify": "cancelled"}
    api.apply({"kind": "Schedule", "name": MARKUP, "cron": "@daily", "task": task})
    api.post(f"tasks/{api.post(f'schedules/{MARKUP}/run/', status=201)['id']}/cancel/")
    collecting.collect()
    names, times = dict.fromkeys(["user", "queue", "cluster_name"], MARKUP), {"started_at": Now(), "finished_at": Now()}
    PastUsage.objects.create(project=Task.objects.first().project, cpu=1, memory=0, shares=[], **names, **times)
    add_missing_entries()


def test_every_model_is_registered():
    reverse("admin:index")  # The URLconf is what imports the admin.

    assert [model for model in own_models() if not admin.site.is_registered(model)] == []


@pytest.mark.usefixtures("_populated")
def test_every_page_renders_with_users_text_escaped(browser):
    assert [model for model in own_models() if not model.objects.exists()] == []
    pages = ["/admin/", "/admin/usage/"]
    for model, model_admin in admin.site._registry.items():
        pages.append(url(model, "changelist"))
        if model_admin.search_fields:
            pages.append(url(model, "changelist") + "?q=marquee")
        if row := model.objects.order_by("pk").last():
            pages.append(url(model, "change", row.pk))
            pages += [url(model, "do", row.pk, each.name) for each in getattr(model_admin, "operations", ())]
        if model.__name__ in DEFINITIONS:
            pages += [url(model, "change", row.pk) + f"?edit={kind}" for kind in ("form", "yaml")]
        if model.__name__ in (*DEFINITIONS, "Task", "Secret", "Token", "User"):
            pages.append(url(model, "add"))
    pages += [url(model, "change", row.pk) for model in (Task, Job, Package, Cluster) for row in model.objects.all()]
    pages += [url(Task, "add") + f"?like={task.pk}" for task in Task.objects.all()]

    with nothing_changes():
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
            pages = [url(model, "change", pk), url(model, "delete", pk)]
            for page in pages if model.__name__ in ("Secret", "Task", "Token") else [*pages, url(model, "add")]:
                assert browser.post(page, {"state": "succeeded", "post": "yes"}).status_code == 403, page


def test_a_task_leads_to_its_jobs_and_a_job_to_its_attempts(api, scheduler, browser):
    job = scheduler.run("exit 3")

    task_page = browser.get(f"/admin/jobs/task/{job['task']}/change/")
    job_page = browser.get(url(Job, "change", job["id"]))

    assert url(Job, "change", job["id"]) in task_page.text
    assert url(Attempt, "change", Attempt.objects.get().pk) in job_page.text
    assert "The command exited with code 3. exit_code" in text_of(job_page)


def test_the_admin_needs_a_login_and_a_token_is_not_one(api):
    assert api.http.get("/admin/jobs/task/")["Location"] == "/admin/login/?next=/admin/jobs/task/"
