"""Flavours, images, and the fields of clusters that are not reached."""

from clusters.models import Cluster
from clusters.resources import Node
from jobs.models import Attempt
from jobs.steps import place
from tests.integration.web.helpers import check_refusals

SLURM = {"kind": "Cluster", "name": "hpc", "driver": "slurm", "status": "offline", "workdir": "/work"}


def granted(scheduler, **fields):
    attempt = Attempt.objects.get(job=scheduler.run("true", **fields)["id"])
    return attempt.cpu, attempt.memory >> 20, attempt.shares[0]["devices"]


def test_a_flavour_gives_resources_that_the_job_can_change(scheduler, api):
    scheduler.add_cluster("local", capacity={"cpu": 8, "gpu": 2})
    api.apply(
        {"kind": "Flavour", "name": "big", "resources": {"cpu": 4, "memory": "64Mi", "gpu": 1}},
        {"kind": "Flavour", "name": "plain", "resources": {"cpu": 2}},
    )

    assert granted(scheduler, flavour="big") == (4000, 64, {"gpu": ["0"]})
    assert granted(scheduler, resources={"flavour": "big", "cpu": 3}) == (3000, 64, {"gpu": ["0"]})
    assert granted(scheduler, flavour="big", per_cluster={"local": {"flavour": "plain"}}) == (2000, 0, {})


def test_a_name_that_is_not_in_the_catalogue_or_not_allowed_is_refused(api):
    api.apply(
        {"kind": "Flavour", "name": "small", "resources": {"cpu": 1}},
        {"kind": "Image", "name": "pytorch", "reference": "pytorch/pytorch"},
        SLURM | {"allow_options": ["partition"]},
    )

    def on_hpc(**options):
        return {"per_cluster": {"hpc": {"options": options}}}

    cases = [
        ({"flavour": "smal"}, "unknown_flavour", "flavour", "Did you mean 'small'?"),
        ({"resources": {"flavour": "x"}}, "unknown_flavour", "resources.flavour", "small"),
        ({"image": "torch"}, "unknown_image", "image", "Did you mean 'pytorch'?"),
        ({"image": "pytorch"}, "never_fits", "image", "hpc does not have the image pytorch; local does not"),
        ({"nodes": 2, "clusters": "local"}, "never_fits", "nodes", "local runs jobs on one node only"),
        (on_hpc(qos="high"), "option_not_allowed", "per_cluster.hpc.options.qos", "hpc lets jobs set partition."),
        (on_hpc(partition="a\n#SBATCH"), "invalid", "per_cluster.hpc.options.partition", "one word"),
        ({"per_cluster": {"hpc": {"paths": {"a": "data"}}}}, "invalid", "per_cluster.hpc.paths.a", "/"),
        (
            {"per_cluster": {"hpc": {"image": "pytorch", "image_reference": "/a.sif"}}},
            *("invalid", "per_cluster.hpc.image_reference", "not both"),
        ),
        ({"inputs": {"code": {"upload": "./src"}}}, "invalid", "inputs.code", "Only a dry run"),
    ]
    check_refusals(api, "tasks/", [({"command": "true"} | fields, *rest) for fields, *rest in cases])


def test_a_cluster_without_the_image_is_no_candidate_and_says_so(scheduler, api):
    scheduler.add_cluster("with")
    api.apply({"kind": "Image", "name": "pytorch", "reference": "pytorch/pytorch", "clusters": {"with": "/pt.sif"}})

    (planned,) = api.post("tasks/?dry_run=true", {"command": "true", "image": "pytorch"})["jobs"]

    assert planned["cluster"] == "with"
    assert planned["clusters"][0] == {
        "cluster": "local",
        "verdict": "never",
        "detail": "does not have the image pytorch",
    }


def test_an_image_is_not_ignored_where_its_runtime_is_missing(scheduler, api, puppet):
    scheduler.add_cluster("local", setup="PATH=/nowhere")
    api.apply({"kind": "Image", "name": "pytorch", "clusters": {"local": "/pt.sif"}})

    job = scheduler.run(puppet.command(), image="pytorch", retries=2)

    assert (job["reason"], len(job["attempts"]), puppet.starts) == ("image_unavailable", 1, 0)
    assert "apptainer: not found" in api.log(job)


def test_fields_that_disagree_with_the_driver_are_refused(api):
    local, ssh = {"kind": "Cluster", "name": "new", "driver": "local"}, SLURM | {"driver": "ssh"}
    cases = [
        (local | {"ssh": {"host": "a"}}, "invalid", "ssh", "not reached over SSH"),
        (local | {"options": {"container_runtime": "Pyxis"}}, "invalid", "options.container_runtime", "Slurm"),
        (local | {"node_groups": [{"resources": {}, "max_nodes": 1}]}, "invalid", "node_groups", "Nothing adds"),
        (local | {"bootstrap": "/boot.sh"}, "invalid", "bootstrap", "{script: PATH}"),
        (local | {"shell": "/bin/tcsh -l"}, "invalid", "shell", "POSIX"),
        (ssh, "required", "ssh.host", "options.hosts"),
        (ssh | {"ssh": {"host": "-oProxyCommand=x"}}, "invalid", "ssh.host", "is not a host"),
        (ssh | {"ssh": {"host": "a", "key": "k", "key_file": "/k"}}, "invalid", "ssh.key", "not both"),
        (SLURM | {"workdir": None}, "required", "workdir", "every node sees"),
        (SLURM | {"workdir": "/100%"}, "invalid", "workdir", "pattern"),
        (SLURM | {"allow_options": ["sbatch_arguments"]}, "invalid", "allow_options.0", "partition"),
        (SLURM | {"options": {"partiton": "a"}}, "unknown_key", "options.partiton", "Did you mean 'partition'?"),
        ({"kind": "Image", "name": "i"}, "required", "reference", "Give a reference"),
        ({"kind": "Image", "name": "i", "reference": "--rm"}, "invalid", "reference", "start with '-'"),
        ({"kind": "Image", "name": "i", "clusters": {"loca": "x"}}, "unknown_cluster", "clusters.loca", "'local'"),
    ]
    check_refusals(api, "apply/", cases)


def test_a_cluster_may_be_named_with_a_joined_emoji(scheduler):
    assert scheduler.add_cluster("👨\u200d🎨").health == "healthy"


def test_a_missing_bootstrap_script_is_not_blamed_on_the_command(scheduler, api):
    scheduler.add_cluster("local", bootstrap={"script": "/no/such/script"})

    job = scheduler.run("true")

    assert "before the command ran" in job["message"]
    assert "bootstrap script /no/such/script is missing" in api.log(job)


def test_a_pool_cannot_become_a_single_host_under_its_jobs(api):
    pool = SLURM | {"driver": "ssh", "ssh": {"host": "a"}, "options": {"hosts": ["a", "b"]}}
    api.apply(pool)
    Cluster.objects.filter(name="hpc").update(status="online", inventory=[Node("b", 1000, 1).to_json()])
    api.start("true", clusters="hpc")
    place.place()

    assert api.post("apply/", [pool | {"options": {}}], status=409)["errors"][0]["code"] == "in_use"
