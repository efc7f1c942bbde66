import csv
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from django.http import HttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from accounts.authentication import LIST_PROJECT_PARAMETER, projects_listed
from clusters.models import Cluster
from jcs_common.db import database
from jcs_common.db.definitions import by_name
from jcs_common.errors import Invalid, unknown
from jcs_common.formats.comparing import csv_cell
from jcs_common.formats.names import normalise
from jcs_common.formats.quantities import parse_moment
from jcs_common.web.bodies import check_query
from jobs.models import Queue
from jobs.services.usage import COLUMNS, COUNTS, DIMENSIONS, has_usage, usage

_FILTERS = ("user", "queue", "cluster")
_BEGINNING = datetime(1970, 1, 1, tzinfo=UTC)
_PARAMETERS = [
    OpenApiParameter("from", str, description="A date or a time, in UTC unless it has an offset. Default: the start."),
    OpenApiParameter("to", str, description="The first moment that is left out. Default: now."),
    OpenApiParameter("group_by", str, description=f"Some of {', '.join(DIMENSIONS)}, with commas. Default: all."),
    OpenApiParameter("format", str, enum=["json", "csv"]),
    *(OpenApiParameter(name, str) for name in _FILTERS),
]


class AmountsSerializer(serializers.Serializer[Any]):
    def get_fields(self) -> dict[str, Any]:
        return {name: serializers.IntegerField() if name in COUNTS else serializers.FloatField() for name in COLUMNS}


class UsageRowSerializer(AmountsSerializer):
    def get_fields(self) -> dict[str, Any]:
        return {name: serializers.CharField(required=False) for name in DIMENSIONS} | super().get_fields()


class UsageSerializer(serializers.Serializer[Any]):
    def get_fields(self) -> dict[str, Any]:
        return {
            **{name: serializers.URLField(allow_null=True, help_text="Always null.") for name in ("next", "previous")},
            **{name: serializers.DateTimeField() for name in ("from", "to")},
            "group_by": serializers.ListField(child=serializers.CharField()),
            "total": AmountsSerializer(),
            "results": UsageRowSerializer(many=True),
        }


class UsageView(APIView):
    @extend_schema(
        parameters=[*_PARAMETERS, LIST_PROJECT_PARAMETER],
        responses={(200, "application/json"): UsageSerializer, (200, "text/csv"): str},
    )
    def get(self, request: Request) -> HttpResponse:
        """Hours of CPUs, memory and accelerators, as granted and as used. What is running counts up to now."""
        check_query(request, "project", *(each.name for each in _PARAMETERS))
        query, now, group_by = request.query_params, database.now(), _group_by(request)
        start, end = _moment(request, "from", _BEGINNING), _moment(request, "to", now)
        if query.get("to") and end <= start:
            raise Invalid("This must be after `from`. A date means the start of that day.", attr="to")
        projects = projects_listed(request)
        only = {name: normalise(query[name]) for name in _FILTERS if query.get(name)}
        for noun, known in (("queue", Queue.objects.all()), ("cluster", Cluster.objects.all())):
            # A slip would read as no usage. One that has been deleted is known by its attempts.
            if noun in only and not has_usage(projects, noun, only[noun]):
                by_name(known, only[noun], noun)
        wants_csv = _wants_csv(request)
        rows = usage(projects, start, min(end, now), group_by, only)
        if wants_csv:
            return as_csv([*group_by, *COLUMNS], rows)
        total = {name: round(sum(row[name] for row in rows), 6) for name in COLUMNS}
        period = {"next": None, "previous": None, "from": start, "to": end, "group_by": group_by}
        return Response(UsageSerializer(period | {"total": total, "results": rows}).data)


def _moment(request: Request, name: str, default: datetime) -> datetime:
    try:
        return parse_moment(text) if (text := request.query_params.get(name)) else default
    except ValueError as error:
        raise Invalid(str(error), attr=name) from None


def _group_by(request: Request) -> list[str]:
    names = " ".join(request.query_params.getlist("group_by")).lower().replace(",", " ").split()
    for name in names:
        if name not in DIMENSIONS:
            raise Invalid(unknown("grouping", name, DIMENSIONS), attr="group_by")
    return list(dict.fromkeys(names or DIMENSIONS))


def _wants_csv(request: Request) -> bool:
    asked = request.query_params.get("format", "").lower()
    if asked not in ("", "json", "csv"):
        raise Invalid(unknown("format", asked, ["json", "csv"]), attr="format")
    return asked == "csv" if asked else request.headers.get("Accept", "").startswith("text/csv")


def as_csv(columns: Sequence[str], rows: Sequence[dict[str, Any]]) -> HttpResponse:
    headers = {"Content-Disposition": 'attachment; filename="usage.csv"'}
    response = HttpResponse(content_type="text/csv; charset=utf-8", headers=headers)
    csv.writer(response).writerows([columns, *([_cell(row[name]) for name in columns] for row in rows)])
    return response


def _cell(value: object) -> str:
    return csv_cell(f"{value:.6f}" if isinstance(value, float) else value)
