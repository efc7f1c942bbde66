"""What the pages say."""

import io
import re
import tarfile
from datetime import timedelta

from django.contrib.auth.models import User
from django.db.models import F
from django.db.models.functions import Now

from console.links import page_of
from jcs_common.runtime.broker import broker
from jobs.models import Attempt, Installation, Job, Task
from monitoring import heartbeats
from storage.models import Version
from tests.integration.console.helpers import as_shown
from tests.integration.web.helpers import nothing_changes, push, text_of

SUBMIT = "/admin/jobs/task/add/"


def test_a_new_install_says_what_to_do_and_its_example_runs_once(api, scheduler, browser):
    assert "Start here" in text_of(browser.get("/admin/"))
    form = as_shown(browser.get(SUBMIT))

    with nothing_changes():
        assert "main local" in text_of(browser.post(SUBMIT, form | {"check": 1}))
        assert "Did you mean 'command'? (line 2)" in text_of(
            browser.post(SUBMIT, form | {"definition": "\r\ncomand: a"})
        )
    first, second = (browser.post(SUBMIT, form)["Location"] for _ in range(2))

    assert first == second == page_of(Task.objects.get())
    assert api.log(scheduler.finish(api.get("tasks/hello/")["jobs"][0])) == "Hello from local\n"
    assert "Run a first task done" in text_of(browser.get("/admin/"))


def test_a_copy_of_a_task_is_the_same_task(api, browser):
    task = api.submit(command="a\n b\n", env={"A": "007", "B": "", "C": "null"}, hold=True, retries=2, description="~")

    browser.post(SUBMIT, as_shown(browser.get(f"{SUBMIT}?like={task['id']}")))

    first, second = Job.objects.values_list("run_spec", "state", "task__description")
    assert first == second


def test_the_overview_shows_use_failures_and_waits(api, scheduler, browser, puppet):
    api.apply({"kind": "Queue", "name": "default", "quota": {"cpu": 4}})
    for command in ("exit 3", "exit 4", "true"):
        scheduler.run(command)
    Attempt.objects.update(queued_at=F("placed_at") - timedelta(seconds=90))
    Job.objects.filter(state="succeeded").update(ended_at=Now() - timedelta(days=2))
    scheduler.reach(api.start(puppet.command(), resources={"cpu": 3}), "running")
    api.start("true", resources={"cpu": 2})

    day, week = (text_of(browser.get(f"/admin/?period={period}")) for period in ("day", "week"))

    assert "On clusters now 1 Queued 1 Succeeded, last day 0 Failed, last day 2" in day
    assert "Succeeded, last week 1" in week
    assert "local local, 1 job healthy cpu 3 of 8" in day
    assert "default 1 queued open cpu 3 of 4" in day
    assert re.search(r"exit_code local 2 task-\d+/main .* The command exited with code 4.", day)
    assert "Wait in the queue 1m30s" in day


def test_the_overview_says_which_processes_are_silent(browser, settings):
    broker().delete("jcs:alive")
    heartbeats._sent_at.clear()
    heartbeats.send("beat")
    broker().zadd("jcs:alive", {"steps@gone": broker().time()[0] - 120})
    Installation.objects.update(job_loop_at=Now() - timedelta(minutes=5))

    page = text_of(browser.get("/admin/"))

    assert "Step workers gone silent for 2m" in page
    assert f"Transfer workers not running Beat alive on {settings.JCS_MACHINE} Job loop last ran 5m ago" in page


def test_a_task_is_drawn_from_left_to_right_with_a_sweep_as_one_box(api, scheduler, browser):
    sweep = {"name": "train", "command": "exit ${{ params.code }}", "sweep": {"code": [0, "00", 1]}, "after": "prepare"}
    jobs = [{"name": "pick", "command": "true", "after": ["train", "prepare"]}, sweep]
    scheduler.run_task(jobs=[*jobs, {"name": "prepare", "command": "true"}])

    page = browser.get(page_of(Task.objects.get()))

    graph = page.context["graph"]
    boxes = [(box.name, box.detail) for box in sorted(graph.boxes, key=lambda box: box.x)]
    assert boxes == [("prepare", "succeeded"), ("train", "2 of 3 succeeded"), ("pick", "skipped")]
    assert sum(edge.has_arrow for edge in graph.edges) == 3
    assert "train 2 succeeded , 1 failed" in text_of(page)


def test_a_waiting_job_says_why(api, scheduler, browser):
    api.apply({"kind": "Queue", "name": "default", "status": "paused"})
    api.start("true")

    assert "Why it waits The queue default is paused." in text_of(browser.get(page_of(Job.objects.get())))


def test_a_long_log_is_shown_from_its_end_and_downloaded_whole_as_is_the_output(scheduler, browser):
    scheduler.run('seq 300000; echo é >"$JCS_OUTPUT/a"')
    log = page_of(Job.objects.get(), "log")

    end = browser.get(log).json()
    whole = b"".join(browser.get(f"{log}?download=1").streaming_content).decode()
    archive = b"".join(browser.get(page_of(Version.objects.get(), "download")).streaming_content)

    assert whole.split() == [str(number + 1) for number in range(300000)]
    assert (end["shown"]["settled"] + end["shown"]["open"], end["complete"]) == (whole[-(256 << 10) :], True)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        assert tar.extractfile("a").read().decode() == "é\n"
    assert "no attempt 2" in browser.get(f"{log}?attempt=2").json()["problem"]
    assert "whole number" in browser.get(f"{log}?offset=-1").json()["problem"]


