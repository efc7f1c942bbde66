"""Every address of the console, as each role: nothing of another project shows, and REST's rules hold."""

import csv
import io
import re

import pytest
from django.contrib import admin
from django.contrib.auth.models import Permission, User
from django.test import Client
from django.urls import get_resolver, reverse

from accounts import identities
from accounts.identities import Account
from accounts.models import Project, Token
from console.links import page_of
from inference.models import Service
from jobs.models import Attempt, Job, Task
from storage.models import Version
from tests.integration.console.helpers import act, as_shown, buttons, logged_in
from tests.integration.harness import Api
from tests.integration.web.helpers import add_catalogue, nothing_changes, project_with, push, refusal, text_of
from tests.support.job_metrics import give_metrics

HIDDEN = "zebra"  # In the name of the project `zebra`, of its users, and of all that they make.
SHARED = {"cluster", "flavour", "image", "queue", "store", "token"}
OF_PROJECT = {"attempt", "build", "event", "instance", "job", "package", "project", "schedule", "secret", "service"}
OF_PROJECT |= {"sweep", "task", "version"}
OF_ADMINS = {"auditentry", "delivery", "webhook"}
CHANGED_BY_MEMBERS = OF_PROJECT - {"attempt", "event", "package", "project"}
# Each user's pages, and those whose rows in `zebra` they may change.
ROLES = {
    "nobody": (SHARED, set()),
    "outsider": (SHARED | OF_PROJECT | OF_ADMINS, set()),
    "zebra-viewer": (SHARED | OF_PROJECT, set()),
    "zebra-member": (SHARED | OF_PROJECT, CHANGED_BY_MEMBERS),
    "zebra-admin": (SHARED | OF_PROJECT | OF_ADMINS, CHANGED_BY_MEMBERS | {"delivery", "project", "webhook"}),
}


@pytest.fixture
def zebra(api, scheduler, puppet, settings):
    """A row of each model that belongs to the project, or to its owner. The outsider is an admin of another one."""
    settings.JCS_OIDC_ISSUER = "issuer"
    roles = {f"zebra-{role}": role for role in ("viewer", "member", "admin")}
    owner, *_ = project_with(api, HIDDEN, **{"zebra-owner": "admin"}, **roles)
    project_with(api, "other", outsider="admin")
    add_catalogue(api, "shared")
    api.call("PATCH", "clusters/local/", {"setup": ": for-operators"})
    api.apply({"kind": "Webhook", "name": HIDDEN, "project": HIDDEN, "url": "http://127.0.0.1:9/zebra"})
    owner.post("secrets/", {"name": "ZEBRA", "value": "hush"}, status=201)
    owner.post("tokens/", {"name": HIDDEN, "project": HIDDEN}, status=201)
    push(owner, HIDDEN)
    work = {"name": HIDDEN, "labels": {"team": HIDDEN}, "inputs": {"data": HIDDEN}}
    (done,) = scheduler.finish_task(owner.submit(command="echo zebra", sweep={"n": [1]}, **work)).values()
    give_metrics(done["id"], [{HIDDEN: 1}])
    scheduler.finish(owner.start("true", python={"requirements": ["a zebra"]}))
    scheduler.reach(owner.start(puppet.command(), **work), "running")
    api.apply({"kind": "Queue", "name": "default", "status": "paused"})
    owner.submit(command="true", **work)
    owner.apply(
        {"kind": "Service", "name": HIDDEN, "command": "zebra"},
        {"kind": "Schedule", "name": HIDDEN, "cron": "@daily", "task": {"command": "zebra"}},
    )
    identities.attach(Account("issuer", HIDDEN, HIDDEN, "", [HIDDEN]), User.objects.get(username="zebra-owner"))
    owner.post("logins/", {"name": HIDDEN}, status=201)
    reverse("admin:index")  # The URLconf is what imports the admin.
    rows = {}
    for model, page in admin.site._registry.items():
        found = model.objects.order_by("pk")
        if model._meta.model_name in OF_PROJECT | OF_ADMINS:
            found = found.filter(**{page.access.project: Project.objects.get(name=HIDDEN).pk})
        rows[model] = found.filter(name=HIDDEN).last() if model is Token else found.last()
    assert {model._meta.model_name for model, row in rows.items() if row} >= SHARED | OF_PROJECT | OF_ADMINS
    return rows


