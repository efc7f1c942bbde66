from functools import cached_property
from typing import Any

from django.db import transaction
from django.db.models import Count
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins, permissions, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import PROJECT_PARAMETER, caller_of, project_of
from events import delivering
from events.definitions import WebhookDefinition, new_secret
from events.models import Delivery, DeliveryState, Webhook, WebhookFormat, WebhookStatus
from events.serializers import EventSerializer
from jcs_common.db.definitions import by_id, by_name, lock_definitions
from jcs_common.web.bodies import check_query
from jcs_common.web.definitions import DefinitionSerializer, DefinitionViewSet


def _webhooks(request: Request) -> Any:
    """A URL may itself be a secret, so even reading is for admins."""
    caller_of(request).require_admin(project := project_of(request))
    return project.webhooks.all()


class WebhookSerializer(DefinitionSerializer):
    project = serializers.CharField()
    url = serializers.CharField(help_text="The path of a Slack URL is a placeholder.")
    format = serializers.ChoiceField(WebhookFormat.choices)
    events = serializers.ListField(child=serializers.CharField())
    status = serializers.ChoiceField(WebhookStatus.choices)
    secret = serializers.CharField(help_text="A placeholder, except in the answer that generates it.")
    pending = serializers.SerializerMethodField(help_text="Deliveries that have yet to succeed.")
    message = serializers.CharField(help_text="Why the latest call failed.")
    failing_since = serializers.DateTimeField(allow_null=True)

    def get_pending(self, webhook: Webhook) -> int:
        return self._pending.get(webhook.pk, 0)

    @cached_property
    def _pending(self) -> dict[int, int]:
        unsent = Delivery.objects.filter(webhook__in=self.ids_shown(), due_at__isnull=False)
        return dict(unsent.values_list("webhook").annotate(Count("pk")))


class RedeliveredSerializer(serializers.Serializer[Any]):
    count = serializers.IntegerField()


@extend_schema(parameters=[PROJECT_PARAMETER])
class WebhookViewSet(DefinitionViewSet):
    kind = WebhookDefinition()
    queryset = Webhook.objects.none()
    serializer_class = WebhookSerializer
    permission_classes = [permissions.IsAuthenticated]

    def get_kind(self) -> WebhookDefinition:
        check_query(self.request, "project")
        return WebhookDefinition(caller_of(self.request), self.request.query_params.get("project"))

    def get_queryset(self) -> Any:
        return _webhooks(self.request)

    def reread(self, row: Any) -> Any:
        return row

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def rotate(self, request: Request, name: str) -> Response:
        """Generate a new secret. For a day, the old one signs beside it."""
        kind, secret = self.get_kind(), new_secret()
        with transaction.atomic():
            lock_definitions()
            kind.set_secret(webhook := self.get_object(), secret)
        return Response(WebhookSerializer(webhook).data | {"secret": secret})

    @extend_schema(request=None, responses=RedeliveredSerializer)
    @action(["POST"], detail=True)
    def redeliver(self, request: Request, name: str) -> Response:
        """Send now all that has failed, or is backing off."""
        check_query(request, "project")
        return Response({"count": delivering.redeliver(self.get_object())})


class CallSerializer(serializers.Serializer[Any]):
    timestamp = serializers.DateTimeField()
    status = serializers.IntegerField(allow_null=True, help_text="Of the receiver's answer.")
    error = serializers.CharField(allow_null=True)
    seconds = serializers.FloatField()


class DeliverySerializer(serializers.Serializer[Delivery]):
    id = serializers.IntegerField()
    state = serializers.ChoiceField(DeliveryState.choices)
    event = EventSerializer()
    attempts = CallSerializer(many=True, help_text="The last 20.")
    due_at = serializers.DateTimeField(allow_null=True, help_text="It is not sent again before then.")


class DeliveryQuerySerializer(serializers.Serializer[Any]):
    state = serializers.ChoiceField(DeliveryState.choices, default="", allow_blank=True)


@extend_schema(parameters=[PROJECT_PARAMETER, OpenApiParameter("name", str, "path")])
class DeliveryViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, viewsets.GenericViewSet[Delivery]):
    """A webhook's delivery log, newest first."""

    queryset = Delivery.objects.none()
    serializer_class = DeliverySerializer

    def get_queryset(self) -> Any:
        return by_name(_webhooks(self.request), self.kwargs["name"]).deliveries.select_related("event__project")

    def get_object(self) -> Any:
        return by_id(self.get_queryset(), self.kwargs["pk"])

    def filter_queryset(self, queryset: Any) -> Any:
        query = DeliveryQuerySerializer(data=self.request.query_params)
        query.is_valid(raise_exception=True)
        return queryset.filter(state=state) if (state := query.validated_data["state"]) else queryset

    @extend_schema(parameters=[DeliveryQuerySerializer])
    def list(self, request: Request, name: str) -> Response:
        return super().list(request)

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def redeliver(self, request: Request, name: str, pk: str) -> Response:
        """Send it again, with the same `webhook-id`."""
        check_query(request, "project")
        delivery = self.get_object()
        delivering.redeliver(delivery.webhook, delivery)
        return Response(DeliverySerializer(self.get_object()).data)
