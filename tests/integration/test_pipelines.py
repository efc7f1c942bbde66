def test_each_job_reads_the_last_ones_output_on_another_cluster(scheduler, api):
    scheduler.add_cluster("other")
    append = 'cat "$JCS_INPUT_LAST/trail" - <<<$JCS_CLUSTER | tee "$JCS_OUTPUT/trail"'

    jobs = scheduler.run_task(
        jobs=[
            {"name": "c", "command": append, "inputs": {"last": {"job": "b"}}, "clusters": ["local"]},
            {"name": "b", "command": append, "inputs": {"last": {"job": "a"}}, "clusters": ["other"]},
            {"name": "a", "command": 'echo start >"$JCS_OUTPUT/trail"', "clusters": ["local"]},
        ]
    )

    assert api.log(jobs["c"]) == "start\nother\nlocal\n"
    assert api.states(jobs["c"])[:2] == ["waiting", "queued"]


def test_a_job_waits_for_all_that_it_needs(scheduler, api, puppet):
    quick, slow, last = api.submit(
        jobs=[
            {"name": "quick", "command": "true"},
            {"name": "slow", "command": puppet.command()},
            {"name": "last", "command": "true", "after": ["quick", "slow"]},
        ]
    )["jobs"]

    scheduler.finish(quick)

    assert api.job(last)["state"] == "waiting"
    puppet.let_go()
    assert scheduler.finish(last)["timestamps"]["queued"] >= api.job(slow)["timestamps"]["returned"]


def test_an_empty_output_can_be_an_input(scheduler, api):
    jobs = scheduler.run_task(
        jobs=[
            {"name": "a", "command": "true"},
            {"name": "b", "command": 'ls -A "$JCS_INPUT_X" | wc -l', "inputs": {"x": {"job": "a"}}},
        ]
    )

    assert api.log(jobs["b"]) == "0\n"


def test_a_failure_skips_what_needs_it_and_a_retry_runs_only_those(scheduler, api, tmp_path):
    task = api.submit(
        jobs=[
            {"name": "fine", "command": "true"},
            {"name": "flaky", "command": f"test -e {tmp_path}/fixed"},
            {"name": "child", "command": "true", "after": ["fine", "flaky"]},
            {"name": "grandchild", "command": "true", "after": ["child"]},
        ]
    )
    jobs = scheduler.finish_task(task)
    assert [job["state"] for job in jobs.values()] == ["succeeded", "failed", "skipped", "skipped"]
    assert "flaky" in jobs["child"]["message"]
    assert api.get(f"tasks/{task['id']}/")["state"] == "failed"

    (tmp_path / "fixed").touch()
    api.post(f"tasks/{task['id']}/retry/")

    assert [len(job["attempts"]) for job in scheduler.finish_task(task).values()] == [1, 2, 1, 1]
    assert api.get(f"tasks/{task['id']}/")["state"] == "succeeded"
