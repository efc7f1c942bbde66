"""A real `jcs up` over real clusters."""

import json
import re

import pytest

from jcs_client import ApiError
from tests.contract.sites.hosts import pool_of
from tests.contract.sites.ray import options_of
from tests.lab.slurm import Slurm
from tests.lab.sshd import Sshd
from tests.support.files import awkward_tree, read_tree, write_tree
from tests.support.waiting import eventually

pytestmark = pytest.mark.clusters


def finish(system, task):
    """Its first job, once the task has ended."""
    return system.client.job(system.client.wait(task, 150)["jobs"][0])


def outcomes(job):
    return [attempt["reason"] or attempt["state"] for attempt in job["attempts"]]


def test_a_pipeline_crosses_slurm_kubernetes_and_this_machine(system, hpc, add, new_kubernetes_cluster, tmp_path):
    cloud = add(**new_kubernetes_cluster(), default_resources={"cpu": "100m"})
    tree = awkward_tree(tmp_path / "tree")
    command = (
        'cp -a "$SCH_DATA_IN/." "$JCS_OUTPUT" && chmod -R u+w "$JCS_OUTPUT" && echo $JCS_CLUSTER >>"$JCS_OUTPUT/trail"'
    )
    sources = [str(tree), {"job": hpc}, {"job": cloud}]
    jobs = [
        {"name": name, "command": command, "clusters": [name], "inputs": {"dataset": source}}
        for name, source in zip([hpc, cloud, "local"], sources, strict=True)
    ]

    task = system.client.wait(system.client.submit({"jobs": jobs}), 150)

    assert task["state"] == "succeeded", task
    system.client.pull(task["jobs"][2]["output"], tmp_path / "back")
    assert read_tree(tmp_path / "back") == read_tree(tree) | {"trail": (f"{hpc}\n{cloud}\nlocal\n".encode(), False)}


@pytest.fixture(params=["local", "ssh", "slurm", "kubernetes", "ray"])
def anywhere(request, add):
    lab = request.getfixturevalue
    fields = {
        "local": dict,
        "ssh": lambda: {"ssh": lab("ssh_hosts")[0].definition},
        "slurm": lambda: {"ssh": lab("login_node").definition},
        "kubernetes": lambda: lab("new_kubernetes_cluster")(),
        "ray": lambda: {"options": options_of(lab("ray"))},
    }[request.param]()
    return add(**{"driver": request.param, "default_resources": {"cpu": "100m"}} | fields)


# The tests of a misconfigured Slurm and of a restricted namespace end with the same check.
@pytest.mark.parametrize("anywhere", ["local", "ssh", "ray"], indirect=True)
def test_a_check_sends_a_job_through_a_driver(system, anywhere):
    checked = system.jcs("cluster", "check", anywhere, "--run")

    assert checked.stderr == ""
    assert f"{anywhere}: The job passed." in checked.stdout


def test_a_check_of_a_misconfigured_slurm_names_the_step_and_the_remedy(system, add, start):
    lab = start(Slurm(extra_conf="DefMemPerCPU="))
    name = add("slurm", options={"slurm_conf": str(lab.conf), "constraint": "typo"})

    checked = system.jcs("cluster", "check", name, "--run", code=1)

    assert re.search(r"\(no_default_memory\).*Set options.memory to share", checked.stderr)
    assert re.search(r"\(job_refused\).*Invalid feature specification. Check options.*constraint", checked.stderr)
    assert re.search(r"failed at the step submit.*Invalid feature.*\n  Check the cluster's options", checked.stderr)
    system.client.update_cluster(name, options={"slurm_conf": str(lab.conf), "memory": "share"})
    mended = system.client.check_cluster(name, run=True, resources={"gpu": "A100:1"})
    assert (mended["warnings"], mended["run"]["result"]) == ([], "passed")


def test_one_task_file_is_staged_followed_returned_and_cancelled_on_every_driver(
    system, anywhere, new_puppet, tmp_path
):
    system.client.apply({"kind": "Queue", "name": anywhere, "clusters": [anywhere]})
    system.client.set_secret("TOKEN", "hush")
    kept, cancelled = new_puppet(), new_puppet()
    script = kept.command(first='echo "$1 ${#TOKEN}"', then='echo late; echo 42 >"$JCS_OUTPUT/answer"')
    first = {"command": "sh main.sh", "params": {"lr": "1e-4"}, "secrets": ["TOKEN"], "inputs": {"code": "./src"}}
    file = json.dumps({"queue": anywhere, "jobs": [first, {"command": cancelled.command()}]})
    write_tree(tmp_path, {"task.json": file, "src/main.sh": script})

    worker, victim = system.client.submit(tmp_path / "task.json")["jobs"]
    log = system.client.stream_logs(worker, follow=True)
    kept.await_start()
    followed = next(log)
    kept.let_go()
    cancelled.await_start()
    system.client.cancel_job(victim)

    assert (followed + "".join(log)).endswith("--lr=1e-4 4\nlate\n")
    system.client.pull(system.reach(worker, "succeeded")["output"], tmp_path / "back")
    assert (tmp_path / "back/answer").read_text() == "42\n"
    assert (system.reach(victim, "cancelled")["cluster"], cancelled.is_running) == (anywhere, False)