def addresses(rows):
    yield from ("/admin/", "/admin/usage/", "/admin/usage/?format=csv", "/admin/search/?s=ebr&extended=1")
    yield from ("/admin/code/", "/admin/mail-address/", "/admin/sign-on/accounts/", "/admin/no/such/page/")
    yield from (f"/admin/{label}/" for label in {model._meta.app_label for model in rows})
    for model, row in rows.items():
        listing, page = page_of(model, "changelist"), admin.site.get_model_admin(model)
        yield from (listing, page_of(model, "add"))
        yield from [f"{listing}?q=ebr"] if page.search_fields else []
        for field in (each for each in model._meta.fields if each.is_relation):
            place = f"app_label={model._meta.app_label}&model_name={model._meta.model_name}&field_name={field.name}"
            yield f"/admin/autocomplete/?{place}&term=ebr"
        if row:
            yield from (page_of(row, each) for each in ("change", "history", "delete"))
            yield from [f"{page_of(row)}?edit=yaml"] if hasattr(page, "kind_for") else []
    job, service = Job.objects.order_by("pk").first(), Service.objects.get()
    yield from (page_of(job, "log"), f"{page_of(job, 'log')}?download", page_of(Version.objects.first(), "download"))
    yield from (f"{page_of(Task, 'add')}?like={job.task_id}", f"/admin/open/services/{service.pk}/")
    yield from (f"{page_of(Job, 'changelist')}?{query}" for query in (f"task__id__exact={job.task_id}", f"q={job.pk}"))


def everything_in(response):
    return (b"".join(response.streaming_content) if response.streaming else response.content).decode(errors="replace")


def test_the_walk_knows_every_kind_of_address():
    def names(patterns):
        for each in patterns:
            yield from names(each.url_patterns) if hasattr(each, "url_patterns") else [each.name or ""]

    kinds = {name.rpartition("_")[2] for name in names(get_resolver("console.urls").url_patterns)}

    walked = {"index", "usage", "search", "list", "changelist", "add", "autocomplete", "change", "history", "delete"}
    walked |= {"do", "log", "download", "service", "app", "code", "identities", "address"}
    assert kinds - walked <= {"", "login", "logout", "on", "callback", "done", "jsi18n", "site", "sidebar"}


def test_each_role_reads_only_its_pages_and_nothing_of_another_project(zebra):
    with nothing_changes():
        for name, (pages, _) in ROLES.items():
            browser, is_inside = logged_in(name), HIDDEN in name
            answers = {address: browser.get(address) for address in addresses(zebra)}
            live = [address for address, answer in answers.items() if b"data-live" in getattr(answer, "content", b"")]
            answers |= {f"{address} live": browser.get(address, headers={"JCS-Refresh": "1"}) for address in live}
            texts = {address: everything_in(answer).lower() for address, answer in answers.items()}

            def shown(addresses, answers=answers):
                return {model._meta.model_name for model, each in addresses.items() if answers[each].status_code == 200}

            assert shown({model: page_of(model, "changelist") for model in zebra}) == pages, name
            details = shown({model: page_of(row) for model, row in zebra.items() if row})
            assert details == (pages if is_inside else SHARED) - {"token"}, name
            assert [address for address, text in texts.items() if "for-operators" in text] == [], name
            leaks = [address for address, text in texts.items() if HIDDEN in text]
            assert bool(leaks) if is_inside else leaks == [], (name, leaks)
            assert max(answer.status_code for answer in answers.values()) < 500, name


def try_all_that_is_not_offered(browser, row, changed):
    """`changed` names the models whose rows the user may change."""
    model, noun = type(row), row._meta.model_name
    for operation in getattr(admin.site.get_model_admin(model), "operations", ()):
        if noun in changed and (noun, operation.name) != ("project", "delete"):
            assert browser.get(page_of(row, "do", operation.name)).status_code == 200, (noun, operation.name)
            continue
        form = {"action": operation.name, "_selected_action": row.pk, "confirmed": 1}
        form["select_across"] = int(noun != "token")  # All of a list's tokens are the user's own.
        for address in (page_of(row, "do", operation.name), page_of(model, "changelist")):
            browser.post(address, form)
    if noun not in changed and noun in SHARED | OF_PROJECT | OF_ADMINS:
        assert buttons(browser, row) == (["delete"] if noun == "package" and "version" in changed else []), noun
        definition = f"name: {getattr(row, 'name', 'x')}\nproject: zebra\ncommand: x"
        form = {"definition": definition, "project": HIDDEN, "name": "NEW", "value": "x"}
        for address in [page_of(row), *([] if noun == "token" else [page_of(model, "add")])]:
            browser.post(address, form)


