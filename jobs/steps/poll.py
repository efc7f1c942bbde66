from collections.abc import Collection
from datetime import timedelta

from django.db.models import Case, DurationField, ExpressionWrapper, F, Q, Value, When
from django.db.models.functions import Least, Now

from clusters import health
from clusters.drivers.base import Driver, Observation, Status
from clusters.errors import ScriptFailed
from clusters.models import Cluster
from jcs_common.leases import update_unlocked
from jobs import nudges
from jobs.models import Attempt
from jobs.states import POLLED, Phase
from jobs.steps import batches
from jobs.transitions import progress

POLL_BATCH = 1000
# A wrapper on another machine cannot say that it has ended, so a short job there is looked at between ticks.
_YOUNG, _QUICK_POLL_SECONDS = timedelta(seconds=2), 0.2
_ENOUGH_TO_POLL = (*Attempt.REF_FIELDS, "phase", "silent_since", "job__message", "job__task")


def poll(cluster: Cluster) -> None:
    """One call for all that is due. It needs no lease: what it learns stays true, whoever records it."""
    driver = cluster.driver_class or Driver
    longest, is_near = timedelta(seconds=driver.longest_poll), driver.tells_ends
    # The younger the attempt, the sooner the next look. One that is stopping gets one every tick.
    interval = Case(
        When(phase=Phase.STOPPING, then=Value(timedelta(milliseconds=500))),
        default=Least(ExpressionWrapper((Now() - F("submitted_at")) / 4, DurationField()), Value(longest)),
    )
    polled = cluster.attempts.filter(phase__in=POLLED).order_by("due_at")
    due = polled.filter(due_at__lte=Now())
    asked = due
    # A remote call costs about the same for all as for one, and they then fall due together.
    if not is_near and due.exists():
        is_old = Q(submitted_at__lte=Now() - 4 * longest)
        asked = polled if due.filter(is_old).exists() else polled.exclude(is_old)
    ids = update_unlocked(asked, POLL_BATCH, due_at=Now() + interval)
    if ids:
        _ask(cluster, ids)
    if len(ids) == POLL_BATCH:
        nudges.nudge(nudges.POLL, cluster)
    elif not is_near and polled.filter(submitted_at__gt=Now() - _YOUNG).exists():
        nudges.POLL.nudge_after(_QUICK_POLL_SECONDS, cluster.pk, machine=cluster.machine)


def _ask(cluster: Cluster, ids: Collection[int]) -> None:
    rows = Attempt.objects.filter(pk__in=ids, phase__in=POLLED).select_related("job")
    attempts = list(rows.only(*_ENOUGH_TO_POLL))
    unfenced = set()
    try:
        driver = cluster.connect()
        if stopping := [attempt.ref for attempt in attempts if attempt.phase == Phase.STOPPING]:
            try:
                driver.cancel(stopping)
            except ScriptFailed as error:
                batches.log_failure(f"Could not cancel on {cluster}", error, cluster=cluster.name)
                unfenced = {ref.key for ref in stopping}
        seen = driver.poll([attempt.ref for attempt in attempts])
    except Exception as error:
        health.record_failure(cluster, error)
        return
    # Until its cancel has gone through, an absent attempt can still be started by a late submit.
    seen = {key: found for key, found in seen.items() if found.status != Status.ABSENT or key not in unfenced}
    seen = {attempt.key: Observation(Status.UNKNOWN) for attempt in attempts if attempt.key not in unfenced} | seen
    news = [attempt for attempt in attempts if attempt.key in seen and progress.is_news(attempt, seen[attempt.key])]
    batches.record(news, POLLED, None, lambda ledger, attempt: progress.observe(ledger, attempt, seen[attempt.key]))


def wake(keys: Collection[str]) -> None:
    """These attempts say that they have ended. Only a poll is believed, so ask for one."""
    ids = update_unlocked(Attempt.objects.filter(key__in=keys, phase__in=POLLED), due_at=Now())
    for cluster in Cluster.objects.filter(attempts__in=ids).only("machine").distinct():
        nudges.nudge(nudges.POLL, cluster)
