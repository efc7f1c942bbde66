"""A task's jobs, named, with what each waits for."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import product

from jcs_common.errors import Invalid, unknown
from jobs.spec.schema import JobFields, TaskSpec

SINGLE_JOB_NAME = "main"


@dataclass(frozen=True)
class InputRef:
    name: str
    cluster: str  # Empty for all clusters.
    attr: str
    package: str = ""
    job: str = ""
    upload: str = ""  # A path on the client.


@dataclass
class NamedJob:
    name: str
    fields: JobFields
    prefix: str  # Its place in the file, for errors.
    needs: dict[str, str] = field(default_factory=dict)  # A job's name → the place that names it.
    feeds_another: bool = False

    def members(self) -> Iterator[tuple[str, dict[str, str]]]:
        """The ending of each one's name, and its own params. The last key of a sweep changes fastest."""
        sweep = self.fields.sweep
        for index, values in enumerate(product(*sweep.values())):
            yield f".{index}" if sweep else "", dict(zip(sweep, values, strict=True))

    def inputs(self) -> Iterator[InputRef]:
        for cluster, holder in {"": self.fields, **self.fields.per_cluster}.items():
            for name, source in holder.inputs.items():
                attr = f"{self.prefix}{f'per_cluster.{cluster}.' if cluster else ''}inputs.{name}"
                if isinstance(source, str):
                    yield InputRef(name, cluster, attr, package=source)
                elif "upload" in source:
                    yield InputRef(name, cluster, attr, upload=source["upload"])
                else:
                    yield InputRef(name, cluster, f"{attr}.job", job=source["job"])


def jobs_of(task: TaskSpec) -> list[NamedJob]:
    if task.jobs is None:
        listed = [NamedJob(SINGLE_JOB_NAME, task, "")]
    else:
        listed = [NamedJob(job.name or f"job-{i + 1}", job, f"jobs.{i}.") for i, job in enumerate(task.jobs)]
    jobs: dict[str, NamedJob] = {}
    for job in listed:
        if jobs.setdefault(job.name, job) is not job:
            raise Invalid(f"Two jobs are named {job.name!r}.", code="repeated_name", attr=f"{job.prefix}name")
    for job in listed:
        stem, _, index = job.name.rpartition(".")
        is_number = index.isascii() and index.isdecimal()
        if is_number and stem in jobs and jobs[stem].fields.sweep and int(index) < jobs[stem].fields.count:
            detail = f"A member of the sweep {stem!r} has this name too."
            raise Invalid(detail, code="repeated_name", attr=f"{job.prefix}name")
        _link(job, jobs)
    _check_no_cycle(jobs)
    return listed


def _link(job: NamedJob, jobs: dict[str, NamedJob]) -> None:
    feeders = {source.job: source.attr for source in job.inputs() if source.job}
    job.needs = {name: f"{job.prefix}after.{index}" for index, name in enumerate(job.fields.after)} | feeders
    for name, attr in job.needs.items():
        if name not in jobs:
            raise Invalid(unknown("job", name, jobs.keys() - {job.name}), code="unknown_job", attr=attr)
        jobs[name].feeds_another |= name in feeders


def _check_no_cycle(jobs: dict[str, NamedJob]) -> None:
    try:
        TopologicalSorter({name: job.needs for name, job in jobs.items()}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        names = cycle if len(cycle) <= 10 else [*cycle[:8], "…", cycle[-1]]
        detail = f"These jobs wait for each other in a cycle: {' → '.join(names)}."
        raise Invalid(detail, code="cycle", attr=jobs[cycle[0]].needs[cycle[1]]) from None
