import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from django.db import connection, transaction
from django.utils import timezone

from events import outbox
from events.models import Event
from tests.integration.harness import Api
from tests.integration.web.helpers import project_with, refusal


def types(page):
    return [event["type"] for event in page["results"]]


@contextmanager
def uncommitted(work):
    """Another connection does the work, and commits when the block ends."""
    done, may_commit = threading.Event(), threading.Event()

    def run():
        try:
            with transaction.atomic():
                work()
                done.set()
                may_commit.wait()
        finally:
            done.set()
            connection.close()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        done.wait()
        try:
            yield
        finally:
            may_commit.set()
        running.result()


def test_the_feed_tells_a_failure_with_its_cluster_and_cause(api, scheduler):
    start = api.get("events/?after=now")["after"]
    job = scheduler.run("exit 3", name="doomed")

    page = api.get(f"events/?after={start}")

    assert [each for each in types(page) if each.startswith("task")] == ["task.queued", "task.running", "task.failed"]
    cause = {"cluster": "local", "reason": "exit_code", "message": "The command exited with code 3.", "job": job["id"]}
    for event in api.get("events/?type=*.failed")["results"]:
        assert (event["project"], event["data"] | cause) == ("default", event["data"])
    assert [each for each in page["results"] if each["type"].startswith("job")] == api.get(f"jobs/{job['id']}/events/")[
        "results"
    ]
    assert api.get(f"events/?after={page['after']}")["results"] == []


def test_an_event_waits_for_a_lower_id_that_commits_late(api):
    other = Api.of("admin")
    other.get("info/")
    start = api.get("events/?after=now")["after"]

    with uncommitted(lambda: other.submit(command="true", name="slow")):
        api.submit(command="true", name="quick")
        early = api.get(f"events/?after={start}")
    late = api.get(f"events/?after={early['after']}&type=task.*")

    assert (early["results"], early["after"]) == ([], start)
    assert [event["data"]["name"] for event in late["results"]] == ["slow", "quick"]


def test_a_reader_beside_many_writers_sees_every_commit_once_and_in_order(api):
    def write(seed):
        chance = random.Random(seed)
        for _ in range(60):
            with transaction.atomic():
                outbox.write(
                    [Event(type="job.queued", timestamp=timezone.now(), data={}) for _ in range(chance.randint(1, 3))]
                )
                connection.cursor().execute("SELECT pg_sleep(%s)", [chance.random() / 50])
                transaction.set_rollback(chance.random() < 0.2)
        connection.close()

    seen, after = [], 0
    with ThreadPoolExecutor(6) as pool:
        writers, is_last = [pool.submit(write, seed) for seed in range(6)], False
        while not is_last:
            is_last = all(each.done() for each in writers)
            page = api.get(f"events/?after={after}&page_size=1000")
            seen, after = seen + [event["id"] for event in page["results"]], page["after"]

    assert [each.exception() for each in writers] == [None] * 6
    assert seen == list(Event.objects.order_by("pk").values_list("pk", flat=True))


def test_pages_lead_to_each_other_and_hold_only_the_callers_projects(api):
    (vera,) = project_with(api, "vision", vera="viewer")
    for project in ("vision", "default", "vision"):
        api.submit(command="true", project=project, hold=True)

    first = vera.get("events/?page_size=3")
    second = vera.http.get(first["next"]).json()

    assert (types(first), types(second), second["next"]) == (["task.held", "job.held", "task.held"], ["job.held"], None)
    assert first["results"] + second["results"] == api.get("events/?project=vision")["results"]
    assert [bool(each.get("events/?type=cluster.*")["results"]) for each in (api, vera)] == [True, False]


def test_a_bad_cursor_or_type_is_refused(api):
    assert refusal(api, "GET", "events/?after=yesterday")[1] == "after"
    assert refusal(api, "GET", "events/?after=999999999")[0] == "unknown_cursor"
    assert refusal(api, "GET", "events/?type=job.faild")[2].endswith("Did you mean 'job.failed'?")
