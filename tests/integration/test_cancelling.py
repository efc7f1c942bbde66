from clusters.drivers.base import Observation, Status
from clusters.drivers.local import LocalDriver
from jobs.models import Attempt
from jobs.steps import launch, place
from jobs.transitions.placing import start_moves
from tests.integration.harness import cluster
from tests.support.waiting import eventually


def cancel(api, job):
    return api.post(f"tasks/{job['task']}/cancel/")["jobs"][0]["state"]


def test_a_job_that_has_not_been_submitted_is_cancelled_at_once(scheduler, api, puppet):
    placed = api.start(puppet.command())
    place.place()
    jobs = [placed, api.start(puppet.command()), api.start(puppet.command(), hold=True)]

    assert [cancel(api, job) for job in jobs] == ["cancelled"] * 3

    scheduler.run("true", resources={"cpu": 8})
    assert puppet.starts == 0


def test_a_running_job_is_stopping_and_keeps_its_capacity_until_it_is_gone(scheduler, api, puppet):
    job = api.start(puppet.command(first="trap 'echo warned' TERM"), grace="10m", resources={"cpu": 8}, retries=3)
    scheduler.until(lambda: puppet.starts)
    next_job = api.start("true")

    cancel(api, job)
    scheduler.until(lambda: "warned" in api.log(job))

    assert (api.job(job)["state"], api.job(next_job)["state"]) == ("stopping", "queued")
    puppet.let_go()
    job = scheduler.finish(job)
    assert (job["state"], job["message"], len(job["attempts"])) == ("cancelled", "Cancelled by admin.", 1)


def test_a_job_that_ignores_sigterm_is_killed_with_its_children(scheduler, api, new_puppet):
    parent, child = new_puppet(), new_puppet()
    job = api.start(parent.command(first=f"trap '' TERM; setsid {child.in_own_shell()} &"), grace="1s")
    scheduler.until(lambda: parent.starts and child.starts)

    cancel(api, job)

    assert scheduler.finish(job)["state"] == "cancelled"
    assert (parent.is_running, child.is_running) == (False, False)


def test_a_cancel_that_overtakes_the_submit_keeps_it_from_starting(scheduler, api, puppet, monkeypatch):
    job = api.start(puppet.command())
    submit, before_submit = LocalDriver.submit, []

    def late_submit(driver, launches):
        before_submit.extend([cancel(api, job), scheduler.finish(job)["state"]])
        return submit(driver, launches)

    monkeypatch.setattr(LocalDriver, "submit", late_submit)
    scheduler.tick()

    assert before_submit == ["stopping", "cancelled"]
    assert cluster().connect().poll([Attempt.objects.get().ref]).popitem()[1].status == Status.FINISHED
    assert (api.job(job)["state"], puppet.starts) == ("cancelled", 0)


def test_a_cancel_between_the_submit_and_its_record_stops_the_job(scheduler, api, puppet, monkeypatch):
    job = api.start(puppet.command())
    submit = LocalDriver.submit

    def slow_submit(driver, launches):
        answers = submit(driver, launches)
        puppet.await_start()
        cancel(api, job)
        return answers

    monkeypatch.setattr(LocalDriver, "submit", slow_submit)

    assert scheduler.finish(job)["state"] == "cancelled"
    assert (puppet.starts, puppet.is_running) == (1, False)


def test_a_cancel_after_the_command_has_ended_keeps_the_real_result(scheduler, api, new_puppet):
    for ending, expected in [("exit 0", ("succeeded", 0)), ("exit 3", ("failed", 3))]:
        puppet = new_puppet()
        job = scheduler.reach(api.start(puppet.command(then=ending), retries=2), "running")
        puppet.finish()
        ref, driver = Attempt.objects.get(job=job["id"]).ref, cluster().connect()
        eventually(lambda ref=ref, driver=driver: driver.poll([ref])[ref.key].status == Status.FINISHED)

        assert cancel(api, job) == "stopping"

        job = scheduler.finish(job)
        assert (job["state"], job["exit_code"], len(job["attempts"])) == (*expected, 1)
        assert cancel(api, job) == expected[0]


def test_cancelling_one_job_skips_its_dependants_and_leaves_the_rest(scheduler, api):
    task = api.submit(jobs=[{"name": "a", "command": "true"}, {"command": "true", "after": ["a"]}, {"command": "true"}])

    api.post(f"jobs/{task['jobs'][0]['id']}/cancel/")

    assert [job["state"] for job in scheduler.finish_task(task).values()] == ["cancelled", "skipped", "succeeded"]
    assert api.get(f"tasks/{task['id']}/")["state"] == "cancelled"


def test_a_retry_is_refused_while_a_job_is_still_stopping(scheduler, api, puppet):
    task = api.submit(jobs=[{"name": "a", "command": puppet.command()}, {"command": "true", "after": ["a"]}])
    scheduler.reach(task["jobs"][0], "running")
    api.post(f"tasks/{task['id']}/cancel/")

    assert api.post(f"tasks/{task['id']}/retry/", status=409)["errors"][0]["code"] == "still_stopping"


def test_a_cancel_wins_over_a_move_to_another_cluster(scheduler, api, puppet, monkeypatch):
    job = api.start(puppet.command())
    # A local cluster has no queue of its own to wait in.
    monkeypatch.setattr(LocalDriver, "submit", lambda _, launches: {launches[0].key: Observation(Status.QUEUED)})
    place.place()
    launch.launch(cluster())
    start_moves({job["id"]: "elsewhere"})
    assert (api.job(job)["state"], api.job(job)["reason"]) == ("stopping", "moving")

    cancel(api, job)

    assert (scheduler.finish(job)["message"], puppet.starts) == ("Cancelled by admin.", 0)
