"""Importing this registers every page."""

import django.contrib.auth.admin  # noqa: F401
import django_celery_beat.admin  # noqa: F401  Ours replace theirs, so theirs come first.

from console.admin import (  # noqa: F401
    accounts,
    beat,
    clusters,
    environments,
    events,
    inference,
    internals,
    jobs,
    queues,
    schedules,
    storage,
    tasks,
)
