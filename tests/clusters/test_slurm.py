import os
import re
from dataclasses import replace
from pathlib import Path

import pytest

from clusters.drivers.base import Cause, Status
from clusters.drivers.slurm.driver import SlurmDriver
from clusters.errors import Busy, OutcomeUnknown, Rejected, Unavailable
from clusters.resources import Accelerators, Resources
from tests.contract.sites.slurm import SlurmSite
from tests.lab.slurm import Slurm
from tests.lab.sshd import Sshd
from tests.support.files import write_tree
from tests.support.waiting import eventually

pytestmark = pytest.mark.clusters
WHOLE_CLUSTER = ["sbatch", "--parsable", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=sleep 600"]


@pytest.fixture
def site(slurm_site):
    return slurm_site


@pytest.fixture
def local_site_of(new_config):
    """Slurm without SSH."""

    def site_of(lab, **options):
        return SlurmSite(SlurmDriver(new_config(options={"slurm_conf": str(lab.conf), **options})), lab)

    return site_of


@pytest.fixture
def put_on_path(tmp_path, monkeypatch):
    def put(name, script):
        folder = write_tree(tmp_path / "bin", {name: f"#!/bin/sh\n{script}\n"})
        (folder / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    return put


@pytest.fixture(scope="module")
def forgetful():
    with Slurm(min_job_age=2) as lab:
        yield lab


@pytest.fixture(scope="module")
def accounted():
    with Slurm(accounting=True, min_job_age=2) as lab:
        yield lab


def await_forgotten(lab, ref):
    def is_gone():
        lab.run("scontrol", "reconfigure")  # Slurm otherwise purges only once a minute.
        return ref.key not in lab.run("squeue", "--states=all", "--format=%j")

    eventually(is_gone, timeout=120)


def records_of(site, ref):
    return Path(site.driver.workdir.attempt(ref.key), "exit.0")


def test_nodes_come_with_types_partitions_use_and_state(site):
    site.lab.run("sbatch", "--nodelist=n1", "-c3", "--gres=gpu:1", "--output=/dev/null", "--wrap=sleep 600")
    site.lab.run("scontrol", "update", "nodename=n2", "state=drain", "reason=test")
    try:
        first, second = eventually(lambda: (nodes := site.driver.probe(may_create=False))[0].used and nodes)
    finally:
        site.lab.run("scontrol", "update", "nodename=n2", "state=resume")

    assert (first.name, first.cpu, first.memory, first.problem) == ("n1", 8000, 8000 << 20, "")
    assert [each.site_type for each in first.devices] == ["a100", "a100"]
    assert (first.used["cpu"], first.used["gpu"]) == (3000, 1)
    assert (second.pools, second.problem) == (("", "main", "short"), "Slurm says that it is drained.")


def test_resources_and_options_reach_slurm_which_may_not_requeue(site, puppet):
    wanted = Resources(2500, 300 << 20, {"gpu": Accelerators(2, ("a100",))})
    options = {"partition": "short", "constraint": "fast", "account": "lab"}
    command = puppet.command(first="echo $CUDA_VISIBLE_DEVICES")
    ref = site.start(command, resources=wanted, options=options, time_limit=61)
    puppet.await_start()

    job = dict(re.findall(r"(\S+?)=(\S*)", site.lab.run("scontrol", "show", "job", ref.handle)))

    assert (job["Partition"], job["Features"], job["Account"], job["Requeue"]) == ("short", "fast", "lab", "0")
    assert (job["NumCPUs"], job["MinMemoryNode"], job["TimeLimit"]) == ("3", "300M", "00:02:00")
    assert job["TresPerNode"].endswith("gpu:a100:2")
    assert (site.see(ref).nodes, eventually(lambda: site.log(ref))) == ("n2", "0,1\n")


def test_a_job_behind_other_peoples_waits_with_slurms_reason(site):
    others = site.lab.run(*WHOLE_CLUSTER).strip()
    ref = site.start("true")

    eventually(lambda: "Resources" in site.see(ref).message)
    assert site.see(ref).status == Status.QUEUED
    site.lab.run("scancel", others)
    assert site.finish(ref).exit_code == 0


def test_a_cancel_takes_every_waiting_copy_out_of_slurms_queue(site, puppet):
    site.lab.run(*WHOLE_CLUSTER)
    launch = site.launch(puppet.command())
    refs = [site.submit(launch) for _ in range(2)]

    site.driver.cancel(refs[:1])

    assert site.finish(refs[1]).cause == Cause.CANCELLED
    eventually(lambda: launch.key not in site.lab.run("squeue", "--format=%j"))


def test_a_loser_that_completes_is_not_taken_for_the_winner(site, puppet):
    others = site.lab.run(*WHOLE_CLUSTER).strip()
    launch = site.launch(puppet.command(first="echo mine"))
    refs = [site.submit(launch) for _ in range(2)]
    site.lab.run("scancel", others)
    puppet.await_start()

    eventually(lambda: site.lab.run("squeue", "-h", "--states=COMPLETED", f"--name={launch.key}"))

    assert [site.see(ref).status for ref in refs] == [Status.RUNNING] * 2
    assert (puppet.starts, site.log(refs[0])) == (1, "mine\n")


def test_a_waiting_job_that_an_administrator_cancels_is_evicted(site):
    site.lab.run(*WHOLE_CLUSTER)
    ref = site.start("true")

    site.lab.run("scancel", ref.handle)

    assert site.finish(ref).cause == Cause.PREEMPTED


@pytest.mark.parametrize("fields", [{"nodes": 2}, {"time_limit": 3600}])
def test_a_job_that_slurm_accepts_but_can_never_start_is_ended(site, fields):
    ref = site.start("true", options={"partition": "short"}, **fields)

    seen = site.finish(ref)

    assert seen.cause == Cause.REJECTED
    assert "Partition" in seen.message
    eventually(lambda: ref.key not in site.lab.run("squeue", "--format=%j"))


def test_a_refused_job_does_not_hold_up_its_batch(site):
    bad, good = site.launch("true", options={"partition": "nowhere"}), site.launch("true")

    answers = site.driver.submit([bad, good])

    assert isinstance(answers[bad.key], Rejected)
    assert "Invalid partition name" in str(answers[bad.key])
    assert site.finish(good.ref).exit_code == 0


def test_running_out_of_memory_is_no_success_even_with_exit_code_0(site):
    ref = site.start("head -c 400m /dev/zero | tail; exit 0", resources=Resources(memory=64 << 20))

    seen = site.finish(ref)

    assert (seen.cause, seen.exit_code) == (Cause.OUT_OF_MEMORY, 0)
    assert seen.usage.peak_with_cache == pytest.approx(64 << 20, rel=0.05)


def test_one_rank_that_runs_out_of_memory_is_not_taken_for_the_commands_failure(site):
    command = '[ "$JCS_NODE_RANK" = 1 ] || exec sleep 600; head -c 400m /dev/zero | tail'

    seen = site.finish(site.start(command, nodes=2, resources=Resources(memory=64 << 20)))

    assert (seen.cause, seen.message) == (Cause.OUT_OF_MEMORY, "That was rank 1.")


def test_a_step_that_slurm_cannot_start_says_why(slurm, local_site_of, put_on_path):
    put_on_path("srun", "echo 'srun: error: Unable to create step' >&2; exit 1")
    site = local_site_of(slurm)

    seen = site.finish(site.start("true", nodes=2))

    assert seen.cause == Cause.LOST
    assert "Unable to create step" in seen.message


def test_a_slow_copy_of_the_code_does_not_put_the_warning_after_slurms_limit(slurm, local_site_of, put_on_path):
    put_on_path("cp", "sleep 6")
    site = local_site_of(slurm)

    seen = site.finish(site.start("sleep 600", code=site.driver.workdir.root, time_limit=60, grace=54))

    assert seen.cause == Cause.TIME_LIMIT
    assert seen.started_ago - seen.finished_ago < 6


def test_slurms_own_timeout_is_a_time_limit_even_with_exit_code_0(site, puppet):
    ref = site.start(puppet.command(first="trap 'exit 0' TERM"))
    puppet.await_start()

    site.lab.run("scontrol", "update", f"jobid={ref.handle}", "endtime=now+1")

    eventually(lambda: site.see(ref).status == Status.FINISHED, timeout=120)
    assert site.see(ref).cause == Cause.TIME_LIMIT


def test_a_reused_job_id_is_not_taken_for_ours_nor_cancelled(site):
    stranger = site.lab.run(*WHOLE_CLUSTER).strip()
    ref = replace(site.launch("true").ref, handle=stranger)
    site.shell(f"ln -s {stranger} claims/{ref.key}.job")

    site.driver.cancel([ref])

    assert site.see(ref).cause == Cause.LOST
    assert site.lab.run("squeue", "-h", f"--jobs={stranger}", "--format=%T").strip() in ("PENDING", "RUNNING")


def test_an_sbatch_that_errors_yet_submits_is_adopted(start, slurm, new_config, puppet, tmp_path):
    lying = '#!/bin/sh\n/usr/bin/sbatch "$@" >/dev/null; echo "sbatch: error: Socket timed out on send/recv"; exit 1\n'
    (write_tree(tmp_path, {"bin/sbatch": lying}) / "bin/sbatch").chmod(0o755)
    host = start(Sshd(env={"SLURM_CONF": slurm.conf, "PATH": f"{tmp_path}/bin:/usr/bin:/bin"}))
    site = SlurmSite(SlurmDriver(new_config(ssh=host.definition)), slurm)
    launch = site.launch(puppet.command())

    assert isinstance(site.driver.submit([launch])[launch.key], OutcomeUnknown)

    site.reach(launch.ref, Status.RUNNING)
    puppet.finish()
    assert (site.finish(launch.ref).exit_code, puppet.starts) == (0, 1)


def test_without_accounting_a_forgotten_job_is_read_from_its_exit_file_or_else_lost(forgetful, local_site_of):
    site = local_site_of(forgetful)
    ref = site.start("exit 7")
    site.finish(ref)

    await_forgotten(forgetful, ref)

    assert (site.see(ref).cause, site.see(ref).exit_code) == (Cause.EXITED, 7)
    records_of(site, ref).unlink()
    assert site.see(ref).cause == Cause.LOST


def test_with_accounting_a_forgotten_job_keeps_slurms_verdict(accounted, local_site_of):
    site = local_site_of(accounted)
    ref = site.start("head -c 400m /dev/zero | tail; exit 0", resources=Resources(memory=64 << 20))
    site.finish(ref)

    await_forgotten(accounted, ref)

    assert site.see(ref).cause == Cause.OUT_OF_MEMORY


def test_a_job_beyond_a_limit_of_its_qos_is_rejected_and_holds_up_no_other(accounted, local_site_of):
    site = local_site_of(accounted)
    accounted.run("sacctmgr", "--immediate", "modify", "qos", "normal", "set", "MaxWall=10", "Flags=DenyOnLimit")
    try:
        eventually(lambda: "MaxWallPJ=10" in accounted.run("scontrol", "show", "assoc_mgr"))
        long, short = site.launch("true", time_limit=3600), site.launch("true", time_limit=60)

        answers = site.driver.submit([long, short])

        assert isinstance(answers[long.key], Rejected)
        assert "QOSMaxWallDurationPerJobLimit" in str(answers[long.key])
        assert site.finish(short.ref).exit_code == 0
    finally:
        accounted.run("sacctmgr", "--immediate", "modify", "qos", "normal", "set", "MaxWall=-1")
        eventually(lambda: "MaxWallPJ=10" not in accounted.run("scontrol", "show", "assoc_mgr"))


def test_a_submit_limit_only_delays(accounted, local_site_of, puppet):
    site = local_site_of(accounted)
    accounted.run("sacctmgr", "--immediate", "modify", "user", "root", "set", "MaxSubmitJobs=1")
    eventually(lambda: "MaxSubmitJobs=1" in accounted.run("scontrol", "show", "assoc_mgr"))
    first, *others = (site.launch(puppet.command()) for _ in range(3))

    answers = site.driver.submit([first, *others])

    assert [type(answers[each.key]) for each in others] == [Busy, Busy]
    puppet.finish()
    site.finish(first.ref)
    assert site.finish(site.submit(others[0])).exit_code == 0


def test_a_controller_that_is_down_is_an_outage_not_an_empty_queue(site, puppet, tmp_path):
    ref = site.start(puppet.command())
    conf = re.sub(r"SlurmctldPort=\d+", "SlurmctldPort=1\nMessageTimeout=1", site.lab.conf.read_text())
    options = {"slurm_conf": str(write_tree(tmp_path, {"down.conf": conf}) / "down.conf")}

    with pytest.raises(Unavailable, match="Unable to contact slurm controller"):
        SlurmDriver(replace(site.driver.config, options=options)).poll([ref])


def test_a_check_names_a_mistyped_partition(slurm, local_site_of):
    with pytest.raises(Unavailable, match="Did you mean 'short'"):
        local_site_of(slurm, partition="shrot")


def test_slurm_is_found_where_only_a_login_shell_has_it(start, slurm, new_config, tmp_path):
    (tmp_path / "bin").mkdir()
    for program in Path("/usr/bin").iterdir():
        if program.name not in ("squeue", "sinfo", "sbatch"):
            (tmp_path / "bin" / program.name).symlink_to(program)
    host = start(Sshd(env={"PATH": tmp_path / "bin"}))
    (host.home / ".bash_profile").write_text(f"echo hello\nexport PATH=/usr/bin:/bin SLURM_CONF={slurm.conf}\n")

    nodes = SlurmDriver(new_config(ssh=host.definition)).probe(may_create=True)

    assert [node.name for node in nodes] == ["n1", "n2"]


def test_polling_500_jobs_is_one_remote_call(site, login_node):
    site.lab.run(*WHOLE_CLUSTER)
    launches = [site.launch("true") for _ in range(500)]
    for first in range(0, 500, 100):
        site.driver.submit(launches[first : first + 100])
    before = login_node.log().count("Starting session")

    seen = site.driver.poll([launch.ref for launch in launches])

    assert login_node.log().count("Starting session") - before == 1
    assert [each.status for each in seen.values()] == [Status.QUEUED] * 500
    site.driver.cancel([launch.ref for launch in launches])
    site.launches.clear()
