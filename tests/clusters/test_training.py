"""Real training code and batch scripts, through a real `jcs up`, on Slurm over SSH."""

import csv
import platform
import re
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from tests.lab.install import TORCH_BIN, WITH_TORCH
from tests.lab.rootfs import BUSYBOX, PYTHON
from tests.support.docs import blocks
from tests.support.files import write_tree
from tests.support.waiting import eventually

pytestmark = pytest.mark.clusters
EXAMPLE = Path(__file__).parents[2] / "examples/checkpoints"
# However fast the machine is, training goes on until three attempts have made steps, and then for 20 more, or to 300.
STEPS = """touch "$JCS_CHECKPOINT/steps.csv"
steps=$(awk -F, '!seen[$2]++ { n++ } n <= 3 { made = NR }
    END { print (n < 3 ? 10000000 : made < 280 ? 300 : made + 20) }' "$JCS_CHECKPOINT/steps.csv")"""

# The first attempt goes on until it is stopped. The next makes 50 more steps than it finds.
UNTIL_STOPPED = """steps=10000000
[ "$JCS_ATTEMPT" = 1 ] || steps=$(($(wc -l <"$JCS_CHECKPOINT/steps.csv") + 50))"""


@pytest.fixture
def hpc(system, hpc):
    system.client.update_cluster(hpc, setup=WITH_TORCH, default_resources={"memory": "3Gi"})
    return hpc


def finish(system, task):
    return system.client.job(system.client.wait(system.client.submit(task), 800)["jobs"][0])


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "file",
    ["task.yaml", *(pytest.param(f"{name}.yaml", marks=pytest.mark.thorough) for name in ("torchrun", "lightning"))],
)
def test_the_example_outlasts_three_time_limits_and_no_step_is_lost_or_repeated(system, hpc, tmp_path, file):
    task = yaml.safe_load((EXAMPLE / file).read_text())
    task |= {"inputs": {"code": EXAMPLE / "src"}, "clusters": [hpc], "time_limit": "5m", "grace": "30s"}
    # Each attempt gets as long as this machine takes for a whole run of one step.
    times = finish(system, task | {"params": {"steps": 1}})["timestamps"]
    seconds = (datetime.fromisoformat(times["finished"]) - datetime.fromisoformat(times["started"])).seconds + 2
    command = task["command"].replace("${{ params.steps }}", "$steps")

    job = finish(system, task | {"command": command, "params": {}, "setup": STEPS, "time_limit": f"{seconds + 30}s"})

    assert (job["state"], job["warnings"]) == ("succeeded", []), system.client.logs(job)
    system.client.pull(job["output"], tmp_path / "back")
    with open(tmp_path / "back/steps.csv") as record:
        steps, attempts, _ = zip(*csv.reader(record), strict=True)
    assert list(map(int, steps)) == list(range(1, len(steps) + 1))
    *stopped, _ = dict.fromkeys(map(int, attempts))
    assert [job["attempts"][number - 1]["reason"] for number in stopped][:3] == ["time_limit"] * 3
    assert (tmp_path / "back/model.pt").is_file()
    assert float(re.search(r"accuracy (\S+)", min((tmp_path / "back").glob("train*.log")).read_text())[1]) > 0.9


@pytest.fixture
def cloud(add, new_kubernetes_cluster):
    """Its pods see the lab's PyTorch. Its data goes through BusyBox, whose tools are the plainest."""
    fields = new_kubernetes_cluster(default_image=PYTHON, helper_image=BUSYBOX)
    pod = fields["options"]["pod_template"]["spec"]
    for name, path in {"torch": str(TORCH_BIN.parent), "libc": f"/lib/{platform.machine()}-linux-gnu"}.items():
        pod["containers"][0]["volumeMounts"].append({"name": name, "mountPath": path, "readOnly": True})
        pod["volumes"].append({"name": name, "hostPath": {"path": path}})
    return add(**fields, setup=WITH_TORCH)


def start_training(system, hpc, cloud, **fields):
    """The example, once it has saved on Slurm. From then on it may run on Kubernetes too."""
    task = yaml.safe_load((EXAMPLE / "task.yaml").read_text())
    task |= {"inputs": {"code": EXAMPLE / "src"}, "clusters": [hpc, cloud], "resources": {"cpu": 1}, "retries": 0}
    task |= {"command": "python train.py --steps $steps --save-every 0.5 | tee train.log", "params": {}}
    task |= {"setup": UNTIL_STOPPED, "time_limit": "10m", "grace": "60s"}
    system.client.update_cluster(cloud, status="draining")
    job = system.reach(system.client.submit(task | fields), "running")
    system.client.update_cluster(cloud, status="online")
    eventually(lambda: saves_in(system.client.logs(job)), timeout=200)
    return job


def saves_in(log):
    return [int(step) for step in re.findall(r"saved at step (\d+)", log)]


def check_against_an_unbroken_run(system, job, folder):
    """Returns the step that its second attempt began after."""
    assert job["state"] == "succeeded", (job, system.client.logs(job))
    assert "checkpoint_unavailable" not in [each["code"] for each in job["warnings"]]
    system.client.pull(job["output"], folder / "back")
    log = (folder / "back/train.log").read_text()
    (kept := (unbroken := folder / "unbroken") / "kept").mkdir(parents=True)
    env = {"JCS_CHECKPOINT": kept, "JCS_OUTPUT": unbroken, "JCS_ATTEMPT": "1", "OMP_NUM_THREADS": "1"}
    command = [TORCH_BIN / "python", "-B", EXAMPLE / "src/train.py", "--steps", str(saves_in(log)[-1])]
    subprocess.run(command, env=env, check=True)
    assert (folder / "back/model.pt").read_bytes() == (unbroken / "model.pt").read_bytes()
    return int(re.search(r"starts after step (\d+)", log)[1])


