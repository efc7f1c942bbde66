"""The arguments for runtimes and devices that the test clusters lack."""

import subprocess

import pytest

from clusters.drivers.base import Launch
from clusters.drivers.containers import Containers
from clusters.resources import Accelerators, Resources
from clusters.workdir import Workdir


def arguments(runtime):
    wanted = Resources(accelerators={"gpu": Accelerators(2)})
    launch = Launch("key", "true", image="my image", inputs=["/a b/in"], resources=wanted)
    options = {"container_runtime": runtime, "container_arguments": ["--more=$x y"]}
    command = Containers(options).command(launch, Workdir("/a b"))
    env = {"CUDA_VISIBLE_DEVICES": "1,3", "SLURMD_NODENAME": "n2", "PATH": "/usr/bin:/bin"}
    return subprocess.check_output(["sh", "-c", f"printf '%s\\n' {command}"], env=env, text=True).splitlines()


@pytest.mark.parametrize(
    ("runtime", "expected"),
    [
        ("singularity", ["singularity", "--nv", "--bind=/a b/in:/a b/in:ro", "my image"]),
        ("docker", ["docker", '--gpus="device=1,3"', "--volume=/a b/in:/a b/in:ro", "my image"]),
        ("podman", ["podman", "--device=nvidia.com/gpu=1", "--device=nvidia.com/gpu=3", "my image"]),
        ("pyxis", ["srun", "--container-image=my image", "--nodelist=n2"]),
    ],
)
def test_a_runtime_is_given_the_granted_gpus_the_mounts_and_the_operators_arguments(runtime, expected):
    assert {*expected, "--more=$x y"} <= set(arguments(runtime))
