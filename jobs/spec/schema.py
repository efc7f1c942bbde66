"""The one definition of a task file, behind validation and the OpenAPI schema."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from clusters.drivers.base import LaunchMode, StopScope, StopSignal
from clusters.resources import ImageReference, ResourcesSpec
from jcs_common.errors import shown, unknown
from jcs_common.formats.names import check_input_name, is_path, normalise
from jcs_common.formats.quantities import describe_size
from jcs_common.formats.schema import (
    Duration,
    FieldError,
    Name,
    PositiveDuration,
    Reference,
    Scalar,
    Schema,
    Several,
    keyword,
    limits_of,
)
from jobs.spec import sweeps
from jobs.spec.apps import Apps
from jobs.spec.environment import check_variable, input_variable
from jobs.spec.params import ParamStyle, render, render_setup, size_with_params
from jobs.spec.patterns import Patterns
from jobs.spec.placeholders import PARAM, filled_size, params_in, split_at_variables
from jobs.spec.search import SearchSpec
from jobs.spec.sweeps import Params, SweepSpec
from jobs.states import Priority, When
from jobs.warnings import MAX_MESSAGE, MAX_OF_A_TASK
from storage.environments.spec import CodePath, Python

MAX_RETRIES = 10_000
MAX_RUNNING = 1_000_000
MAX_NODES = 4096
MAX_TASKS_PER_NODE = 4096
MAX_OUTPUT_PATHS = 100


class Strategy(StrEnum):
    BALANCED = "balanced"
    LEAST_LOAD = "least_load"
    DATA_LOCALITY = "data_locality"


class RetryOn(StrEnum):
    EXIT_CODE = "exit_code"
    TIME_LIMIT = "time_limit"
    OUT_OF_MEMORY = "out_of_memory"
    LOST = "lost"
    PREEMPTED = "preempted"


class NotifyOn(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class OnClusterLoss(StrEnum):
    WAIT = "wait"
    RESCHEDULE = "reschedule"


def _command(value: Any) -> Any:
    if isinstance(value, list):
        for index, word in enumerate(value):
            if not isinstance(word, str):
                raise FieldError("Each argument must be a single value. Quote one that contains ': '.", index)
    elif not isinstance(value, str):
        raise ValueError("A command is text, or a list of arguments. Quote one that contains ': '.")
    if not value or not (value if isinstance(value, str) else value[0]).strip():
        raise ValueError("A command cannot be empty.")
    return _unix_lines(value) if isinstance(value, str) else value


def _unix_lines(script: str) -> str:
    return script.replace("\r\n", "\n")


def _label_key(key: str, info: ValidationInfo) -> str:
    if not 0 < len(key) <= limits_of(info).name_length or "=" in key:
        raise ValueError(f"A label's key has 1 to {limits_of(info).name_length} characters, and no '='.")
    return key


def _input(value: Any) -> Any:
    if isinstance(value, str) and value:
        if is_path(value):
            raise ValueError(
                f"{shown(value)} is a path. The command line uploads those; the API takes a package's name."
            )
        return normalise(value)
    if isinstance(value, dict) and list(value) == ["upload"] and isinstance(value["upload"], str):
        return value  # In a dry run, a path that the client has yet to upload.
    for key in value if isinstance(value, dict) else ():
        if key in ("git", "path"):
            raise FieldError("The command line and the Python client upload folders; the API takes a package.", key)
        if key not in ("job", "best"):
            raise FieldError(unknown("key", key, ["job", "best"]), key, code="unknown_key")
    if not isinstance(value, dict) or not isinstance(value.get("job"), str) or not value["job"]:
        raise ValueError("An input is a package, like digits or digits:3, or another job's output: {job: train}.")
    if (best := str(value.get("best", False)).lower()) not in ("true", "false"):
        raise FieldError("Expected true or false.", "best")
    return {"job": normalise(value["job"])} | ({"best": best} if best == "true" else {})


def _cluster_path(path: str) -> str:
    if not path.startswith("/") or not path.strip("/") or re.search(r"[\x00-\x1f\x7f]", path):
        raise ValueError(f"{shown(path)} is not an absolute path on a cluster, like /data/images.")
    return path


def _output_path(pattern: str) -> str:
    parts = [part for part in pattern.split("/") if part not in ("", ".")]
    if pattern.startswith(("/", "~/", "$")) or ".." in parts:
        raise ValueError(f"{shown(pattern)} is not inside the working folder. Write it like runs or '*.ckpt'.")
    if re.search(r"\$[\w{]|\{[^}]*,", pattern):
        raise ValueError("Variables, placeholders and {a,b} are not read here. List patterns, like 'runs/*'.")
    if not pattern.strip() or re.search(r"[\x00-\x1f\x7f]", pattern):
        raise ValueError("This is one line, like runs or '*.ckpt'.")
    return "/".join(parts) or "."


def _signal(value: Any) -> StopSignal:
    if (name := str(value).strip().upper().removeprefix("SIG")) not in set(StopSignal):
        raise FieldError(f"{unknown('signal', str(value), StopSignal)} Valid: {', '.join(StopSignal)}.")
    return StopSignal(name)


def _object_with(key: str, **more: Any) -> dict[str, Any]:
    return {"type": "object", "properties": {key: {"type": "string"}, **more}, "required": [key]}


# The last two are for the client, which uploads them.
_FOLLOW_LINKS = {"follow_links": {"type": "boolean"}}
_OF_A_JOB = _object_with("job", best={"type": "boolean"})
_INPUTS = [{"type": "string"}, _OF_A_JOB, *(_object_with(key, **_FOLLOW_LINKS) for key in ("git", "path"))]
Command = Annotated[str | list[str], BeforeValidator(_command)]
Input = Annotated[str | dict[str, str], BeforeValidator(_input), WithJsonSchema({"anyOf": _INPUTS})]
OutputPath = Annotated[str, Field(max_length=1024), AfterValidator(_output_path)]
InputName = Annotated[str, AfterValidator(check_input_name)]
ClusterPath = Annotated[str, Field(max_length=4096), AfterValidator(_cluster_path)]
Env = dict[Annotated[str, AfterValidator(check_variable)], Scalar]


class JobResources(ResourcesSpec):
    flavour: Reference | None = Field(None, description="The other keys here change it.")

    @field_validator("*", mode="wrap")
    @classmethod
    def _or_placeholder(cls, value: Any, check: ValidatorFunctionWrapHandler) -> Any:
        """A value with a placeholder is checked once that has been filled in."""
        return value if isinstance(value, str) and PARAM.search(value) else check(value)


class PerCluster(Schema):
    """What may differ between clusters. Mappings are merged key by key."""

    command: Command | None = Field(None, description="Text runs in a shell; a list is the exact argv.")
    setup: Annotated[str, AfterValidator(_unix_lines)] | None = Field(
        None, description="Runs first, in the command's shell."
    )
    params: Params = Field(
        {}, description="Appended as --NAME=VALUE, or placed where the command says ${{ params.NAME }}."
    )
    env: Env = Field({}, description="Variables. `${{ env.PATH }}` is a variable's value on the node.")
    resources: JobResources = Field(
        JobResources(), description="Of each node: cpu, memory, and gpu, npu, mlu, dcu or gcu."
    )
    flavour: Reference | None = Field(None, description="The same as resources.flavour.")
    image: Reference | None = Field(None, description="A name in the image catalogue.")
    python: Python | None = Field(None, description="An environment, like `{requirements: requirements.txt}`.")
    conda: CodePath | None = Field(None, description="A conda environment file in `code`, like environment.yml.")
    inputs: dict[InputName, Input] = Field(
        {},
        description="Packages like `digits:3`, each in $JCS_INPUT_<NAME>. The command starts in a copy of `code`.",
    )

    @model_validator(mode="after")
    def _one_environment(self) -> Self:
        if self.python and self.conda:
            raise FieldError("Give python or conda, not both. A conda file can have a `pip` section.", "conda")
        return self

    def over(self, base: "PerCluster") -> "PerCluster":
        return PerCluster.model_construct(
            command=self.command or base.command,
            setup=base.setup if self.setup is None else self.setup,
            params=base.params | self.params,
            env=base.env | self.env,
            inputs=base.inputs | self.inputs,
        )


class ClusterOverrides(PerCluster):
    options: dict[str, Any] = Field({}, description="Those that the cluster's allow_options lists.")
    paths: dict[InputName, ClusterPath] = Field({}, description="Inputs that are already there, and are no packages.")
    image_reference: ImageReference | None = Field(None, description="As that cluster calls it, in place of `image`.")


class RunFields(PerCluster):
    """What to run, and where."""

    nodes: int = Field(1, ge=1, le=MAX_NODES, description="The command runs once on each.")
    launch: Annotated[LaunchMode, keyword(LaunchMode)] = Field(
        LaunchMode.PER_NODE, description="`once` runs it on the first node only, for srun or mpirun to start the ranks."
    )
    tasks_per_node: int | None = Field(
        None,
        ge=1,
        le=MAX_TASKS_PER_NODE,
        description="With `launch: once`. Default: one for each accelerator, else for each CPU.",
    )
    strict: bool = Field(False, description="The first failing line or pipeline stage ends the job.")
    append_params: bool = Field(True, description="Whether params that the command does not place are appended to it.")
    param_style: Annotated[ParamStyle, keyword(ParamStyle)] = Field(
        ParamStyle.EQUALS, description="How params are appended: `--k=v`; with `flags`, `--k v`; with `hydra`, `k=v`."
    )
    secrets: Several[Annotated[str, AfterValidator(check_variable)]] = Field([], description="Given as variables.")
    store: Reference | None = Field(None, description="For output and logs. Default: the project's.")
    clusters: Annotated[Several[Reference], Field(min_length=1)] | None = Field(
        None, description="Candidates. Default: all that the queue allows."
    )
    per_cluster: dict[Reference, ClusterOverrides] = Field({}, description="What differs on each cluster.")
    strategy: Annotated[Strategy, keyword(Strategy)] = Field(
        Strategy.BALANCED, description="How to choose among clusters that have room."
    )
    time_limit: PositiveDuration | None = Field(None, description="Like 2h. Default: the cluster's limit.")
    grace: Duration | None = Field(None, description="From the stop signal to SIGKILL. Default: 30s.")
    stop_signal: Annotated[StopSignal, BeforeValidator(_signal)] = Field(
        StopSignal.TERM, description="The warning before a time limit, a cancel or a preemption."
    )
    stop_scope: Annotated[StopScope, keyword(StopScope)] = Field(
        StopScope.PROGRAM, description="Who gets the stop signal: the program, or `all` processes at once."
    )
    retries: int = Field(
        0, ge=0, le=MAX_RETRIES, description="After its own failures; faults of a cluster have their own budget."
    )
    retry_on: Several[Annotated[RetryOn, keyword(RetryOn)]] = Field(
        [RetryOn.EXIT_CODE], description="The reasons that `retries` pays for."
    )
    on_cluster_loss: Annotated[OnClusterLoss, keyword(OnClusterLoss)] = Field(
        OnClusterLoss.WAIT, description="Whether it starts again elsewhere while its cluster is unreachable."
    )

    @property
    def appended_as(self) -> ParamStyle | None:
        return self.param_style if self.append_params else None


class CheckpointSpec(Schema):
    every: PositiveDuration = Field(description="Like 10m.")


class JobFields(RunFields):
    sweep: SweepSpec = Field({}, description="One job for each combination of values, or for each setting of a list.")
    search: SearchSpec | None = Field(None, description="Trials whose params are chosen from the results so far.")
    max_running: int | None = Field(None, ge=1, le=MAX_RUNNING, description="Of its sweep or its search, at once.")
    metrics: Patterns = Field({}, description="For each metric, a pattern whose group finds its value in the log.")
    cache: bool = Field(False, description="If the same work has succeeded before, reuse its output.")
    output: Name | None = Field(None, description="The package that the job's output becomes.")
    output_paths: Annotated[Several[OutputPath], Field(max_length=MAX_OUTPUT_PATHS)] = Field(
        [], description="Paths or patterns in the working folder that are returned too."
    )
    after: Several[Reference] = Field([], description="Jobs that must succeed first.")
    when: Annotated[When, keyword(When)] = Field(
        When.SUCCESS,
        description="It runs after the `success` of the jobs that it needs, a `failure`, or `always`.",
    )
    preemptible: bool = Field(
        False, description="It may be stopped for other work. It is then queued again, and spends no retry."
    )
    checkpoint: CheckpointSpec | None = Field(
        None, description="`{every: 10m}` also saves $JCS_CHECKPOINT to the store while the job runs."
    )
    apps: Apps = Field({}, description="Web programs to run beside the command, each on the port $PORT.")
    idle_gpu_timeout: PositiveDuration | None = Field(
        None, description="Like 30m. It is stopped once its GPUs have been unused that long. Its queue's applies too."
    )

    @property
    def count(self) -> int:
        return self.search.trials if self.search else sweeps.size_of(self.sweep)

    @property
    def has_members(self) -> bool:
        return bool(self.sweep or self.search)

    def longest_settings(self) -> list[dict[str, str]]:
        return [self.search.longest_setting()] if self.search else sweeps.longest_settings(self.sweep)

    def with_params(self, more: Mapping[str, str]) -> Self:
        return self.model_copy(update={"params": self.params | dict(more)}) if more else self

    def check_job(self, info: ValidationInfo) -> None:
        own = [self.per_cluster.get(cluster, self).command for cluster in self.clusters or []]
        if self.command is None and not (own and all(own)):
            raise FieldError("This field is required.", "command", code="required")
        if self.tasks_per_node and self.launch != LaunchMode.ONCE:
            raise FieldError(
                "This needs `launch: once`. Otherwise the command runs once on each node.", "tasks_per_node"
            )
        if self.sweep and self.search:
            raise FieldError("Give sweep or search, not both. A search's space can hold lists of values.", "search")
        if self.max_running and not self.has_members:
            raise FieldError("This limits the members of a sweep or a search, and the job has neither.", "max_running")
        for setting in self.longest_settings():
            self._check_setting(setting, info)
        for cluster, overrides in self.per_cluster.items():
            _check_own_places(overrides, [*self.inputs, *overrides.inputs], cluster)
        for index, name in enumerate(self.secrets):
            if any(name in each.env for each in (self, *self.per_cluster.values())):
                raise FieldError(f"{name} is also in env.", "secrets", index)

    def _check_setting(self, setting: Mapping[str, str], info: ValidationInfo) -> None:
        # In a list of settings, params are the defaults that a setting may change.
        fixed: list[PerCluster] = [*self.per_cluster.values(), *([] if isinstance(self.sweep, list) else [self])]
        for name in setting:
            if any(name in each.params for each in fixed):
                place = ("search", "space") if self.search else ("sweep",)
                raise FieldError(f"{name!r} is also in params.", *place, name)
        member = self.with_params(setting)
        _check_runnable(member, self.appended_as, info)
        for cluster, overrides in self.per_cluster.items():
            _check_runnable(overrides.over(member), self.appended_as, info, "per_cluster", cluster)


def _check_own_places(overrides: ClusterOverrides, inputs: list[str], cluster: str) -> None:
    if overrides.image and overrides.image_reference:
        raise FieldError("Give this or image, not both.", "per_cluster", cluster, "image_reference")
    taken = set(map(input_variable, inputs))
    for name in overrides.paths:
        if (variable := input_variable(name)) in taken:
            raise FieldError(f"Another input would also be {variable}.", "per_cluster", cluster, "paths", name)
        taken.add(variable)


def _check_runnable(job: PerCluster, style: ParamStyle | None, info: ValidationInfo, *path: str) -> None:
    limits, command, setup = limits_of(info), job.command or "", job.setup or ""
    values = {name: len(value.encode()) for name, value in job.params.items()}
    setup_size = len(setup.encode()) + sum(values.get(name, 0) for name in set(params_in(setup)))
    sizes = [
        ("command", "command with its params", limits.command_size, size_with_params(command, job.params)),
        ("setup", "setup", limits.command_size, setup_size),
        ("env", "env", limits.env_size, sum(len(name) + filled_size(value, values) for name, value in job.env.items())),
    ]
    for field, noun, limit, size in sizes:
        if size > limit:
            detail = f"The {noun} is larger than the limit of {describe_size(limit)}."
            raise FieldError(detail, *path, field, code="limit_exceeded")
    with _blaming(*path, "command"):
        render(command, job.params, style)
    with _blaming(*path, "setup"):
        render_setup(setup, job.params)
    for name, value in job.env.items():
        with _blaming(*path, "env", name):
            split_at_variables(value, job.params)
    variables: dict[str, str] = {}
    for name in job.inputs:
        if (other := variables.setdefault(input_variable(name), name)) != name:
            raise FieldError(f"This and {other!r} would both be {input_variable(name)}.", *path, "inputs", name)


@contextmanager
def _blaming(*path: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise FieldError(str(error), *path) from None


class JobSpec(JobFields):
    name: Name | None = Field(None, description="Default: job-N.")

    @model_validator(mode="after")
    def _check(self, info: ValidationInfo) -> Self:
        self.check_job(info)
        return self


def _within_job_limit(jobs: Any, info: ValidationInfo) -> Any:
    limit = limits_of(info).jobs_per_task
    if isinstance(jobs, list) and len(jobs) > limit:
        raise FieldError(f"A task is limited to {limit:,} jobs; this one has {len(jobs):,}.", code="limit_exceeded")
    return jobs


class Source(Schema):
    """The state of the repository that the code came from."""

    commit: Annotated[str, Field(pattern="^[0-9a-f]{40,64}$")] | None = None
    branch: Annotated[str, Field(max_length=1024)] | None = None
    dirty: bool = Field(False, description="Whether the files differed from the commit.")


class ClientWarning(Schema):
    code: str = Field(pattern="^[a-z][a-z0-9_]{0,63}$")
    message: str = Field(min_length=1, max_length=MAX_MESSAGE)
    job: int | None = Field(None, ge=0, description="Its index in `jobs`. Default: it concerns them all.")


class TaskSpec(JobFields):
    """For a single job, put its fields at the top and leave `jobs` out."""

    name: Name | None = Field(None, description="A name already used in the project gets a suffix.")
    description: str = Field("", description="For people.")
    project: Reference | None = Field(None, description="The one that it belongs to. Default: the token's.")
    queue: Reference | None = Field(None, description="Default: `default`.")
    priority: Annotated[Priority, keyword(Priority)] = Field(
        Priority.NORMAL, description="Higher goes first in its queue."
    )
    labels: dict[Annotated[str, AfterValidator(_label_key)], Scalar] = Field({}, description="For finding it again.")
    hold: bool = Field(False, description="Nothing starts until the task is released.")
    no_cache: bool = Field(False, description="Run the jobs that have `cache`, even if they could be reused.")
    notify: Several[Annotated[NotifyOn, keyword(NotifyOn)]] = Field(
        [], description="The ends of the task that its user gets a mail about."
    )
    jobs: Annotated[list[JobSpec], Field(min_length=1), BeforeValidator(_within_job_limit)] | None = Field(
        None, description="For several jobs."
    )
    source: Source | None = Field(None, description="The client fills this in, for an input that is `{git: PATH}`.")
    warnings: list[ClientWarning] = Field(
        [], max_length=MAX_OF_A_TASK, description="The client fills this in, with what it noticed in the task's files."
    )

    @model_validator(mode="after")
    def _check(self, info: ValidationInfo) -> Self:
        if self.jobs is None:
            self.check_job(info)
        elif stray := sorted(self.model_fields_set & JobFields.model_fields.keys()):
            raise FieldError(f"In a task with `jobs`, {stray[0]!r} goes inside each job.", stray[0])
        jobs: list[JobFields] = [*self.jobs] if self.jobs else [self]
        if (count := sum(job.count for job in jobs)) > (limit := limits_of(info).jobs_per_task):
            largest = max(range(len(jobs)), key=lambda index: jobs[index].count)
            how_many = f"{count:,}" if count < 10**15 else "over 10¹⁵"
            detail = f"A task is limited to {limit:,} jobs; with its sweeps, this one has {how_many}."
            field = ("search", "trials") if jobs[largest].search else ("sweep",)
            raise FieldError(detail, *(["jobs", str(largest)] if self.jobs else []), *field, code="limit_exceeded")
        return self


class PrioritySpec(Schema):
    priority: Annotated[Priority, keyword(Priority)]
