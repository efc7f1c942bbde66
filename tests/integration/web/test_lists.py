import base64

from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.integration.web.helpers import names, project_with, push, refusal


def follow(api, link):
    return api.get(link.partition("/api/v1/")[2])


def test_tasks_and_jobs_are_filtered(api, scheduler):
    (ada,) = project_with(api, "default", ada="member")
    api.apply({"kind": "Queue", "name": "研究"}, {"kind": "Project", "name": "vision"})
    scheduler.run_task(name="a", labels={"team": "x", "eq": "1=2"}, jobs=[{"name": "a", "command": "true"}])
    held = ada.submit(name="b", labels={"team": "x"}, hold=True, jobs=[{"name": "b", "command": "true"}])
    api.submit(name="c", labels={"team": ""}, queue="研究", project="vision", jobs=[{"name": "c", "command": "true"}])

    expected = {
        "tasks/": "cba",
        "tasks/?state=held": "b",
        "tasks/?state=held&state=succeeded": "ba",
        "tasks/?state=&user=&label=": "cba",
        "tasks/?user=ada": "b",
        "tasks/?user=nobody": "",
        "tasks/?label=team=x": "ba",
        "tasks/?label=team=": "c",
        "tasks/?label=team=x&label=eq=1=2": "a",
        "tasks/?label=team=x&label=": "ba",
        "tasks/?label=team=x&user=admin": "a",
        "tasks/?project=vision": "c",
        "tasks/?name=b": "b",
        "jobs/?task=&state=&cluster=&queue=": "cba",
        f"jobs/?task={held['id']}": "b",
        "jobs/?state=queued": "c",
        "jobs/?cluster=local": "a",
        "jobs/?queue=%E7%A0%94%E7%A9%B6": "c",
        "jobs/?project=default": "ba",
    }
    assert {path: "".join(names(api.get(path))) for path in expected} == expected


def test_a_bad_query_is_refused_by_name(api):
    job = api.start("true")["id"]
    cursor = base64.b64encode(b"p=abc").decode()

    expected = {
        "tasks/?state=done": "state",
        "tasks/?label=team": "label",
        "tasks/?project=none": "project",
        "jobs/?task=digits": "task",
        "jobs/?task=" + "9" * 30: "task",
        "jobs/?page_size=0": "page_size",
        "jobs/?page_size=many": "page_size",
        "jobs/?cursor=abc": "cursor",
        f"jobs/?cursor={cursor}": "cursor",
        f"jobs/{job}/logs/?offset=-1": "offset",
        f"jobs/{job}/logs/?attempt=last": "attempt",
    }
    assert {path: refusal(api, "GET", path)[1] for path in expected} == expected


def test_pages_neither_skip_nor_repeat_while_tasks_arrive(api):
    for name in "abcde":
        api.submit(command="true", name=name, hold=True)
        api.submit(command="true")

    first = api.get("tasks/?state=held&page_size=2")
    api.submit(command="true", name="late", hold=True)
    second = follow(api, first["next"])
    third = follow(api, second["next"])

    assert [names(page) for page in (first, second, third)] == [["e", "d"], ["c", "b"], ["a"]]
    assert (first["previous"], third["next"]) == (None, None)
    assert names(follow(api, third["previous"])) == ["c", "b"]


def test_a_page_holds_up_to_a_thousand(api):
    api.submit(jobs=[{"command": "true"}] * 1001)

    page = api.get("jobs/?page_size=1001")

    assert (len(page["results"]), names(follow(api, page["next"]))) == (1000, ["job-1"])


def test_longer_lists_take_no_more_queries(api):
    def add(name):
        push(api, name)
        api.apply({"kind": "Project", "name": name, "members": {"admin": "admin"}})
        first = {"name": "first", "command": "true", "inputs": {"data": name}}
        api.submit(jobs=[first, {"command": "true", "inputs": {"made": {"job": "first"}}}])

    def queries(path):
        with CaptureQueriesContext(connection) as captured:
            api.get(path)
        return len(captured)

    paths = ("tasks/", "jobs/", "packages/", "projects/")
    add("a")
    before = {path: queries(path) for path in paths}
    add("b")
    add("c")

    assert {path: queries(path) for path in paths} == before


def test_several_filters_together_lose_no_row(api):
    api.apply({"kind": "Queue", "name": "other"})
    tasks = [
        api.submit(command="true", queue=queue, hold=hold)
        for hold in (True, False) * 2
        for queue in ("default", "other")
    ]

    for query in ("state=held&queue=other", "state=held&queue=other&user=admin&project=default"):
        assert names(api.get(f"tasks/?{query}")) == [tasks[5]["name"], tasks[1]["name"]]
    assert names(api.get("tasks/?state=failed&queue=other")) == []


def test_a_header_names_the_query_parameters_that_were_ignored(api):
    def ignored(path):
        return api.http.get(f"/api/v1/{path}").headers.get("JCS-Ignored-Parameters")

    assert ignored("jobs/?stat=failed&state=queued&%C3%A9%0A=1") == "stat, %C3%A9%0A"
    for path, operations in api.get("schema/?format=json")["paths"].items():
        names = [each["name"] for each in operations.get("get", {}).get("parameters", [])]
        if names and "{" not in path:
            assert ignored(f"{path.removeprefix('/api/v1/')}?{'=&'.join(names)}=") is None, path
