import json
import subprocess
import sys
from pathlib import Path

import pytest

from jcs_client import BadInput
from tests.support.files import awkward_tree, read_tree, write_tree
from tests.support.system import free_port

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_run_prints_only_the_log_and_passes_the_exact_arguments(system):
    done = system.jcs("run", "--wait", "--", "printf", "<%s>", "a b", "$HOME", "--wait")

    assert done.stdout == "<a b><$HOME><--wait>"
    assert "succeeded" in done.stderr


def test_run_can_make_a_job_preemptible_and_save_its_checkpoint(system):
    done = system.jcs("run", "--preemptible", "--checkpoint-every", "10m", "--json", "--", "true")

    spec = system.client.job(json.loads(done.stdout)["jobs"][0])["spec"]
    assert (spec["preemptible"], spec["checkpoint"]) == (True, {"every": "10m"})


def test_a_failed_task_exits_1_and_its_log_is_followed_through_retries(system):
    done = system.jcs("run", "--wait", "--retries", "1", "--", 'echo "try $JCS_ATTEMPT"; exit 3', code=1)

    assert done.stdout == "try 1\ntry 2\n"
    assert "exited with code 3" in done.stderr


def test_json_is_the_apis_object_and_nothing_else(system):
    task = json.loads(system.jcs("submit", EXAMPLES / "hello.yaml", "--wait", "--json").stdout)

    assert task == system.client.task(task) == json.loads(system.jcs("show", task["name"], "--json").stdout)
    assert system.jcs("logs", task["id"]).stdout == "Hello from local\n"


def test_paths_in_a_task_file_are_uploaded_from_beside_it(system, tmp_path):
    text = "\ufeffname: 训练\r\ncommand: sh main.sh\r\nparams: {lr: 1e-4}\r\ninputs: {code: ./src}\r\n"
    write_tree(tmp_path, {"task.yaml": text, "src/main.sh": 'echo "$@"'})

    system.jcs("submit", tmp_path / "task.yaml", "--wait")

    assert system.jcs("logs", "训练/main").stdout == "--lr=1e-4\n"


def test_a_bad_file_exits_2_with_its_line_and_uploads_nothing(system, tmp_path):
    write_tree(tmp_path, {"task.yaml": "name: typo\ninputs: {code: ./src}\ncomand: ls\n", "src/a": ""})

    done = system.jcs("submit", tmp_path / "task.yaml", code=2)

    assert done.stderr == "Error: comand: Unknown key 'comand'. Did you mean 'command'? (line 3)\n"
    refused = system.jcs("run", "--name", "typo", "--input", f"my data={tmp_path}/src", "--", "ls", code=2)
    assert refused.stderr.startswith("Error: inputs.my data: ")
    clash = ["--input", f"a-b={tmp_path}/src", "--input", f"a_b={tmp_path}/src"]
    assert "would both be" in system.jcs("run", "--name", "typo", *clash, "--", "ls", code=2).stderr
    assert "typo" not in system.jcs("package", "list").stdout
    assert "No such file" in system.jcs("submit", tmp_path / "missing.yaml", code=2).stderr


def test_a_dry_run_names_the_cluster_and_stores_nothing(system, tmp_path):
    write_tree(tmp_path, {"rows": "12345"})

    plan = system.jcs("run", "--dry-run", "--name", "dry", "--input", f"data={tmp_path}", "--", "true").stdout

    assert plan.splitlines()[1].split()[:5] == ["main", "local", str(tmp_path), "(5", "B)"]
    assert "Unknown task 'dry'" in system.jcs("show", "dry", code=1).stderr


def test_hold_why_release_cancel_and_retry(system, puppet):
    system.jcs("run", "--hold", "--name", "steered", "--label", "team=vision", "--", puppet.command())
    assert "Held until" in system.jcs("why", "steered").stdout
    assert "steered" in system.jcs("list", "--state", "held", "--label", "team=vision").stdout

    system.jcs("release", "steered")
    puppet.await_start()
    system.jcs("cancel", "steered")
    assert "cancelled" in system.jcs("wait", "steered", code=1).stderr
    puppet.let_go()
    system.jcs("retry", "steered", "--wait")

    assert [row.split()[1] for row in system.jcs("show", "steered/main").stdout.splitlines()[3:5]] == [
        "cancelled",
        "succeeded",
    ]


