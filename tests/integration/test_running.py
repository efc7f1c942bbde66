def test_a_job_passes_through_every_state_and_returns_its_output(scheduler, api, tmp_path):
    job = scheduler.run('echo hello; echo 42 >"$JCS_OUTPUT/answer"', output="result")

    assert (job["state"], job["exit_code"], job["cluster"], job["output"]) == ("succeeded", 0, "local", "result:1")
    assert api.states(job) == ["queued", "staging", "submitting", "running", "returning", "succeeded"]
    assert api.log(job) == "hello\n"
    assert (api.pull("result:1", tmp_path / "pulled") / "answer").read_text() == "42\n"
    times = list(job["timestamps"].values())
    assert times == sorted(times)
