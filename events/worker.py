"""What a Celery worker loads."""

from events import delivering, nudges

nudges.DELIVER.runs(delivering.start)
