from django.db import migrations, models

import jcs_common.encryption


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Cluster",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(unique=True)),
                ("driver", models.CharField()),
                (
                    "status",
                    models.CharField(
                        choices=[("online", "Online"), ("draining", "Draining"), ("offline", "Offline")],
                        default="online",
                    ),
                ),
                (
                    "projects",
                    models.JSONField(blank=True, help_text="Those that may use it; null allows all.", null=True),
                ),
                (
                    "machine",
                    models.CharField(blank=True, help_text="The machine whose workers run its steps; empty for any."),
                ),
                ("workdir", models.CharField(blank=True)),
                ("ssh", models.JSONField(blank=True, default=dict)),
                ("options", models.JSONField(blank=True, default=dict)),
                (
                    "credentials",
                    jcs_common.encryption.EncryptedText(
                        blank=True, editable=False, help_text="Encrypted; ssh and options have placeholders."
                    ),
                ),
                ("allow_options", models.JSONField(blank=True, default=list)),
                ("capacity", models.JSONField(blank=True, default=dict)),
                ("node_groups", models.JSONField(blank=True, default=list)),
                ("accelerator_names", models.JSONField(blank=True, default=dict)),
                ("default_resources", models.JSONField(blank=True, default=dict)),
                ("max_time_limit", models.PositiveIntegerField(blank=True, help_text="Seconds.", null=True)),
                (
                    "max_pending",
                    models.PositiveIntegerField(default=10, help_text="Of our jobs, in the cluster's own queue."),
                ),
                (
                    "move_after",
                    models.PositiveIntegerField(default=600, help_text="Seconds there, before a job may move."),
                ),
                (
                    "cache_size",
                    models.PositiveBigIntegerField(
                        blank=True, help_text="Bytes; null for half of the disk.", null=True
                    ),
                ),
                (
                    "direct_transfers",
                    models.BooleanField(default=True, help_text="Whether it may use an S3 store itself."),
                ),
                (
                    "direct_instances",
                    models.BooleanField(default=False, help_text="Whether JCS connects to its nodes themselves."),
                ),
                ("shell", models.CharField(blank=True)),
                ("setup", models.TextField(blank=True)),
                (
                    "bootstrap",
                    models.CharField(blank=True, help_text="A script's path; empty runs the command directly."),
                ),
                ("region", models.CharField(blank=True)),
                ("storage_type", models.CharField(blank=True)),
                ("external_id", models.CharField(blank=True)),
                (
                    "revision",
                    models.PositiveIntegerField(default=0, help_text="Counts edits, so that a late probe is dropped."),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "health",
                    models.CharField(
                        choices=[("unknown", "Unknown"), ("healthy", "Healthy"), ("unreachable", "Unreachable")],
                        default="unknown",
                    ),
                ),
                ("message", models.TextField(blank=True)),
                ("failures", models.PositiveIntegerField(default=0, help_text="Failed contacts in a row.")),
                ("unreachable_since", models.DateTimeField(blank=True, null=True)),
                ("retry_at", models.DateTimeField(blank=True, help_text="It is left alone until then.", null=True)),
                ("probed_at", models.DateTimeField(blank=True, null=True)),
                (
                    "inventory",
                    models.JSONField(blank=True, help_text="Its nodes; null until it has been probed.", null=True),
                ),
                (
                    "others",
                    models.JSONField(
                        blank=True, default=dict, help_text="What jobs that are not ours used, when probed."
                    ),
                ),
                (
                    "orphans",
                    models.JSONField(blank=True, default=list, help_text="Keys there that this database never issued."),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Flavour",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(unique=True)),
                ("resources", models.JSONField(default=dict)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
            ],
        ),
        migrations.CreateModel(
            name="Image",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(unique=True)),
                ("reference", models.CharField(blank=True, help_text="For clusters that pull.")),
                (
                    "clusters",
                    models.JSONField(blank=True, default=dict, help_text="What it is called on each of the others."),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
            ],
        ),
    ]
