"""The shapes of the answers, for the OpenAPI schema."""

from typing import Any

from drf_spectacular.utils import extend_schema_field, inline_serializer
from rest_framework import serializers

from jcs_common.web.openapi import SchemaWithErrors
from portal.spec import ID_SCHEMA, DataType


@extend_schema_field(ID_SCHEMA)
class IdField(serializers.JSONField):
    pass


def enveloped(name: str, data: Any) -> Any:
    code = serializers.IntegerField(help_text="The HTTP status.")
    return inline_serializer(name, {"code": code, "message": serializers.CharField(), "data": data})


class PortalSchema(SchemaWithErrors):
    error_shape = enveloped("PortalError", serializers.DictField(allow_null=True, help_text="Always null."))


class QuantitySerializer(serializers.Serializer[Any]):
    unit = serializers.ChoiceField(["core", "GiB", "card"])
    value = serializers.FloatField()


class OfferedSerializer(serializers.Serializer[Any]):
    type = serializers.CharField()
    name = serializers.CharField(help_text="For an accelerator, its type.")
    total = QuantitySerializer()
    available = QuantitySerializer()


class ClusterResourcesSerializer(serializers.Serializer[Any]):
    clusterID = serializers.CharField()
    clusterName = serializers.CharField()
    clusterType = serializers.CharField(help_text="Its driver.")
    region = serializers.CharField()
    resources = OfferedSerializer(many=True)


class ToMoveSerializer(serializers.Serializer[Any]):
    dataType = serializers.ChoiceField([str(each) for each in DataType])
    packageID = IdField()
    storageType = serializers.CharField()
    clusterIDs = serializers.ListField(child=serializers.CharField())


class HeldTaskSerializer(serializers.Serializer[Any]):
    taskID = serializers.IntegerField()
    taskName = serializers.CharField()
    clusterID = serializers.CharField(help_text="The one that was chosen.")
    scheduleDatas = ToMoveSerializer(many=True, help_text="What it lacks.")


class TaskStateSerializer(serializers.Serializer[Any]):
    taskID = serializers.IntegerField()
    state = serializers.CharField()


class StartedServiceSerializer(serializers.Serializer[Any]):
    taskId = serializers.CharField(help_text="Cancelling it stops the service.")
    taskName = serializers.CharField(help_text="The service's name, and its model's.")
