from dataclasses import replace

from tests.integration.web.helpers import check_refusals, nothing_changes, refusal, tar

KIB, MIB = 1 << 10, 1 << 20


def test_a_document_past_the_size_limit_is_refused(api):
    aliases = "a0: &a0 [" + "x" * 1000 + "]\n"
    aliases += "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(9))

    cases = [
        ("#" * (4 * MIB + 1), "limit_exceeded", None, "limit of 4 MiB"),
        (aliases, "limit_exceeded", None, "limit of 4 MiB once its aliases are expanded"),
    ]
    for path in ("tasks/", "apply/", "queues/", "tokens/"):
        check_refusals(api, path, cases, status=413)


def test_a_task_past_a_limit_is_refused_with_the_limit(api):
    cases = [
        ("[" * 21 + "]" * 21, None, "limit of 20"),
        ("a: " + "[" * 21 + "]" * 21, None, "limit of 20"),
        ({"jobs": [{"command": "true"}] * 10_001}, "jobs", "10,000 jobs"),
        ({"command": "x" * (64 * KIB + 1)}, "command", "64 KiB"),
        ({"command": ["数" * 11 * KIB] * 2}, "command", "64 KiB"),
        ({"command": "true", "env": {"A": "x" * 32 * KIB, "B": "x" * 32 * KIB}}, "env", "64 KiB"),
    ]
    long_name = ({"command": "true", "name": "n" * 129}, "invalid", "name", "128 characters")

    check_refusals(api, "tasks/", [(body, "limit_exceeded", attr, words) for body, attr, words in cases] + [long_name])


def test_a_task_at_the_limits_is_accepted(api):
    padding = "\n#".ljust(4 * MIB - len("command: a"), "#")
    task = api.submit(command="x" * 64 * KIB, env={"A": "x" * (64 * KIB - 1)}, name="数" * 128)

    assert (task["name"], task["state"]) == ("数" * 128, "queued")
    assert api.post("tasks/", "command: a" + padding, status=201)["state"] == "queued"


def test_limits_are_settings(api, settings):
    settings.JCS_LIMITS = replace(settings.JCS_LIMITS, jobs_per_task=2, package_files=2)

    assert api.get("info/")["limits"]["jobs_per_task"] == 2
    assert api.submit(jobs=[{"command": "true"}] * 2)["counts"] == {"queued": 2}
    assert api.post("packages/p/versions/", tar({"a": b"1", "b": b"2"}), status=201)["files"] == 2
    with nothing_changes():
        assert "limited to 2 jobs" in refusal(api, "POST", "tasks/", {"jobs": [{"command": "true"}] * 3})[2]
        three_files = tar({"a": b"3", "b": b"4", "c": b"5"})
        assert refusal(api, "POST", "packages/p/versions/", three_files, 413) == (
            "limit_exceeded",
            None,
            "A package is limited to 2 files.",
        )
