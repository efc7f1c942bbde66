from typing import Any

from drf_spectacular.utils import extend_schema
from pydantic import Field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from accounts.authentication import PROJECT_PARAMETER, caller_of, in_projects_listed, project_of
from accounts.tokens import token_of
from gateway.sites.opening import link_to_app, link_to_service
from jcs_common.db.definitions import by_id, by_name
from jcs_common.formats.schema import Schema
from jcs_common.web.bodies import check_query, read_spec
from jobs.models import Job


class AppLinkSpec(Schema):
    app: str | None = Field(None, description="Default: the job's only one.")


class LinkSerializer(serializers.Serializer[Any]):
    url = serializers.CharField(help_text="It lets in the first browser that follows it.")
    expires_at = serializers.DateTimeField()


class AppLinkView(APIView):
    @extend_schema(request=AppLinkSpec, responses=LinkSerializer)
    def post(self, request: Request, id: int) -> Response:  # noqa: A002
        """Get a link that opens one of a job's apps in a browser."""
        check_query(request, "project")
        job, caller = by_id(Job.objects.filter(in_projects_listed(request)), str(id)), caller_of(request)
        link = link_to_app(caller, job, read_spec(request, AppLinkSpec).app, token_of(request))
        return Response(LinkSerializer(link).data)


class ServiceLinkView(APIView):
    @extend_schema(request=None, responses=LinkSerializer, parameters=[PROJECT_PARAMETER])
    def post(self, request: Request, name: str) -> Response:
        """Get a link that opens a service in a browser."""
        check_query(request, "project")
        service = by_name(project_of(request).services.filter(deleted_at=None), name)
        return Response(LinkSerializer(link_to_service(caller_of(request), service, token_of(request))).data)
