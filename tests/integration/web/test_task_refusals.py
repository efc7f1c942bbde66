"""Each refusal names its place, and stores nothing."""

from tests.integration.web.helpers import check_refusals, project_with, push, refusal


def task(**fields):
    return {"command": "true", **fields}


def test_unknown_names_are_refused_with_the_nearest(api):
    push(api, "digits")
    two_jobs = [task(name="train"), task(inputs={"model": {"job": "trian"}})]

    cases = [
        ({"comand": "true"}, "unknown_key", "comand", "Did you mean 'command'?"),
        (task(resources={"gpus": 1}), "unknown_key", "resources.gpus", "Did you mean 'gpu'?"),
        ({"jobs": [task(), task(retrys=1)]}, "unknown_key", "jobs.1.retrys", "Did you mean 'retries'?"),
        (task(inputs={"data": "digit"}), "unknown_package", "inputs.data", "Did you mean 'digits'?"),
        (task(inputs={"data": "digits:2"}), "unknown_package", "inputs.data", "The newest is digits:1."),
        (task(inputs={"data": "digits:" + "9" * 30}), "unknown_package", "inputs.data", "The newest is digits:1."),
        (
            {"jobs": [task(per_cluster={"local": {"inputs": {"data": "digit"}}})]},
            "unknown_package",
            "jobs.0.per_cluster.local.inputs.data",
            "Did you mean 'digits'?",
        ),
        (task(clusters=["local", "locl"]), "unknown_cluster", "clusters.1", "Did you mean 'local'?"),
        (task(per_cluster={"locl": {}}), "unknown_cluster", "per_cluster.locl", "Did you mean 'local'?"),
        (task(queue="defualt"), "unknown_queue", "queue", "Did you mean 'default'?"),
        (task(project="Default"), "unknown_project", "project", "Did you mean 'default'?"),
        ({"jobs": [task(store="defualt")]}, "unknown_store", "jobs.0.store", "Did you mean 'default'?"),
        ({"jobs": two_jobs}, "unknown_job", "jobs.1.inputs.model.job", "Did you mean 'train'?"),
        (task(priority="hihg"), "invalid", "priority", "Did you mean 'high'?"),
        ({"command": "run ${{ params.epoch }}", "params": {"epochs": 1}}, "invalid", "command", "'epochs'?"),
    ]
    check_refusals(api, "tasks/", cases)
    check_refusals(api, "tasks/?dry_run=true", cases)


def test_malformed_tasks_are_refused(api):
    cycle = [task(name="a", after=["b"]), task(name="b", inputs={"x": {"job": "a"}})]

    cases = [
        (b"", "empty", None, "empty"),
        ("- true", "invalid", None, "Expected a mapping"),
        ("command: [true", "parse_error", None, "Not valid YAML or JSON"),
        ("command: a\n---\ncommand: b", "invalid", None, "Expected one document"),
        ("command: café".encode("latin-1"), "invalid", None, "UTF-8"),
        ("command: a\ncommand: b", "repeated_key", "command", "lines 1 and 2"),
        ('{"command": "a", "env": {"A": 1, "A": 2}}', "repeated_key", "env.A", "repeated"),
        ({"name": "idle"}, "required", "command", "required"),
        ({"command": " "}, "invalid", "command", "empty"),
        ({"command": "a\0b"}, "invalid", "command", "U+0000"),
        (task(description="\ud800"), "invalid", "description", "U+D800"),
        ({"jobs": []}, "invalid", "jobs", "empty"),
        (task(jobs=[task()]), "invalid", "command", "inside each job"),
        ({"jobs": [task(name="a"), task(name="a")]}, "repeated_name", "jobs.1.name", "'a'"),
        ({"jobs": cycle}, "cycle", "jobs.0.after.0", "a → b → a"),
        ({"jobs": [task(name="a", after="a")]}, "cycle", "jobs.0.after.0", "a → a"),
        (task(resources={"memory": 8}), "invalid", "resources.memory", "8Gi"),
        (task(time_limit=90), "invalid", "time_limit", "90s"),
        (task(grace=30), "invalid", "grace", "90s"),
        (task(resources={"gpu": "A100"}), "invalid", "resources.gpu", "A100:2"),
        (task(retries=-1), "invalid", "retries", "0"),
        (task(env={"JCS_OUTPUT": "x"}), "invalid", "env.JCS_OUTPUT", "set by JCS"),
        (task(inputs={"code": "./src"}), "invalid", "inputs.code", "is a path"),
    ]
    for name in ("a/b", "a:b", "a\tb", ".a", "-a", "123", ""):
        cases += [
            (task(name=name), "invalid", "name", "A name cannot"),
            (task(output=name), "invalid", "output", "A name cannot"),
            ({"jobs": [task(name=name)]}, "invalid", "jobs.0.name", "A name cannot"),
        ]
    check_refusals(api, "tasks/", cases)


