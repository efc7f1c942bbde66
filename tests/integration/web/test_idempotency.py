from functools import partial

from django.contrib.auth.models import User

from accounts.models import Project
from accounts.tokens import issue_token
from jobs.models import Task
from tests.integration.harness import Api
from tests.integration.web.helpers import at_once, nothing_changes, project_with, refusal

KEY = {"headers": {"Idempotency-Key": "k1"}}
TASK = {"name": "once", "command": "true"}


def submit(api, body=TASK, path="tasks/", status=201):
    return api.post(path, body, status=status, **KEY)


def test_a_repeated_key_gives_the_same_task(api):
    first = submit(api)
    api.apply({"kind": "Queue", "name": "default", "status": "closed"})

    with nothing_changes():
        assert submit(api) == first
        assert submit(api, "command: 'true'\nname: once") == first
        assert submit(api, path="tasks/?project=default") == first
        assert submit(api, TASK | {"source": {"dirty": True}, "warnings": [{"code": "new", "message": "x"}]}) == first


def test_a_key_with_another_request_is_a_conflict(api):
    api.apply({"kind": "Project", "name": "vision"})
    in_vision = Api(issue_token(User.objects.get(), "vision", Project.objects.get(name="vision"))[1])
    first = submit(api)

    with nothing_changes():
        for caller, path, body in [
            (api, "tasks/", TASK | {"command": "false"}),
            (api, "tasks/?project=vision", TASK),
            (in_vision, "tasks/", TASK),
        ]:
            code, attr, detail = refusal(caller, "POST", path, body, 409, **KEY)
            assert (code, attr) == ("idempotency_conflict", "Idempotency-Key")
            assert f"task {first['id']}" in detail


def test_concurrent_requests_with_one_key_make_one_task(api):
    answers = at_once([partial(submit, Api.of("admin")) for _ in range(6)])

    assert [answer["id"] for answer in answers] == [Task.objects.get().pk] * 6


def test_a_key_is_not_used_up_by_a_refusal_a_dry_run_or_another_user(api):
    (ada,) = project_with(api, "default", ada="member")
    submit(api, TASK | {"queue": "none"}, status=400)
    submit(api, TASK | {"hold": True}, "tasks/?dry_run=true", status=200)

    assert [submit(caller)["user"] for caller in (ada, api)] == ["ada", "admin"]


def test_a_key_does_not_show_a_task_to_a_user_who_has_left_its_project(api):
    (ada,) = project_with(api, "default", ada="member")
    submit(ada)
    project_with(api, "default")

    assert refusal(ada, "POST", "tasks/", TASK, **KEY)[0] == "unknown_project"


def test_an_overlong_key_is_refused(api):
    found = refusal(api, "POST", "tasks/", TASK, headers={"Idempotency-Key": "k" * 256})

    assert found[:2] == ("limit_exceeded", "Idempotency-Key")
