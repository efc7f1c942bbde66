import uuid

import django.db.models.deletion
import django.db.models.functions.datetime
from django.conf import settings
from django.db import migrations, models

import inference.states


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0002_trigrams"),
        ("jobs", "0001_initial"),
        ("storage", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Checkup",
            fields=[
                (
                    "attempt",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="checkup",
                        serialize=False,
                        to="jobs.attempt",
                    ),
                ),
                ("location", models.JSONField(blank=True, null=True)),
                ("passed_at", models.DateTimeField(blank=True, help_text="The first time.", null=True)),
                ("failures", models.PositiveIntegerField(default=0, help_text="In a row.")),
                (
                    "failing_for",
                    models.FloatField(default=0, help_text="Seconds, without those in which nobody checked."),
                ),
                ("message", models.TextField(blank=True)),
                ("checked_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("due_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
            ],
        ),
        migrations.CreateModel(
            name="Gateway",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("name", models.CharField(help_text="Its machine and port.")),
                ("routes_as_of", models.DateTimeField(help_text="It has read all that was committed before this.")),
                (
                    "held",
                    models.JSONField(
                        blank=True, default=dict, help_text="Requests in flight, by each instance that it may use."
                    ),
                ),
                (
                    "load",
                    models.JSONField(
                        blank=True, default=dict, help_text="Mean requests in flight or waiting, by service."
                    ),
                ),
                ("reported_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("missed", models.PositiveIntegerField(default=0, help_text="Roll calls since then.")),
                ("called_at", models.DateTimeField(blank=True, help_text="The latest roll call.", null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Revision",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveIntegerField()),
                ("template", models.JSONField(help_text="Job fields, with a version for each input.")),
                ("model", models.CharField(help_text="Its name on the OpenAI routes.")),
                ("health", models.CharField(blank=True)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "ready_at",
                    models.DateTimeField(blank=True, help_text="When it first had a ready instance.", null=True),
                ),
                ("versions", models.ManyToManyField(blank=True, related_name="+", to="storage.version")),
            ],
        ),
        migrations.CreateModel(
            name="Service",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField()),
                ("policy", models.JSONField(help_text="The fields that take effect without new instances.")),
                ("is_stopped", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("deleted_at", models.DateTimeField(blank=True, null=True)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("idle", "idle"),
                            ("starting", "starting"),
                            ("ready", "ready"),
                            ("scaling", "scaling"),
                            ("updating", "updating"),
                            ("degraded", "degraded"),
                            ("failed", "failed"),
                            ("stopped", "stopped"),
                            ("deleted", "deleted"),
                        ],
                        default=inference.states.ServiceState["STARTING"],
                    ),
                ),
                ("message", models.TextField(blank=True)),
                ("wanted", models.PositiveIntegerField(default=0, help_text="Instances, just now.")),
                ("marks", models.JSONField(blank=True, default=dict, help_text="The autoscaler's memory.")),
                ("setbacks", models.JSONField(blank=True, default=list, help_text="Recent failures.")),
                (
                    "handle",
                    models.OneToOneField(
                        blank=True,
                        help_text="Cancelling it stops the service.",
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="jobs.task",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="services", to="accounts.project"
                    ),
                ),
                (
                    "revision",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="inference.revision",
                    ),
                ),
                (
                    "stable",
                    models.ForeignKey(
                        blank=True,
                        help_text="The last one that got ready.",
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="inference.revision",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        help_text="Its instances run as their jobs.",
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="revision",
            name="service",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="revisions",
                to="inference.service",
            ),
        ),
        migrations.CreateModel(
            name="Instance",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "pin",
                    models.CharField(
                        blank=True, help_text="The cluster that it must run on, if the service is spread."
                    ),
                ),
                (
                    "intent",
                    models.CharField(
                        choices=[
                            ("run", "run"),
                            ("stop", "stop"),
                            ("restart", "restart"),
                            ("end", "end"),
                            ("fail", "fail"),
                        ],
                        default=inference.states.Intent["RUN"],
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("starting", "starting"),
                            ("ready", "ready"),
                            ("unhealthy", "unhealthy"),
                            ("draining", "draining"),
                            ("stopping", "stopping"),
                            ("stopped", "stopped"),
                            ("failed", "failed"),
                            ("ended", "ended"),
                        ],
                        default=inference.states.InstanceState["STARTING"],
                    ),
                ),
                ("state_since", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("message", models.TextField(blank=True, help_text="Why it failed.")),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "job",
                    models.OneToOneField(on_delete=django.db.models.deletion.PROTECT, related_name="+", to="jobs.job"),
                ),
                (
                    "revision",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="instances", to="inference.revision"
                    ),
                ),
                (
                    "service",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="instances", to="inference.service"
                    ),
                ),
            ],
        ),
        migrations.AddConstraint(
            model_name="service",
            constraint=models.UniqueConstraint(
                condition=models.Q(("deleted_at", None)), fields=("project", "name"), name="service_name_in_project"
            ),
        ),
        migrations.AddConstraint(
            model_name="revision",
            constraint=models.UniqueConstraint(fields=("service", "number"), name="revision_number_in_service"),
        ),
        migrations.AddIndex(
            model_name="instance",
            index=models.Index(
                condition=models.Q(("state__in", ["ended", "failed"]), _negated=True),
                fields=["service"],
                name="present_instance",
            ),
        ),
    ]
