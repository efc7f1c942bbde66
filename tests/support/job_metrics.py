import json
from datetime import timedelta

from django.conf import settings
from django.db import transaction

from experiments.metrics import recording
from experiments.metrics.lines import parse_json
from experiments.metrics.update import Update
from experiments.models import JobMetrics


@transaction.atomic
def give_metrics(job_id, lines):
    """Store these dicts as if the job had written them, after any that it has."""
    row, _ = JobMetrics.objects.get_or_create(job_id=job_id)
    update = Update(row, {}, str, settings.JCS_LIMITS.metric_names)
    update.add(parse_json("\n".join(map(json.dumps, lines)).encode()))
    series = update.merge(recording.stored_series([update])[job_id], resumes=False)
    assert recording.write([(update, row.due_at and timedelta())], series) == {job_id}
