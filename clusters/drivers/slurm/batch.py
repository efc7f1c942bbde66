"""The batch script and the sbatch command line. Pure."""

import re
import shlex
from collections.abc import Mapping
from math import ceil
from typing import Any

from clusters.drivers.base import Launch, LaunchMode
from clusters.errors import Busy, ClusterError, OutcomeUnknown, Rejected

JOB_OPTIONS = ("partition", "account", "qos", "constraint")
# These are extended regular expressions, because grep reads them too.
# BUSY leaves out "job submit limit": Slurm says that of every limit, including those that the job could never meet.
BUSY = "SubmitJob|temporarily unable to accept|Resource temporarily unavailable|queue full"
NO_CONTACT = (
    "Unable to contact|timed out|[Cc]onnection|Zero Bytes|I/O error|Protocol authentication|[Mm]unge|standby mode"
    "|Unexpected message|No answer"
)

# Of all the Slurm jobs submitted under one key, only the one that makes this link goes on.
# Over NFS, a request that was sent twice fails though the link is ours. A job that Slurm requeued finds its own too.
_CLAIM = """#!/bin/sh
dir={dir}
if ! ln -s "$SLURM_JOB_ID" {claim} 2>/dev/null; then
    [ -L {claim} ] || {{ echo "jcs: $(uname -n) cannot write to the workdir" >&2 && exit 1; }}
    [ "$(readlink {claim})" = "$SLURM_JOB_ID" ] || exit 0
    [ ! -L {first_rank} ] || {{ echo "jcs: Slurm requeued the job, but only JCS may start it again" >&2 && exit 1; }}
fi
"""
_ONE_WRAPPER = 'exec sh "$1"\n'
# With `launch: once` no wrapper runs on the other nodes, and an attempt needs a record from each.
_IDLE_RANKS = """rank=1
while [ $rank -lt {nodes} ]; do echo "exited 0 - - no" >"$dir/exit.$rank" && rank=$((rank + 1)) || exit 1; done
"""
# The wrappers stop each other, with their grace; srun would kill the rest at once.
_SEVERAL_NODES = """trap 'ln -s cancelled "$dir/stop"' USR1
export SLURM_OVERLAP=1
srun --export=ALL --ntasks-per-node=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 --wait=0 --mpi=none \\
    sh -c 'sh "$1" || { ln -s peer_failed "$2/stop" 2>/dev/null; exit 1; }' jcs "$1" "$dir" &
step=$!
until wait $step; do kill -0 $step 2>/dev/null || exit 1; done
"""


def batch_script(launch: Launch, root: str) -> str:
    """It takes the wrapper's path as its argument."""
    paths = {"dir": f"{root}/attempts/{launch.key}", "claim": f"{root}/claims/{launch.key}.job"}
    paths["first_rank"] = f"{root}/claims/{launch.key}.0"
    claim = _CLAIM.format(**{name: shlex.quote(path) for name, path in paths.items()})
    if launch.nodes == 1:
        return claim + _ONE_WRAPPER
    is_once = launch.mode == LaunchMode.ONCE
    return claim + (_IDLE_RANKS.format(nodes=launch.nodes) + _ONE_WRAPPER if is_once else _SEVERAL_NODES)


def minutes(launch: Launch) -> int:
    """The time limit as Slurm is given it, or 0."""
    return ceil((launch.time_limit or 0) / 60)


def sbatch_command(
    launch: Launch, root: str, cluster_options: Mapping[str, Any], memory: int | None = None
) -> list[str]:
    """Users' text goes in arguments, never in #SBATCH lines."""
    wanted, options = launch.resources, {**cluster_options, **launch.options}
    memory = wanted.memory if memory is None else memory
    gres = [":".join([kind, *each.types[:1], str(each.count)]) for kind, each in wanted.accelerators.items()]
    tasks = launch.tasks_per_node if launch.mode == LaunchMode.ONCE else 1
    flags = {
        "job-name": launch.key,
        "chdir": root,
        # A file for each Slurm job, so that a duplicate that lost the claim cannot empty the winner's output.
        "output": f"attempts/{launch.key}/slurm-%j.out",
        "export": "ALL",
        "nodes": launch.nodes,
        "ntasks-per-node": tasks,
        "cpus-per-task": max(wanted.whole_cpus // tasks, 1),
        "mincpus": wanted.whole_cpus if wanted.whole_cpus > tasks and wanted.whole_cpus % tasks else 0,
        "mem": memory and f"{ceil(memory / (1 << 20))}M",
        "gres": ",".join(gres),
        "time": minutes(launch),
        **{name: options.get(name) for name in JOB_OPTIONS},
    }
    arguments = [f"--{name}={value}" for name, value in flags.items() if value]
    return ["sbatch", "--parsable", *cluster_options.get("sbatch_arguments", []), "--no-requeue", *arguments]


def submit_error(output: str) -> ClusterError:
    message = re.sub(r"sbatch: (error: )?(Batch job submission failed: )?", "", output).strip()
    if re.search(BUSY, output):
        return Busy(f"Slurm takes no more jobs just now: {message}")
    if re.search(NO_CONTACT, output) or "sbatch:" not in output:
        return OutcomeUnknown(message or "sbatch gave no answer.")
    return Rejected(message)
