from django.db import migrations, models

# Only a name that ends in the task's own id can differ from the one that was asked for.
_FILL = """
UPDATE jobs_task SET asked_name = CASE
    WHEN strpos(name, '-' || id) > 0 THEN coalesce(normalize(document::json ->> 'name', NFC), name) ELSE name
END
"""


class Migration(migrations.Migration):
    dependencies = [("jobs", "0002_warnings_and_engine")]

    operations = [
        migrations.AddField(
            model_name="task",
            name="asked_name",
            field=models.CharField(blank=True, db_default="", default="", help_text="Its name before any suffix."),
        ),
        migrations.AddField(
            model_name="task",
            name="rerun_of",
            field=models.BigIntegerField(blank=True, help_text="A task's id. That task may be gone.", null=True),
        ),
        migrations.RunSQL(_FILL, migrations.RunSQL.noop),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                models.F("project"), models.F("asked_name"), models.F("id") * 1, name="task_by_asked_name"
            ),
        ),
    ]
