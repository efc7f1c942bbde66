"""Renders the wrapper script. Pure: drivers do the running."""

import signal
from dataclasses import dataclass
from enum import StrEnum

from clusters.drivers.base import Launch
from clusters.drivers.job_script import exports, job_scripts
from clusters.drivers.script_files import script
from clusters.shells.quoting import join, quote
from clusters.workdir import WHOLE_FUNCTION, Workdir


class Sampling(StrEnum):
    """Who measures a rank. Except with BY_POLLS, its wrapper does, and the value says where to look for its cgroup."""

    BY_POLLS = ""
    PROCESSES = "processes"
    SLURM = "slurm"
    CONTAINER = "container"


@dataclass(frozen=True)
class Embedding:
    """How a driver runs the wrapper. Fields marked "Shell" are shell text, evaluated on the node."""

    rank: int | str = 0  # Shell, if it is text.
    address: str = '"$(uname -n)"'  # Shell: how the other ranks reach this one.
    container: str = ""  # From `Containers.command`.
    login_shell: bool = False
    secrets_file: str = ""  # Default: `secrets` in the attempt's folder, which the last rank to end removes.
    # Without a shared workdir the log goes only to standard output, and ranks cannot meet through files.
    is_shared: bool = True
    master: str = ""  # Shell: ADDRESS PORT of rank 0. Default: it picks a port, and tells the others through a file.
    echo_log: bool = False  # The log goes to standard output too.
    announce: bool = False  # Print `KEY RANK running HANDLE` once the claim is taken.
    meet_within: int = 600  # Seconds that a rank waits for the others.
    cluster_limit: int = 0  # Seconds after which the scheduler ends the wrapper, preparation included.
    wake_fifo: str = ""
    shares_searches: bool = False  # Share one process list, because hundreds of wrappers may run on the host.
    is_alone: bool = False  # No wrapper runs on the job's other nodes.
    # A command prefix that runs on each node, with a different `rank` on each. Used to deliver the stop signal.
    on_every_node: str = ""
    environment: str = ""  # Shell that runs in the job's script, before its variables are set.
    before_command: str = ""  # Shell that runs there after the setups.
    sampling: Sampling = Sampling.PROCESSES
    first: str = ""  # Shell that runs before anything else.
    last: str = ""  # Shell that runs at the very end, with the exit record in `$record`.


def wrapper_body() -> str:
    return "".join(map(script, ("processes", "roles", "stopping", "ranks", "usage", "wrapper")))


def wrapper_header(launch: Launch, workdir: Workdir, how: Embedding) -> str:
    """What precedes `wrapper_body` to make the wrapper of one attempt. It holds no secret."""
    lead = warning_lead(launch.time_limit, launch.grace)
    rank = how.rank if isinstance(how.rank, int) else 0
    outer, inner = job_scripts(launch, rank, how.container, how.environment, how.before_command)
    gpus = launch.resources.accelerators.get("gpu")
    values = {
        "key": launch.key,
        "size": 1 if how.is_alone else launch.nodes,
        "nodes": launch.nodes,
        "root": workdir.root,
        "job_script": outer,
        "inner_script": inner,
        "shell": join(launch.shell),
        "login": "-l" if how.login_shell else "",
        "secrets_file": how.secrets_file,
        "code": launch.code,
        "checkpoint": launch.checkpoint,
        "warn_after": round((launch.time_limit - lead) * 100) if launch.time_limit else "",
        "warn_by": round((how.cluster_limit - lead) * 100) if how.cluster_limit else "",
        "kill_after": round(lead * 100),
        "grace": round(launch.grace * 100),
        "stop_signal": launch.stop_signal,
        "stop_number": signal.Signals[f"SIG{launch.stop_signal}"].value,
        "stop_scope": launch.stop_scope,
        "on_every_node": how.on_every_node,
        "resumes": "yes" if launch.resumes and launch.checkpoint else "",
        "meet_within": how.meet_within * 100,
        "wake_fifo": how.wake_fifo,
        "shares_searches": "yes" if how.shares_searches else "",
        "is_shared": "yes" if how.is_shared else "",
        "echo_log": "yes" if how.echo_log else "",
        "listen_on": launch.listen_on,
        "announce": "yes" if how.announce else "",
        "sampling": how.sampling,
        "measure_script": script("measure") if how.sampling else "",
        "relay_script": "" if how.is_shared else script("relay"),
        "gpu_count": gpus.count if gpus else 0,
        "gpu_ids": ",".join(launch.shares[rank].devices.get("gpu", ())) if gpus and launch.shares else "",
    }
    checks = [
        f"[ {'-d' if path == launch.code else '-e'} {quote(path)} ]" for path in (launch.code, *launch.inputs) if path
    ]
    checks += [f'{{ [ "$rank" != 0 ] || is_whole {quote(folder)}/..; }}' for folder in launch.copies]
    lines = [
        how.first,
        WHOLE_FUNCTION if launch.copies else "",
        # A name that was inherited from an image or a profile would reach the job with our value.
        f"unset {' '.join(values)}",
        *(f"{name}={quote(str(value))}" for name, value in values.items()),
        f"rank={how.rank}",
        f"address={how.address if launch.nodes > 1 else '127.0.0.1'}",
        f"master={how.master}",
        f"inputs_present() {{ {' && '.join(checks) or ':'}; }}",
        f"at_end() {{\n{how.last or ':'}\n}}",
    ]
    return "".join(f"{line}\n" for line in lines if line)


def secrets_text(launch: Launch) -> str:
    """What the secrets file holds. It must reach the cluster by a stream, never in an argument."""
    return exports(launch.secrets)


def warning_lead(time_limit: int | None, grace: float) -> float:
    """How long before the limit the stop signal comes. A grace as long as the limit would leave no time to work."""
    return time_limit / 2 if time_limit and grace >= time_limit else grace


def place_function() -> str:
    """Script lines, for the workdir, that define `place KEY HEADER SECRETS`. It writes a wrapper, named in `$file`."""
    return f"body={quote(wrapper_body())}\n{script('place')}"


def place_call(launch: Launch, workdir: Workdir, how: Embedding) -> str:
    return join(["place", launch.key, wrapper_header(launch, workdir, how), secrets_text(launch)])
