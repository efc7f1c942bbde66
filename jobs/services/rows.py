"""A checked task as rows, with its sweeps expanded. Each table takes a few statements, however many jobs there are."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from django.conf import settings

from accounts.models import Project
from clusters.models import Cluster
from jcs_common.db import audit
from jcs_common.errors import Invalid
from jcs_common.formats.limits import MIB
from jcs_common.formats.names import with_suffix
from jcs_common.formats.schema import given
from jobs.backlogs import environments_as_inputs
from jobs.labels import label_digest
from jobs.models import Dependency, Job, JobInput, Label, Queue, Sweep, Task
from jobs.placement.snapshot import Backlog, Input, Requirements, Waiting
from jobs.services.environments import Environments
from jobs.spec.advice import advice_on
from jobs.spec.graph import Member, NamedJob
from jobs.spec.run_spec import RunSpec
from jobs.spec.sameness import spec_digest
from jobs.spec.schema import TaskSpec
from jobs.transitions.starting import first_state
from jobs.transitions.unit_of_work import transition
from jobs.warnings import JobWarning, distinct, of_job
from storage import packages
from storage.models import Store, Version

_BATCH = 1000
MAX_EXPANDED_SIZE = 256 * MIB
_ROW_SIZE = 250


@dataclass
class CheckedTask:
    spec: TaskSpec
    project: Project
    queue: Queue
    clusters: dict[str, Cluster]
    jobs: list[NamedJob]
    requirements: dict[NamedJob, Requirements] = field(default_factory=dict)
    versions: dict[str, Version] = field(default_factory=dict)  # By reference, as written.
    stores: dict[str | None, Store] = field(default_factory=dict)
    known: dict[int, Input] = field(default_factory=dict)  # What placement would know of each version, by its id.
    listens: bool = False
    rerun_warnings: list[JobWarning] = field(default_factory=list)
    mail_warnings: list[JobWarning] = field(default_factory=list)

    @cached_property
    def names(self) -> dict[str, NamedJob]:
        """One variant of each job of the task file, in the file's order."""
        return {job.name: job for job in self.jobs}

    @cached_property
    def environments(self) -> Environments:
        return Environments(self.project, self.versions)

    def members(self) -> Iterator[tuple[NamedJob, Member]]:
        """In the file's order, and within a sweep by index."""
        by_name: defaultdict[str, list[tuple[NamedJob, Member]]] = defaultdict(list)
        for job in self.jobs:
            by_name[job.name] += [(job, member) for member in job.members]
        for pairs in by_name.values():
            yield from sorted(pairs, key=lambda pair: pair[1].index)

    @cached_property
    def job_warnings(self) -> dict[str, list[JobWarning]]:
        """Each job's own warnings, by its name."""
        return {
            name: distinct([*self._from_client(index), *advice_on(job.fields)])
            for index, (name, job) in enumerate(self.names.items())
        }

    @cached_property
    def common_warnings(self) -> list[JobWarning]:
        return self._from_client(None)

    @property
    def warnings(self) -> list[JobWarning]:
        is_alone = len(self.names) == 1
        own = (each if is_alone else of_job(name, each) for name, found in self.job_warnings.items() for each in found)
        return distinct([*self.rerun_warnings, *self.mail_warnings, *self.common_warnings, *own])

    def _from_client(self, index: int | None) -> list[JobWarning]:
        return [JobWarning(code=each.code, message=each.message) for each in self.spec.warnings if each.job == index]

    def inputs_of(self, job: NamedJob) -> list[Input]:
        """The job's inputs, without the outputs of other jobs, which do not exist yet."""
        inputs = []
        for source in job.inputs():
            if version := self.versions.get(source.package):
                inputs.append(replace(self.known[version.pk], name=source.name, cluster=source.cluster))
            elif source.upload:
                inputs.append(Input(source.name, source.upload, 0, cluster=source.cluster))
        return inputs

    def as_waiting(self, job: NamedJob, user: str) -> tuple[Backlog, Waiting]:
        """The job as placement would see it, if it were queued."""
        requirements = self.requirements[job]
        backlog = Backlog(requirements.scheduling_key(0, 0), self.queue.view(), requirements, (), user)
        inputs = self.inputs_of(job) + environments_as_inputs([requirements])[0]
        return backlog, Waiting(0, self.spec.priority.rank, requirements.time_limit, inputs)


