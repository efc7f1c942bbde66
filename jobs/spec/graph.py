"""A task's jobs, named, with what each waits for."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter

from jcs_common.errors import Invalid, unknown
from jcs_common.formats.limits import Limits
from jcs_common.formats.names import with_suffix
from jobs.spec import sweeps
from jobs.spec.filling import filled, filled_output, placeholders_in
from jobs.spec.placeholders import PARAM, params_in
from jobs.spec.schema import JobFields, TaskSpec
from jobs.states import When

SINGLE_JOB_NAME = "main"
_MOST_FILLED = 100_000


@dataclass(frozen=True)
class InputRef:
    name: str
    cluster: str  # Empty for all clusters.
    attr: str
    package: str = ""
    job: str = ""
    upload: str = ""  # A path on the client.
    is_best: bool = False  # Of that job's trials.


@dataclass(frozen=True)
class Member:
    """One job that will run. A job that is no sweep is its own only member."""

    index: int
    ending: str  # Of its name.
    params: dict[str, str]  # Its own.
    output: str  # Empty if the task file names none.
    is_repeat: bool  # An earlier member has the same params.


@dataclass(eq=False)
class NamedJob:
    """A sweep whose members differ in resources or inputs is several of these, under one name."""

    name: str
    fields: JobFields
    prefix: str  # Its place in the file, for errors.
    needs: dict[str, str] = field(default_factory=dict)  # A job's name → the place that names it.
    feeds_another: bool = False
    is_read: bool = False  # Another job takes the outputs of all its members.
    members: list[Member] = field(default_factory=list)

    def inputs(self) -> Iterator[InputRef]:
        for cluster, holder in {"": self.fields, **self.fields.per_cluster}.items():
            for name, source in holder.inputs.items():
                attr = f"{self.prefix}{f'per_cluster.{cluster}.' if cluster else ''}inputs.{name}"
                if isinstance(source, str):
                    yield InputRef(name, cluster, attr, package=source)
                elif "upload" in source:
                    yield InputRef(name, cluster, attr, upload=source["upload"])
                else:
                    yield InputRef(name, cluster, f"{attr}.job", job=source["job"], is_best="best" in source)


def default_name(index: int) -> str:
    return f"job-{index + 1}"


def jobs_of(task: TaskSpec, limits: Limits) -> list[NamedJob]:
    if task.jobs is None:
        listed = [NamedJob(SINGLE_JOB_NAME, task, "")]
    else:
        listed = [NamedJob(job.name or default_name(i), job, f"jobs.{i}.") for i, job in enumerate(task.jobs)]
    jobs: dict[str, NamedJob] = {}
    for job in listed:
        if jobs.setdefault(job.name, job) is not job:
            raise Invalid(f"Two jobs are named {job.name!r}.", code="repeated_name", attr=f"{job.prefix}name")
    for job in listed:
        stem, _, index = job.name.rpartition(".")
        is_number = index.isascii() and index.isdecimal()
        if is_number and stem in jobs and jobs[stem].fields.has_members and int(index) < jobs[stem].fields.count:
            detail = f"A member of the sweep {stem!r} has this name too."
            raise Invalid(detail, code="repeated_name", attr=f"{job.prefix}name")
    variants = [variant for job in listed for variant in _variants(job, limits)]
    for variant in variants:
        _link(variant, jobs)
    for variant in variants:
        variant.feeds_another, variant.is_read = jobs[variant.name].feeds_another, jobs[variant.name].is_read
    _check_no_cycle(jobs)
    return variants


def _members(job: NamedJob, limits: Limits) -> list[Member]:
    """A search begins with one trial, which has no params yet."""
    output, is_search = job.fields.output or "", bool(job.fields.search)
    settings = list(sweeps.settings_of(job.fields.sweep))
    has_params = PARAM.search(output)
    outputs = [filled_output(job.fields, each, limits, job.prefix) if has_params else output for each in settings]
    needs_endings = bool(output) and (is_search or not has_params or len(set(outputs)) < len(outputs))
    members, seen = [], set()
    for index, (params, name) in enumerate(zip(settings, outputs, strict=True)):
        ending = f".{index}" if job.fields.has_members else ""
        setting = frozenset(each for each in params.items() if job.fields.params.get(each[0]) != each[1])
        package = with_suffix(name, ending * needs_endings, limits.name_length)
        members.append(Member(index, ending, params, package, is_repeat=setting in seen))
        seen.add(setting)
    return members


def _variants(job: NamedJob, limits: Limits) -> list[NamedJob]:
    placed = set(placeholders_in(job.fields))
    searched = job.fields.search.space if job.fields.search else {}
    for name in sorted(searched.keys() & {*placed, *params_in(job.fields.output or "")}):
        detail = "A trial's param can be placed in its command, setup and env, but not in resources, inputs or output."
        raise Invalid(detail, attr=f"{job.prefix}search.space.{name}")
    members = _members(job, limits)
    if not placed:
        return [replace(job, members=members)]
    alike = defaultdict(list)
    for member in members:
        alike[tuple(member.params.get(name) for name in placed)].append(member)
    if len(alike) * (1 + len(job.fields.per_cluster)) * (1 + len(list(job.inputs()))) > _MOST_FILLED:
        detail = f"Its settings of resources and inputs, times its inputs and clusters, are over {_MOST_FILLED:,}."
        raise Invalid(detail, code="limit_exceeded", attr=f"{job.prefix}sweep")
    return [
        replace(job, fields=filled(job.fields, group[0].params, limits, job.prefix), members=group)
        for group in alike.values()
    ]


def _link(job: NamedJob, jobs: dict[str, NamedJob]) -> None:
    """`jobs` collects what all the variants of each name need and feed."""
    feeders = {source.job: source.attr for source in job.inputs() if source.job}
    job.needs = {name: f"{job.prefix}after.{index}" for index, name in enumerate(job.fields.after)} | feeders
    for name, attr in job.needs.items():
        if name not in jobs:
            raise Invalid(unknown("job", name, jobs.keys() - {job.name}), code="unknown_job", attr=attr)
        jobs[name].feeds_another |= name in feeders
    for source in (each for each in job.inputs() if each.job):
        if source.is_best and not jobs[source.job].fields.search:
            detail = f"Only a search has a best trial, and {source.job!r} is none."
            raise Invalid(detail, attr=f"{source.attr.removesuffix('.job')}.best")
        jobs[source.job].is_read |= not source.is_best
    if job.fields.when == When.FAILURE and not job.needs:
        raise Invalid("Name the jobs whose failure it waits for, in `after`.", attr=f"{job.prefix}when")
    jobs[job.name].needs.update(job.needs)


def _check_no_cycle(jobs: dict[str, NamedJob]) -> None:
    try:
        TopologicalSorter({name: job.needs for name, job in jobs.items()}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        names = cycle if len(cycle) <= 10 else [*cycle[:8], "…", cycle[-1]]
        detail = f"These jobs wait for each other in a cycle: {' → '.join(names)}."
        raise Invalid(detail, code="cycle", attr=jobs[cycle[0]].needs[cycle[1]]) from None
