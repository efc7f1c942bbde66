import uuid
from typing import Any

from django.contrib.auth.models import User
from django.db import models
from django.db.models.functions import Now

from accounts.models import Project
from inference.states import GONE, InstanceState, Intent, ServiceState
from jcs_common.formats.quantities import parse_duration
from jobs.models import Attempt, Job, Task
from jobs.models.choices import choices
from storage.models import Version


class Service(models.Model):
    """A model that is kept running behind the gateway.

    Hold `lock_definitions` to change a service or its instances. A deleted service's row stays until its instances have
    ended.
    """

    project = models.ForeignKey(Project, models.PROTECT, related_name="services")
    name = models.CharField()
    user = models.ForeignKey(User, models.PROTECT, related_name="+", help_text="Its instances run as their jobs.")
    policy = models.JSONField(help_text="The fields that take effect without new instances.")
    revision = models.ForeignKey("Revision", models.SET_NULL, null=True, related_name="+")
    stable = models.ForeignKey(
        "Revision", models.SET_NULL, null=True, blank=True, related_name="+", help_text="The last one that got ready."
    )
    handle = models.OneToOneField(
        Task, models.SET_NULL, null=True, blank=True, related_name="+", help_text="Cancelling it stops the service."
    )
    is_stopped = models.BooleanField(default=False)
    created_at = models.DateTimeField(auto_now_add=True)
    deleted_at = models.DateTimeField(null=True, blank=True)

    # What the reconciler found.
    state = models.CharField(choices=choices(ServiceState), default=ServiceState.STARTING)
    message = models.TextField(blank=True)
    wanted = models.PositiveIntegerField(default=0, help_text="Instances, just now.")
    marks = models.JSONField(default=dict, blank=True, help_text="The autoscaler's memory.")
    back_offs = models.JSONField(default=list, blank=True, help_text="Recent failures.")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["project", "name"], condition=models.Q(deleted_at=None), name="service_name_in_project"
            )
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def target(self) -> "Revision":
        assert self.revision
        return self.revision

    def seconds(self, field: str) -> int:
        return parse_duration(self.policy[field])


class Revision(models.Model):
    """What a service's instances run. It never changes."""

    service = models.ForeignKey(Service, models.CASCADE, related_name="revisions", db_index=False)
    number = models.PositiveIntegerField()
    template: "models.JSONField[dict[str, Any], dict[str, Any]]" = models.JSONField(
        help_text="Job fields, with a version for each input."
    )
    model = models.CharField(help_text="Its name on the OpenAI routes.")
    aliases = models.JSONField(default=list, db_default=[], blank=True, help_text="The model's other names.")
    health = models.CharField(blank=True)
    versions = models.ManyToManyField(Version, blank=True, related_name="+")
    previous = models.ForeignKey(
        "self", models.SET_NULL, null=True, blank=True, related_name="+", help_text="The ready one that it replaced."
    )
    created_at = models.DateTimeField(auto_now_add=True)
    ready_at = models.DateTimeField(null=True, blank=True, help_text="When it first had a ready instance.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["service", "number"], name="revision_number_in_service")]

    def __str__(self) -> str:
        return f"{self.service} revision {self.number}"

    @property
    def model_names(self) -> tuple[str, ...]:
        return self.model, *self.aliases

    @property
    def content(self) -> tuple[dict[str, Any], tuple[str, ...], str]:
        return self.template, self.model_names, self.health


class Instance(models.Model):
    service = models.ForeignKey(Service, models.CASCADE, related_name="instances")
    revision = models.ForeignKey(Revision, models.CASCADE, related_name="instances")
    pin = models.CharField(blank=True, help_text="The cluster that it must run on, if the service is spread.")
    job = models.OneToOneField(Job, models.PROTECT, related_name="+")
    intent = models.CharField(choices=choices(Intent), default=Intent.RUN)
    state = models.CharField(choices=choices(InstanceState), default=InstanceState.STARTING)
    state_since = models.DateTimeField(db_default=Now())
    message = models.TextField(blank=True, help_text="Why it failed.")
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        indexes = [
            models.Index(
                fields=["service"], condition=~models.Q(state__in=sorted(map(str, GONE))), name="present_instance"
            )
        ]

    def __str__(self) -> str:
        return f"{self.service}/{self.pk}"


class Checkup(models.Model):
    """The health checks' findings for one attempt. Only the health checks write it."""

    attempt = models.OneToOneField(Attempt, models.CASCADE, primary_key=True, related_name="checkup")
    location = models.JSONField(null=True, blank=True)
    passed_at = models.DateTimeField(null=True, blank=True, help_text="The first time.")
    failures = models.PositiveIntegerField(default=0, help_text="In a row.")
    failing_for = models.FloatField(default=0, help_text="Seconds, without those in which nobody checked.")
    message = models.TextField(blank=True)
    checked_at = models.DateTimeField(db_default=Now())
    due_at = models.DateTimeField(db_default=Now())

    def __str__(self) -> str:
        return f"health of {self.attempt}"


class Gateway(models.Model):
    """One gateway process, and its latest report."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    name = models.CharField(help_text="Its machine and port.")
    routes_as_of = models.DateTimeField(help_text="It has read all that was committed before this.")
    held = models.JSONField(default=dict, blank=True, help_text="Requests in flight, by each instance that it may use.")
    load = models.JSONField(default=dict, blank=True, help_text="Mean requests in flight or waiting, by service.")
    reported_at = models.DateTimeField(db_default=Now())
    missed = models.PositiveIntegerField(default=0, help_text="Roll calls since then.")
    called_at = models.DateTimeField(null=True, blank=True, help_text="The latest roll call.")

    def __str__(self) -> str:
        return self.name
