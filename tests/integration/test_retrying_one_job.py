from tests.integration.web.helpers import refusal


def submit(api, **needs):
    """A task whose jobs need those named. `swept` is a sweep of two."""
    jobs = [{"name": name, "command": "true", "after": after.split()} for name, after in needs.items()]
    task = api.submit(
        name="t", jobs=[job | ({"sweep": {"n": [1, 2]}} if job["name"] == "swept" else {}) for job in jobs]
    )
    return {job["name"]: f"jobs/{job['id']}" for job in task["jobs"]}


def states(api):
    return " ".join(job["state"] for job in api.get("tasks/t/")["jobs"])


def test_a_job_takes_along_only_the_skipped_jobs_that_nothing_else_blocks(scheduler, api):
    jobs = submit(api, a="", b="", of_a="a", of_both="a b", last="of_a of_both", dropped="a")
    for name in ("dropped", "a", "b"):
        api.post(f"{jobs[name]}/cancel/")

    assert api.post(f"{jobs['a']}/retry/")["state"] == "queued"

    assert states(api) == "queued cancelled waiting skipped skipped cancelled"
    assert api.get(f"{jobs['of_both']}/")["message"] == "It needs b, which did not succeed."
    assert "needs 'of_both'" in refusal(api, "POST", f"{jobs['last']}/retry/", status=409)[2]
    assert refusal(api, "POST", f"{jobs['a']}/retry/", status=409)[0] == "nothing_to_retry"
    api.post(f"{jobs['b']}/retry/")
    scheduler.finish_task(api.get("tasks/t/"))
    assert states(api) == "succeeded " * 5 + "cancelled"


def test_what_needs_a_sweep_comes_back_with_its_last_member(api):
    jobs = submit(api, swept="", pick="swept", other="")
    api.post(f"{jobs['other']}/cancel/")
    api.post("tasks/t/cancel/?sweep=swept")

    api.post(f"{jobs['swept.0']}/retry/")
    assert states(api) == "queued cancelled skipped cancelled"
    api.post("tasks/t/retry/?sweep=swept")

    assert states(api) == "queued queued waiting cancelled"
    assert refusal(api, "POST", "tasks/t/retry/?sweep=swept", status=409)[0] == "nothing_to_retry"
    assert api.http.post("/api/v1/tasks/t/retry/?swep=swept")["JCS-Ignored-Parameters"] == "swep"
