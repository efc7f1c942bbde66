"""The scripts between the wrapper and the command: variables, setups, the container and the bootstrap. Pure."""

import re
from collections.abc import Mapping, Sequence

from clusters.drivers import command_text
from clusters.drivers.base import Cause, Launch, LaunchMode
from clusters.drivers.script_files import script
from clusters.resources import DEVICE_VARIABLES
from clusters.shells.quoting import join, quote

# The wrapper puts these, and `jcs_dir` and `jcs_secrets`, at the top of each script.
RANK_VARIABLES = ("JCS_NODE_RANK", "MASTER_ADDR", "MASTER_PORT", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT")
LISTENING_VARIABLES = ("JCS_HOST", "PORT")
INNER_SCRIPT = '"$jcs_dir/inner.$JCS_NODE_RANK.sh"'
_OF_SEVERAL_NODES = ("JCS_HOSTS", "NODE_RANK", "PET_RDZV_BACKEND", "PET_RDZV_ENDPOINT")
_ANY_SHELL = '! command -v bash >/dev/null || exec bash "$0"; exec sh "$0"'
# A container may run under an id that its image does not know. PyTorch and vLLM then fail to name their caches.
_USER_AND_HOME = """[ -n "${USER-}" ] || { USER=${LOGNAME:-$(id -un 2>/dev/null)} || USER=jcs; export USER; }
[ -d "${HOME-}" ] && [ "$HOME" != / ] || { mkdir -p "$jcs_dir/home" && export HOME="$jcs_dir/home"; }"""
# Apptainer passes on the host's TMPDIR, but does not mount it.
_HOSTS_TMPDIR = '[ -d "${TMPDIR-/}" ] || unset TMPDIR'
# What Ray and older Slurms give a job without GPUs.
_SHOW_DCUS = 'case ${CUDA_VISIBLE_DEVICES-} in "" | NoDevFiles) unset CUDA_VISIBLE_DEVICES ;; esac\n'
# srun gives every node the first one's variables, so torchrun must find its rank by itself.
_RENDEZVOUS = 'export PET_RDZV_BACKEND=c10d PET_RDZV_ENDPOINT="$MASTER_ADDR:$MASTER_PORT"'
# Only the first rank's file is read. The others have one too, so that a program need not ask for its rank.
_METRICS = 'export JCS_METRICS="$jcs_dir/metrics.$JCS_NODE_RANK"'
# A session takes its variables from a process that has this one.
_SET_UP = "JCS_SET_UP=1"
_OWN_RENDEZVOUS = re.compile("--(node.rank|rdzv|master.addr)")


def exports(variables: Mapping[str, str]) -> str:
    return "".join(f"export {name}={quote(value)}\n" for name, value in variables.items())


def device_variables(devices: Mapping[str, Sequence[str]]) -> dict[str, str]:
    variables = {DEVICE_VARIABLES[kind]: ",".join(ids) for kind, ids in devices.items()}
    if devices.get("gpu"):
        variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # CUDA then numbers devices as nvidia-smi does.
    return variables


def job_scripts(
    launch: Launch, rank: int = 0, container: str = "", environment: str = "", before_command: str = ""
) -> tuple[str, str]:
    """The script that the wrapper runs, and the script for inside the image if `container` is given.

    Each script records its current stage, so that a failed setup can be told from a failed command.
    """
    start = ['cd -- "$jcs_dir/work" || exit', _USER_AND_HOME, environment, _ranks(launch), _METRICS]
    start += ['export JCS_APPS="$jcs_dir/apps"' if launch.apps else ""]
    start += [exports(_variables(launch)), '. "$jcs_secrets" || exit' if launch.secrets else ""]
    idle = f'[ "$JCS_NODE_RANK" = 0 ] || {{ {_blame(Cause.EXITED)}; exit 0; }}' if _launches_others(launch) else ""
    outer = [idle, exports(launch.default_env), *start, _show_devices(launch, rank)]
    outer += command_text.cluster_setup_lines(launch.cluster_setup)
    command = _through_bootstrap(launch) if launch.bootstrap else _directly(launch, before_command)
    if not container:
        return _script(*outer, *command), ""
    enter = f"{container} sh -c {quote(_ANY_SHELL)} {INNER_SCRIPT}"
    defaults = [f'[ -n "${{{name}+set}}" ] || {exports({name: value})}' for name, value in launch.default_env.items()]
    inner = [_blame(Cause.SETUP_FAILED), _HOSTS_TMPDIR, *defaults, *start, *command]
    return _script(*outer, _blame(Cause.IMAGE_UNAVAILABLE), enter), _script(*inner)


def _show_devices(launch: Launch, rank: int) -> str:
    """Shell that sets the device variables.

    DCUs obey CUDA_VISIBLE_DEVICES too, so a DCU job gets that variable only on a node that also has GPUs, where its
    HIP_VISIBLE_DEVICES takes precedence.
    """
    devices, kinds = dict(launch.shares[rank].devices if launch.shares else {}), launch.resources.accelerators
    if "gpu" in kinds:
        return exports(device_variables(devices))
    if "dcu" in kinds:
        return _SHOW_DCUS + exports(device_variables(devices))
    return exports(device_variables({"gpu": [], **devices}))


def _variables(launch: Launch) -> dict[str, str]:
    # torchrun reads PET_*, and starts one process for each accelerator.
    processes, nodes = str(launch.resources.accelerator_count or 1), str(launch.nodes)
    return {"JCS_NUM_NODES": nodes, "PET_NNODES": nodes, "PET_NPROC_PER_NODE": processes, **launch.env}


def _launches_others(launch: Launch) -> bool:
    return launch.mode == LaunchMode.ONCE and launch.nodes > 1


def _ranks(launch: Launch) -> str:
    if _launches_others(launch):
        return "unset PET_NODE_RANK\n" + ("" if _OWN_RENDEZVOUS.search(str(launch.command)) else _RENDEZVOUS)
    return 'export NODE_RANK="$JCS_NODE_RANK"' if launch.nodes > 1 else ""  # Lightning's name for it.


def _node_variables(launch: Launch) -> list[str]:
    return [
        f"export {name}=" + "".join(f'"${{{part}-}}"' if index % 2 else quote(part) for index, part in enumerate(parts))
        for name, *parts in launch.node_env
    ]


def _blame(cause: Cause) -> str:
    return f'echo {cause} >|"$jcs_dir/blame.$JCS_NODE_RANK"'


def _activate(launch: Launch) -> str:
    return f". {quote(f'{launch.environment}/activate')} || exit" if launch.environment else ""


def _start_apps(launch: Launch) -> str:
    """Shell that starts the apps' keeper as an orphan, so that the command's `wait` and `$!` do not see it."""
    if not launch.apps:
        return ""
    keeper = join(["sh", "-c", script("apps"), "jcs-apps", f"{launch.key}.0.apps"])
    apps = join([word for app in launch.apps.items() for word in app])
    own_session = "$(command -v setsid >/dev/null && echo setsid)"
    # As arguments, they would make a `pkill -f` that is meant for one app end the keeper, and so all apps.
    variables = f"unset JCS_ATTEMPT_KEY SLURM_JCS_ATTEMPT_KEY; export jcs_apps={quote(apps)}"
    detached = f"{variables}; exec {own_session} {keeper} $$"
    return f'[ "$JCS_NODE_RANK" != 0 ] || ( ({detached}) & ) </dev/null >/dev/null 2>&1 || :'


def _directly(launch: Launch, before_command: str) -> list[str]:
    lines = [script("failures") if command_text.notices_failures(launch) else "", command_text.functions(launch)]
    if launch.environment:
        lines += [_blame(Cause.ENVIRONMENT_UNUSABLE), _activate(launch), _blame(Cause.SETUP_FAILED)]
    lines += [*_node_variables(launch), *command_text.setup_lines(launch)]
    lines += [before_command, _start_apps(launch), f"export {_SET_UP}"]
    return [*lines, _blame(Cause.EXITED), command_text.command_line(launch)]


def _through_bootstrap(launch: Launch) -> list[str]:
    names = [*RANK_VARIABLES, "JCS_METRICS", *(LISTENING_VARIABLES if launch.listen_on else ())]
    names += [*(_OF_SEVERAL_NODES if launch.nodes > 1 else ()), *launch.default_env, *_variables(launch)]
    names += [*DEVICE_VARIABLES.values(), "CUDA_DEVICE_ORDER", *(["JCS_APPS"] if launch.apps else [])]
    arguments = [f'${{{name}+"{name}=${name}"}}' for name in dict.fromkeys(names)]
    arguments.append(_SET_UP)
    arguments += ['"JCS_SECRETS_FILE=$jcs_secrets"'] if launch.secrets else []
    lines = [
        command_text.functions(launch),
        _activate(launch),
        *_node_variables(launch),
        *command_text.setup_lines(launch),
        _start_apps(launch),
    ]
    command = quote(_script(*lines) + command_text.command_text(launch))
    bootstrap = quote(launch.bootstrap)
    missing = quote(f"jcs: the cluster's bootstrap script {launch.bootstrap} is missing, or cannot be run")
    check = f"[ -x \"$(command -v {bootstrap})\" ] || {{ printf '%s\\n' {missing} >&2; exit 127; }}"
    return [check, _blame(Cause.EXITED), f"exec {bootstrap} {command} {' '.join(arguments)}"]


def _script(*lines: str) -> str:
    return "".join(f"{line}\n" for line in lines if line)
