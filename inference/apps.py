from importlib import import_module

from django.apps import AppConfig


class InferenceConfig(AppConfig):
    name = "inference"

    def ready(self) -> None:
        # Models cannot be imported until the apps are loaded.
        import_module("storage.pins").register_reader(import_module("inference.revisions").services_reading)