@pytest.mark.parametrize("driver", ["kubernetes", "ray"])
def test_a_job_without_data_runs_on_a_cluster_without_a_workdir_and_keeps_its_log(system, add, request, driver):
    if driver == "ray":
        name = add("ray", options=options_of(request.getfixturevalue("ray")), workdir=None)
    else:
        name = add(**request.getfixturevalue("new_kubernetes_cluster")(volume=None), default_resources={"cpu": "100m"})

    job = finish(system, system.client.run("echo hi", clusters=[name]))

    assert (job["state"], system.client.logs(job)) == ("succeeded", "hi\n")
    with pytest.raises(ApiError, match="no inputs or output"):
        system.client.run("true", clusters=[name], output="result")


def test_a_job_outlasts_slurms_time_limit_by_checkpointing_when_warned(system, hpc):
    command = """
        steps=$(cat "$JCS_CHECKPOINT/steps" 2>/dev/null)
        trap 'echo "$steps $JCS_ATTEMPT" >"$JCS_CHECKPOINT/steps"; echo saved; exit 0' TERM
        [ "$JCS_ATTEMPT" = 3 ] || while :; do sleep 0.1; done
        echo "resumed after$steps"
    """

    task = system.client.run(command, clusters=[hpc], time_limit="35s", grace="30s", retries=5, retry_on=["time_limit"])

    job = finish(system, task)
    assert outcomes(job) == ["time_limit", "time_limit", "succeeded"]
    assert "saved" in system.client.logs(job, attempt=1)
    assert system.client.logs(job) == "resumed after 1 2\n"


def test_a_job_chooses_its_partition_and_one_that_could_never_start_there_moves(system, hpc, add, ssh_hosts, puppet):
    elsewhere = add("ssh", ssh=ssh_hosts[1].definition, capacity={"cpu": 2})
    system.reach(system.client.run(puppet.command(), clusters=[elsewhere]), "running")  # So Slurm is tried first.
    short = {hpc: {"options": {"partition": "short"}}}

    chosen = system.client.run("echo $SLURM_JOB_PARTITION", clusters=[hpc], per_cluster=short, time_limit="1m")
    assert system.client.logs(finish(system, chosen)) == "short\n"
    moved = finish(system, system.client.run("true", clusters=[hpc, elsewhere], per_cluster=short, time_limit="30m"))

    assert (outcomes(moved), moved["cluster"]) == (["rejected", "succeeded"], elsewhere)
    assert "PartitionTimeLimit" in moved["attempts"][0]["message"]


def test_a_type_that_slurm_reports_is_asked_for_as_it_is(system, hpc):
    system.client.update_cluster(hpc, accelerator_names={"A100": "NVIDIA-A100-SXM4-80GB"})

    task = system.client.run("echo $CUDA_VISIBLE_DEVICES", clusters=[hpc], resources={"gpu": "A100:2"})

    assert system.client.logs(finish(system, task)) == "0,1\n"


