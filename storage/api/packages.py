from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import Prefetch
from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic import Field
from rest_framework import mixins, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import PROJECT_PARAMETER, caller_of, project_of
from accounts.models import Project
from clusters.models import Cluster
from jcs_common.db.definitions import by_name
from jcs_common.errors import Invalid, NotFound
from jcs_common.formats.names import check_name
from jcs_common.formats.schema import Reference, Schema
from jcs_common.web.bodies import body_stream, check_query, query_flag, read_spec
from storage import copies, packages, registering, trees, uploads
from storage.api.serializers import PackageSerializer, RangeSerializer, VersionSerializer
from storage.api.uploads import BYTES, LINES, blob_response, find_upload, layout_response, streamed
from storage.archiving import TAR, as_tar
from storage.models import Package, Upload, Version

_NAME = OpenApiParameter("name", str, "path")
_NUMBER = OpenApiParameter("number", str, "path", description="A version number, or `latest`.")
_CLUSTER = OpenApiParameter("cluster", str, "path")
_NEW_OR_SAME = {200: VersionSerializer, 201: VersionSerializer}


class RegistrationSpec(Schema):
    source: str = Field(max_length=4096, description="CLUSTER:/PATH, or s3://bucket/prefix.")
    no_copy: bool = Field(False, description="The data, and so its jobs, stay on that cluster.")
    store: Reference | None = Field(None, description="The S3 store whose keys open the bucket.")


def _changeable_project(request: Request, *query: str) -> Project:
    check_query(request, "project", *query)
    caller_of(request).require_member(project := project_of(request))
    return project


def _new_name(name: str) -> str:
    try:
        return check_name(name, settings.JCS_LIMITS.name_length)
    except ValueError as error:
        raise Invalid(str(error), attr="name") from None


def version_response(version: Version, is_new: bool = False) -> Response:
    if not (fresh := VersionSerializer.preload(packages.live_versions()).filter(pk=version.pk).first()):
        raise NotFound(f"{version} has just been deleted.")
    return Response(VersionSerializer(fresh).data, status=201 if is_new else 200)


@extend_schema(parameters=[PROJECT_PARAMETER])
class PackageViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, viewsets.GenericViewSet[Package]):
    queryset = Package.objects.none()
    serializer_class = PackageSerializer
    lookup_field = "name"
    lookup_value_regex = "[^/]+"

    def get_queryset(self) -> Any:
        newest = VersionSerializer.preload(packages.live_versions()).order_by("-number")[:1]
        return packages.live_packages(project_of(self.request)).prefetch_related(Prefetch("versions", newest, "newest"))

    def get_object(self) -> Any:
        return by_name(self.get_queryset(), self.kwargs["name"])

    def destroy(self, request: Request, name: str) -> Response:
        """Delete every version, unless an unfinished job needs one."""
        _changeable_project(request)
        packages.delete_versions(list(packages.live_versions().filter(package=self.get_object())))
        return Response(status=204)

    @extend_schema(request=RegistrationSpec, responses=_NEW_OR_SAME)
    @action(["POST"], detail=True)
    def register(self, request: Request, name: str) -> Response:
        """Make a version of data that stays where it is. An unchanged source answers 200, not 201."""
        project, spec = _changeable_project(request), read_spec(request, RegistrationSpec)
        options: dict[str, Any] = {"store": spec.store, "no_copy": spec.no_copy}
        return version_response(
            *registering.register(caller_of(request), project, _new_name(name), spec.source, **options)
        )


