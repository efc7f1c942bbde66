import django.db.models.deletion
from django.db import migrations, models

# Which revision served before was not recorded. The last ready one by number is what a rollback took.
# A target that has yet to get ready replaces the stable revision.
_LINK = """
UPDATE inference_revision revision SET previous_id = (
    SELECT id FROM inference_revision earlier
    WHERE earlier.service_id = revision.service_id AND earlier.number < revision.number AND earlier.ready_at IS NOT NULL
    ORDER BY earlier.number DESC LIMIT 1
) WHERE ready_at IS NOT NULL;
UPDATE inference_revision revision SET previous_id = service.stable_id
FROM inference_service service WHERE service.revision_id = revision.id AND revision.ready_at IS NULL;
SET CONSTRAINTS ALL IMMEDIATE
"""


class Migration(migrations.Migration):
    dependencies = [("inference", "0003_back_offs")]

    operations = [
        migrations.AddField(
            model_name="revision",
            name="previous",
            field=models.ForeignKey(
                blank=True,
                help_text="The ready one that it replaced.",
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to="inference.revision",
            ),
        ),
        migrations.RunSQL(_LINK, migrations.RunSQL.noop),
    ]