def test_each_role_is_offered_only_what_rest_allows_and_can_do_nothing_else(zebra):
    for name, (_, changed) in ROLES.items():
        browser = logged_in(name)
        with nothing_changes():  # An action and its undoing would still leave entries in the audit trail.
            for row in filter(None, zebra.values()):
                try_all_that_is_not_offered(browser, row, changed)


def test_a_member_of_two_projects_changes_only_the_one_in_which_they_are_more_than_a_viewer(api):
    project_with(api, "mine", ada="member")
    project_with(api, "watched", ada="viewer")
    mine, watched = (api.submit(command="true", project=name)["id"] for name in ("mine", "watched"))
    browser = logged_in("ada")

    def cancel(*ids):
        return browser.post("/admin/jobs/task/", {"action": "cancel", "_selected_action": ids, "confirmed": 1})

    with nothing_changes():
        assert cancel(mine, watched).status_code == 403
        browser.post("/admin/accounts/secret/add/", {"project": "watched", "name": "KEY", "value": "x"})
        refused = browser.post("/admin/jobs/task/add/", {"definition": "project: watched\ncommand: x"})
    assert "ada may only view the project 'watched'." in text_of(refused)
    assert "Retry" not in text_of(browser.get(f"/admin/jobs/task/{watched}/change/"))
    cancel(mine)
    assert [api.get(f"tasks/{each}/")["state"] for each in (mine, watched)] == ["cancelled", "queued"]


def test_a_lists_address_filters_only_by_what_the_list_offers(api):
    project_with(api, "mine", ada="member")
    browser = logged_in("ada")

    assert browser.get("/admin/clusters/cluster/?status__exact=online").status_code == 200
    for query in ("setup__startswith=a", "options__icontains=a", "ssh__host=a"):
        assert browser.get(f"/admin/clusters/cluster/?{query}").status_code == 400


def test_djangos_own_permissions_grant_nothing(api):
    api.submit(command="true", name=HIDDEN)
    User.objects.create(username="staff", is_staff=True).user_permissions.set(Permission.objects.all())
    browser = logged_in("staff")

    pages = ("jobs/task", "auth/user", "auth/user/add", "django_celery_beat/periodictask", "jobs/dependency")
    assert {browser.get(f"/admin/{page}/").status_code for page in pages} == {403}


def test_a_member_logs_in_and_manages_their_own_password_and_tokens(api):
    api.post("users/", {"name": "ada", "password": "first horse 123"}, status=201)
    api.post("projects/", {"name": "mine", "members": {"ada": "member"}}, status=201)
    browser, login = Client(SERVER_NAME="localhost"), {"username": "ada", "password": "first horse 123"}
    assert "staff" not in text_of(browser.post("/admin/login/", login | {"password": "wrong"}))
    assert "No cluster serves mine yet" in text_of(browser.post("/admin/login/", login, follow=True))

    forged = {"user": User.objects.get(username="admin").pk, "is_portal": "on", "name": "laptop"}
    made = browser.post("/admin/accounts/token/add/", as_shown(browser.get("/admin/accounts/token/add/")) | forged)
    (token,) = Api(re.search(r"jcs_[\w-]{40,}", made.text)[0]).get("tokens/")["results"]
    assert (token["user"], token["portal"]) == ("ada", False)
    browser.post(page_of(Token.objects.get(name="laptop"), "do", "revoke"), {"confirmed": 1})
    assert Token.objects.get(name="laptop").revoked_at

    new = dict.fromkeys(["new_password1", "new_password2"], "second horse 123")
    assert "entered incorrectly" in text_of(browser.post("/admin/password_change/", {"old_password": "no", **new}))
    browser.post("/admin/password_change/", {"old_password": login["password"], **new})
    assert User.objects.get(username="ada").check_password("second horse 123")
    assert api.get("audit/?user=ada")["results"][0]["details"] == {"password": "changed"}


def test_a_projects_admin_manages_its_members(api):
    project_with(api, "mine", ada="admin")
    Api.of("bob")
    browser, page = logged_in("ada"), f"{page_of(Project.objects.get(name='mine'))}?edit=form"

    browser.post(page, as_shown(browser.get(page)) | {"members": "ada: admin\nbob: viewer"})

    assert api.get("projects/mine/")["members"] == {"ada": "admin", "bob": "viewer"}


