"""What `jcs show` prints about a task and about a job."""

import shlex
from collections.abc import Callable, Mapping
from typing import Any

from jcs_client import Client
from jcs_client.base import Object
from jcs_client.cli.common import elapsed, plain, print_table
from jcs_client.cli.warnings import describe_warning
from jcs_client.cli.watching import describe_best, describe_job, describe_sweep, describe_transfers
from jcs_client.members import objective_of, params_of
from jcs_client.tasks import FINAL
from jcs_common.formats.comparing import describe_number
from jcs_common.formats.quantities import describe_size, format_duration

_TASK_FACTS = ("id", "name", "state", "description", "project", "queue", "priority", "user")
_ATTEMPT_COLUMNS = ("number", "state", "cluster", "nodes", "exit_code", "external_id")
_LABEL_WIDTH = 13
_METRICS_IN_A_ROW = 3


def print_task(client: Client, task: Object, only_job: Object | None) -> None:
    facts = {key: task[key] for key in _TASK_FACTS} | {
        "labels": ", ".join(f"{key}={value}" for key, value in task["labels"].items()),
        "created": task["created_at"],
        "rerun of": task.get("rerun_of") and f"task {task['rerun_of']}",
        "source": _describe_source(task.get("source")),
    }
    _print_facts(facts | (_job_facts(only_job) if only_job else {}))
    print()
    print_jobs(task["jobs"], task["sweeps"])
    if only_job and only_job["attempts"]:
        _print_attempts(only_job)
    print_searches(client, task["sweeps"])
    _print_warnings(task)


def print_job(job: Object, task: Object) -> None:
    print(describe_job(job))
    if not job.get("cached_from"):
        _print_attempts(job)
    print()
    _print_facts({"source": _describe_source(task.get("source")), **_job_facts(job)})
    _print_warnings(job)


def print_jobs(jobs: list[Object], sweeps: list[Object]) -> None:
    rows = [[job["name"], job["state"], job["cluster"], job["output"], _about(job)] for job in jobs]
    rows += [[sweep["name"], _kind(sweep), None, sweep["output"], describe_sweep(sweep)] for sweep in sweeps]
    print_table(["job", "state", "cluster", "output", "message"], rows)


def print_searches(client: Client, sweeps: list[Object]) -> None:
    for sweep in sweeps:
        if objective := objective_of(sweep):
            metric, is_maximized = objective
            best = sweep["best"] and describe_best(sweep, client.job(sweep["best"]["job"])["output"])
            print()
            _print_facts(
                {
                    "search": f"{sweep['name']}, for the {'highest' if is_maximized else 'lowest'} {metric}",
                    "best trial": best or f"None has succeeded with a value of {metric}.",
                }
            )


def _kind(sweep: Object) -> str:
    return "search" if objective_of(sweep) else "sweep"


def _print_facts(facts: Mapping[str, object]) -> None:
    """Print labelled values. A list is printed as one value of several lines."""
    for label, value in facts.items():
        if value:
            lines = value if isinstance(value, list) else [value]
            text = ("\n" + " " * _LABEL_WIDTH).join(plain(line) if line else "" for line in lines)
            print(f"{label + ':':{_LABEL_WIDTH}}{text}")


def _job_facts(job: Object) -> dict[str, object]:
    spec, times = job.get("spec") or {}, job["timestamps"]
    overrides = (spec.get("per_cluster") or {}).get(job["cluster"]) or {}
    command = overrides.get("command") or spec.get("command") or ""
    text = command if isinstance(command, str) else shlex.join(command)
    is_over = job["state"] in FINAL
    return {
        "command": text and text.expandtabs(4).rstrip("\n").split("\n"),
        "params": " ".join(f"{name}={value}" for name, value in params_of(job).items()),
        "metrics": _describe_metrics(job),
        "reused": job.get("cached_from") and f"the result of job {job['cached_from']}",
        "when": spec.get("when"),
        "environment": _describe_environment(job.get("environment")),
        "apps": not is_over and [f"{app['name']} at {app['url']}" for app in job.get("apps", [])],
        "resumes": job.get("resumes_from") and f"from the checkpoint of job {job['resumes_from']}",
        "checkpoint": _describe_checkpoint(job.get("checkpoint")),
        "queued": _duration(times["queued"], times["started"] or times["finished"], is_over),
        "ran": _duration(times["started"], times["finished"], is_over),
        "used": _describe_usage(job["attempts"][-1].get("usage") or {}) if job["attempts"] else None,
    }


