from typing import Any

import django_filters as filters
from django.db.models import QuerySet
from django.http import QueryDict

from jcs_common.errors import Invalid, shown
from jcs_common.names import normalise
from jobs.models import Job, Task
from jobs.models.choices import choices
from jobs.states import JobState, TaskState


class NameFilter(filters.CharFilter):
    def filter(self, rows: QuerySet[Any], value: str | None) -> Any:
        return super().filter(rows, value and normalise(value))


class BlankMeansAny(filters.FilterSet):
    """`?state=` filters nothing, as a form with an empty field would send it."""

    def __init__(self, data: QueryDict | None = None, *args: Any, **kwargs: Any) -> None:
        given = QueryDict(mutable=True)
        for name, values in data.lists() if data else ():
            if any(values):
                given.setlist(name, [value for value in values if value])
        super().__init__(given, *args, **kwargs)


class TaskFilter(BlankMeansAny):
    name = NameFilter()
    state = filters.MultipleChoiceFilter(choices=choices(TaskState), distinct=False)
    user = filters.CharFilter("user__username")
    queue = NameFilter("queue__name")
    label = filters.CharFilter(method="with_labels", help_text="KEY=VALUE; repeat it to ask for several.")

    def with_labels(self, tasks: QuerySet[Task], name: str, value: str) -> QuerySet[Task]:
        for label in self.data.getlist("label"):
            key, equals, wanted = label.partition("=")
            if not equals:
                raise Invalid(f"Write a label as KEY=VALUE, not {shown(label)}.", attr="label")
            tasks = tasks.filter(labels__contains={key: wanted})
        return tasks


class JobFilter(BlankMeansAny):
    task = filters.NumberFilter("task_id", min_value=1, max_value=1 << 62, decimal_places=0)
    name = NameFilter()
    state = filters.MultipleChoiceFilter(choices=choices(JobState), distinct=False)
    cluster = NameFilter()
    sweep = NameFilter("sweep__name")
    queue = NameFilter("queue__name")

    class Meta:
        model = Job
        fields: list[str] = []
