import html
import re
from itertools import product

import pytest
from django_celery_beat.models import PeriodicTask

from accounts.models import Project, Secret
from accounts.secrets import read_secrets
from clusters.models import Cluster, Flavour, Image
from console.links import page_of
from events.models import Webhook
from inference.models import Service
from jcs_project.schedule import add_missing_entries
from jobs.models import Queue
from storage.models import Store
from tests.integration.console.helpers import act, as_shown
from tests.integration.web.helpers import names, nothing_changes, text_of


def typed_in(response):
    return html.unescape(re.search(r'<textarea name="definition".*?>\n?(.*?)</textarea>', response.text, re.DOTALL)[1])


def save(browser, page, text):
    return browser.post(page, {"definition": text.replace("\n", "\r\n")})


def test_the_example_on_an_add_page_can_be_saved(api, browser):
    for page in ("clusters/cluster", "jobs/queue", "accounts/project"):
        page = f"/admin/{page}/add/?edit=yaml"
        assert save(browser, page, typed_in(browser.get(page))).status_code == 302

    assert api.get("clusters/small/")["health"] == "healthy"
    assert api.get("queues/research/")["clusters"] == ["local"]
    assert api.get("projects/vision/")["members"] == {"admin": "admin"}


def test_saving_a_page_as_it_is_shown_changes_nothing(api, browser):
    api.call("PATCH", "clusters/local/", {"setup": "a: 1\n\n  b 'é'\n", "max_time_limit": "90m", "shell": "sh -e"})
    api.call("PATCH", "projects/default/", {"description": "null"})

    with nothing_changes():
        for model in (Cluster, Queue, Store, Project):
            page = f"/admin/{model._meta.app_label}/{model._meta.model_name}/{model.objects.get().pk}/change/?edit=yaml"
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

    clusters = act(browser, "clusters/cluster", "delete", busy.pk, idle.pk)
    projects = act(browser, "accounts/project", "delete", *Project.objects.values_list("pk", flat=True))

    assert "1 unfinished job(s)" in clusters
    assert "default cannot be deleted: it has tasks." in projects
    assert (names(api.get("clusters/")), names(api.get("projects/"))) == (["local"], ["default"])


def test_a_form_that_is_sent_back_as_shown_changes_nothing(api, browser, tmp_path):
    ssh = {"host": "a", "port": 2222, "known_hosts": "a ssh-ed25519 AAAA\n", "jump": [{"host": "b"}]}
    api.apply(
        {"kind": "Project", "name": "a, [b]", "members": {"admin": "viewer"}},
        {"kind": "Cluster", "name": "hpc", "driver": "slurm", "status": "offline", "workdir": "/w", "ssh": ssh},
        {
            "kind": "Cluster",
            "name": "ray",
            "driver": "ray",
            "status": "offline",
            "projects": [],
            "direct_transfers": False,
        }
        | {"options": {"address": "http://127.0.0.1:9", "token": "hush-hush"}, "setup": "\n  a\n\n"},
        {"kind": "Queue", "name": "odd", "projects": ["a, [b]"], "clusters": [], "weight": 0.5, "quota": {"gpu": 0}},
        {"kind": "Flavour", "name": "f", "resources": {"gpu": "A100,H100:2"}},
        {"kind": "Image", "name": "i", "clusters": {"hpc": "/a.sif"}},
        {"kind": "Webhook", "name": "w", "url": "http://127.0.0.1:9/", "status": "paused"},
        {"kind": "Service", "name": "s", "command": ["a b", "007"], "env": {"A": "null", "B": ""}, "instances": 0},
    )

    for model in (Project, Cluster, Queue, Flavour, Image, Store, Webhook, Service):
        for row, kind in product(model.objects.all(), ("form", "yaml")):
            shown = browser.get(page := f"{page_of(row)}?edit={kind}")
            assert f"{row} unchanged." in text_of(browser.post(page, as_shown(shown), follow=True)), page
            assert "hush" not in shown.text


def test_a_form_reads_text_as_a_file_would(api, browser):
    page = "/admin/inference/service/add/"
    typed = {"name": "chat", "command": "a\r\nb", "env": "SEED: 007\r\nNONE: null", "instances": "{min: 0, max: 2}"}

    browser.post(page, as_shown(browser.get(page)) | typed | {"clusters": " local, ", "resources": "cpu: 500m"})

    service = api.get("services/chat/")
    assert [service[name] for name in ("command", "env", "clusters")] == [
        "a\nb",
        {"SEED": "007", "NONE": "null"},
        ["local"],
    ]
    assert (service["instances"]["max"], service["resources"]) == (2, {"cpu": "0.5"})


def test_a_form_marks_the_field_that_the_api_refuses_and_keeps_what_was_typed(browser):
    page = "/admin/clusters/cluster/add/"
    good = as_shown(browser.get(page)) | {"name": "new", "driver": "ssh", "status": "offline", "workdir": "/w"}

    with nothing_changes():
        for field, typed, words in [
            ("capacity", "memory: 8", "memory: '8' has no unit"),
            ("capacity", "[", "Not valid YAML"),
            ("ssh.host", "-o", "is not a host"),
            ("projects", "defualt", "Did you mean 'default'?"),
            ("max_pending", "many", "whole number"),
            ("name", "local", "already exists"),
        ]:
            answer = browser.post(page, good | {"ssh.host": "a", field: typed})
            assert words in answer.context["form"].errors[field][0]
            assert as_shown(answer)[field] == typed


def test_every_field_of_every_form_has_help(browser):
    for model in (Project, Cluster, Queue, Flavour, Image, Store, Webhook, Service, Secret):
        form = browser.get(page_of(model, "add")).context["form"]
        assert [field.name for field in form if not field.help_text] == [], model


def test_a_secret_is_set_with_its_lines(api, browser):
    browser.post("/admin/accounts/secret/add/", {"project": "default", "name": "KEY", "value": "one\r\ntwo"})

    browser.post("/admin/accounts/secret/add/", {"project": "default", "name": "TOKEN", "value": "pasted\r\n"})

    assert read_secrets(Project.objects.get().pk, ["KEY", "TOKEN"]) == {"KEY": "one\ntwo", "TOKEN": "pasted"}


def test_the_schedule_takes_a_duration_and_keeps_it_through_a_start(browser):
    add_missing_entries()
    page = page_of(PeriodicTask.objects.get(name="Tidy"))

    assert "has no unit" in text_of(browser.post(page, {"enabled": "on", "every": "90"}))
    assert "either this or a crontab" in text_of(browser.post(page, {"enabled": "on"}))
    browser.post(page, {"enabled": "on", "every": "1h30m"})
    add_missing_entries()

    assert PeriodicTask.objects.get(task="jcs.tidy").interval.every == 5400


@pytest.mark.parametrize("kind", ["form", "yaml"])
def test_a_save_does_not_undo_what_someone_else_changed_meanwhile(api, browser, kind):
    form = as_shown(browser.get(page := f"{page_of(Cluster.objects.get())}?edit={kind}"))
    api.call("PATCH", "clusters/local/", {"status": "draining", "region": "theirs", "projects": "all"})

    mine = {"region": "mine"} if kind == "form" else {"definition": f"{form['definition']}region: mine"}
    browser.post(page, form | mine)

    assert [api.get("clusters/local/")[name] for name in ("status", "region", "projects")] == ["draining", "mine", None]
