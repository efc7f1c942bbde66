import shlex

import pytest

from clusters.drivers.base import Cause, Share, StopSignal
from clusters.drivers.local import LocalDriver
from clusters.drivers.slurm.driver import SlurmDriver
from clusters.drivers.ssh import SshDriver
from clusters.resources import Accelerators, Resources
from tests.contract.site import SAVED, TRAINER, Site
from tests.contract.sites.hosts import opened
from tests.contract.test_metrics import tail
from tests.lab.docker import Docker, SlurmWithDocker
from tests.lab.images import APPTAINER_BIN, Podman, apptainer_image
from tests.lab.rootfs import BUSYBOX, PYTHON
from tests.support.files import read_tree, write_tree
from tests.support.inside import cluster_of, try_everything
from tests.support.measuring import HALF_A_SECOND, check_known_load
from tests.support.waiting import eventually

pytestmark = pytest.mark.clusters
DRIVERS = {"local": LocalDriver, "ssh": SshDriver, "slurm": SlurmDriver}


class ContainerSite(Site):
    def __init__(self, driver, image, folder):
        super().__init__(driver)
        # As `module load` would.
        self.defaults = {"image": str(image), "cluster_setup": f"PATH={folder}:$PATH"}

    def launch(self, command, **fields):
        return super().launch(command, **self.defaults | fields)


@pytest.fixture(scope="module")
def podman():
    with Podman() as lab:
        yield lab


@pytest.fixture(scope="module")
def docker():
    with Docker(BUSYBOX, PYTHON) as lab:
        yield lab


@pytest.fixture(scope="module")
def slurm_with_docker():
    with SlurmWithDocker(BUSYBOX, PYTHON) as lab:
        yield lab


@pytest.fixture(
    params=["apptainer on slurm", "apptainer on ssh", "podman on local", "docker on ssh", "docker on slurm"]
)
def site(request, new_config):
    """Its `engine` is the lab that has its containers, if there is one."""
    runtime, _, where, *arguments = request.param.split()
    options = {"container_runtime": runtime, "container_arguments": arguments}
    if (runtime, where) == ("docker", "slurm"):
        engine = request.getfixturevalue("slurm_with_docker")
        driver = SlurmDriver(new_config(options=options | {"slurm_conf": str(engine.conf)}))
    else:
        engine = None if runtime == "apptainer" else request.getfixturevalue(runtime)
        access = {"machine": "here"} if where == "local" else {"ssh": request.getfixturevalue("login_node").definition}
        driver = DRIVERS[where](new_config(options=options, **access))
    image = str if engine else apptainer_image
    site = ContainerSite(driver, image(BUSYBOX), engine.bin if engine else APPTAINER_BIN)
    site.engine, site.with_python = engine, {"image": str(image(PYTHON))}
    with opened(site):
        yield site
    if engine:
        eventually(lambda: not engine.containers(), explain=engine.containers)


def on(*sites, thorough=()):
    others = (pytest.param(each, marks=pytest.mark.thorough) for each in thorough)
    return pytest.mark.parametrize("site", [*sites, *others], indirect=True)


def with_gpus(count):
    return Resources(cpu=100, accelerators={"gpu": Accelerators(count)})


@on("apptainer on ssh", "docker on ssh")
def test_what_runs_in_the_container_is_measured(site):
    check_known_load(site)


@on("apptainer on ssh", "podman on local")
def test_a_container_can_write_metrics(site):
    ref = site.start('echo line >>"$JCS_METRICS"')

    assert (site.finish(ref).has_metrics, tail(site, ref).data) == (True, b"line\n")


@on("docker on ssh")
def test_a_container_that_no_poll_has_measured_still_has_its_processor_time(site):
    seen = site.finish(site.start(HALF_A_SECOND))

    assert 0.48 <= seen.usage.cpu_seconds < 0.9


def test_the_command_runs_inside_the_image_with_its_data_variables_and_secrets(site):
    workdir = site.driver.workdir
    site.shell("mkdir -p copies/x/data && echo rows >copies/x/data/file")
    fields = {
        "code": workdir.copy("x"),
        "inputs": [workdir.copy("x")],
        "checkpoint": workdir.checkpoint("job"),
        "env": {"IN": workdir.copy("x"), "KEPT": workdir.checkpoint("job")},
        "secrets": {"TOKEN": "hush"},
        "setup": "greeting=hello",
    }
    command = """[ -e /etc/debian_version ] || echo inside; cat file "$IN/file"; touch "$KEPT/epoch"
        touch "$IN/new" 2>/dev/null || echo read-only; echo "$greeting $TOKEN $JCS_NODE_RANK"; exit 3"""
    ref = site.start(command, **fields)

    seen = site.finish(ref)

    assert site.log(ref).splitlines()[-5:] == ["inside", "rows", "rows", "read-only", "hello hush 0"]
    assert (seen.cause, seen.exit_code, seen.left_checkpoint) == (Cause.EXITED, 3, True)


