from rest_framework import serializers

from events.models import Event


class EventSerializer(serializers.Serializer[Event]):
    """The feed's object, and a webhook's body."""

    id = serializers.IntegerField()
    type = serializers.CharField(help_text="The subject and its new state, such as job.failed.")
    timestamp = serializers.DateTimeField()
    project = serializers.CharField(allow_null=True)
    actor = serializers.CharField(help_text="The user who asked for it; empty when JCS acted by itself.")
    data = serializers.DictField()  # type: ignore[assignment]
