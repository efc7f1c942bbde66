"""An attempt, in the terms that a driver takes."""

import shlex
from collections.abc import Mapping

from accounts.secrets import read_secrets
from clusters.drivers.base import Driver, Launch, LaunchMode, Share, StopScope, StopSignal
from clusters.errors import Rejected
from clusters.models import Cluster
from clusters.resources import WHOLE, Accelerators, Resources
from jcs_common.formats.names import is_number
from jobs.models import Attempt
from jobs.spec.environment import code_input, default_variables, job_variables


def describe_launch(attempt: Attempt, cluster: Cluster, driver: Driver) -> Launch:
    job, key, workdir = attempt.job, attempt.key, driver.workdir
    run_spec = job.get_run_spec()
    program = run_spec.program_on(cluster.name)
    options = run_spec.options.get(cluster.name, {})
    if withdrawn := sorted(options.keys() - set(cluster.allow_options)):
        raise Rejected(f"Jobs may no longer set the option {withdrawn[0]}.")
    if cluster.projects is not None and not cluster.is_open_to(project := job.get_requirements().project):
        raise Rejected(f"It is no longer open to the project {project}.")
    secrets = read_secrets(job.task.project_id, run_spec.secrets) if run_spec.secrets else {}
    if deleted := [name for name in run_spec.secrets if name not in secrets]:
        raise Rejected(f"Its secret {deleted[0]} has been deleted.")
    copies = {name: workdir.copy(where) for name, where in attempt.inputs.items() if not where.startswith("/")}
    shared = attempt.inputs | copies | run_spec.paths.get(cluster.name, {})
    code = code_input(shared)
    environment = [f"{workdir.root}/{attempt.build.folder}/data"] if attempt.build else []
    checkpoint = workdir.checkpoint(attempt.checkpoint_key)
    resources, requirements = _resources(attempt, cluster), job.get_requirements()
    tasks_per_node = run_spec.tasks_per_node or resources.slots
    processes = tasks_per_node if run_spec.launch == LaunchMode.ONCE else _processes(resources, program.env)
    limits_threads = job.sweep_id or "cpu" in [*requirements.resources, *requirements.per_cluster.get(cluster.name, {})]
    facts = {"task_id": job.task_id, "task_name": job.task.name, "job_id": job.pk, "job_name": job.name}
    facts |= {"attempt": attempt.number, "cluster": cluster.name, "cpus": resources.whole_cpus}
    facts |= {"sweep_index": job.name.rpartition(".")[2]} if job.sweep_id else {}
    facts |= {"gpu_fraction": attempt.gpu_share / WHOLE} if attempt.gpu_share < WHOLE else {}
    facts |= {"output": workdir.output(key), "checkpoint": checkpoint}
    variables = job_variables(facts, shared | ({code: workdir.code(key)} if code else {}))
    return Launch(
        key=key,
        command=program.command,
        env=variables | program.env,
        secrets=secrets,
        cluster_setup=cluster.setup,
        setup=program.setup,
        shell=shlex.split(cluster.shell),
        bootstrap=cluster.bootstrap,
        image=attempt.image,
        code=shared[code] if code else "",
        inputs=[*shared.values(), *environment],
        copies=[*dict.fromkeys(copies.values()), *environment],
        environment="".join(environment),
        checkpoint=checkpoint,
        resources=resources,
        nodes=len(attempt.shares),
        shares=_shares(attempt, cluster) if attempt.is_pinned else (),
        options=options,
        time_limit=attempt.time_limit,
        grace=run_spec.grace_within(attempt.time_limit),
        listen_on=driver.listen_on if run_spec.listens else "",
        node_env=program.node_env,
        default_env=default_variables(max(attempt.cpu // 1000 // processes, 1) if limits_threads else None),
        arguments=program.arguments,
        strict=run_spec.strict,
        stop_signal=StopSignal(run_spec.stop_signal),
        stop_scope=StopScope(run_spec.stop_scope),
        mode=LaunchMode(run_spec.launch),
        tasks_per_node=tasks_per_node,
        resumes=bool(requirements.prefer) and attempt.checkpoint_suffix != attempt.own_suffix,
        apps=run_spec.apps,
    )


def _processes(resources: Resources, env: Mapping[str, str]) -> int:
    """How many torchrun would start on each node."""
    stated = env.get("PET_NPROC_PER_NODE", "")
    return (int(stated) if is_number(stated) else resources.accelerator_count) or 1


def _resources(attempt: Attempt, cluster: Cluster) -> Resources:
    # On nodes that JCS cannot see, a type is still in the job's own words.
    site_names = {ours.casefold(): site for ours, site in cluster.accelerator_names.items()}
    site_names |= {d["site_type"].casefold(): d["site_type"] for n in cluster.inventory or [] for d in n["devices"]}
    accelerators = {
        kind: Accelerators(len(ids), tuple(site_names.get(t.casefold(), t) for t in attempt.site_types.get(kind, ())))
        for kind, ids in attempt.shares[0]["devices"].items()
    }
    return Resources(attempt.cpu, attempt.memory, accelerators)


def _shares(attempt: Attempt, cluster: Cluster) -> list[Share]:
    hidden: dict[str, list[str]] = {each["kind"]: [] for node in cluster.inventory or [] for each in node["devices"]}
    return [Share(share["node"], hidden | share["devices"]) for share in attempt.shares]