def test_on_a_full_shared_cluster_few_jobs_wait_and_they_move_when_there_is_room_elsewhere(
    system, hpc, slurm, add, new_puppet
):
    slurm.run("sbatch", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=sleep 600")
    system.client.update_cluster(hpc, max_pending=2, move_after="2s")
    eventually(lambda: all(node["used"] for node in system.client.check_cluster(hpc)["nodes"]))
    spare, blocker, member = add("local", capacity={"cpu": 1}), new_puppet(), new_puppet()
    system.reach(system.client.run(blocker.command(), clusters=[spare]), "running")
    member.let_go()

    task = system.client.run(member.command(then="true"), sweep={"n": [1, 2, 3, 4]}, clusters=[hpc, spare])

    def why(job):
        return system.jcs("why", f"{task['id']}/{job['name']}").stdout

    first, *_, last = task["jobs"]
    eventually(lambda: "2 of our jobs in its own queue" in why(last), explain=lambda: why(last))
    eventually(lambda: re.search(r"chosen .* Slurm as job \d+: \w+", why(first)), explain=lambda: why(first))
    assert system.client.task(task)["counts"] == {"pending": 2, "queued": 2}
    blocker.let_go()
    assert system.client.wait(task, 150)["counts"] == {"succeeded": 4}
    assert (outcomes(system.client.job(first)), member.starts) == (["moving", "succeeded"], 4)
    eventually(lambda: len(slurm.run("squeue", "--noheader").splitlines()) == 1)


def test_a_retry_restarts_every_rank_and_each_keeps_its_log(system, hpc):
    command = 'echo "$JCS_ATTEMPT.$JCS_NODE_RANK"; [ "$JCS_ATTEMPT.$JCS_NODE_RANK" != 1.1 ]'

    job = finish(system, system.client.run(command, clusters=[hpc], nodes=2, retries=1))

    assert outcomes(job) == ["exit_code", "succeeded"]
    assert [system.jcs("logs", job["task"], "--rank", rank).stdout for rank in (0, 1)] == ["2.0\n", "2.1\n"]


def test_slurm_jobs_start_once_through_a_kill_of_everything_and_a_dropped_login_node(
    system, hpc, login_node, new_puppet
):
    puppets = [new_puppet() for _ in range(5)]
    task = system.client.submit({"jobs": [{"command": each.command(), "clusters": [hpc]} for each in puppets]})
    eventually(lambda: set(system.client.task(task)["counts"]) - {"queued", "staging"})

    system.kill_everything()
    login_node.stop()
    system.start()
    eventually(lambda: system.client.cluster(hpc)["health"] == "unreachable")
    login_node.start()
    for each in puppets:
        each.let_go()

    assert system.client.wait(task, 150)["state"] == "succeeded"
    assert [each.starts for each in puppets] == [1] * 5


def test_a_hung_cluster_delays_no_job_on_another(system, add, start, puppet, tmp_path):
    host = start(Sshd())
    hung = add("ssh", ssh=host.definition, capacity={"cpu": 100})
    stuck = system.client.run(puppet.command(), clusters=[hung])
    system.reach(stuck, "running")
    for number in range(4):
        system.client.push(awkward_tree(tmp_path / str(number)), f"tree-{number}")

    host.freeze()
    staging = [system.client.run("true", clusters=[hung], inputs={"code": f"tree-{number}"}) for number in range(4)]
    job = finish(system, system.client.run("true", clusters=["local"], inputs={"code": "tree-0"}))

    # Its calls have not even timed out yet.
    assert (job["state"], system.client.cluster(hung)["health"]) == ("succeeded", "healthy")
    eventually(lambda: system.client.cluster(hung)["health"] == "unreachable")
    assert system.client.job(stuck)["state"] == "running"
    for task in staging:
        system.client.cancel(task)
    host.thaw()
    puppet.let_go()
    assert finish(system, stuck)["state"] == "succeeded"


def test_a_job_on_a_dead_host_of_a_pool_moves_if_it_asked_to_and_is_stopped_there_later(system, add, start, puppet):
    first = start(Sshd())
    hosts = {f"127.0.0.1:{host.port}": host for host in (first, start(Sshd(client_key=first.key_file)))}
    pool = add("ssh", **pool_of(*hosts.values()))
    command = f'[ "$JCS_ATTEMPT" = 1 ] || exit 0\n{puppet.command()}'
    task = system.client.run(command, clusters=[pool], on_cluster_loss="reschedule")
    dying = hosts[system.reach(task, "running")["attempts"][0]["nodes"]]
    puppet.await_start()

    dying.stop()

    assert outcomes(finish(system, task)) == ["cluster_unreachable", "succeeded"]
    assert puppet.is_running
    dying.start()
    system.client.check_cluster(pool)
    eventually(lambda: not puppet.is_running)


def test_connections_close_when_a_cluster_is_edited_set_offline_or_deleted(system, add, start, puppet):
    old = start(Sshd())
    new = start(Sshd())
    name = add("ssh", ssh=old.definition)
    task = system.client.run(puppet.command(), clusters=[name])
    system.reach(task, "running")
    with pytest.raises(ApiError, match="1 unfinished job"):
        system.client.delete_cluster(name)

    system.client.update_cluster(name, ssh=new.definition)
    eventually(lambda: not old.connections() and new.connections())
    puppet.let_go()
    assert finish(system, task)["state"] == "succeeded"
    system.client.update_cluster(name, status="offline")
    eventually(lambda: not new.connections())
    system.client.update_cluster(name, status="online")
    assert "healthy" in system.jcs("cluster", "check", name).stdout
    system.client.delete_cluster(name)
    eventually(lambda: not new.connections())


def test_a_check_says_how_to_fix_what_fails(system, add, ssh_hosts):
    name = add("ssh", ssh=ssh_hosts[1].definition)

    system.client.update_cluster(name, workdir="/proc/jcs")

    assert "Make /proc/jcs writable" in system.jcs("cluster", "check", name, code=1).stdout
