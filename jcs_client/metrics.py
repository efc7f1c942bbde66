"""Jobs' metrics, and their params against their results."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timezone

from jcs_client.base import Object
from jcs_client.columns import columns_of, find_column
from jcs_client.errors import BadInput, JcsError
from jcs_client.members import objective_of, params_of, sweep_of
from jcs_client.tasks import FINAL, Ref, TaskCalls
from jcs_client.transport import route
from jcs_common.errors import unknown
from jcs_common.formats.comparing import ordered
from jcs_common.formats.names import normalise


class MetricCalls(TaskCalls):
    def metrics(self, job: Ref, names: str | Sequence[str] = ()) -> Object:
        """A job's `series` and `last` values, by name: all of them, or only these. It works while the job runs."""
        found, names = self._with_metrics(self.job(self._job_id(job))), [names] if isinstance(names, str) else names
        for name in names:
            if name not in found["metrics"] and found["state"] in FINAL:  # A running job may yet report it.
                raise BadInput(unknown("metric", name, found["metrics"]))
        return self._call("GET", route("jobs", found["id"], "metrics"), {"name": list(names)})

    def compare(self, *tasks: Ref, sort: str | None = None, reverse: bool = False) -> list[Object]:
        """A row for each job that has params or metrics. A task may be narrowed, as `TASK/SWEEP` or `TASK/JOB`.

        `sort` names a metric, a param or `duration`. The lowest is first, unless a search maximizes that metric.
        Without `sort`, a search's best trial is first. Rows without a value are always last.
        """
        found = {row["id"]: (row, objective) for task in tasks for row, objective in self._compared(task)}
        rows, objectives = [row for row, _ in found.values()], {objective for _, objective in found.values()} - {None}
        metric, is_maximized = (objectives.pop() if len(objectives) == 1 else None) or (None, False)
        if sort is not None and rows:
            column = find_column(sort, columns_of(rows, metric))
            is_objective = (column.group, column.name) == ("metrics", metric)
            return ordered(rows, column.value_of, reverse != (is_objective and is_maximized))
        if metric is None:
            return rows[::-1] if reverse else rows
        # A trial that did not succeed cannot be the best, however good its last value was.
        rows = ordered(rows, lambda row: row["metrics"].get(metric), reverse != is_maximized)
        return sorted(
            rows, key=lambda row: (row["metrics"].get(metric) is None, reverse == (row["state"] == "succeeded"))
        )

    def _compared(self, ref: Ref) -> Iterator[tuple[Object, tuple[str, bool] | None]]:
        """Each row, with the objective of its search."""
        name, _, part = ref.partition("/") if isinstance(ref, str) else (ref, "", "")
        task = self.task(name, members=False)
        is_sweep = normalise(part) in (sweep["name"] for sweep in task["sweeps"])
        if part and not is_sweep:
            jobs = [self.job(f"{task['id']}/{part}")]
        else:
            jobs = self._list("jobs/", project=task["project"], task=task["id"], sweep=part or None)[::-1]
        for job in map(self._with_metrics, jobs):
            sweep = sweep_of(job, task)
            is_undrawn = objective_of(sweep) and not job["params"]
            if job["metrics"] or (not is_undrawn and (params_of(job) or len(jobs) == 1)):
                yield _row(job, task, sweep), objective_of(sweep)

    def _with_metrics(self, job: Object) -> Object:
        if "metrics" not in job:
            raise JcsError(f"The server at {self.url} is too old to keep metrics. Upgrade it.")
        return job


def _row(job: Object, task: Object, sweep: Object | None) -> Object:
    best = (sweep or {}).get("best") or {}
    return {key: job[key] for key in ("id", "name", "task", "state", "reason", "output", "metrics")} | {
        "task_name": task["name"],
        "params": params_of(job),
        "duration": _seconds_run(job),
        "best": best.get("job") == job["id"],
        "cached_from": job.get("cached_from"),
    }


def _seconds_run(job: Object) -> float | None:
    """Of its latest attempt."""
    started, finished = (
        stamp and datetime.fromisoformat(stamp.replace("Z", "+00:00"))  # Python 3.10 does not read the Z.
        for stamp in (job["timestamps"]["started"], job["timestamps"]["finished"])
    )
    if not started:
        return None
    return round(max(float(((finished or datetime.now(timezone.utc)) - started).total_seconds()), 0.0), 3)
