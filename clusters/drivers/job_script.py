"""The scripts between the wrapper and the command: variables, setups, the container and the bootstrap. Pure."""

from collections.abc import Iterable, Mapping, Sequence

from clusters.drivers.base import Cause, Launch
from clusters.resources import DEVICE_VARIABLES
from clusters.shells.quoting import join, quote

# The wrapper puts these, and `jcs_dir` and `jcs_secrets`, at the top of each script.
RANK_VARIABLES = ("JCS_NODE_RANK", "MASTER_ADDR", "MASTER_PORT", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT")
LISTENING_VARIABLES = ("JCS_HOST", "PORT")
INNER_SCRIPT = '"$jcs_dir/inner.$JCS_NODE_RANK.sh"'
_ANY_SHELL = '! command -v bash >/dev/null || exec bash "$0"; exec sh "$0"'


def exports(variables: Mapping[str, str]) -> str:
    return "".join(f"export {name}={quote(value)}\n" for name, value in variables.items())


def device_variables(devices: Mapping[str, Sequence[str]]) -> dict[str, str]:
    variables = {DEVICE_VARIABLES[kind]: ",".join(ids) for kind, ids in devices.items()}
    if devices.get("gpu"):
        variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # CUDA then numbers devices as nvidia-smi does.
    return variables


def job_scripts(launch: Launch, rank: int = 0, container: str = "") -> tuple[str, str]:
    """The script that the wrapper runs; and, if `container` is a command that enters an image, the one for inside.

    Each notes what to blame if it ends there, so that a failed setup is told from a failed command.
    """
    devices: dict[str, Sequence[str]] = {} if "gpu" in launch.resources.accelerators else {"gpu": []}
    granted = device_variables(devices | dict(launch.shares[rank].devices if launch.shares else {}))
    variables = _variables(launch)
    start = ['cd -- "$jcs_dir/work" || exit', exports(variables) + _read_secrets(launch)]
    outer = [*start, exports(granted), *_setup(launch.cluster_setup)]
    command = _command(launch, [*RANK_VARIABLES, *(LISTENING_VARIABLES if launch.listen_on else ()), *variables])
    if not container:
        return _script(*outer, *command), ""
    enter = f"exec {container} sh -c {quote(_ANY_SHELL)} {INNER_SCRIPT}"
    return _script(*outer, _blame(Cause.IMAGE_UNAVAILABLE), enter), _script(
        _blame(Cause.SETUP_FAILED), *start, *command
    )


def _variables(launch: Launch) -> dict[str, str]:
    # torchrun reads PET_*, and starts one process for each accelerator.
    processes = sum(wanted.count for wanted in launch.resources.accelerators.values()) or 1
    nodes = str(launch.nodes)
    return {"JCS_NUM_NODES": nodes, "PET_NNODES": nodes, "PET_NPROC_PER_NODE": str(processes), **launch.env}


def _read_secrets(launch: Launch) -> str:
    return '. "$jcs_secrets" || exit' if launch.secrets else ""


def _setup(lines: str) -> list[str]:
    return ["set -e", f"eval {quote(lines)}", "set +e"] if lines else []


def _blame(cause: Cause) -> str:
    return f'echo {cause} >|"$jcs_dir/blame.$JCS_NODE_RANK"'


def _command(launch: Launch, variables: Iterable[str]) -> list[str]:
    is_text = isinstance(launch.command, str)
    text = launch.command if isinstance(launch.command, str) else join(launch.command)
    if not launch.bootstrap:
        return [*_setup(launch.setup), _blame(Cause.EXITED), f"eval {quote(text)}" if is_text else f"exec {text}"]
    names = dict.fromkeys([*variables, *DEVICE_VARIABLES.values(), "CUDA_DEVICE_ORDER"])
    arguments = [f'${{{name}+"{name}=${name}"}}' for name in names]
    arguments += ['"JCS_SECRETS_FILE=$jcs_secrets"'] if launch.secrets else []
    command = quote("\n".join([*_setup(launch.setup), text]))
    script = quote(launch.bootstrap)
    missing = quote(f"jcs: the cluster's bootstrap script {launch.bootstrap} is missing, or cannot be run")
    check = f"[ -x \"$(command -v {script})\" ] || {{ printf '%s\\n' {missing} >&2; exit 127; }}"
    return [check, _blame(Cause.EXITED), f"exec {script} {command} {' '.join(arguments)}"]


def _script(*lines: str) -> str:
    return "".join(f"{line}\n" for line in lines if line)
