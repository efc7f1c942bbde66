"""Runs a job in a container, on clusters whose scheduler does not do that itself. Pure."""

import shlex
from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Annotated, Any

from pydantic import Field

from clusters.drivers.base import Launch
from clusters.drivers.script_files import script
from clusters.resources import DEVICE_VARIABLES
from clusters.workdir import Workdir
from jcs_common.errors import Invalid
from jcs_common.formats.schema import Schema, keyword

# Variables passed into the container, along with the device variables and the defaults that the cluster's setup may
# change.
_OF_THE_ATTEMPT = ("JCS_ATTEMPT_KEY", "CUDA_DEVICE_ORDER")
# Holds the container's stdin open while the runtime's client lives. container_init.sh kills the job when stdin closes.
_HOLD_INPUT = """jcs_input=$jcs_dir/input.$JCS_NODE_RANK jcs_interactive=
! mkfifo "$jcs_input" 2>/dev/null || { exec <>"$jcs_input" && jcs_interactive=--interactive; }
"""
# The container is no child of the wrapper, so its first process leaves its processor time beside the inner script.
_LEAVE_TIMES = """for jcs_script; do :; done
trap '{ read -r jcs_times </proc/$$/stat && echo "$jcs_times" >"$jcs_script.stat"; } 2>/dev/null' EXIT
"""


class Runtime(StrEnum):
    APPTAINER = "apptainer"
    SINGULARITY = "singularity"
    DOCKER = "docker"
    PODMAN = "podman"
    PYXIS = "pyxis"


class ContainerOptions(Schema):
    container_runtime: Annotated[Runtime, keyword(Runtime)] = Runtime.APPTAINER
    container_arguments: list[str] = Field([], description="More for the runtime, such as other mounts.")


class Containers:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self.runtime = Runtime(options.get("container_runtime", Runtime.APPTAINER))
        self._arguments = list(options.get("container_arguments", []))

    @property
    def pulls(self) -> bool:
        """Whether the runtime pulls images.

        Apptainer could, but would convert the image again on every node, so it needs a listed file.
        """
        return self.runtime not in (Runtime.APPTAINER, Runtime.SINGULARITY)

    def refuse_pyxis(self) -> None:
        if self.runtime == Runtime.PYXIS:
            raise Invalid("Pyxis runs only under Slurm.", attr="options.container_runtime")

    def objection(self, launch: Launch, workdir: Workdir) -> str | None:
        if launch.image and set(workdir.root) & set(":,"):
            return "A workdir with ':' or ',' in its path cannot be mounted in a container."
        if launch.image and (odd := next((each for each in launch.inputs if set(each) & set(":,")), None)):
            return f"The input {odd} has ':' or ',' in its path, so it cannot be mounted in a container."
        return None

    def command(self, launch: Launch, workdir: Workdir) -> str:
        """Shell text that ends in an `exec` of what follows it, inside the launch's image. Empty without one."""
        if not launch.image:
            return ""
        writable = workdir.attempt(launch.key), launch.checkpoint, *launch.writable
        mounts = [f"{folder}:{folder}" for folder in writable if folder]
        mounts += [f"{folder}:{folder}:ro" for folder in dict.fromkeys(launch.inputs)]
        return _COMMANDS[self.runtime](self.runtime, launch, mounts, self._arguments)


def _apptainer(runtime: Runtime, launch: Launch, mounts: list[str], more: list[str]) -> str:
    kinds = launch.resources.accelerators
    words = [runtime, "exec", *(["--rocm"] if "dcu" in kinds else []), *(f"--bind={mount}" for mount in mounts)]
    gpus = "$(jcs_apptainer_gpus)" if "gpu" in kinds else ""
    # Pass these through `env`: the image's variables override the host's, --cleanenv drops the host's, and Apptainer
    # would evaluate an --env value as shell.
    names = [*_OF_THE_ATTEMPT, *launch.default_env, *DEVICE_VARIABLES.values(), "ROCR_VISIBLE_DEVICES"]
    kept = " ".join(f'${{{name}+"{name}=${name}"}}' for name in names if name not in launch.secrets)
    functions = script("container") if gpus else ""
    return f"{functions}exec {shlex.join(words)} {gpus} {shlex.join([*more, launch.image])} env {kept}"


def _docker(runtime: Runtime, launch: Launch, mounts: list[str], more: list[str]) -> str:
    # The container is no child of the wrapper, which finds its processes by the key.
    words = [runtime, "run", "--rm", "--network=host", "--ipc=host", "--entrypoint="]
    words += [f"--volume={mount}" for mount in mounts]
    others = (variable for kind, variable in DEVICE_VARIABLES.items() if kind != "gpu")
    words += [f"--env={name}" for name in (*_OF_THE_ATTEMPT, *launch.default_env, *others)]
    expanded = ['--name="$JCS_ATTEMPT_KEY"', _devices(runtime, launch)]
    if runtime == Runtime.DOCKER:
        expanded += ["--log-driver=none", "$(jcs_docker_user)"]  # The engine would keep a second copy of the log.
    if not launch.shares:
        expanded.append("$(jcs_slurm_variables)")
    if not {"-t", "--tty"} & set(more):  # With a terminal, Docker refuses any other input.
        expanded.append("$jcs_interactive")
    first_process = _LEAVE_TIMES + script("container_init")
    inside = [*more, launch.image, "sh", "-c", first_process, "jcs", str(round(launch.grace * 10))]
    return f"{script('container')}{_HOLD_INPUT}exec {shlex.join(words)} {' '.join(expanded)} {shlex.join(inside)}"


def _devices(runtime: Runtime, launch: Launch) -> str:
    if "gpu" in launch.resources.accelerators:
        ids = "$CUDA_VISIBLE_DEVICES" if launch.shares else f"$(jcs_slurm_gpus {runtime})"
        return f'$(jcs_gpus {runtime} "{ids}")'
    # CUDA's images ask for every GPU, and get them where NVIDIA's runtime is the default.
    rest = "$(jcs_rocm_devices)" if "dcu" in launch.resources.accelerators else "--env=CUDA_VISIBLE_DEVICES="
    return f"--env=NVIDIA_VISIBLE_DEVICES=void {rest}"


def _pyxis(runtime: Runtime, launch: Launch, mounts: list[str], more: list[str]) -> str:
    words = ["srun", "--overlap", "--nodes=1", "--ntasks=1", f"--container-image={launch.image}"]
    words.append(f"--container-mounts={','.join(mounts)}")
    return f'exec {shlex.join(words)} --nodelist="$SLURMD_NODENAME" {shlex.join(more)}'


_COMMANDS: dict[Runtime, Callable[[Runtime, Launch, list[str], list[str]], str]] = {
    Runtime.APPTAINER: _apptainer,
    Runtime.SINGULARITY: _apptainer,
    Runtime.DOCKER: _docker,
    Runtime.PODMAN: _docker,
    Runtime.PYXIS: _pyxis,
}
