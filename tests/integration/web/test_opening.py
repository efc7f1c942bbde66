"""Who gets a link to an app or a service, and what a job's `apps` may be."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Barrier

import pytest
from django.db import connection
from django.utils import timezone

from accounts.models import SiteLink
from accounts.site_links import use_link
from accounts.sites import Site
from tests.integration.harness import Api


@pytest.fixture
def job(api):
    return api.submit(command="true", hold=True, apps={"board": "x", "lab": "y"})["jobs"][0]


def code_for(api, job):
    return api.post(f"jobs/{job['id']}/open/", {"app": "board"})["url"].partition("code=")[2]


@pytest.mark.parametrize(
    ("apps", "words"),
    [
        ({"Tensor_Board": "x"}, "cannot be part of a host name"),
        ({"a" * 33: "x"}, "cannot be part of a host name"),
        ({"a": " "}, "Give the command"),
        ({"a": "x ${{ params.lr }}"}, "Put the value in env"),
        ({"a": "x" * 20_000}, "larger than the limit"),
        ({f"a{number}": "x" for number in range(9)}, "limited to 8 apps"),
    ],
)
def test_a_bad_app_is_refused(api, apps, words):
    (error,) = api.post("tasks/", {"command": "true", "apps": apps}, status=400)["errors"]

    assert words in error["detail"]
    assert error["attr"].startswith("apps")


def test_a_link_needs_one_app_of_a_job_that_has_not_ended(api, job):
    def refusal(job, status, **body):
        return api.post(f"jobs/{job['id']}/open/", body, status=status)["errors"][0]["detail"]

    assert refusal(job, 400) == "Name one of the job's apps: board, lab."
    assert "Did you mean 'board'?" in refusal(job, 400, app="bord")
    assert "has no apps" in refusal(api.submit(command="true", hold=True)["jobs"][0], 409)
    api.post(f"jobs/{job['id']}/cancel/")
    assert "has ended: it is cancelled" in refusal(job, 409, app="board")


def test_only_members_get_links_and_each_is_audited(api, job):
    callers = {role: Api.of(role) for role in ("member", "viewer", "outsider")}
    api.apply({"kind": "Project", "name": "default", "members": {"member": "member", "viewer": "viewer"}})
    api.post("services/", {"name": "chat", "command": "x"}, status=201)

    for path, body in [(f"jobs/{job['id']}/open/", {"app": "board"}), ("services/chat/open/", None)]:
        callers["viewer"].post(path, body, status=403)
        callers["outsider"].post(path, body, status=404 if body else 400)
        code = callers["member"].post(path, body)["url"].partition("code=")[2]
        latest = api.get("audit/")["results"][0]
        assert "open" in latest["action"]
        assert latest["user"] == "member"
        assert code not in str(latest)


def test_a_link_expires(api, job):
    code = code_for(api, job)
    SiteLink.objects.update(expires_at=timezone.now() - timedelta(hours=1))

    assert use_link(Site(job["id"], "board"), code) is None
    code_for(api, job)
    assert SiteLink.objects.count() == 1


@pytest.mark.django_db(transaction=True)
def test_of_several_gateways_only_one_accepts_a_link(api, job):
    code, together = code_for(api, job), Barrier(4)

    def follow(_):
        connection.ensure_connection()
        together.wait()
        try:
            return use_link(Site(job["id"], "board"), code)
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as gateways:
        assert len([each for each in gateways.map(follow, range(4)) if each]) == 1
