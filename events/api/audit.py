from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins, serializers, viewsets

from accounts.authentication import LIST_PROJECT_PARAMETER, caller_of, project_of
from events.models import AuditEntry
from events.models.audit import Channel
from jcs_common.web.bodies import check_query
from jcs_common.web.fields import OptionalText

_FILTERS = ("user", "action", "name")


class AuditEntrySerializer(serializers.Serializer[AuditEntry]):
    id = serializers.IntegerField()
    timestamp = serializers.DateTimeField()
    user = serializers.CharField()
    portal = OptionalText(help_text="The user whose token acted for them.")
    token = serializers.IntegerField(allow_null=True)
    channel = serializers.ChoiceField(Channel.choices)
    address = OptionalText()
    action = serializers.CharField(help_text="Such as queue.update.")
    subject = OptionalText(help_text="Such as queue:3.")
    name = OptionalText()
    project = OptionalText(source="project_name")
    details = serializers.DictField(help_text="For a definition, each field that changed, as {from, to}.")


@extend_schema(parameters=[LIST_PROJECT_PARAMETER, *(OpenApiParameter(name, str) for name in _FILTERS)])
class AuditViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[AuditEntry]):
    """Who changed what, newest first. Operators see all of it, and a project's admins that project's."""

    queryset = AuditEntry.objects.all()
    serializer_class = AuditEntrySerializer

    def get_queryset(self) -> Any:
        caller, query, entries = caller_of(self.request), self.request.query_params, super().get_queryset()
        check_query(self.request, "project", "cursor", "page_size", *_FILTERS)
        if query.get("project"):
            caller.require_admin(project := project_of(self.request))
            entries = entries.filter(shown_in=project)
        elif not caller.user.is_superuser:
            entries = entries.filter(shown_in__in=list(caller.administered()))
        return entries.filter(**{name: query[name] for name in _FILTERS if query.get(name)})
