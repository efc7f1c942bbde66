from importlib import import_module

from django.apps import AppConfig

from events import types


class ClustersConfig(AppConfig):
    name = "clusters"

    def ready(self) -> None:
        # Models cannot be imported until the apps are loaded.
        types.register("cluster", import_module("clusters.models").Health, has_project=False)
