from datetime import timedelta

from jobs.models import Job

COUNT_EPOCHS = 'echo x >>"$JCS_CHECKPOINT/epochs"; [ "$(wc -l <"$JCS_CHECKPOINT/epochs")" = 2 ] && exit'


def outcomes(job):
    return [(attempt["cluster"], attempt["reason"] or attempt["state"]) for attempt in job["attempts"]]


def test_retries_are_spent_and_each_attempt_keeps_its_log(scheduler, api):
    job = scheduler.run('echo "try $JCS_ATTEMPT"; exit 1', retries=2)

    assert (job["state"], outcomes(job)) == ("failed", [("local", "exit_code")] * 3)
    assert [api.log(job, f"attempt={number}") for number in (1, 2, 3)] == ["try 1\n", "try 2\n", "try 3\n"]


def test_only_the_reasons_in_retry_on_are_retried(scheduler):
    assert len(scheduler.run("exit 1", retries=2, retry_on=["time_limit"])["attempts"]) == 1


def test_a_job_outlasts_its_time_limit_by_its_checkpoint(scheduler):
    scheduler.add_cluster("other")

    job = scheduler.run(f"{COUNT_EPOCHS}; sleep 600", time_limit="2s", retries=3, retry_on=["time_limit"])

    assert outcomes(job) == [("local", "time_limit"), ("local", "succeeded")]


def test_the_clusters_limit_is_the_default_time_limit(scheduler):
    scheduler.add_cluster("local", max_time_limit="1s")

    assert scheduler.run("sleep 600")["reason"] == "time_limit"


def test_a_cluster_that_fails_a_job_quickly_is_avoided(scheduler):
    scheduler.add_cluster("bad", setup="exit 1")

    assert outcomes(scheduler.run("true", retries=5)) == [("bad", "exit_code"), ("local", "succeeded")]


def test_the_wait_between_retries_doubles(scheduler, api, settings):
    settings.JCS_RETRY_DELAY_SECONDS = 60
    job = api.start("exit 1", retries=5)
    waits = []

    for number in (1, 2, 3):
        row = scheduler.until(lambda n=number: Job.objects.filter(state="queued", attempt_count=n).first())
        waits.append(row.due_at - row.queued_at)
        scheduler.tick()
        assert len(api.job(job)["attempts"]) == number
        Job.objects.update(due_at=row.queued_at)

    assert waits == [timedelta(minutes=minutes) for minutes in (1, 2, 4)]


def test_an_eviction_is_retried_on_the_infrastructures_budget(scheduler, api, puppet):
    job = api.start(puppet.command(then='[ "$JCS_ATTEMPT" = 3 ]'), retries=1)
    scheduler.reach(job, "running")

    puppet.process().parent().terminate()
    scheduler.until(lambda: puppet.starts == 2)
    puppet.let_go()

    assert [reason for _, reason in outcomes(scheduler.finish(job))] == ["preempted", "exit_code", "succeeded"]


def test_a_job_that_keeps_vanishing_fails_as_lost(scheduler, settings):
    settings.JCS_FAULT_RETRIES = 2

    job = scheduler.run("kill -KILL $PPID")

    assert (job["state"], job["reason"], len(job["attempts"])) == ("failed", "lost", 3)


def test_an_explicit_retry_has_a_fresh_budget(scheduler, api):
    job = scheduler.run('[ "$JCS_ATTEMPT" = 4 ]', retries=1)

    api.post(f"tasks/{job['task']}/retry/")

    assert (job["state"], scheduler.finish(job)["state"]) == ("failed", "succeeded")