@pytest.mark.timeout(600)
def test_the_example_is_preempted_on_slurm_and_ends_on_kubernetes_with_the_same_weights(system, hpc, cloud, tmp_path):
    system.client.update_queue("default", min_run="0s")
    job = start_training(system, hpc, cloud, preemptible=True)
    nodes = system.client.cluster(hpc)["nodes"]
    all_of_it = {"clusters": [hpc], "nodes": len(nodes), "resources": {"cpu": nodes[0]["cpu"]}}

    urgent = system.client.submit({"command": "true", "priority": "high", **all_of_it})

    job = system.client.job(system.client.wait(job["task"], 400)["jobs"][0])
    stopped_for = [(each["cluster"], each["preempted_by"]) for each in job["attempts"]]
    assert stopped_for == [(hpc, urgent["jobs"][0]["id"]), (cloud, None)]
    assert system.client.wait(urgent)["state"] == "succeeded"
    assert check_against_an_unbroken_run(system, job, tmp_path) == saves_in(system.client.logs(job, attempt=1))[-1]
    assert "saved from attempt 1" in system.jcs("show", job["task"]).stdout
    eventually(lambda: not list((tmp_path / hpc / "checkpoints").iterdir()))


@pytest.mark.timeout(600)
def test_the_example_outlives_its_cluster_and_loses_only_what_followed_its_last_save(
    system, hpc, cloud, login_node, slurm, tmp_path
):
    job = start_training(system, hpc, cloud, checkpoint={"every": "1s"}, on_cluster_loss="reschedule")
    made, now = saves_in(system.client.logs(job))[-1], datetime.now(UTC)
    eventually(
        lambda: (saved := system.client.job(job)["checkpoint"]) and datetime.fromisoformat(saved["saved_at"]) > now
    )

    login_node.stop()
    try:
        slurm.cancel_all()
        job = system.client.job(system.client.wait(job["task"], 400)["jobs"][0])
    finally:
        login_node.start()

    assert [(each["cluster"], each["reason"]) for each in job["attempts"]] == [
        (hpc, "cluster_unreachable"),
        (cloud, None),
    ]
    assert check_against_an_unbroken_run(system, job, tmp_path) >= made


@pytest.mark.parametrize("gpus", ["--gres=gpu:2", "--gpus-per-task=1"])
def test_a_batch_script_starts_each_of_its_ranks_once(system, hpc, slurm, tmp_path, gpus):
    script = f"""#!/bin/bash
#SBATCH -J ranks -p main
#SBATCH -N 2 --ntasks-per-node 2 {gpus}
#SBATCH --mem=500M --time=5 -o %j.out
srun sh -c 'echo "$SLURM_PROCID of $SLURM_NTASKS on $SLURMD_NODENAME${{CUDA_VISIBLE_DEVICES:+ with a GPU}}"'
"""
    write_tree(tmp_path, {"ranks.sh": script})

    job = finish(system, tmp_path / "ranks.sh")

    expected = [f"{rank} of 4 on n{rank // 2 + 1} with a GPU" for rank in range(4)]
    assert (job["state"], sorted(system.client.logs(job).splitlines())) == ("succeeded", expected)
    (attempt,) = job["attempts"]
    assert (
        slurm.run("squeue", "-h", "--states=all", f"--jobs={attempt['external_id']}", "-o%j") == f"{attempt['key']}\n"
    )
    assert attempt["external_id"] in system.jcs("show", job["task"]).stdout


@pytest.mark.parametrize("where", ["on the PATH", "in .bashrc", "nowhere"])
def test_conda_activate_works_where_the_account_has_conda_or_says_what_to_add(local_site, tmp_path, where):
    home = write_tree(tmp_path / "home", {"envs/vision/conda-meta/history": "", ".bashrc": ""})
    if where == "in .bashrc":
        (home / ".bashrc").write_text(f'[ -n "$PS1" ] || return\n. "{TORCH_BIN.parent}/etc/profile.d/conda.sh"\n')
    path = f"{TORCH_BIN}:/usr/bin:/bin" if where == "on the PATH" else "/usr/bin:/bin"
    env = {"HOME": str(home), "PATH": path, "CONDA_ENVS_PATH": str(home / "envs"), "CONDA_NO_PLUGINS": "true"}

    ref = local_site.start('echo "$CONDA_PREFIX"', setup="set -u\n{ conda activate vision; }", env=env)

    code, log = local_site.finish(ref).exit_code, local_site.log(ref)
    if where == "nowhere":
        assert (code, "add the line `source /PATH/TO/CONDA/etc/profile.d/conda.sh`" in log) == (127, True)
    else:
        assert (code, log) == (0, f"{home}/envs/vision\n")


def test_the_guide_finds_where_each_rank_of_a_hung_job_waits(system, hpc, tmp_path):
    code = write_tree(tmp_path, {"train.py": blocks("inside.md", "python")[0]})
    task = system.client.run("torchrun --nproc-per-node 2 train.py", code=code, name="hung", clusters=[hpc])
    env = system.env | {"PATH": f"{system.program.parent}:{system.env['PATH']}"}

    def dump():
        command = ["sh", "-ec", blocks("inside.md", "sh")[1]]
        return subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout

    try:
        system.reach(task, "running")
        waits = r"all_reduce \(.*\n(.*\n)? +log_loss \(train.py", r"recv \(.*\n(.*\n)? +evaluate \(train.py"
        eventually(lambda: (stacks := dump()) and all(re.search(each, stacks) for each in waits), explain=dump)
    finally:
        system.client.cancel(task)
