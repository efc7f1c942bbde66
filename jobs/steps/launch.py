import shlex
from collections.abc import Mapping, Sequence
from typing import Any
from uuid import UUID

from django.db.models import Exists, OuterRef, Q

from clusters import health
from clusters.drivers.base import Driver, Launch, Observation, Status
from clusters.errors import OutcomeUnknown, Rejected, Unavailable
from clusters.models import Cluster, ClusterStatus
from clusters.resources import Accelerators, Resources
from clusters.workdir import Workdir
from jcs_common.leases import lease_due
from jobs import nudges
from jobs.models import Attempt
from jobs.spec.environment import input_variable, job_variables
from jobs.states import Phase, Reason
from jobs.steps import batches
from jobs.transitions import endings, progress
from jobs.transitions.ledger import Ledger
from storage.models import Copy, CopyState

Answers = dict[str, Observation | Exception]


def launch(cluster: Cluster) -> None:
    """Submit the attempts whose inputs are there, and finish the submits that a worker left open."""
    ready = Q(phase=Phase.SUBMITTING)
    if cluster.status == ClusterStatus.ONLINE:
        missing = Copy.objects.filter(attempts=OuterRef("pk")).exclude(state=CopyState.READY)
        ready |= Q(~Exists(missing), phase=Phase.STAGING)
    with lease_due(cluster.attempts.filter(ready), batches.BATCH) as lease:
        if not lease.ids:
            return
        leased = lease.held().select_related("job").order_by("-job__priority", "pk")
        new = [attempt for attempt in leased if attempt.phase == Phase.STAGING]
        batches.record(new, [Phase.STAGING], lease.token, _commit_to_submit)
        if attempts := list(leased.filter(phase=Phase.SUBMITTING)):
            _submit(cluster, attempts, {attempt.key for attempt in new}, lease.token)
    if len(lease.ids) == batches.BATCH:
        nudges.nudge(nudges.LAUNCH, cluster)


def _commit_to_submit(ledger: Ledger, attempt: Attempt) -> None:
    lease: dict[str, Any] = {"lease_token": attempt.lease_token, "due_at": attempt.due_at}
    ledger.advance(attempt, Phase.SUBMITTING, staged_at=ledger.now, submitted_at=ledger.now, **lease)


def _submit(cluster: Cluster, attempts: Sequence[Attempt], first_time: set[str], token: UUID) -> None:
    answers: Answers = {}
    try:
        driver = cluster.connect()
        answers |= _adopt(driver, [attempt for attempt in attempts if attempt.key not in first_time])
        launches = _launches(driver, cluster, [attempt for attempt in attempts if attempt.key not in answers], answers)
        answers |= driver.submit(launches) if launches else {}
    except Exception as error:
        health.record_failure(cluster, error)
        answers = {attempt.key: answers.get(attempt.key, error) for attempt in attempts}

    def apply(ledger: Ledger, attempt: Attempt) -> None:
        answer = answers.get(attempt.key, OutcomeUnknown("The driver gave no answer."))
        if isinstance(answer, Observation):
            progress.observe(ledger, attempt, answer)
        elif isinstance(answer, Rejected):
            ledger.move_attempt(attempt, Phase.CLOSED)
            endings.fail(ledger, attempt, Reason.REJECTED, f"{cluster} refused it: {health.explain(answer)}")
        elif isinstance(answer, Unavailable) and attempt.key in first_time and cluster.unreachable_since:
            endings.withdraw(ledger, attempt, Reason.CLUSTER_UNREACHABLE, health.explain(answer))
        else:
            progress.postpone(ledger, attempt, Reason.DELAYED, f"Submitting to {cluster}: {health.explain(answer)}")

    batches.record(attempts, [Phase.SUBMITTING], token, apply)


def _adopt(driver: Driver, attempts: Sequence[Attempt]) -> Answers:
    """An earlier submit may have got through. Only a key that is known to be absent is submitted again."""
    seen = driver.poll([attempt.ref for attempt in attempts]) if attempts else {}
    answers: Answers = {}
    for attempt in attempts:
        found = seen.get(attempt.key, Observation(Status.UNKNOWN))
        if found.status == Status.UNKNOWN:
            answers[attempt.key] = OutcomeUnknown("The cluster cannot say yet whether it has the job.")
        elif found.status != Status.ABSENT:
            answers[attempt.key] = found
    return answers


def _launches(driver: Driver, cluster: Cluster, attempts: Sequence[Attempt], answers: Answers) -> list[Launch]:
    """The launches that the driver accepts. The others get their answer here."""
    launches = []
    kinds = {node.name: {device.kind for device in node.devices} for node in cluster.nodes or []}
    for attempt in attempts:
        try:
            devices = {kind: [] for kind in kinds.get(attempt.node, ())} | attempt.devices
            described = _describe(attempt, cluster, driver.workdir, devices)
            if objection := driver.validate(described):
                raise Rejected(objection)
            launches.append(described)
        except Exception as error:
            batches.log_failure(f"Cannot launch {attempt.key}", error)
            answers[attempt.key] = error
    return launches


def _describe(attempt: Attempt, cluster: Cluster, workdir: Workdir, devices: Mapping[str, list[str]]) -> Launch:
    job, key = attempt.job, attempt.key
    recipe = job.get_recipe()
    program = recipe.program_on(cluster.name)
    shared = {name: workdir.copy(digest) for name, digest in attempt.inputs.items()}
    code = next((name for name in shared if input_variable(name) == input_variable("code")), None)
    checkpoint = workdir.checkpoint(attempt.checkpoint_key)
    variables = job_variables(
        task_id=job.task_id,
        job_id=job.pk,
        attempt=attempt.number,
        cluster=cluster.name,
        inputs=shared | ({code: workdir.code(key)} if code else {}),
        output=workdir.output(key),
        checkpoint=checkpoint,
        devices=devices,
    )
    time_limit = job.get_demand().time_limit or cluster.max_time_limit
    accelerators = {kind: Accelerators(len(ids)) for kind, ids in attempt.devices.items()}
    return Launch(
        key=key,
        command=program.command,
        env=variables | program.env,
        setups=[cluster.setup, program.setup],
        shell=shlex.split(cluster.shell),
        code=shared[code] if code else "",
        inputs=list(shared.values()),
        checkpoint=checkpoint,
        resources=Resources(attempt.cpu, attempt.memory, accelerators),
        node=attempt.node,
        time_limit=time_limit,
        grace=recipe.grace_within(time_limit),
    )
