from typing import Any

import django_filters as filters
from django.db.models import QuerySet
from django.http import QueryDict

from accounts.models import Project
from jcs_common.errors import Invalid, shown
from jcs_common.formats.names import normalise
from jobs.models import Job, Task, labelled
from jobs.models.choices import choices
from jobs.states import JobState, TaskState


class NameFilter(filters.CharFilter):
    def filter(self, rows: QuerySet[Any], value: str | None) -> Any:
        return super().filter(rows, value and normalise(value))


class RelatedNameFilter(filters.CharFilter):
    """Takes a field like `queue__name`. It looks up the id first, since only that leads to an index of the list."""

    def filter(self, rows: QuerySet[Any], value: str | None) -> Any:
        if not value:
            return rows
        link, _, column = self.field_name.partition("__")
        named = rows.model._meta.get_field(link).related_model.objects.filter(**{column: normalise(value)})
        ids = list(named.values_list("pk", flat=True)[:2])
        return rows.filter(**{f"{link}__in": ids if len(ids) < 2 else named})


class StateFilter(filters.MultipleChoiceFilter):
    def filter(self, rows: QuerySet[Any], value: list[str]) -> Any:
        return rows.filter(state__in=value) if value else rows


class BlankMeansAny(filters.FilterSet):
    """`?state=` filters nothing, as a form with an empty field would send it."""

    def __init__(self, data: QueryDict | None = None, *args: Any, **kwargs: Any) -> None:
        given = QueryDict(mutable=True)
        for name in self.base_filters:
            if data and (values := [value for value in data.getlist(name) if value]):
                given.setlist(name, values)
        super().__init__(given, *args, **kwargs)


class TaskFilter(BlankMeansAny):
    name = filters.CharFilter(method="with_name")
    state = StateFilter(choices=choices(TaskState))
    user = RelatedNameFilter("user__username")
    queue = RelatedNameFilter("queue__name")
    label = filters.CharFilter(method="with_labels", help_text="KEY=VALUE; repeat it to ask for several.")

    def with_name(self, tasks: QuerySet[Task], name: str, value: str) -> QuerySet[Task]:
        # Names are indexed within their project.
        return tasks.filter(name=normalise(value), project__in=Project.objects.values("pk"))

    def with_labels(self, tasks: QuerySet[Task], name: str, value: str) -> QuerySet[Task]:
        for label in self.data.getlist("label"):
            key, equals, wanted = label.partition("=")
            if not equals:
                raise Invalid(f"Write a label as KEY=VALUE, not {shown(label)}.", attr="label")
            tasks = labelled(tasks, key, wanted)
        return tasks


class JobFilter(BlankMeansAny):
    task = filters.NumberFilter("task_id", min_value=1, max_value=1 << 62, decimal_places=0)
    name = NameFilter()
    state = StateFilter(choices=choices(JobState))
    cluster = NameFilter()
    sweep = RelatedNameFilter("sweep__name")
    queue = RelatedNameFilter("queue__name")

    class Meta:
        model = Job
        fields: list[str] = []
