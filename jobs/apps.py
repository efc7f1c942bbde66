from django.apps import AppConfig

from clusters import occupancy
from events import types
from jobs.states import JobState, TaskState


class JobsConfig(AppConfig):
    name = "jobs"

    def ready(self) -> None:
        types.register("task", TaskState)
        types.register("job", [*JobState, "idle_warning"])
        types.register("queue", ["budget_warning", "budget_spent"], has_project=False)
        # Models cannot be imported until the apps are loaded.
        from jobs import references, snapshots
        from storage.references import register

        occupancy.register(snapshots.add_attempts)
        register(references)