def test_logs_follows_a_running_job_to_its_end(system, puppet):
    task = system.client.run(puppet.command(first="echo early", then="echo late"))
    command = [system.program, "logs", "-f", task["name"]]

    with subprocess.Popen(command, env=system.env, stdout=subprocess.PIPE, text=True) as follower:
        assert follower.stdout.readline() == "early\n"
        puppet.let_go()
        assert follower.stdout.read() == "late\n"

    assert follower.returncode == 0


def test_a_package_survives_push_and_pull_and_overwrites_nothing_unasked(system, tmp_path):
    tree = write_tree(awkward_tree(tmp_path / "tree"), {"large": bytes(range(256)) * 20_000})
    assert system.jcs("package", "push", tree, "tree").stdout.startswith("tree:1 ")
    assert system.jcs("package", "push", tree, "tree").stdout.startswith("tree:1 ")

    system.jcs("package", "pull", "tree:1", tmp_path / "back")

    assert read_tree(tmp_path / "back") == read_tree(tree)
    (tmp_path / "back/-dash").write_text("edited")
    assert "--overwrite" in system.jcs("package", "pull", "tree", tmp_path / "back", code=2).stderr
    assert (tmp_path / "back/-dash").read_text() == "edited"


def test_a_cluster_is_applied_checked_used_and_deleted(system, tmp_path):
    definition = f"kind: Cluster\nname: 集群\ndriver: local\nstatus: draining\nworkdir: {tmp_path}/work\n"

    assert system.jcs("apply", "-f", "-", input=definition).stdout == "Cluster 集群 created\n"
    assert "healthy" in system.jcs("cluster", "check", "集群").stdout
    system.jcs("cluster", "set-status", "集群", "offline")
    assert "healthy" not in next(line for line in system.jcs("cluster", "list").stdout.splitlines() if "集群" in line)
    system.jcs("cluster", "delete", "集群")

    assert "集群" not in system.jcs("cluster", "list").stdout


def test_stores_are_listed(system):
    assert system.jcs("store", "list").stdout.splitlines()[1].startswith("default ")


def test_a_revoked_token_stops_working(system):
    token = json.loads(system.jcs("token", "create", "portal", "--json").stdout)
    as_portal = {"JCS_URL": system.url, "JCS_TOKEN": token["token"]}
    system.jcs("list", env=as_portal)

    system.jcs("token", "revoke", token["id"])

    assert "revoked" in system.jcs("list", env=as_portal, code=1).stderr


def test_a_server_that_is_not_there_is_one_plain_message(system):
    url = f"http://127.0.0.1:{free_port()}"

    done = system.jcs("list", env={"JCS_URL": url, "JCS_TOKEN": "x"}, code=1)

    assert done.stderr == f"Error: Cannot reach JCS at {url}: Connection refused.\n"


def test_the_command_starts_without_django():
    code = "import sys, jcs_client.cli.main; print({'django', 'celery', 'pydantic'} & set(sys.modules))"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_secret_is_set_from_standard_input_used_and_never_listed(system):
    system.jcs("secret", "set", "HF_TOKEN", input="hush hush\n")

    assert system.jcs("run", "--wait", "--secret", "HF_TOKEN", "--", 'echo "${#HF_TOKEN}"').stdout == "9\n"
    assert "hush" not in system.jcs("secret", "list", "--json").stdout + system.output
    system.jcs("secret", "delete", "HF_TOKEN")
    assert "Unknown secret" in system.jcs("run", "--secret", "HF_TOKEN", "--", "true", code=2).stderr


def test_the_client_does_not_guess_whether_a_number_is_a_task_or_a_job(system):
    with pytest.raises(BadInput, match="could be a task or a job"):
        system.client.logs(1)


def test_a_sweep_is_followed_as_counts_listed_by_member_and_cancelled_by_name(system):
    done = system.jcs("run", "--wait", "--name", "swept", "--sweep", "lr=0.1,1e-4", "--", "echo")

    assert done.stderr.splitlines()[-1] == "swept/main: 2 succeeded"
    assert "lr=1e-4" in system.jcs("show", "swept/main").stdout.splitlines()[2]
    assert system.jcs("logs", "swept/main.1").stdout == "--lr=1e-4\n"
    system.jcs("run", "--hold", "--name", "unswept", "--sweep", "lr=1,2,3", "--", "echo")
    assert system.jcs("cancel", "unswept/main").stdout == "unswept: 3 cancelled\n"
