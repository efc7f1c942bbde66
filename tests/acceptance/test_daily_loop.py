import json

COUNT = 'echo ${{ params.lr }} >>"$JCS_CHECKPOINT/seen"; cat "$JCS_CHECKPOINT/seen"'


def test_a_task_is_rerun_resumed_and_found_as_the_latest(system):
    first = system.client.wait(system.client.run(COUNT, name="daily", params={"lr": "007"}))

    done = system.jcs("rerun", "daily", "--set", "params.lr=1e-3", "--resume", "--wait", "--json")

    new = json.loads(done.stdout)
    assert (new["rerun_of"], "Note:" in done.stderr) == (first["id"], False)
    latest, exact = system.jcs("logs", "daily@latest/main"), system.jcs("logs", "daily/main")
    assert (latest.stdout, latest.stderr, exact.stdout) == ("007\n1e-3\n", "", "007\n")
    assert exact.stderr.count(f"The newest is {new['name']}, or daily@latest.") == 1


def test_a_running_jobs_checkpoint_is_fetched_and_follows_it_off_a_draining_cluster(system, puppet, tmp_path):
    names = ["leaving", "spare"]
    system.client.apply(*({"kind": "Cluster", "name": each, "driver": "local"} for each in names))
    command = puppet.command(first='cd "$JCS_CHECKPOINT"; echo $JCS_CLUSTER >>trail; cat trail')
    task = system.client.run(command, name="roaming", clusters=names)
    puppet.await_start()

    system.jcs("fetch", "roaming", tmp_path / "state", "--checkpoint")
    assert "not among the job's clusters" in system.jcs("move", "roaming", "local", code=1).stderr
    assert "1 job(s) are moving" in system.jcs("cluster", "set-status", "leaving", "draining", "--evict").stdout

    puppet.await_start(2)
    puppet.let_go()
    system.client.wait(task)
    assert ((tmp_path / "state/trail").read_text(), system.client.logs(task)) == ("leaving\n", "leaving\nspare\n")
    for name in names:
        system.client.delete_cluster(name)


def test_one_job_is_retried(system):
    task = system.client.wait(system.client.submit({"jobs": [{"command": '[ "$JCS_ATTEMPT" = 2 ]'}] * 2}))

    system.jcs("retry", f"{task['name']}/job-2")

    assert [job["state"] for job in system.client.wait(task)["jobs"]] == ["failed", "succeeded"]
