"""How a job is run, in the form that is stored. New fields need defaults, so that old rows still load."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from clusters.drivers.base import LaunchMode, StopScope, StopSignal
from jcs_common.formats.quantities import parse_duration
from jobs.spec.params import ParamStyle, render, render_setup, script_arguments
from jobs.spec.placeholders import split_at_variables
from jobs.spec.schema import JobFields, PerCluster

DEFAULT_GRACE = 30


@dataclass(frozen=True)
class Program:
    command: str | list[str]  # With its params in place.
    setup: str = ""
    env: dict[str, str] = field(default_factory=dict)
    node_env: list[list[str]] = field(default_factory=list)  # As `Launch.node_env`. A stored mapping loses its order.
    arguments: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, fields: PerCluster, style: ParamStyle | None) -> "Program":
        command, params = fields.command or "", fields.params
        env = {name: split_at_variables(value, params) for name, value in fields.env.items()}
        return cls(
            render(command, params, style),
            render_setup(fields.setup or "", params),
            {name: parts[0] for name, parts in env.items() if len(parts) == 1},
            [[name, *parts] for name, parts in env.items() if len(parts) > 1],
            script_arguments(command, params, style),
        )


@dataclass(frozen=True)
class RunSpec:
    program: Program
    per_cluster: dict[str, Program] = field(default_factory=dict)
    grace: int | None = None
    retries: int = 0
    retry_on: list[str] = field(default_factory=list)
    on_cluster_loss: str = "wait"
    secrets: list[str] = field(default_factory=list)  # Names only.
    options: dict[str, dict[str, Any]] = field(default_factory=dict)  # By cluster.
    listens: bool = False  # It is given a port.
    paths: dict[str, dict[str, str]] = field(default_factory=dict)  # By cluster: inputs that are no packages.
    strict: bool = False
    stop_signal: str = StopSignal.TERM
    stop_scope: str = StopScope.PROGRAM
    launch: str = LaunchMode.PER_NODE
    tasks_per_node: int | None = None
    output_paths: list[str] = field(default_factory=list)
    checkpoint_every: int | None = None
    apps: dict[str, str] = field(default_factory=dict)
    idle_gpu_timeout: int | None = None
    metrics: dict[str, str] = field(default_factory=dict)  # Patterns for its log, by name.

    @classmethod
    def of(cls, job: JobFields) -> "RunSpec":
        program = Program.of(job, job.appended_as)
        variants = {name: Program.of(own.over(job), job.appended_as) for name, own in job.per_cluster.items()}
        return cls(
            program,
            {cluster: variant for cluster, variant in variants.items() if variant != program},
            parse_duration(job.grace) if job.grace else None,
            job.retries,
            [str(reason) for reason in job.retry_on],
            str(job.on_cluster_loss),
            job.secrets,
            {cluster: overrides.options for cluster, overrides in job.per_cluster.items() if overrides.options},
            paths={cluster: overrides.paths for cluster, overrides in job.per_cluster.items() if overrides.paths},
            strict=job.strict,
            stop_signal=str(job.stop_signal),
            stop_scope=str(job.stop_scope),
            launch=str(job.launch),
            tasks_per_node=job.tasks_per_node,
            output_paths=job.output_paths,
            checkpoint_every=parse_duration(job.checkpoint.every) if job.checkpoint else None,
            apps=job.apps,
            idle_gpu_timeout=parse_duration(job.idle_gpu_timeout) if job.idle_gpu_timeout else None,
            metrics=job.metrics,
        )

    def to_json(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self))

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "RunSpec":
        """Keys that a later version has added are ignored."""
        return msgspec.convert(data, cls)

    def program_on(self, cluster: str) -> Program:
        return self.per_cluster.get(cluster, self.program)

    def grace_within(self, time_limit: int | None) -> float:
        """The default never takes more than half of a short time limit."""
        if self.grace is not None:
            return self.grace
        return min(DEFAULT_GRACE, time_limit / 2) if time_limit else DEFAULT_GRACE
