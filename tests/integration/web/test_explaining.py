"""Dry runs, and why a job is where it is."""

from tests.integration.web.helpers import nothing_changes, push


def dry_run(api, **task):
    with nothing_changes():
        return api.post("tasks/?dry_run=true", task)["jobs"]


def verdicts(answer):
    return {each["cluster"]: each["verdict"] for each in answer["clusters"]}


def test_a_dry_run_says_where_each_job_would_go_and_what_would_be_copied(api, scheduler):
    scheduler.add_cluster("other")
    push(api, "data", b"12345")
    push(api, "code", b"123")
    scheduler.run("true", clusters="local", inputs={"data": "data"})
    job = {"command": "true", "inputs": {"data": "data", "code": "code"}, "resources": {"cpu": 4}}

    planned = dry_run(api, jobs=[job] * 5)

    code, data = {"package": "code:1", "size": 3}, {"package": "data:1", "size": 5}
    assert [(each["cluster"], each["copies"], each["reason"]) for each in planned] == [
        ("local", [code], None),
        ("local", [], None),
        ("other", [data, code], None),
        ("other", [], None),
        (None, [], "no_capacity"),
    ]
    assert verdicts(planned[0]) == {"local": "chosen", "other": "fits"}
    assert verdicts(planned[4]) == {"local": "full", "other": "full"}


def test_a_dry_run_does_not_count_a_job_against_one_that_runs_after_it(api, scheduler):
    whole = {"command": "true", "resources": {"cpu": 8}}
    first, second = whole | {"name": "first"}, whole | {"name": "second", "after": "first"}

    for jobs in ([first, second], [second, first]):
        assert [each["cluster"] for each in dry_run(api, jobs=jobs)] == ["local", "local"]


def test_explain_says_for_each_cluster_why_or_why_not(api, scheduler):
    scheduler.add_cluster("tiny", capacity={"cpu": 1})
    scheduler.add_cluster("leaving", status="draining")
    scheduler.add_cluster("unasked")
    job = api.start("true", resources={"cpu": 2}, clusters=["local", "tiny", "leaving"])
    expected = {"local": "chosen", "tiny": "never", "leaving": "unavailable", "unasked": "excluded"}

    before = api.get(f"jobs/{job['id']}/explain/")
    scheduler.finish(job)
    after = api.get(f"jobs/{job['id']}/explain/")

    assert (before["state"], verdicts(before)) == ("queued", expected)
    assert (after["state"], verdicts(after)) == ("succeeded", expected)
    details = {each["cluster"]: each["detail"] for each in after["clusters"]}
    assert (details["local"], details["tiny"]) == ("was chosen for attempt 1", "has 1 of the 2 cpu needed")
