import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0005_sharing"),
        ("storage", "0002_environments"),
    ]

    operations = [
        migrations.AddField(
            model_name="attempt",
            name="awaited_folder",
            field=models.BigIntegerField(blank=True, help_text="The id of the one that is being saved.", null=True),
        ),
        migrations.AddField(
            model_name="attempt",
            name="awaits_checkpoint",
            field=models.BooleanField(db_default=False, default=False, help_text="It is not launched until then."),
        ),
        migrations.AddField(
            model_name="attempt",
            name="checkpoint_size",
            field=models.PositiveBigIntegerField(db_default=0, default=0, help_text="Bytes that it left, if known."),
        ),
        migrations.AddField(
            model_name="attempt",
            name="checkpoint_suffix",
            field=models.CharField(blank=True, db_default="", default="", help_text="Of its checkpoint's folder."),
        ),
        migrations.AddField(
            model_name="job",
            name="resumes_from",
            field=models.BigIntegerField(blank=True, help_text="The id of the job that it goes on from.", null=True),
        ),
        migrations.CreateModel(
            name="Checkpoint",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "attempt",
                    models.PositiveIntegerField(
                        blank=True, help_text="Its number; null if a rerun was given it.", null=True
                    ),
                ),
                ("saved_at", models.DateTimeField(help_text="When the folder was like this.")),
                ("size", models.PositiveBigIntegerField(help_text="Bytes.")),
                ("stats", models.BinaryField(help_text="Its files' times and modes, and its links.")),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="checkpoints", to="jobs.job"
                    ),
                ),
                (
                    "tree",
                    models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name="+", to="storage.tree"),
                ),
            ],
        ),
        migrations.CreateModel(
            name="CheckpointFolder",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("due_at", models.DateTimeField(blank=True, null=True)),
                ("lease_token", models.UUIDField(blank=True, null=True)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("unsaved", "Unsaved"),
                            ("saved", "Saved"),
                            ("failed", "Failed"),
                            ("superseded", "Superseded"),
                        ],
                        default="unsaved",
                    ),
                ),
                (
                    "is_wanted",
                    models.BooleanField(default=False, help_text="A job or a user waits for it to be saved."),
                ),
                ("size_class", models.PositiveSmallIntegerField(default=0, help_text="Whose threads save it.")),
                ("failures", models.PositiveIntegerField(default=0, help_text="Saves that failed in a row.")),
                ("message", models.TextField(blank=True, help_text="Why the last one failed.")),
                (
                    "attempt",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="checkpoint_folder", to="jobs.attempt"
                    ),
                ),
                (
                    "reruns",
                    models.ManyToManyField(
                        blank=True, help_text="They start from it.", related_name="awaited_folders", to="jobs.job"
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("due_at__isnull", False)),
                        fields=["due_at"],
                        name="checkpoint_folder_by_due",
                    )
                ],
            },
        ),
    ]
