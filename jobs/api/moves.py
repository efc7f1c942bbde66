from typing import Any

from drf_spectacular.utils import extend_schema
from pydantic import Field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from clusters.models import Cluster
from jcs_common.db.definitions import by_name
from jcs_common.formats.schema import Reference, Schema
from jcs_common.web.bodies import check_query
from jcs_common.web.definitions import OperatorsOnly
from jobs.services import moving


class MoveSpec(Schema):
    cluster: Reference = Field(description="One of the job's candidates.")


class StayingSerializer(serializers.Serializer[Any]):
    job = serializers.IntegerField()
    name = serializers.CharField(help_text="TASK/JOB")
    message = serializers.CharField(help_text="Why it cannot run elsewhere.")


class EvictionSerializer(serializers.Serializer[moving.Eviction]):
    moving = serializers.ListField(child=serializers.IntegerField(), help_text="The ids of the jobs that are leaving.")
    staying = StayingSerializer(many=True)


class EvictView(APIView):
    permission_classes = [OperatorsOnly]

    @extend_schema(request=None, responses=EvictionSerializer)
    def post(self, request: Request, name: str) -> Response:
        """Warn the jobs of a draining cluster, and resume them elsewhere. Those that no other could run go on."""
        check_query(request, "project")
        eviction = moving.evict(by_name(Cluster.objects.all(), name), request.user.get_username())
        return Response(EvictionSerializer(eviction).data)