def _describe_metrics(job: Object) -> list[str]:
    last = sorted((job.get("metrics") or {}).items())
    return [f"{name}={'null' if value is None else describe_number(value)}" for name, value in last]


def _describe_usage(usage: Object) -> str:
    words: dict[str, Callable[[Any], str]] = {
        "cpu_seconds": lambda seconds: (
            f"{format_duration(round(seconds)) if seconds >= 10 else f'{seconds:g}s'} of CPU"
        ),
        "peak_memory": lambda size: f"peak memory {describe_size(size)}",
        "gpu_utilisation": lambda part: f"GPU utilisation {part:.0%}",
        "peak_gpu_memory": lambda size: f"peak GPU memory {describe_size(size)}",
    }
    return ", ".join(say(usage[name]) for name, say in words.items() if usage.get(name) is not None)


def _describe_checkpoint(checkpoint: Object | None) -> str | None:
    if not checkpoint:
        return None
    origin = f" from attempt {checkpoint['attempt']}" if checkpoint["attempt"] else ""
    return f"{describe_size(checkpoint['size'])}, saved{origin} {elapsed(checkpoint['saved_at'], None)} ago"


def _describe_environment(environment: Object | None) -> str | None:
    if not (environment and environment["key"]):
        return None
    if environment["packages"] is None:
        return f"{environment['key']}, not built"
    origin = "from the cluster's cache" if environment["cached"] else "built for it"
    return f"{environment['key']}, {origin}, with {len(environment['packages'])} package(s)"


def _duration(start: str | None, end: str | None, is_over: bool) -> str | None:
    if not start or (is_over and not end):
        return None
    return elapsed(start, end) + ("" if end else " so far")


def _describe_source(source: Object | None) -> str | None:
    if not source:
        return None
    branch = f" on {source['branch']}" if source["branch"] else ""
    return f"{source['commit'] or 'no commit yet'}{branch}{', with uncommitted changes' if source['dirty'] else ''}"


def _print_warnings(answer: Object) -> None:
    if warnings := answer.get("warnings"):
        print("", *map(describe_warning, warnings), sep="\n")


def _print_attempts(job: Object) -> None:
    rows = []
    for each in job["attempts"]:
        is_over = job["state"] in FINAL or each is not job["attempts"][-1]
        ran = _duration(each["timestamps"]["started"], each["timestamps"]["finished"], is_over)
        rows.append([*(each.get(column) for column in _ATTEMPT_COLUMNS), ran, each["message"]])
    print()
    print_table([*_ATTEMPT_COLUMNS, "ran", "message"], rows)
    for each in job["attempts"]:
        if each["partial_output"]:
            print(f"\nAttempt {each['number']} {_describe_left(each['partial_output'])}")


def _describe_left(left: Object) -> str:
    wrote = f"wrote {describe_size(left['bytes_total'])}"
    if left["package"]:
        return plain(f"{wrote}, which is now {left['package']}. {left['message'] or ''}".strip())
    if left["fetching"] or left["message"]:
        return plain(f"{wrote}. {left['message'] or 'That is being fetched.'}")
    return f"{wrote}. `jcs fetch` can bring that back until {left['kept_until'][:16].replace('T', ' ')} UTC."


def _about(job: Object) -> str:
    params, metrics = [f"{key}={value}" for key, value in job["params"].items()], _describe_metrics(job)
    more = [f"and {len(metrics) - _METRICS_IN_A_ROW} more"] if metrics[_METRICS_IN_A_ROW:] else []
    results = f"[{' '.join(metrics[:_METRICS_IN_A_ROW] + more)}]" if metrics else ""
    return " ".join(filter(None, [*params, results, job["message"] or describe_transfers(job)]))
