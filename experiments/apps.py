from django.apps import AppConfig

from events import types


class ExperimentsConfig(AppConfig):
    name = "experiments"

    def ready(self) -> None:
        # Models cannot be imported until the apps are loaded.
        from experiments.models import RunOutcome

        types.register("schedule", RunOutcome)