def test_a_cancel_warns_inside_the_container_and_then_kills(site):
    ref = site.start("trap 'echo warned' TERM; echo ready; while :; do echo >>beats; sleep 0.1; done", grace=4)
    eventually(lambda: "ready" in site.log(ref))

    site.driver.cancel([ref])

    assert site.finish(ref).cause == Cause.CANCELLED
    assert "warned" in site.log(ref)
    assert site.shell(f"grep -lzF {ref.key} /proc/[0-9]*/environ 2>/dev/null || :") == ""


def test_inside_the_container_the_program_alone_is_warned_and_has_time_to_save(site):
    command = f"sh -c '{TRAINER}; echo went on' | tee log\necho went on"

    log = site.warned(command, stop_signal=StopSignal.USR1)

    assert (SAVED.replace("TERM", "USR1") in log, "went on" in log) == (True, False)


def test_what_the_clusters_setup_makes_of_a_default_reaches_the_container(site):
    fields = {"default_env": {"A": "1", "B": "1"}, "node_env": [["C", "in:", "C", ""]]}

    ref = site.start("echo $A $B $C", cluster_setup=f"{site.defaults['cluster_setup']}; B=2", **fields)

    assert (site.finish(ref).exit_code, site.log(ref).splitlines()[-1]) == (0, "1 2 in:")


def test_a_user_that_the_image_does_not_know_has_a_name_and_a_home(new_config, podman):
    options = {"container_runtime": "podman", "container_arguments": ["--passwd=false", "--user=0:0", "--env=HOME=/"]}
    options["container_arguments"].append("--volume=/dev/null:/etc/passwd")
    with opened(ContainerSite(LocalDriver(new_config(machine="here", options=options)), PYTHON, podman.bin)) as site:
        log = site.output_of(
            """python3 -c 'import getpass; print(getpass.getuser())'; echo "${HOME##*/}"; ls -d ~ >~/x"""
        )

    assert log == "jcs\nhome\n"


def test_an_image_that_is_not_there_is_not_the_commands_failure(site):
    assert site.finish(site.start("true", image="localhost/missing:1")).cause == Cause.IMAGE_UNAVAILABLE


@on("docker on slurm")
def test_the_program_is_warned_of_its_time_limit(site):
    ref = site.start_trainer(f"{TRAINER} | tee log", time_limit=42, grace=30)

    assert (site.finish(ref).cause, SAVED in site.log(ref)) == (Cause.TIME_LIMIT, True), site.log(ref)


@on("docker on ssh", "podman on local")
def test_the_log_keeps_its_order_and_what_the_command_leaves_is_warned(site):
    command = """cat; for n in $(seq 100); do echo out; echo err >&2; done
        sh -c 'trap "echo warned; exit" TERM; touch up; while :; do sleep 1 & wait; done' &
        until [ -e up ]; do sleep 0.1; done"""

    assert site.output_of(command) == "out\nerr\n" * 100 + "warned\n"


@pytest.mark.parametrize(
    ("site", "flags"), [("docker on slurm", []), ("docker on slurm --init", ["--signal=KILL"])], indirect=["site"]
)
def test_the_container_ends_when_slurm_kills_the_job(site, flags):
    ref = site.start("""sh -c 'trap "" TERM; echo ready; exec sleep 600'; echo went on""", grace=600)
    eventually(lambda: "ready" in site.log(ref))
    assert site.engine.containers() == [f"{ref.key}.0"]

    site.engine.run("scancel", *flags, ref.handle)

    site.finish(ref)
    eventually(lambda: not site.engine.containers())


@on("docker on ssh", "podman on local")
def test_the_container_ends_when_its_client_is_killed(site):
    ref = site.start("echo ready; sleep 600", cluster_setup=f"{site.defaults['cluster_setup']}; echo $$ >pid")
    eventually(lambda: "ready" in site.log(ref))

    site.shell(f"kill -KILL $(cat attempts/{ref.key}/work/pid)")

    assert site.finish(ref).exit_code == 137
    eventually(lambda: not site.engine.containers())


@on("docker on slurm")
def test_under_slurm_docker_is_asked_for_the_hosts_gpu_and_the_job_counts_from_zero(site, new_puppet):
    holder = new_puppet()
    site.start(holder.command(), image="", resources=with_gpus(1))
    holder.await_start()
    setup = f"{site.defaults['cluster_setup']}; echo outside $CUDA_VISIBLE_DEVICES"
    command = "echo $SLURMD_NODENAME $NVIDIA_VISIBLE_DEVICES $CUDA_VISIBLE_DEVICES ${SLURM_JOB_ID:+job}"

    ref = site.start(command, nodes=2, resources=with_gpus(1), cluster_setup=setup)

    assert site.finish(ref).exit_code == 0
    assert [site.log(ref, rank) for rank in (0, 1)] == ["outside 0\nn1 1 0 job\n", "outside 0\nn2 0 0 job\n"]