def test_a_clusters_page_has_its_nodes_and_its_cache(api, scheduler, browser, puppet, settings):
    big = scheduler.add_cluster("big", capacity={"cpu": 2.5, "memory": "4Gi", "gpu": "A100:2"}, cache_size="1Ki")
    push(api, "data", b"12345")
    fields = {"resources": {"gpu": 1, "memory": "1Gi"}, "inputs": {"data": "data"}, "clusters": "big"}
    scheduler.reach(api.start(puppet.command(), **fields), "running")

    page = text_of(browser.get(page_of(big)))

    assert f"Nodes {settings.JCS_MACHINE} A100 cpu 1 of 2.5 memory 1 of 4 GiB gpu 1 of 2" in page
    assert "5 B in 1 copy cache 5 B of 1 KiB data:1 ready" in page


def test_lists_are_searched_and_paged(api, browser):
    api.submit(command="true", name="Größe-ResNet", labels={"team": "a=b"}, sweep={"n": list(range(320))})
    other = api.submit(command="true", name="zz")["id"]

    def found(page):
        return [str(row) for row in browser.get(f"/admin/jobs/{page}").context["cl"].result_list]

    assert found("task/?q=resn") == found("task/?q=größe") == found("task/?q=team=a=b") == ["Größe-ResNet"]
    assert found("task/?q=ZZ") == found(f"task/?q={other}") == ["zz"]
    assert found("job/?q=größe-resnet/main.7") == ["Größe-ResNet/main.7"]
    assert found(f"job/?q={other}/main") == found("job/?q=zz") == ["zz/main"]
    assert found("job/?q=main.319") == found("job/?q=Größe-ResNet/main")[:1] == ["Größe-ResNet/main.319"]
    assert "250+ jobs" in text_of(browser.get("/admin/jobs/job/"))
    assert (len(found("job/?p=7")), found("job/?p=7")[-1]) == (21, "Größe-ResNet/main.0")


def test_a_name_with_signs_in_it_is_found(api, browser):
    api.submit(command="true", name="bert-lr=0.1")

    for term in ("lr=0.1", "-lr", "0.1"):
        assert len(browser.get("/admin/jobs/task/", {"q": term}).context["cl"].result_list) == 1, term


def test_numbers_several_words_sweeps_versions_and_any_part_of_an_audit_entry_are_found(api, browser):
    api.submit(name="exp-2024-05", command="true", labels={"team": "vision"})
    api.submit(
        name="bulk-20245", labels={"team": "vision"}, jobs=[{"name": "grid", "command": "x", "sweep": {"n": [1]}}]
    )
    api.submit(name="bulk two", command="true", labels={"team": "speech"})
    for content in (b"1", b"2"):
        push(api, "model", content)
    api.call("DELETE", "packages/model/versions/2/", status=204)
    api.call("PATCH", "queues/default/", {"min_run": "47m"})

    def found(page, term):
        return [str(row) for row in browser.get(f"/admin/{page}/", {"q": term}).context["cl"].result_list]

    assert (found("jobs/task", "2024"), found("jobs/job", "2024")) == (["exp-2024-05"], ["exp-2024-05/main"])
    assert (found("jobs/task", "bulk team=vision"), found("jobs/task", "bulk two")) == (["bulk-20245"], ["bulk two"])
    assert found("jobs/job", "grid") == found("jobs/job", "bulk team=vision") == ["bulk-20245/grid.0"]
    api.submit(name="ingrid", command="true")
    assert found("jobs/job", "grid") == ["ingrid/main", "bulk-20245/grid.0"]
    assert (found("storage/version", "model:1"), found("storage/package", "model:1")) == (["model:1"], ["model"])
    assert (
        found("events/auditentry", "47m")
        == found("events/auditentry", "queue.up user=admin")
        == ["queue.update default"]
    )
    assert "model default 1 " in text_of(browser.get("/admin/storage/package/"))


def test_a_change_to_a_user_is_recorded_with_its_values_but_a_password_is_not(api, browser):
    user = User.objects.create(username="ada", email="old@example.org")
    form = as_shown(browser.get(page := f"/admin/auth/user/{user.pk}/change/"))

    browser.post(page, form | {"email": "new@example.org"})
    secret = "correct horse 1234"
    browser.post(f"/admin/auth/user/{user.pk}/password/", {"password1": secret, "password2": secret})

    password, address = (each["details"] for each in api.get("audit/?action=user.update")["results"])
    assert (password, address["email"]) == (
        {"fields": ["password"]},
        {"from": "old@example.org", "to": "new@example.org"},
    )


def test_a_job_that_waits_for_others_names_them(api, browser):
    first = [{"name": "a", "command": "x"}, {"name": "grid", "command": "x", "sweep": {"n": [1]}}]
    job = api.submit(jobs=[*first, {"command": "x", "after": ["a", "grid"]}])["jobs"][-1]

    assert "Waiting for the jobs that it needs: a, grid." in text_of(
        browser.get(f"/admin/jobs/job/{job['id']}/change/")
    )