def test_a_member_lands_on_their_own_work_and_sees_their_projects_usage(api, scheduler, puppet):
    ada, bob = project_with(api, "mine", ada="member", bob="member")
    api.apply({"kind": "Queue", "name": "default", "quota": {"cpu": 1}})
    scheduler.finish(bob.start("true", name="bobs"))
    scheduler.run("true", project="default")
    scheduler.reach(ada.start(puppet.command(), name="first", time_limit="2h"), "running")
    ada.start("true", name="second")
    scheduler.tick()
    browser = logged_in("ada")

    page = text_of(browser.get("/admin/"))

    assert re.search(r"first/main running local Waiting second/main queued Waiting: .*quota.* starts in [12]h", page)
    assert ("cpu 1 of 1" in page, "bobs" in page) == (True, False)
    assert re.search(r"By project mine .* By user (ada .* bob|bob .* ada) ", text_of(browser.get("/admin/usage/")))
    rows = csv.DictReader(io.StringIO(browser.get("/admin/usage/?format=csv").text))
    assert [(row["project"], row["user"], row["attempts"]) for row in rows] == [
        ("mine", "ada", "1"),
        ("mine", "bob", "1"),
    ]


def test_a_filter_with_one_choice_still_filters_the_list_and_its_actions(api):
    (ada,) = project_with(api, "mine", ada="member")
    own, operators = (each.submit(command="true", project="mine")["id"] for each in (ada, api))
    listing = f"/admin/jobs/task/?user__id__exact={User.objects.get(username='ada').pk}"

    logged_in("ada").post(listing, {"action": "cancel", "_selected_action": own, "select_across": 1, "confirmed": 1})

    assert [api.get(f"tasks/{each}/")["state"] for each in (own, operators)] == ["cancelled", "queued"]


def test_other_projects_sweeps_do_not_crowd_a_members_own_out_of_a_search(api, monkeypatch):
    monkeypatch.setattr("console.searching._MOST_SWEEPS", 1)
    project_with(api, "mine", ada="member")
    jobs = [{"name": "grid", "command": "true", "sweep": {"n": [1]}}]
    own, _ = (api.submit(name="t", project=name, jobs=jobs)["jobs"][0]["id"] for name in ("mine", "default"))

    found = logged_in("ada").get("/admin/jobs/job/?q=grid").context["cl"].result_list

    assert [job.pk for job in found] == [own]


def test_only_operators_see_the_engines_own_fields_of_an_attempt(api, scheduler, browser):
    project_with(api, "mine", vera="viewer")
    scheduler.run("true", project="mine")
    page = page_of(Attempt.objects.get())

    texts = [text_of(each.get(page)) for each in (browser, logged_in("vera"))]

    assert [("Lease token" in text, "succeeded" in text.lower()) for text in texts] == [(True, True), (False, True)]


def test_a_member_of_several_projects_pages_through_all_of_them_newest_first(api, scheduler, monkeypatch):
    reverse("admin:index")  # The URLconf is what imports the admin.
    for model in (Job, Attempt):
        monkeypatch.setattr(admin.site.get_model_admin(model), "list_per_page", 1)
    for name in ("one", "two"):
        project_with(api, name, ada="member")
    projects = ["one", "two", "default", *["one"] * 6]
    jobs = [api.start("true", project=name) for name in projects]
    for job in jobs:
        scheduler.finish(job)
    browser, expected = logged_in("ada"), [job["id"] for job in reversed(jobs) if job is not jobs[2]]

    for page, field in (("job", "pk"), ("attempt", "job_id")):
        lists = [browser.get(f"/admin/jobs/{page}/?p={number + 1}").context["cl"] for number in range(8)]
        assert [getattr(row, field) for each in lists for row in each.result_list] == expected


def test_a_member_stages_and_evicts_a_version(api, scheduler):
    (ada,) = project_with(api, "default", ada="member")
    push(ada, "data")
    browser, version = logged_in("ada"), Version.objects.get().pk

    def copies():
        return [(each["cluster"], each["state"]) for each in ada.get("packages/data/versions/1/")["copies"]]

    assert "Being staged" in act(browser, "storage/version", "stage", version, cluster="local")
    scheduler.until(lambda: copies() == [("local", "ready")])
    assert "Being evicted" in act(browser, "storage/version", "evict", version, cluster="local")
    scheduler.until(lambda: not copies())
    assert "has no copy" in act(browser, "storage/version", "evict", version, cluster="local")


def test_a_user_sets_their_mail_address_by_the_rule_of_rest(api):
    browser = logged_in("ada")
    refused = refusal(Api.of("ada"), "PATCH", "me/", {"email": "nowhere"})[2]

    assert refused in text_of(browser.post("/admin/mail-address/", {"email": "nowhere"}))
    for typed, stored in ((" ada@example.org ", "ada@example.org"), ("", "")):
        browser.post("/admin/mail-address/", {"email": typed})
        assert api.get("users/ada/")["email"] == stored
