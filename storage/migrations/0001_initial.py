import uuid

import django.contrib.postgres.indexes
import django.db.models.deletion
import django.db.models.expressions
import django.db.models.functions.datetime
import django.db.models.functions.text
from django.conf import settings
from django.db import migrations, models

import jcs_common.encryption
import storage.models.content
import storage.models.copy


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0002_trigrams"),
        ("clusters", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Store",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(unique=True)),
                ("url", models.CharField(help_text="s3://bucket/prefix, or a folder that every machine of JCS sees.")),
                (
                    "access",
                    models.JSONField(
                        blank=True, default=dict, help_text="For S3. A placeholder stands for the secret key."
                    ),
                ),
                (
                    "credentials",
                    jcs_common.encryption.EncryptedText(blank=True, editable=False, help_text="Encrypted."),
                ),
                (
                    "read_only",
                    models.BooleanField(default=False, help_text="It is there only to register packages from."),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
            ],
        ),
        migrations.CreateModel(
            name="Package",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField()),
                (
                    "last_number",
                    models.PositiveIntegerField(default=0, help_text="Version numbers are never used twice."),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="packages",
                        to="accounts.project",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ProjectStore",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "project",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="accounts.project"
                    ),
                ),
                (
                    "store",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="defaults", to="storage.store"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Blob",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", models.CharField(help_text="SHA-256 of its bytes.")),
                (
                    "suffix",
                    models.CharField(
                        default=storage.models.content.new_suffix,
                        help_text="Keeps a late deletion from hitting the same content.",
                    ),
                ),
                (
                    "size",
                    models.PositiveBigIntegerField(
                        blank=True, help_text="Bytes; null until it has been stored.", null=True
                    ),
                ),
                ("is_garbage", models.BooleanField(default=False, help_text="Nothing can refer to it again.")),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="accounts.project"
                    ),
                ),
                (
                    "store",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="blobs",
                        to="storage.store",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Tree",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("size", models.PositiveBigIntegerField(help_text="Bytes.")),
                ("file_count", models.PositiveIntegerField()),
                ("folder_count", models.PositiveIntegerField(default=0)),
                ("digest", models.CharField(help_text="SHA-256 of its manifest; if it is registered, of its listing.")),
                ("source", models.CharField(blank=True, help_text="A path on the cluster, or an s3:// URL.")),
                ("no_copy", models.BooleanField(default=False, help_text="It never leaves its cluster.")),
                ("blobs", models.ManyToManyField(blank=True, related_name="trees", to="storage.blob")),
                (
                    "cluster",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="registered",
                        to="clusters.cluster",
                    ),
                ),
                (
                    "layout",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="storage.blob",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="accounts.project"
                    ),
                ),
                (
                    "source_store",
                    models.ForeignKey(
                        blank=True,
                        help_text="Whose keys open the bucket.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="storage.store",
                    ),
                ),
                (
                    "store",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="trees",
                        to="storage.store",
                    ),
                ),
            ],
            options={
                "verbose_name": "package content",
            },
        ),
        migrations.CreateModel(
            name="Copy",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("due_at", models.DateTimeField(blank=True, null=True)),
                ("lease_token", models.UUIDField(blank=True, null=True)),
                ("workdir", models.CharField(help_text="The cluster's workdir when the copy was asked for.")),
                (
                    "key",
                    models.CharField(
                        default=storage.models.copy.new_key, help_text="Its folder's name there.", unique=True
                    ),
                ),
                ("size", models.PositiveBigIntegerField(help_text="Bytes.")),
                (
                    "parts",
                    models.JSONField(blank=True, default=dict, help_text="By subfolder: copies there to link it from."),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("wanted", "Wanted"),
                            ("ready", "Ready"),
                            ("failed", "Failed"),
                            ("evicting", "Evicting"),
                        ],
                        default="wanted",
                    ),
                ),
                (
                    "is_requested",
                    models.BooleanField(default=False, help_text="A user waits for it, whether or not a job does."),
                ),
                ("bytes_done", models.PositiveBigIntegerField(default=0)),
                (
                    "is_direct",
                    models.BooleanField(default=False, help_text="The cluster fetches it from the store itself."),
                ),
                ("failures", models.PositiveIntegerField(default=0)),
                ("message", models.TextField(blank=True)),
                ("checked_at", models.DateTimeField(blank=True, help_text="When it was last seen whole.", null=True)),
                ("used_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="copies", to="clusters.cluster"
                    ),
                ),
                (
                    "tree",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="copies",
                        to="storage.tree",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "copies",
            },
        ),
        migrations.CreateModel(
            name="Upload",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                (
                    "is_repair",
                    models.BooleanField(default=False, help_text="It trusts nothing that the store already has."),
                ),
                ("used_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                (
                    "base",
                    models.ForeignKey(
                        blank=True,
                        help_text="Its base's layout when it began.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="storage.blob",
                    ),
                ),
                ("blobs", models.ManyToManyField(blank=True, related_name="uploads", to="storage.blob")),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="uploads", to="accounts.project"
                    ),
                ),
                (
                    "store",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="storage.store"
                    ),
                ),
                (
                    "tree",
                    models.ForeignKey(
                        blank=True,
                        help_text="Its base, then its result.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="uploads",
                        to="storage.tree",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Version",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveIntegerField()),
                (
                    "lineage",
                    models.JSONField(blank=True, help_text="The job that made it, and that job's inputs.", null=True),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("deleted_at", models.DateTimeField(blank=True, null=True)),
                (
                    "created_by",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "package",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="versions", to="storage.package"
                    ),
                ),
                (
                    "tree",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="versions",
                        to="storage.tree",
                    ),
                ),
            ],
            options={
                "verbose_name": "package version",
            },
        ),
        migrations.AddIndex(
            model_name="package",
            index=models.Index(
                models.F("project"),
                django.db.models.expressions.CombinedExpression(models.F("id"), "+", models.Value(0)),
                name="package_listed_by_project",
            ),
        ),
        migrations.AddIndex(
            model_name="package",
            index=django.contrib.postgres.indexes.GinIndex(
                django.contrib.postgres.indexes.OpClass(
                    django.db.models.functions.text.Upper("name"), name="gin_trgm_ops"
                ),
                name="package_by_part_of_name",
            ),
        ),
        migrations.AddConstraint(
            model_name="package",
            constraint=models.UniqueConstraint(fields=("project", "name"), name="package_name_in_project"),
        ),
        migrations.AddConstraint(
            model_name="blob",
            constraint=models.UniqueConstraint(
                condition=models.Q(("is_garbage", False)),
                fields=("store", "project", "digest"),
                name="one_blob_per_digest",
            ),
        ),
        migrations.AddConstraint(
            model_name="tree",
            constraint=models.UniqueConstraint(
                condition=models.Q(("source", "")), fields=("project", "store", "digest"), name="one_tree_per_digest"
            ),
        ),
        migrations.AddIndex(
            model_name="copy",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="copy_by_due_time"
            ),
        ),
        migrations.AddConstraint(
            model_name="copy",
            constraint=models.UniqueConstraint(fields=("cluster", "workdir", "tree"), name="one_copy_per_workdir"),
        ),
        migrations.AddConstraint(
            model_name="copy",
            constraint=models.CheckConstraint(
                condition=models.Q(("state", "evicting"), ("tree__isnull", False), _connector="XOR"),
                name="copy_has_tree_until_evicted",
            ),
        ),
        migrations.AddConstraint(
            model_name="version",
            constraint=models.UniqueConstraint(fields=("package", "number"), name="version_number_in_package"),
        ),
        migrations.AddConstraint(
            model_name="version",
            constraint=models.CheckConstraint(
                condition=models.Q(("tree", None), ("deleted_at", None), _connector="XOR"),
                name="version_has_tree_until_deleted",
            ),
        ),
    ]
