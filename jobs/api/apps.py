from typing import Any

from rest_framework import serializers

from accounts.sites import Site


class _AppsOfJob(serializers.ListSerializer[Any]):
    def get_attribute(self, instance: Any) -> list[dict[str, str]]:
        names = sorted(instance.app_commands or ())  # From `JobSerializer.preload`.
        return [{"name": name, "url": f"{Site(instance.pk, name).origin}/"} for name in names]


class AppSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    url = serializers.CharField(help_text="A browser gets in by a link from `jobs/ID/open/`.")

    @classmethod
    def of_job(cls) -> serializers.ListSerializer[Any]:
        return _AppsOfJob(child=cls())
