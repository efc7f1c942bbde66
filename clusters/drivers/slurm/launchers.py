"""What srun, mpirun and Lightning see of a job's allocation. Pure."""

import re

from clusters.drivers.base import Launch, LaunchMode, Ref
from clusters.drivers.job_script import exports
from clusters.drivers.script_files import script
from clusters.drivers.slurm.batch import minutes
from clusters.drivers.wrapper import Embedding
from clusters.shells.quoting import quote

_TASK_COUNTS = "SLURM_NTASKS SLURM_NPROCS SLURM_NTASKS_PER_NODE"
_ON_EVERY_NODE = (
    "srun --quiet --overlap --nodes={0} --ntasks={0} --ntasks-per-node=1 --cpus-per-task=1 --cpu-bind=none --mpi=none"
    " --mem=0"  # Even a step that overlaps would otherwise wait for memory that the job's own step holds.
)
# Without --overlap the step would wait for the job's own to end. Without --unbuffered, output would come by lines.
_JOINS = (
    "--overlap --whole --nodes=1 --ntasks=1 --mem=0 --cpu-bind=none --mpi=none --immediate=20 --unbuffered --quiet"
    " --job-name=jcs-session"
)
# srun passes on every SLURM_ variable, whatever its --export says.
_MARK = 'export SLURM_JCS_ATTEMPT_KEY="${JCS_ATTEMPT_KEY-}"\n'
_ASKS_FOR_ITS_RANK = re.compile(r"(?:NODE_RANK|SLURM_PROCID|SLURM_NODEID)\W*\s(?:[!=]?=|-eq|-ne|-gt|in)\s")
# Open MPI 4, then 5.
_OVERSUBSCRIBE = {"OMPI_MCA_rmaps_base_oversubscribe": "1", "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}
_SHADOW_LAUNCHERS = """jcs_bin=$jcs_dir/bin.$JCS_NODE_RANK
for jcs_name in srun mpirun mpiexec; do
    if command -v $jcs_name >/dev/null && mkdir -p "$jcs_bin"; then
        printf %s {script} >|"$jcs_bin/$jcs_name" && chmod +x "$jcs_bin/$jcs_name"
    fi
done
[ ! -d "$jcs_bin" ] || PATH=$jcs_bin:$PATH"""


def embedding(launch: Launch, container: str) -> Embedding:
    is_once, has_peers = launch.mode == LaunchMode.ONCE, launch.nodes > 1
    return Embedding(
        rank="${SLURM_PROCID:-0}",
        container=container,
        login_shell=True,
        cluster_limit=60 * minutes(launch),
        is_alone=is_once,
        on_every_node=_ON_EVERY_NODE.format(launch.nodes) if has_peers else "",
        environment=_MARK + ("" if is_once else _as_on_a_plain_host(launch)),
        before_command=_shadow_launchers(launch) if has_peers and not is_once else "",
    )


def on_node(ref: Ref, rank: int) -> str:
    """Shell that runs its own arguments as one more step of the job, on a rank's node and with all its devices."""
    job = quote(ref.handle)
    return f"""nodes=$(ask squeue --noheader --jobs={job} --states=RUNNING --format=%N 2>/dev/null) ||
    {{ echo "Slurm does not answer, or no longer knows the job." >&2 && exit 1; }}
[ -n "$nodes" ] || {{ echo "The job has ended." >&2 && exit 1; }}
node=$(ask scontrol show hostnames "$nodes" | sed -n {rank + 1}p)
exec srun --jobid={job} --nodelist="$node" {_JOINS} "$@"
"""


def _shadow_launchers(launch: Launch) -> str:
    first_line, _, rest = script("launcher").partition("\n")
    is_guarded = "yes" if _ASKS_FOR_ITS_RANK.search(str(launch.command)) else ""
    values = f"slots={launch.resources.slots} is_guarded={is_guarded}"
    return _SHADOW_LAUNCHERS.format(script=quote(f"{first_line}\n{values}\n{rest}"))


def _as_on_a_plain_host(launch: Launch) -> str:
    """Shell that hides Slurm's task counts.

    Slurm's one task on a node is the wrapper. Lightning would take that task for its own, and mpirun would see only one
    slot.
    """
    wanted, slots = launch.resources, launch.resources.slots
    # Where a rank is one process, the counts are true, and JAX and many scripts read them.
    is_one_process = slots == 1 and (launch.nodes > 1 or wanted.accelerator_count)
    variables = {"SLURM_TASKS_PER_NODE": str(slots)} if launch.nodes == 1 else {}  # Else launcher.sh sets it.
    variables |= _OVERSUBSCRIBE if wanted.whole_cpus > slots else {}
    return ("" if is_one_process else f"unset {_TASK_COUNTS}\n") + exports(variables)