@on("docker on ssh")
def test_on_a_host_docker_is_asked_for_the_granted_gpus_and_for_no_others(site):
    show, shares = 'echo "$NVIDIA_VISIBLE_DEVICES <$CUDA_VISIBLE_DEVICES>"', [Share(site.nodes[0].name, {"gpu": "13"})]

    assert site.output_of(show, resources=with_gpus(2), shares=shares) == "1,3 <0,1>\n"
    assert site.output_of(show) == "void <>\n"


@on("docker on ssh")
def test_in_docker_the_job_has_its_users_ids_whatever_the_image_says(site, tmp_path):
    recipe = f'FROM {BUSYBOX}\nUSER 77\nENTRYPOINT ["false"]'
    site.engine.run("build", "--quiet", "--tag=odd", write_tree(tmp_path / "odd", {"Dockerfile": recipe}))
    site.engine.open_to(4242)
    folders = shlex.join(str(each) for each in (tmp_path, *tmp_path.parents) if "pytest" in str(each))
    share = f'chmod a+x {folders}; chmod -R a+rwX "${{0%/*/*/*}}"'
    as_user = ["sh", "-c", f'{share}; exec setpriv --reuid=4000 --regid=4001 --groups=4242 bash "$0"']

    ref = site.start('id -G; echo "$USER"; touch ../output/made ~/cache', image="odd", shell=as_user)

    assert site.finish(ref).exit_code == 0, site.log(ref)
    assert site.log(ref).splitlines()[-2:] == ["4001 4242", "jcs"]
    assert site.shell(f"stat -c %u:%g attempts/{ref.key}/output/made") == "4000:4001\n"


@on("apptainer on ssh", "apptainer on ssh --containall")
def test_in_apptainer_the_devices_and_defaults_win_over_the_images_and_survive_a_clean_environment(site):
    # Variables with this prefix act as the image's own do.
    setup = (
        f"{site.defaults['cluster_setup']}; A='$(date)'; export TMPDIR=/var/cache APPTAINERENV_CUDA_VISIBLE_DEVICES=0"
    )
    fields = {"cluster_setup": setup, "default_env": {"A": "1"}, "shares": [Share(site.nodes[0].name, {"gpu": "3"})]}

    log = site.output_of('mktemp -u && echo "$CUDA_VISIBLE_DEVICES $A ${TMPDIR-}"', resources=with_gpus(1), **fields)

    assert log.splitlines()[-1] == "3 $(date) "


@on("apptainer on ssh --containall")
def test_a_program_in_apptainers_own_namespaces_is_warned(site):
    assert SAVED in site.warned(f"{TRAINER} | tee log")


@on("apptainer on slurm", "docker on ssh", thorough=["podman on local"])
def test_a_user_gets_into_the_container(site, system, tmp_path):
    driver = next(name for name, each in DRIVERS.items() if isinstance(site.driver, each))
    with cluster_of(system, site, driver, setup=site.defaults["cluster_setup"]) as name:
        image = {name: {"image_reference": site.defaults["image"]}}
        try_everything(system, tmp_path, is_in_image=True, clusters=[name], per_cluster=image)


def test_a_pipeline_runs_in_docker_on_an_ssh_host_and_under_slurm(
    system, add, login_node, docker, slurm_with_docker, tmp_path
):
    options, client = {"container_runtime": "docker"}, system.client
    host = add("ssh", ssh=login_node.definition, options=options, setup=f"PATH={docker.bin}:$PATH")
    options["slurm_conf"] = str(slurm_with_docker.conf)
    hpc = add("slurm", options=options, setup=f"PATH={slurm_with_docker.bin}:$PATH")
    client.apply({"kind": "Image", "name": "small", "reference": BUSYBOX})
    client.set_secret("TOKEN", "a-secret-value")
    command = """set -e; [ ! -e /etc/debian_version ]
        { cat "$JCS_INPUT_DATA/trail"; echo "$JCS_CLUSTER ${#TOKEN}"; } >"$JCS_OUTPUT/trail"
    """
    shared = {"command": command, "image": "small", "secrets": ["TOKEN"]}
    sources = {host: str(write_tree(tmp_path / "data", {"trail": "start\n"})), hpc: {"job": host}}
    jobs = [{"name": name, "clusters": [name], "inputs": {"data": data}, **shared} for name, data in sources.items()]

    task = client.wait(client.submit({"jobs": jobs}), 120)

    assert task["state"] == "succeeded", task
    client.pull(task["jobs"][1]["output"], tmp_path / "back")
    assert read_tree(tmp_path / "back") == {"trail": (f"start\n{host} 14\n{hpc} 14\n".encode(), False)}
