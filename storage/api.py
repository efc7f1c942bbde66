from itertools import chain
from typing import Any

from django.conf import settings
from django.db.models import Prefetch
from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.api import PROJECT_PARAMETER
from accounts.authentication import caller_of, project_of
from jcs_common import archives
from jcs_common.definitions import by_name
from jcs_common.errors import Invalid
from jcs_common.names import check_name
from jcs_common.web.bodies import body_stream, check_query
from jcs_common.web.definitions import DefinitionSerializer, DefinitionViewSet
from storage import packages
from storage.definitions import StoreDefinition
from storage.models import CopyState, Package, Store, Version

TAR = "application/x-tar"
_NAME = OpenApiParameter("name", str, "path")
_NUMBER = OpenApiParameter("number", str, "path", description="A version number, or `latest`.")


class StoreSerializer(DefinitionSerializer):
    url = serializers.CharField()
    default_for = serializers.SerializerMethodField()

    def get_default_for(self, store: Store) -> list[str]:
        return sorted(store.defaults.values_list("project__name", flat=True))


class StoreViewSet(DefinitionViewSet):
    kind = StoreDefinition()
    serializer_class = StoreSerializer


class VersionSerializer(serializers.Serializer[Version]):
    name = serializers.CharField(source="package.name")
    version = serializers.IntegerField(source="number")
    reference = serializers.CharField(source="*", help_text="name:version")
    digest = serializers.CharField(help_text="SHA-256 of its manifest.")
    size = serializers.IntegerField(help_text="Bytes.")
    files = serializers.IntegerField(source="file_count")
    store = serializers.CharField()
    clusters = serializers.SerializerMethodField(help_text="Those that it has been copied to.")
    created_by = serializers.CharField()
    created_at = serializers.DateTimeField()

    def get_clusters(self, version: Version) -> list[str]:
        ready = (copy for copy in version.copies.all() if copy.state == CopyState.READY)
        return sorted(copy.cluster.name for copy in ready if copy.workdir == copy.cluster.workdir)


class PackageSerializer(serializers.Serializer[Package]):
    id = serializers.IntegerField()
    name = serializers.CharField()
    project = serializers.CharField()
    latest = VersionSerializer()
    created_at = serializers.DateTimeField()

    def to_representation(self, instance: Any) -> dict[str, Any]:
        instance.latest = instance.newest[0]
        return super().to_representation(instance)


def _versions() -> Any:
    return Version.objects.select_related("package", "store", "created_by").prefetch_related("copies__cluster")


@extend_schema(parameters=[PROJECT_PARAMETER])
class PackageViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, viewsets.GenericViewSet[Package]):
    queryset = Package.objects.none()
    serializer_class = PackageSerializer
    lookup_field = "name"
    lookup_value_regex = "[^/]+"

    def get_queryset(self) -> Any:
        newest = Prefetch("versions", _versions().order_by("-number")[:1], to_attr="newest")
        return project_of(self.request).packages.prefetch_related(newest)

    def get_object(self) -> Any:
        return by_name(self.get_queryset(), self.kwargs["name"])


@extend_schema(parameters=[PROJECT_PARAMETER, _NAME])
class VersionViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[Version]):
    queryset = Version.objects.none()
    serializer_class = VersionSerializer
    lookup_field = "number"
    lookup_value_regex = "[^/]+"

    def get_queryset(self) -> Any:
        return _versions().filter(package=by_name(project_of(self.request).packages.all(), self.kwargs["name"]))

    def get_object(self) -> Version:
        return packages.find_version(project_of(self.request), "{name}:{number}".format(**self.kwargs))

    @extend_schema(parameters=[_NUMBER])
    def retrieve(self, request: Request, name: str, number: str) -> Response:
        return Response(VersionSerializer(self.get_object()).data)

    @extend_schema(
        request={TAR: OpenApiTypes.BINARY},
        responses={200: VersionSerializer, 201: VersionSerializer},
        parameters=[
            OpenApiParameter("store", str, description="Default: the project's."),
            OpenApiParameter("digest", str, description="Refuse the upload unless its manifest has this SHA-256."),
        ],
    )
    def create(self, request: Request, name: str) -> Response:
        """Push a folder as a tar archive, plain or compressed. The same content again answers 200, not 201."""
        check_query(request, "project", "store", "digest")
        caller, project = caller_of(request), project_of(request)
        caller.require_member(project)
        try:
            name = check_name(name, settings.JCS_LIMITS.name_length)
        except ValueError as error:
            raise Invalid(str(error), attr="name") from None
        store = packages.store_for(project, request.query_params.get("store"))
        content = packages.keep_archive(body_stream(request), store, project.pk, request.query_params.get("digest", ""))
        version, is_new = packages.add_version_if_changed(project, name, content, caller.user)
        return Response(VersionSerializer(version).data, status=201 if is_new else 200)

    @extend_schema(parameters=[_NUMBER], responses={(200, TAR): OpenApiTypes.BINARY})
    @action(["GET"], detail=True)
    def archive(self, request: Request, name: str, number: str) -> StreamingHttpResponse:
        """Pull the version as a tar archive."""
        version = self.get_object()
        members = packages.archive_members(version, packages.manifest_of(version))
        return StreamingHttpResponse(archives.gathered(chain(members, [archives.END])), content_type=TAR)
