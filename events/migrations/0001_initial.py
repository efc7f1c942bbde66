import django.core.serializers.json
import django.db.models.deletion
import django.db.models.expressions
import django.db.models.functions.datetime
from django.db import migrations, models

import jcs_common.encryption


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0002_trigrams"),
    ]

    operations = [
        migrations.CreateModel(
            name="Event",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("type", models.CharField(help_text="The subject and its new state, such as job.failed.")),
                ("timestamp", models.DateTimeField()),
                (
                    "subject",
                    models.CharField(
                        help_text="What changed, such as job:12. No foreign key: events outlive subjects."
                    ),
                ),
                (
                    "actor",
                    models.CharField(
                        blank=True, help_text="The user who asked for it; empty when JCS acted by itself."
                    ),
                ),
                ("data", models.JSONField()),
                (
                    "project",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="accounts.project",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Webhook",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField()),
                ("url", models.CharField()),
                (
                    "is_approved",
                    models.BooleanField(default=False, help_text="An operator gave the URL, so it may be on any host."),
                ),
                ("events", models.JSONField(help_text="Patterns of types.")),
                ("status", models.CharField(choices=[("active", "Active"), ("paused", "Paused")], default="active")),
                ("secret", models.CharField(help_text="A placeholder.")),
                ("credentials", jcs_common.encryption.EncryptedText(editable=False)),
                ("old_credentials", jcs_common.encryption.EncryptedText(blank=True, editable=False)),
                (
                    "old_secret_until",
                    models.DateTimeField(blank=True, help_text="The secret before this one signs too.", null=True),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "due_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(),
                        help_text="Until then it is being called, or is left alone.",
                    ),
                ),
                ("lease_token", models.UUIDField(blank=True, null=True)),
                ("failures", models.PositiveIntegerField(default=0, help_text="In a row.")),
                ("failing_since", models.DateTimeField(blank=True, null=True)),
                ("message", models.TextField(blank=True, help_text="Why the latest call failed.")),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="webhooks",
                        to="accounts.project",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "state",
                    models.CharField(
                        choices=[("pending", "Pending"), ("delivered", "Delivered"), ("failed", "Failed")],
                        default="pending",
                    ),
                ),
                (
                    "due_at",
                    models.DateTimeField(blank=True, db_default=django.db.models.functions.datetime.Now(), null=True),
                ),
                ("failures", models.PositiveIntegerField(default=0, help_text="In a row.")),
                ("failing_since", models.DateTimeField(blank=True, null=True)),
                ("attempts", models.JSONField(blank=True, default=list, help_text="The latest calls.")),
                (
                    "event",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="deliveries", to="events.event"
                    ),
                ),
                (
                    "webhook",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="deliveries",
                        to="events.webhook",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "deliveries",
            },
        ),
        migrations.CreateModel(
            name="AuditEntry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("timestamp", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("user", models.CharField()),
                ("portal", models.CharField(blank=True, help_text="The user whose token acted for them.")),
                ("token", models.PositiveBigIntegerField(blank=True, help_text="Its id.", null=True)),
                ("channel", models.CharField(choices=[("api", "Api"), ("admin", "Admin"), ("command", "Command")])),
                ("address", models.CharField(blank=True, help_text="Of the client, or of the proxy before JCS.")),
                ("action", models.CharField(help_text="Such as queue.update.")),
                ("subject", models.CharField(blank=True, help_text="Such as queue:3.")),
                ("name", models.CharField(blank=True, help_text="The subject's.")),
                ("project_name", models.CharField(blank=True, verbose_name="project")),
                (
                    "details",
                    models.JSONField(blank=True, default=dict, encoder=django.core.serializers.json.DjangoJSONEncoder),
                ),
                (
                    "shown_in",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="accounts.project",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "audit entries",
                "indexes": [
                    models.Index(
                        models.F("shown_in"),
                        django.db.models.expressions.CombinedExpression(models.F("id"), "+", models.Value(0)),
                        name="audit_listed_by_shown_in",
                    ),
                    models.Index(
                        models.F("user"),
                        django.db.models.expressions.CombinedExpression(models.F("id"), "+", models.Value(0)),
                        name="audit_listed_by_user",
                    ),
                    models.Index(
                        models.F("action"),
                        django.db.models.expressions.CombinedExpression(models.F("id"), "+", models.Value(0)),
                        name="audit_listed_by_action",
                    ),
                    models.Index(
                        models.F("name"),
                        django.db.models.expressions.CombinedExpression(models.F("id"), "+", models.Value(0)),
                        name="audit_listed_by_name",
                    ),
                ],
            },
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(
                models.F("subject"),
                django.db.models.expressions.CombinedExpression(models.F("id"), "+", models.Value(0)),
                name="event_listed_by_subject",
            ),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(
                models.F("project"),
                django.db.models.expressions.CombinedExpression(models.F("id"), "+", models.Value(0)),
                name="event_listed_by_project",
            ),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(
                models.F("type"),
                django.db.models.expressions.CombinedExpression(models.F("id"), "+", models.Value(0)),
                name="event_listed_by_type",
            ),
        ),
        migrations.AddConstraint(
            model_name="webhook",
            constraint=models.UniqueConstraint(fields=("project", "name"), name="webhook_name_in_project"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                models.F("webhook"),
                django.db.models.expressions.CombinedExpression(models.F("id"), "+", models.Value(0)),
                name="delivery_listed_by_webhook",
            ),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                models.F("state"),
                django.db.models.expressions.CombinedExpression(models.F("id"), "+", models.Value(0)),
                name="delivery_listed_by_state",
            ),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)),
                fields=["webhook", "due_at", "id"],
                name="delivery_by_due_time",
            ),
        ),
        migrations.AddConstraint(
            model_name="delivery",
            constraint=models.CheckConstraint(
                condition=models.Q(("state", "pending"), ("due_at", None), _connector="XOR"),
                name="pending_delivery_is_due",
            ),
        ),
    ]
