from tests.support.waiting import eventually


def test_the_command_line_shows_what_a_job_uses(system):
    task = system.client.run("sleep 600", name="measured", resources={"cpu": 1, "memory": "64Mi"})
    try:
        eventually(lambda: system.client.job_usage(task)["samples"])
        _, row = system.jcs("top", "measured").stdout.splitlines()
    finally:
        system.client.wait(system.client.cancel(task))

    assert row.startswith("measured/main")
    assert "iB of 64 MiB" in row
    assert "s of CPU, peak memory " in system.jcs("show", "measured").stdout
    assert system.client.top(task) == []
