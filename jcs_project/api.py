"""The routes that span apps."""

from dataclasses import asdict
from typing import Any

from django.conf import settings
from django.http import HttpRequest, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_safe
from drf_spectacular.utils import extend_schema
from drf_spectacular.views import SpectacularAPIView
from rest_framework import serializers
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from accounts.authentication import PROJECT_PARAMETER, caller_of
from inference.api.serializers import gateway_url
from jcs_common.errors import NotFound
from jcs_common.web.bodies import check_query, query_flag, read_documents
from jcs_common.web.middleware import error_response
from jcs_project.apply import apply_all
from jobs.api.serializers import WarningSerializer
from jobs.spec.json_schema import json_schema


class InfoSerializer(serializers.Serializer[Any]):
    version = serializers.CharField()
    user = serializers.CharField()
    operator = serializers.BooleanField()
    project = serializers.CharField(help_text="Used when a request names none.")
    gateway = serializers.CharField(help_text="Its address.")
    limits = serializers.DictField(child=serializers.IntegerField())


class InfoView(APIView):
    @extend_schema(responses=InfoSerializer)
    def get(self, request: Request) -> Response:
        """Who the token belongs to, and this server's limits."""
        caller = caller_of(request)
        info = {
            "version": settings.JCS_VERSION,
            "user": caller.user,
            "operator": caller.user.is_superuser,
            "project": caller.default_project_name(),
            "gateway": gateway_url(request),
            "limits": asdict(settings.JCS_LIMITS),
        }
        return Response(InfoSerializer(info).data)


class AppliedSerializer(serializers.Serializer[Any]):
    kind = serializers.CharField()
    name = serializers.CharField()
    project = serializers.CharField(required=False, help_text="Of a service, a schedule or a webhook.")
    secret = serializers.CharField(required=False, help_text="Of a new webhook. Shown only this once.")
    outcome = serializers.ChoiceField(["created", "updated", "unchanged"])
    warnings = WarningSerializer(many=True, required=False, help_text="Of a service or a schedule that has any.")


class ApplyView(APIView):
    @extend_schema(
        request={"application/yaml": {"type": "string"}},
        parameters=[PROJECT_PARAMETER],
        responses=AppliedSerializer(many=True),
    )
    def post(self, request: Request) -> Response:
        """Create or replace each YAML document by kind and name. If one is refused, none is stored."""
        check_query(request, "project")
        return Response(apply_all(read_documents(request), caller_of(request), request.query_params.get("project")))


class SchemaView(SpectacularAPIView):
    content_negotiation_class = DefaultContentNegotiation

    @extend_schema(exclude=True)
    def get(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        """The API's browser asks for no passwords, since it says "Authorized" for one that only tokens/ takes."""
        response = super().get(request, *args, **kwargs)  # type: ignore[no-untyped-call]
        if not query_flag(request, "passwords", default=True):
            del response.data["components"]["securitySchemes"]["basicAuth"]
            for operation in (each for path in response.data["paths"].values() for each in path.values()):
                operation["security"] = [each for each in operation.get("security", []) if "basicAuth" not in each]
        return response


@require_safe
def task_schema(request: HttpRequest) -> JsonResponse:
    """For editors, which send no token."""
    return JsonResponse(json_schema(), headers={"Access-Control-Allow-Origin": "*"})


@csrf_exempt
def no_such_route(request: HttpRequest) -> JsonResponse:
    hint = "/api/v1/docs/ lists them." if request.path.endswith("/") else "Routes end with a slash."
    return error_response(NotFound(f"There is no such route. {hint}"))
