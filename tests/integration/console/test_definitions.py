import html
import re
from itertools import product

import pytest
from django.contrib.auth.models import User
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
from tests.integration.harness import Api
from tests.integration.web.helpers import names, nothing_changes, refusal, text_of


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
    api.call("PATCH", "clusters/local/", {"status": "draining", "projects": "all"})

    mine = {"region": "mine"} if kind == "form" else {"definition": f"{form['definition']}region: mine"}
    browser.post(page, form | mine)

    assert [api.get("clusters/local/")[name] for name in ("status", "region", "projects")] == ["draining", "mine", None]


def test_opening_a_cluster_to_all_holds_beside_someone_elses_change(api, browser):
    api.call("PATCH", "clusters/local/", {"projects": ["default"]})
    form = as_shown(browser.get(page := f"{page_of(Cluster.objects.get())}?edit=form"))
    api.call("PATCH", "clusters/local/", {"region": "theirs"})

    browser.post(page, form | {"projects": "all"})

    assert [api.get("clusters/local/")[name] for name in ("region", "projects")] == ["theirs", None]


def test_changes_to_one_mapping_both_hold_and_changes_to_one_value_conflict(api, browser):
    for name in ("ada", "bob"):
        Api.of(name)
    form = as_shown(browser.get(page := f"{page_of(Project.objects.get())}?edit=form"))
    before = api.get("projects/default/")["members"]
    api.call("PATCH", "projects/default/", {"members": before | {"ada": "member"}})

    with nothing_changes():
        refused = browser.post(page, form | {"members": f"{form['members']}ada: viewer"})
    assert "ada: Someone else has changed this to 'member' since you opened the form." in text_of(refused)

    browser.post(page, form | {"members": f"{form['members']}bob: viewer"})
    assert api.get("projects/default/")["members"] == before | {"ada": "member", "bob": "viewer"}


def test_two_tabs_change_one_section_of_a_cluster(api, browser, tmp_path):
    ssh = {"host": "127.0.0.1", "user": "jcs"}
    api.apply({"kind": "Cluster", "name": "hpc", "driver": "slurm", "status": "offline", "workdir": "/w", "ssh": ssh})
    page = f"{page_of(Cluster.objects.get(name='hpc'))}?edit=form"
    first, second = as_shown(browser.get(page)), as_shown(browser.get(page))

    for form in (first | {"ssh.port": "2222"}, second | {"ssh.max_sessions": "3"}):
        assert browser.post(page, form).status_code == 302

    stored = api.get("clusters/hpc/")["ssh"]
    assert (stored["port"], stored["max_sessions"], stored["user"]) == (2222, 3, "jcs")


def test_forms_take_their_own_placeholder_and_refuse_in_plain_words(api, browser):
    form = as_shown(browser.get(page := "/admin/jobs/queue/add/")) | {"name": "q"}
    assert re.search(r"(?<!0:) Unknown cluster 'lokal'", text_of(browser.post(page, form | {"clusters": "lokal"})))
    browser.post(page, form | {"clusters": "all", "projects": "all"})
    assert [api.get("queues/q/")[name] for name in ("clusters", "projects")] == [None, None]

    never = {"minute": 0, "hour": 3, "day_of_month": 30, "month_of_year": 2, "day_of_week": "*", "timezone": "UTC"}
    assert "never comes" in text_of(browser.post("/admin/django_celery_beat/crontabschedule/add/", never))
    old = {"name": "t", "user": User.objects.get().pk, "expires_at_0": "2020-01-01", "expires_at_1": "00:00"}
    assert "This is in the past." in text_of(browser.post("/admin/accounts/token/add/", old))


def test_a_store_with_only_logs_is_not_pointed_at_an_empty_folder(api, scheduler, tmp_path):
    api.apply({"kind": "Store", "name": "logs", "url": str(tmp_path / "old")})
    scheduler.run("echo hello", store="logs")

    refused = refusal(api, "PATCH", "stores/logs/", {"url": str(tmp_path / "new")})

    assert refused[1:] == ("url", f"{tmp_path}/new does not hold this store's logs. Move or copy them there first.")
