import html
import re

from django.contrib.admin.models import LogEntry

from accounts.models import Project
from clusters.models import Cluster
from jobs.models import Queue
from storage.models import Store
from tests.integration.web.helpers import names, nothing_changes, text_of


def typed_in(response):
    return html.unescape(re.search(r'<textarea name="definition".*?>\n?(.*?)</textarea>', response.text, re.DOTALL)[1])


def save(browser, page, text):
    return browser.post(page, {"definition": text.replace("\n", "\r\n")})


def test_the_example_on_an_add_page_can_be_saved(api, browser):
    for page in ("clusters/cluster", "jobs/queue", "accounts/project"):
        page = f"/admin/{page}/add/"
        assert save(browser, page, typed_in(browser.get(page))).status_code == 302

    assert api.get("clusters/small/")["health"] == "healthy"
    assert api.get("queues/research/")["clusters"] == ["local"]
    assert api.get("projects/vision/")["members"] == {"admin": "admin"}
    assert sorted(LogEntry.objects.values_list("object_repr", flat=True)) == ["research", "small", "vision"]


def test_saving_a_page_as_it_is_shown_changes_nothing(api, browser):
    api.call("PATCH", "clusters/local/", {"setup": "a: 1\n\n  b 'é'\n", "max_time_limit": "90m", "shell": "sh -e"})
    api.call("PATCH", "projects/default/", {"description": "null"})

    with nothing_changes():
        for model in (Cluster, Queue, Store, Project):
            page = f"/admin/{model._meta.app_label}/{model._meta.model_name}/{model.objects.get().pk}/change/"
            assert save(browser, page, typed_in(browser.get(page))).status_code == 302


def test_an_edit_is_stored_even_if_pasted_with_an_indent(api, browser):
    page = f"/admin/jobs/queue/{Queue.objects.get().pk}/change/"

    save(browser, page, "  name: default\n  status: paused\n")

    assert api.get("queues/default/")["status"] == "paused"


def test_a_bad_definition_is_shown_on_the_form_with_what_was_typed(browser):
    add, change = "/admin/jobs/queue/add/", f"/admin/jobs/queue/{Queue.objects.get().pk}/change/"

    with nothing_changes():
        for page, text, error in [
            (add, "name: [new", "Not valid YAML or JSON"),
            (add, "just words", "Expected a mapping"),
            (add, "name: default", "already exists"),
            (add, "name: new\nquota: {gpu: many}", "not a number of accelerators"),
            (change, "name: default\nclusters: [locl]", "Did you mean 'local'? (line 2)"),
            (change, "name: other", "A name cannot be changed."),
            (change, "name: default\n<b>: 1", "Unknown key '<b>'"),
        ]:
            answer = save(browser, page, text)
            assert error in text_of(answer)
            assert typed_in(answer).splitlines() == text.splitlines()


def test_only_what_is_unused_is_deleted(api, scheduler, browser, puppet):
    scheduler.reach(api.start(puppet.command()), "running")
    api.apply({"kind": "Project", "name": "idle", "members": {"admin": "admin"}})
    busy, idle = Cluster.objects.get(), scheduler.add_cluster("idle")
    selected = {"action": "delete_selected", "post": "yes"}

    with nothing_changes():
        alone = browser.post(f"/admin/clusters/cluster/{busy.pk}/delete/", {"post": "yes"})
        both = browser.post("/admin/clusters/cluster/", selected | {"_selected_action": [busy.pk, idle.pk]})
    browser.post("/admin/clusters/cluster/", selected | {"_selected_action": [idle.pk]})
    for project in Project.objects.all():
        browser.post(f"/admin/accounts/project/{project.pk}/delete/", {"post": "yes"})

    assert "1 unfinished job(s)" in text_of(alone)
    assert "1 unfinished job(s)" in text_of(both)
    assert (names(api.get("clusters/")), names(api.get("projects/"))) == (["local"], ["default"])