@extend_schema(parameters=[PROJECT_PARAMETER, _NAME])
class VersionViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[Version]):
    queryset = Version.objects.none()
    serializer_class = VersionSerializer
    lookup_field = "number"
    lookup_value_regex = "[^/]+"

    def get_queryset(self) -> Any:
        package = by_name(packages.live_packages(project_of(self.request)), self.kwargs["name"])
        return VersionSerializer.preload(packages.live_versions().filter(package=package))

    def get_object(self) -> Version:
        return packages.find_version(project_of(self.request), "{name}:{number}".format(**self.kwargs))

    @extend_schema(parameters=[_NUMBER])
    def retrieve(self, request: Request, name: str, number: str) -> Response:
        return version_response(self.get_object())

    @extend_schema(
        request={TAR: OpenApiTypes.BINARY, LINES: OpenApiTypes.BINARY},
        responses=_NEW_OR_SAME,
        parameters=[
            OpenApiParameter("store", str, description="Default: the project's."),
            OpenApiParameter("digest", str, description="Refuse it unless its manifest has this SHA-256."),
            OpenApiParameter("repair", bool, description="Store all of it again, to mend what the store has lost."),
            OpenApiParameter("upload", str, description="Finish this upload: the body is a layout, not an archive."),
        ],
    )
    def create(self, request: Request, name: str) -> Response:
        """Push a folder as a tar archive, plain or compressed. The same content again answers 200, not 201."""
        query, user = request.query_params, caller_of(request).user
        project = _changeable_project(request, "digest", *(["upload"] if "upload" in query else ["store", "repair"]))
        name, digest = _new_name(name), query.get("digest", "")
        if "upload" in query:
            upload = find_upload(request, query["upload"])
            tree = trees.from_layout(upload, body_stream(request), digest)
            with transaction.atomic():
                added = packages.add_version_if_changed(project, name, tree, user)
                upload.delete()
            return version_response(*added)
        store = packages.store_for(project, query.get("store"))
        store.connect().check()
        with uploads.lasting(Upload(project=project, store=store, is_repair=query_flag(request, "repair"))) as upload:
            tree = trees.from_archive(upload, body_stream(request), digest)
            return version_response(*packages.add_version_if_changed(project, name, tree, user))

    @extend_schema(parameters=[_NUMBER])
    def destroy(self, request: Request, name: str, number: str) -> Response:
        """Refused while an unfinished job needs it. Registered data is left as it is."""
        _changeable_project(request)
        packages.delete_versions([self.get_object()])
        return Response(status=204)

    @extend_schema(parameters=[_NUMBER], responses={(200, TAR): OpenApiTypes.BINARY})
    @action(["GET"], detail=True)
    def archive(self, request: Request, name: str, number: str) -> StreamingHttpResponse:
        """Pull the version as a tar archive."""
        return streamed(as_tar(self.get_object()), TAR)

    @extend_schema(parameters=[_NUMBER], responses={(200, LINES): OpenApiTypes.BINARY})
    @action(["GET"], detail=True)
    def layout(self, request: Request, name: str, number: str) -> StreamingHttpResponse:
        """Each entry, with the pieces of blobs that it is made of."""
        tree = self.get_object().content
        return layout_response(tree.store, None if tree.source else tree.layout)

    @extend_schema(
        parameters=[_NUMBER, OpenApiParameter("digest", str, "path"), RangeSerializer],
        responses={(200, BYTES): OpenApiTypes.BINARY},
    )
    @action(["GET"], detail=True, url_path="blobs/(?P<digest>[^/]+)")
    def blob(self, request: Request, name: str, number: str, digest: str) -> StreamingHttpResponse:
        query, tree = RangeSerializer(data=request.query_params), self.get_object().content
        query.is_valid(raise_exception=True)
        if not (tree.store and (blob := tree.blobs.filter(digest=digest).first())):
            raise NotFound("This version has no such blob.")
        return blob_response(tree.store, blob, **query.validated_data)

    @extend_schema(request=None, parameters=[_NUMBER, _CLUSTER])
    @action(["PUT"], detail=True, url_path="copies/(?P<cluster>[^/]+)")
    def copy(self, request: Request, name: str, number: str, cluster: str) -> Response:
        """Have it copied to a cluster, ahead of any job. `copies` then shows how far it is."""
        project, version = _changeable_project(request), self.get_object()
        copies.request(project, version, by_name(Cluster.objects.all(), cluster))
        return version_response(version)

    @extend_schema(parameters=[_NUMBER, _CLUSTER])
    @copy.mapping.delete
    def evict(self, request: Request, name: str, number: str, cluster: str) -> Response:
        """Remove a copy, or stop it on its way. Refused while a job there uses it."""
        _changeable_project(request)
        copies.withdraw(self.get_object(), by_name(Cluster.objects.all(), cluster))
        return Response(status=204)
