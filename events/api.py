from rest_framework import serializers

from events.models import Event


class EventSerializer(serializers.ModelSerializer[Event]):
    class Meta:
        model = Event
        fields = ["id", "type", "timestamp", "actor", "data"]
        read_only_fields = fields
