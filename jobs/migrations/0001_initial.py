import django.contrib.postgres.indexes
import django.db.models.deletion
import django.db.models.expressions
import django.db.models.functions.text
from django.conf import settings
from django.db import migrations, models

import jobs.models.installation


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0002_trigrams"),
        ("clusters", "0001_initial"),
        ("storage", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Installation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "key",
                    models.CharField(
                        default=jobs.models.installation.new_key, help_text="Starts the key of every attempt."
                    ),
                ),
                ("set_up_at", models.DateTimeField(blank=True, help_text="When the defaults were created.", null=True)),
                ("job_loop_at", models.DateTimeField(blank=True, help_text="When the job loop last ran.", null=True)),
                (
                    "placement_memory",
                    models.JSONField(blank=True, default=dict, help_text="What the last pass left for the next."),
                ),
            ],
        ),
        migrations.CreateModel(
            name="LineWait",
            fields=[
                ("shape", models.CharField(primary_key=True, serialize=False)),
                ("reason", models.CharField()),
                ("message", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Queue",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(unique=True)),
                (
                    "status",
                    models.CharField(
                        choices=[("open", "Open"), ("paused", "Paused"), ("closed", "Closed")], default="open"
                    ),
                ),
                ("clusters", models.JSONField(blank=True, help_text="Null allows all.", null=True)),
                ("projects", models.JSONField(blank=True, help_text="Null allows all.", null=True)),
                (
                    "quota",
                    models.JSONField(blank=True, default=dict, help_text="In use at once, summed over clusters."),
                ),
                ("user_quota", models.JSONField(blank=True, default=dict, help_text="The same, for each user.")),
                ("weight", models.FloatField(default=1, help_text="For fair share.")),
                ("created_at", models.DateTimeField(auto_now_add=True)),
            ],
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField()),
                (
                    "params",
                    models.JSONField(blank=True, default=dict, help_text="Its own values, as a member of a sweep."),
                ),
                ("priority", models.SmallIntegerField(help_text="Higher goes first.")),
                ("recipe", models.JSONField(help_text="What to run.")),
                ("demand", models.JSONField(help_text="What it needs of a cluster.")),
                ("shape", models.CharField(help_text="The same for all jobs with this queue, user and demand.")),
                ("output_name", models.CharField()),
                ("output_required", models.BooleanField(help_text="Whether even an empty output becomes a package.")),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("held", "held"),
                            ("waiting", "waiting"),
                            ("queued", "queued"),
                            ("staging", "staging"),
                            ("submitting", "submitting"),
                            ("pending", "pending"),
                            ("running", "running"),
                            ("stopping", "stopping"),
                            ("returning", "returning"),
                            ("succeeded", "succeeded"),
                            ("failed", "failed"),
                            ("cancelled", "cancelled"),
                            ("skipped", "skipped"),
                        ]
                    ),
                ),
                ("reason", models.CharField(blank=True)),
                ("message", models.TextField(blank=True)),
                ("due_at", models.DateTimeField(blank=True, help_text="When a queued job may be placed.", null=True)),
                ("attempt_count", models.PositiveIntegerField(default=0, verbose_name="attempts")),
                ("retries_used", models.PositiveIntegerField(default=0)),
                ("faults_used", models.PositiveIntegerField(default=0)),
                ("cluster", models.CharField(blank=True, help_text="Of its latest attempt.")),
                ("created_at", models.DateTimeField()),
                ("queued_at", models.DateTimeField(blank=True, null=True)),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                (
                    "output",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="made_by",
                        to="storage.version",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        help_text="Its task's, for lists.",
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="accounts.project",
                    ),
                ),
                (
                    "store",
                    models.ForeignKey(
                        help_text="For its output and logs.",
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="jobs",
                        to="storage.store",
                    ),
                ),
                (
                    "queue",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="jobs",
                        to="jobs.queue",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Attempt",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("due_at", models.DateTimeField(blank=True, null=True)),
                ("lease_token", models.UUIDField(blank=True, null=True)),
                ("number", models.PositiveIntegerField()),
                ("key", models.CharField(help_text="Its name on the cluster.", unique=True)),
                ("cluster_name", models.CharField(help_text="Kept when the cluster is deleted.")),
                ("cpu", models.PositiveIntegerField(help_text="Thousandths, on each node.")),
                ("memory", models.PositiveBigIntegerField(help_text="Bytes, on each node.")),
                ("shares", models.JSONField(help_text="The node and the devices counted for each rank.")),
                ("is_pinned", models.BooleanField(help_text="Whether it runs on those very nodes and devices.")),
                (
                    "site_types",
                    models.JSONField(
                        blank=True, default=dict, help_text="The accelerator types to ask the cluster for."
                    ),
                ),
                ("image", models.CharField(blank=True, help_text="As its cluster calls it.")),
                (
                    "time_limit",
                    models.PositiveIntegerField(
                        blank=True, help_text="Seconds: the job's, else its cluster's.", null=True
                    ),
                ),
                ("ran_on", models.CharField(blank=True)),
                (
                    "inputs",
                    models.JSONField(
                        blank=True,
                        default=dict,
                        help_text="Of each: its copy's key, or the path that it is registered at.",
                    ),
                ),
                (
                    "input_versions",
                    models.JSONField(blank=True, default=dict, help_text="Of each input: name:version."),
                ),
                (
                    "phase",
                    models.CharField(
                        choices=[
                            ("staging", "staging"),
                            ("submitting", "submitting"),
                            ("pending", "pending"),
                            ("running", "running"),
                            ("stopping", "stopping"),
                            ("returning", "returning"),
                            ("cleaning", "cleaning"),
                            ("closed", "closed"),
                        ]
                    ),
                ),
                ("is_current", models.BooleanField(default=True, help_text="Whether its job's state follows it.")),
                ("handle", models.CharField(blank=True)),
                (
                    "failures",
                    models.PositiveIntegerField(default=0, help_text="Steps that failed in a row in this phase."),
                ),
                (
                    "silent_since",
                    models.DateTimeField(blank=True, help_text="Since when polls have had no word of it.", null=True),
                ),
                (
                    "outcome",
                    models.CharField(
                        blank=True,
                        choices=[("succeeded", "succeeded"), ("failed", "failed"), ("cancelled", "cancelled")],
                    ),
                ),
                ("reason", models.CharField(blank=True)),
                ("message", models.TextField(blank=True)),
                ("exit_code", models.IntegerField(blank=True, null=True)),
                ("left_checkpoint", models.BooleanField(default=False)),
                ("bytes_total", models.PositiveBigIntegerField(default=0)),
                ("bytes_done", models.PositiveBigIntegerField(default=0)),
                (
                    "is_direct",
                    models.BooleanField(default=False, help_text="The cluster sends it to the store itself."),
                ),
                (
                    "kept_until",
                    models.DateTimeField(blank=True, help_text="When that is removed from the cluster.", null=True),
                ),
                ("is_fetching", models.BooleanField(default=False, help_text="A user has asked for it.")),
                ("fetch_message", models.TextField(blank=True)),
                (
                    "queued_at",
                    models.DateTimeField(blank=True, help_text="Since when its job had waited for it.", null=True),
                ),
                ("placed_at", models.DateTimeField()),
                ("staged_at", models.DateTimeField(blank=True, null=True)),
                ("submitted_at", models.DateTimeField(blank=True, null=True)),
                ("started_at", models.DateTimeField(blank=True, null=True)),
                ("finished_at", models.DateTimeField(blank=True, null=True)),
                ("returned_at", models.DateTimeField(blank=True, null=True)),
                ("ended_at", models.DateTimeField(blank=True, help_text="When it got its outcome.", null=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="attempts",
                        to="clusters.cluster",
                    ),
                ),
                ("copies", models.ManyToManyField(blank=True, related_name="attempts", to="storage.copy")),
                (
                    "partial_output",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="storage.version",
                    ),
                ),
                (
                    "job",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="attempts",
                        to="jobs.job",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Sweep",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("due_at", models.DateTimeField(blank=True, null=True)),
                ("lease_token", models.UUIDField(blank=True, null=True)),
                ("name", models.CharField()),
                ("size", models.PositiveIntegerField()),
                ("is_read", models.BooleanField(help_text="Whether a later job takes its outputs as an input.")),
                (
                    "is_complete",
                    models.BooleanField(default=False, help_text="Whether the jobs that need it may start."),
                ),
                (
                    "output",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="storage.version",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="JobInput",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField()),
                ("cluster", models.CharField(blank=True, help_text="The one cluster that this is for; empty for all.")),
                (
                    "job",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="inputs",
                        to="jobs.job",
                    ),
                ),
                (
                    "source",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="jobs.job",
                    ),
                ),
                (
                    "version",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="read_by",
                        to="storage.version",
                    ),
                ),
                (
                    "source_sweep",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="jobs.sweep",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="job",
            name="sweep",
            field=models.ForeignKey(
                blank=True,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="jobs",
                to="jobs.sweep",
            ),
        ),
        migrations.CreateModel(
            name="Dependency",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "job",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="dependencies",
                        to="jobs.job",
                    ),
                ),
                (
                    "needs",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="dependants",
                        to="jobs.job",
                    ),
                ),
                (
                    "needs_sweep",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="dependants",
                        to="jobs.sweep",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "dependencies",
            },
        ),
        migrations.CreateModel(
            name="Task",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField()),
                ("description", models.TextField(blank=True)),
                (
                    "priority",
                    models.CharField(
                        choices=[
                            ("very_low", "very_low"),
                            ("low", "low"),
                            ("normal", "normal"),
                            ("high", "high"),
                            ("very_high", "very_high"),
                        ]
                    ),
                ),
                ("labels", models.JSONField(blank=True, default=dict)),
                ("document", models.TextField(help_text="The task as submitted, as JSON.")),
                ("owner", models.CharField(blank=True, help_text="What submitted it and replaces it, if not a user.")),
                ("idempotency_key", models.CharField(blank=True)),
                ("request_digest", models.CharField(blank=True)),
                ("job_count", models.PositiveIntegerField()),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("held", "held"),
                            ("queued", "queued"),
                            ("running", "running"),
                            ("succeeded", "succeeded"),
                            ("failed", "failed"),
                            ("cancelled", "cancelled"),
                        ]
                    ),
                ),
                ("counts", models.JSONField(default=dict, help_text="Its jobs, by state.")),
                (
                    "hold_until",
                    models.DateTimeField(
                        blank=True, help_text="Until when a portal may bring its data. Null once it has.", null=True
                    ),
                ),
                ("created_at", models.DateTimeField()),
                ("finished_at", models.DateTimeField(blank=True, null=True)),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="tasks",
                        to="accounts.project",
                    ),
                ),
                (
                    "queue",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="tasks",
                        to="jobs.queue",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="tasks",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="sweep",
            name="task",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="sweeps", to="jobs.task"
            ),
        ),
        migrations.CreateModel(
            name="Label",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "digest",
                    models.BigIntegerField(help_text="Of its key and its value, which may be too long for an index."),
                ),
                (
                    "task",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="label_rows", to="jobs.task"
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="job",
            name="task",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="jobs", to="jobs.task"
            ),
        ),
        migrations.CreateModel(
            name="AttemptLog",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("rank", models.PositiveIntegerField(default=0)),
                ("name", models.CharField(help_text="Of its object in the store.")),
                ("size", models.PositiveBigIntegerField(help_text="Bytes that the job wrote.")),
                ("gap_start", models.PositiveBigIntegerField()),
                ("gap_end", models.PositiveBigIntegerField()),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "attempt",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="logs",
                        to="jobs.attempt",
                    ),
                ),
                (
                    "store",
                    models.ForeignKey(
                        blank=True,
                        help_text="Null once the log has expired.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="logs",
                        to="storage.store",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("store__isnull", False)), fields=["created_at"], name="kept_log_by_age"
                    )
                ],
                "constraints": [models.UniqueConstraint(fields=("attempt", "rank"), name="one_log_per_rank")],
            },
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(
                models.F("cluster"),
                django.db.models.expressions.CombinedExpression(models.F("id"), "+", models.Value(0)),
                name="attempt_listed_by_cluster",
            ),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(fields=["phase", "cluster", "due_at"], name="attempt_by_phase"),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="attempt_by_due_time"
            ),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(fields=["finished_at"], name="attempt_by_end"),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(fields=["placed_at"], name="attempt_by_placing"),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(condition=models.Q(("outcome", "failed")), fields=["ended_at"], name="failed_attempt"),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(fields=("job", "number"), name="attempt_number_in_job"),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(
                condition=models.Q(("is_current", True)), fields=("job",), name="one_current_attempt"
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.CheckConstraint(
                condition=models.Q(("phase", "closed"), ("due_at__isnull", False), _connector="XOR"),
                name="unfinished_attempt_is_due",
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.CheckConstraint(
                condition=models.Q(("cluster__isnull", False), ("phase__in", ["cleaning", "closed"]), _connector="OR"),
                name="unfinished_attempt_has_cluster",
            ),
        ),
        migrations.AddConstraint(
            model_name="jobinput",
            constraint=models.UniqueConstraint(fields=("job", "cluster", "name"), name="one_input_per_name"),
        ),
        migrations.AddConstraint(
            model_name="jobinput",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("version", None), models.Q(("source", None), ("source_sweep", None)), _connector="XOR"
                ),
                name="input_is_package_or_job",
            ),
        ),
        migrations.AddConstraint(
            model_name="dependency",
            constraint=models.UniqueConstraint(fields=("job", "needs"), name="one_dependency_per_pair"),
        ),
        migrations.AddConstraint(
            model_name="dependency",
            constraint=models.CheckConstraint(
                condition=models.Q(("needs", None), ("needs_sweep", None), _connector="XOR"), name="needs_job_or_sweep"
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                models.F("state"),
                django.db.models.expressions.CombinedExpression(models.F("id"), "+", models.Value(0)),
                name="task_listed_by_state",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                models.F("project"),
                django.db.models.expressions.CombinedExpression(models.F("id"), "+", models.Value(0)),
                name="task_listed_by_project",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                models.F("queue"),
                django.db.models.expressions.CombinedExpression(models.F("id"), "+", models.Value(0)),
                name="task_listed_by_queue",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                models.F("user"),
                django.db.models.expressions.CombinedExpression(models.F("id"), "+", models.Value(0)),
                name="task_listed_by_user",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=django.contrib.postgres.indexes.GinIndex(
                django.contrib.postgres.indexes.OpClass(
                    django.db.models.functions.text.Upper("name"), name="gin_trgm_ops"
                ),
                name="task_by_part_of_name",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("hold_until__isnull", False), ("state", "held")),
                fields=["hold_until"],
                name="task_by_hold",
            ),
        ),
        migrations.AddConstraint(
            model_name="task",
            constraint=models.UniqueConstraint(fields=("project", "name"), name="task_name_in_project"),
        ),
        migrations.AddConstraint(
            model_name="task",
            constraint=models.UniqueConstraint(
                condition=models.Q(("idempotency_key", ""), _negated=True),
                fields=("user", "idempotency_key"),
                name="one_task_per_key",
            ),
        ),
        migrations.AddIndex(
            model_name="sweep",
            index=models.Index(fields=["name"], name="sweep_by_name"),
        ),
        migrations.AddIndex(
            model_name="sweep",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="sweep_by_due_time"
            ),
        ),
        migrations.AddConstraint(
            model_name="sweep",
            constraint=models.UniqueConstraint(fields=("task", "name"), name="sweep_name_in_task"),
        ),
        migrations.AddIndex(
            model_name="label",
            index=models.Index(
                models.F("digest"),
                django.db.models.expressions.CombinedExpression(models.F("task"), "+", models.Value(0)),
                name="label_listed_by_digest",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["task", "state"], name="job_by_task_and_state"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                models.F("task"),
                django.db.models.expressions.CombinedExpression(models.F("id"), "+", models.Value(0)),
                name="job_listed_by_task",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                models.F("sweep"),
                django.db.models.expressions.CombinedExpression(models.F("id"), "+", models.Value(0)),
                name="job_listed_by_sweep",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                models.F("state"),
                django.db.models.expressions.CombinedExpression(models.F("id"), "+", models.Value(0)),
                name="job_listed_by_state",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                models.F("project"),
                django.db.models.expressions.CombinedExpression(models.F("id"), "+", models.Value(0)),
                name="job_listed_by_project",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                models.F("queue"),
                django.db.models.expressions.CombinedExpression(models.F("id"), "+", models.Value(0)),
                name="job_listed_by_queue",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                models.F("cluster"),
                django.db.models.expressions.CombinedExpression(models.F("id"), "+", models.Value(0)),
                name="job_listed_by_cluster",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                models.F("name"),
                django.db.models.expressions.CombinedExpression(models.F("id"), "+", models.Value(0)),
                name="job_listed_by_name",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(condition=models.Q(("ended_at__isnull", False)), fields=["ended_at"], name="job_by_end"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("sweep__isnull", False)), fields=["sweep", "state"], name="job_by_sweep"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("state", "queued")), fields=["shape", "-priority", "id"], name="queued_job_in_order"
            ),
        ),
        migrations.AddConstraint(
            model_name="job",
            constraint=models.UniqueConstraint(fields=("task", "name"), name="job_name_in_task"),
        ),
    ]