def test_a_job_that_could_never_fit_is_refused_at_the_field_to_blame(api, scheduler):
    scheduler.add_cluster("local", capacity={"cpu": 8, "memory": "1Gi", "gpu": "V100:1"}, max_time_limit="1h")
    scheduler.add_cluster("other", max_time_limit="1h", default_resources={"cpu": 9})
    api.apply({"kind": "Queue", "name": "narrow", "clusters": ["other"]})
    small, here = {"cpu": 1}, {"clusters": ["local"]}

    cases = [
        (task(resources={"cpu": 9}), "resources", "8 of the 9 cpu"),
        (task(resources={"memory": "2Gi"}, **here), "resources", "1 GiB of the 2 GiB"),
        ({"jobs": [task(), task(resources={"gpu": "NO-SUCH:1"})]}, "jobs.1.resources", "it has V100"),
        (task(resources=small, time_limit="2h"), "time_limit", "limits jobs to 1h"),
        (task(resources={"cpu": 9}, time_limit="1m"), "resources", "8 of the 9 cpu"),
        (task(resources=small, queue="narrow", **here), "clusters", "not open to the queue narrow"),
        (task(per_cluster={"local": {"resources": {"cpu": 9}}}, **here), "per_cluster.local.resources", "9 cpu"),
        ({"jobs": [task()], "queue": "narrow"}, "jobs.0.resources", "8 of the 9 cpu"),
    ]
    check_refusals(api, "tasks/", [(body, "never_fits", attr, words) for body, attr, words in cases])


def test_a_cluster_not_yet_probed_counts_as_able(api, scheduler):
    scheduler.add_cluster("new", status="offline")

    assert api.submit(command="true", resources={"cpu": 5000})["state"] == "queued"


def test_a_queue_takes_tasks_only_while_open_to_their_project(api):
    project_with(api, "vision")
    api.apply(
        {"kind": "Queue", "name": "shut", "status": "closed"},
        {"kind": "Queue", "name": "theirs", "projects": ["vision"], "status": "paused"},
    )

    cases = [
        (task(queue="shut"), "queue_closed", "queue", "closed to new tasks"),
        (task(queue="theirs"), "queue_closed", "queue", "not open to the project 'default'"),
    ]
    check_refusals(api, "tasks/", cases)
    assert api.submit(command="true", queue="theirs", project="vision")["queue"] == "theirs"


def test_a_refusal_of_yaml_gives_the_line(api):
    text = "name: a\njobs:\n  - command: a\n  - command: b\n    clusters: [locl]\n"

    assert refusal(api, "POST", "tasks/", text) == (
        "unknown_cluster",
        "jobs.1.clusters.0",
        "Unknown cluster 'locl'. Did you mean 'local'? (line 5)",
    )


def test_a_misspelt_query_does_not_submit_the_task(api):
    check_refusals(api, "tasks/?dry-run=true", [(task(), "unknown_key", "dry-run", "Did you mean 'dry_run'?")])
    check_refusals(api, "tasks/?dry_run=maybe", [(task(), "invalid", "dry_run", "true or false")])
    check_refusals(api, "tasks/?project=a", [(task(project="default"), "invalid", "project", "the request says 'a'")])
