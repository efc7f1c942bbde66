"""The shapes that programs are written against."""

import re

from jobs.api.serializers import TaskSerializer
from jobs.models import Task

RFC_3339_UTC = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z")
TIMES = ["created", "queued", "placed", "staged", "submitted", "started", "finished", "returned"]


def pick(answer, *keys):
    return [answer[key] for key in keys]


def test_a_new_task_lists_its_jobs_and_reads_back_the_same(api):
    jobs = [{"name": "train", "command": "true"}, {"name": "score", "command": "true", "after": "train"}]
    task = api.submit(name="digits", description="Two steps", labels={"team": "vision"}, jobs=jobs)

    assert pick(task, "name", "state", "project", "queue", "user") == [
        "digits",
        "queued",
        "default",
        "default",
        "admin",
    ]
    assert pick(task, "description", "labels", "finished_at") == ["Two steps", {"team": "vision"}, None]
    assert [pick(job, "name", "state") for job in task["jobs"]] == [["train", "queued"], ["score", "waiting"]]
    assert {type(each["id"]) for each in (task, *task["jobs"])} == {int}
    assert api.get(f"tasks/{task['id']}/") == task
    summary = {key: value for key, value in task.items() if key not in ("jobs", "sweeps")}
    assert api.get("tasks/") == {"next": None, "previous": None, "results": [summary]}


def test_a_job_that_has_not_started_has_nulls_for_what_is_to_come(api):
    job = api.start("true", hold=True)

    assert pick(job, "state", "reason", "message") == ["held", "held", "Held until the task is released."]
    assert pick(job, "cluster", "exit_code", "output", "attempts") == [None, None, None, []]
    assert [name for name in TIMES if job["timestamps"][name] is not None] == ["created"]
    assert pick(api.get(f"jobs/{job['id']}/logs/"), "text", "next_offset", "complete") == ["", 0, False]


def test_a_finished_job_has_its_attempts_times_log_and_events(api, scheduler):
    task = api.submit(command='echo hi; touch "$JCS_OUTPUT/a"', output="made")
    job = scheduler.finish(task["jobs"][0])

    assert pick(job, "task", "reason", "cluster", "exit_code", "output") == [task["id"], None, "local", 0, "made:1"]
    assert [pick(each, "number", "state", "cluster") for each in job["attempts"]] == [[1, "succeeded", "local"]]
    assert list(job["timestamps"]) == TIMES
    assert all(RFC_3339_UTC.fullmatch(time) for time in job["timestamps"].values())
    assert api.get("jobs/")["results"] == [job]
    assert pick(api.get(f"jobs/{job['id']}/logs/?offset=1"), "text", "next_offset", "complete") == ["i\n", 3, True]
    first, *_, last = api.get(f"jobs/{job['id']}/events/")["results"]
    assert [pick(event, "type", "actor") for event in (first, last)] == [["job.queued", "admin"], ["job.succeeded", ""]]
    assert RFC_3339_UTC.fullmatch(last["timestamp"])


def test_each_action_answers_with_the_new_state(api):
    task = api.submit(command="true", name="slow", hold=True)

    states = [api.post(f"tasks/slow/{action}/")["state"] for action in ("release", "cancel", "retry")]

    assert states == ["queued", "cancelled", "queued"]
    assert api.post(f"jobs/{task['jobs'][0]['id']}/cancel/")["state"] == "cancelled"


def test_a_cluster_shows_what_it_has_and_what_is_in_use(api, scheduler, puppet):
    scheduler.add_cluster("local", capacity={"cpu": 8, "memory": "1Ki", "gpu": "A100:2"})
    scheduler.reach(api.start(puppet.command(), resources={"cpu": 0.5, "gpu": 1}), "running")

    cluster = api.post("clusters/local/check/")

    assert pick(cluster, "health", "jobs") == ["healthy", 1]
    assert pick(cluster, "total", "used") == [{"cpu": 8, "memory": 1024, "gpu": 2}, {"cpu": 0.5, "memory": 0, "gpu": 1}]


def test_a_task_that_ends_while_it_is_read_has_its_finish_time(api):
    task = api.submit(command="true")
    read_before_the_end = Task.objects.get()

    ended = api.post(f"tasks/{task['id']}/cancel/")

    assert TaskSerializer(read_before_the_end).data["finished_at"] == ended["finished_at"] is not None
