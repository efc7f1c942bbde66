"""Which of a task's jobs belong to its sweeps and searches."""

from jcs_client.base import Object


def sweep_of(job: Object, task: Object) -> Object | None:
    """A member is named SWEEP.INDEX. Params alone do not tell, since a search's next trial has none yet."""
    name, _, index = job["name"].rpartition(".")
    return next((sweep for sweep in task["sweeps"] if sweep["name"] == name), None) if index.isdigit() else None


def objective_of(sweep: Object | None) -> tuple[str, bool] | None:
    """A search's metric, and whether higher is better."""
    if not (search := sweep and sweep.get("search")):
        return None
    return search.get("maximize") or search["minimize"], bool(search.get("maximize"))


def params_of(job: Object) -> dict[str, str]:
    """All that a job runs with: the task file's, its own as a member, and its cluster's."""
    spec = job.get("spec") or {}
    overrides = (spec.get("per_cluster") or {}).get(job["cluster"]) or {}
    return {**(spec.get("params") or {}), **job["params"], **(overrides.get("params") or {})}