def check_size(checked: CheckedTask) -> None:
    """Every member stores its own command, variables and inputs, so a small file could ask for a great deal."""
    total = 0
    longest_of = {
        name: max(job.fields.longest_settings(), key=lambda setting: len(str(setting)))
        for name, job in checked.names.items()
    }
    for job in (job for job in checked.jobs if job.fields.has_members or checked.common_warnings):
        longest = longest_of[job.name]
        stored = [RunSpec.of(job.fields.with_params(longest)).to_json(), checked.requirements[job].to_json()]
        stored.append({"warnings": checked.common_warnings + checked.job_warnings[job.name]})
        count = job.fields.count if job.fields.search else len(job.members)
        total += count * (len(json.dumps(stored)) + _ROW_SIZE * (len(job.needs) + len(list(job.inputs()))))
        if total > MAX_EXPANDED_SIZE:
            detail = "With its sweeps expanded, the task is larger than the limit of 256 MiB."
            attr = job.prefix + ("search" if job.fields.search else "sweep")
            raise Invalid(f"{detail} Put long text in a package.", code="limit_exceeded", attr=attr)


def insert_task(task: Task, checked: CheckedTask, actor: str) -> None:
    sweeps = {job.name: _sweep_row(job, task) for job in checked.names.values() if job.fields.has_members}
    members = {job: list(_job_rows(job, task, checked, sweeps.get(job.name))) for job in checked.jobs}
    single = {job.name: rows[0] for job, rows in members.items() if job.name not in sweeps}
    row_of = {row.name: row for rows in members.values() for row in rows}
    in_order = [row_of[job.name + member.ending] for job, member in checked.members()]
    with transition([], actor) as unit:
        if checked.versions:
            packages.keep_until_commit(Version.objects.filter(pk__in=[each.pk for each in checked.versions.values()]))
        checked.environments.store()
        unit.add_task(task, in_order, list(sweeps.values()))
        Label.objects.bulk_create(Label(task=task, digest=label_digest(*each)) for each in task.labels.items())
        if not task.owner:
            audit.record("submit", task, task.project)
        edges = [
            Dependency(job=row, needs=single.get(name), needs_sweep=sweeps.get(name))
            for job in checked.jobs
            for name in job.needs
            for row in members[job]
        ]
        Dependency.objects.bulk_create(edges, _BATCH)
        inputs = [
            JobInput(
                job=row,
                name=source.name,
                cluster=source.cluster,
                version=checked.versions.get(source.package),
                source=single.get(source.job),
                source_sweep=sweeps.get(source.job),
                is_best=source.is_best,
            )
            for job in checked.jobs
            for source in job.inputs()
            for row in members[job]
        ]
        JobInput.objects.bulk_create(inputs, _BATCH)


def _sweep_row(job: NamedJob, task: Task) -> Sweep:
    fields = job.fields
    search = fields.search and given(fields.search)
    return Sweep(
        task=task, name=job.name, size=fields.count, max_running=fields.max_running, search=search, is_read=job.is_read
    )


def _job_rows(job: NamedJob, task: Task, checked: CheckedTask, sweep: Sweep | None) -> Iterator[Job]:
    requirements, longest = checked.requirements[job], settings.JCS_LIMITS.name_length
    may_reuse, reads_best = job.fields.cache and not checked.spec.no_cache, any(each.is_best for each in job.inputs())
    # The first trial of a search gets its own params when it is admitted.
    fields = job.fields.with_params(job.fields.search.longest_setting()) if job.fields.search else job.fields
    output = with_suffix(task.name if len(checked.names) == 1 else f"{task.name}-{job.name}", "-output", longest)
    alike = {
        "sweep": sweep,
        "project": checked.project,
        "queue": checked.queue,
        "priority": checked.spec.priority.rank,
        "requirements": requirements.to_json(),
        "scheduling_key": requirements.scheduling_key(checked.queue.pk, task.user_id),
        "store": checked.stores[job.fields.store],
        "output_required": bool(job.fields.output) or job.feeds_another,
        "when": job.fields.when,
        "is_gated": bool(may_reuse or reads_best or job.fields.search or job.fields.max_running),
        "is_trial": bool(job.fields.search),
        "may_reuse": may_reuse,
        "warnings": distinct(checked.common_warnings + checked.job_warnings[job.name]),
    }
    for member in job.members:
        own = fields.with_params(member.params)
        run_spec = replace(RunSpec.of(own), listens=checked.listens).to_json()
        row = Job(name=job.name + member.ending, params=member.params, run_spec=run_spec, **alike)
        row.output_name = member.output or with_suffix(output, member.ending, longest)
        row.spec_digest = spec_digest(
            run_spec, row.requirements, own.params, row.store_id, member.ending, member.is_repeat
        )
        row.state, row.reason, row.message = first_state(row, bool(job.needs), checked.spec.hold)
        yield row
