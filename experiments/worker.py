"""What a Celery worker loads."""

from functools import partial

from events import delivering
from events.celery_tasks import DELIVER
from experiments import admission, celery_tasks
from experiments.metrics import reading
from experiments.notices import mail, slack
from experiments.schedules import runs
from experiments.search import pruning
from jobs.celery_tasks import ADMIT, JOB_LOOP, POLL
from jobs.steps import loop, poll
from jobs.worker import by_cluster_id

DUE_WHEN = {celery_tasks.RUN_SCHEDULES: runs.ANY_DUE, celery_tasks.SEND_NOTICES: mail.ANY_DUE}

JOB_LOOP.runs(partial(loop.job_loop, DUE_WHEN))
POLL.runs(by_cluster_id(partial(poll.poll, reader=reading.Reader())))
celery_tasks.READ_METRICS.runs(by_cluster_id(reading.read_running, is_transfer=True))
ADMIT.runs(admission.admit)
celery_tasks.PRUNE.runs(pruning.prune)
celery_tasks.RUN_SCHEDULES.runs(runs.run_due)
celery_tasks.SEND_NOTICES.runs(mail.send_due)
DELIVER.runs(partial(delivering.start, for_slack=slack.render))
