"""The shapes of measured use."""

from typing import Any

from rest_framework import serializers


class TotalsSerializer(serializers.Serializer[Any]):
    """What an attempt has really used, so far while it runs. Null is unknown."""

    cpu_seconds = serializers.FloatField(allow_null=True, help_text="Over all its nodes.")
    peak_memory = serializers.IntegerField(allow_null=True, help_text="Bytes, on its fullest node.")
    gpu_utilisation = serializers.FloatField(allow_null=True, help_text="The mean over time and GPUs, from 0 to 1.")
    peak_gpu_memory = serializers.IntegerField(allow_null=True, help_text="Bytes, on its fullest GPU.")


class GrantedSerializer(serializers.Serializer[Any]):
    nodes = serializers.IntegerField()
    cpus = serializers.FloatField(help_text="Over all its nodes.")
    memory = serializers.IntegerField(allow_null=True, help_text="Bytes, on each node. Null if it asked for none.")
    gpus = serializers.FloatField(help_text="Over all its nodes.")


class SampleSerializer(serializers.Serializer[Any]):
    at = serializers.DateTimeField()
    seconds = serializers.FloatField(help_text="How long before `at` it began.")
    cpus = serializers.FloatField(allow_null=True, help_text="The mean number that were busy, over all its nodes.")
    memory = serializers.IntegerField(allow_null=True, help_text="Bytes, on its fullest node.")
    gpu_utilisation = serializers.FloatField(allow_null=True, help_text="From 0 to 1.")
    gpu_memory = serializers.IntegerField(allow_null=True, help_text="Bytes, on its fullest GPU.")


class SeriesSerializer(serializers.Serializer[Any]):
    attempt = serializers.IntegerField(source="attempt.number", allow_null=True, help_text="Null until it is placed.")
    granted = GrantedSerializer(allow_null=True)
    usage = TotalsSerializer(source="attempt.usage", allow_null=True)
    samples = SampleSerializer(many=True, help_text="Oldest first. Those of a long run are merged.")


class CurrentUseSerializer(serializers.Serializer[Any]):
    job = serializers.IntegerField(source="attempt.job_id")
    name = serializers.CharField(source="attempt.job.name")
    task = serializers.IntegerField(source="attempt.job.task_id")
    task_name = serializers.CharField(source="attempt.job.task.name")
    project = serializers.CharField(source="attempt.job.project")
    user = serializers.CharField(source="attempt.job.task.user")
    queue = serializers.CharField(source="attempt.job.queue")
    cluster = serializers.CharField(source="attempt.cluster_name")
    attempt = serializers.IntegerField(source="attempt.number")
    started_at = serializers.DateTimeField(source="attempt.started_at")
    granted = GrantedSerializer()
    usage = TotalsSerializer(source="attempt.usage")
    latest = SampleSerializer(allow_null=True, help_text="Null if there has been none for five minutes.")
    idle_seconds = serializers.IntegerField(allow_null=True, help_text="For how long its GPUs have been unused.")
