"""Keeps one bad row from holding up its batch."""

import logging
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar
from uuid import UUID

from django.db.models import QuerySet

from clusters import health
from clusters.errors import ClusterError
from jcs_common.database import DATABASE_DOWN
from jcs_common.errors import Refusal
from jcs_common.prepared import among
from jobs.models import Attempt
from jobs.states import Phase, Reason
from jobs.transitions import progress
from jobs.transitions.ledger import Ledger, changing_attempts
from storage.stores.base import StoreUnavailable

logger = logging.getLogger(__name__)

BATCH = 100
_MOST_LOGGED = 5
Item = TypeVar("Item")


def leased(ids: Collection[int], token: UUID) -> QuerySet[Attempt]:
    """As `Lease.held`, for prepared queries."""
    return Attempt.objects.filter(among(ids), lease_token=token).select_related("job")


def together_or_singly(
    items: Sequence[Item], act: Callable[[Sequence[Item]], None], on_error: Callable[[Item, Exception], None]
) -> None:
    """Act on all at once; if that raises, on each alone. `act` must leave nothing behind when it raises."""
    if not items:
        return
    try:
        act(items)
    except DATABASE_DOWN:
        raise
    except Exception as error:
        if len(items) == 1:
            on_error(items[0], error)
        else:
            for item in items:
                together_or_singly([item], act, on_error)


def record(
    attempts: Sequence[Attempt],
    phases: Collection[Phase],
    token: UUID | None,
    change: Callable[[Ledger, Attempt], None],
) -> None:
    """Apply `change` to each attempt that is still ours, and postpone any for which it raises."""

    def act(batch: Sequence[Attempt]) -> None:
        with changing_attempts(batch, phases, token) as (ledger, fresh):
            for attempt in fresh:
                change(ledger, attempt)

    together_or_singly(attempts, act, lambda attempt, error: postpone([attempt], token, error))


def postpone(attempts: Sequence[Attempt], token: UUID | None, error: Exception) -> None:
    if isinstance(error, DATABASE_DOWN):
        raise error
    for attempt in attempts[:_MOST_LOGGED]:
        log_failure(f"Postponing {attempt.key}", error, **attempt.log_fields)
    with changing_attempts(attempts, {Phase(attempt.phase) for attempt in attempts}, token) as (
        ledger,
        fresh,
    ):
        for attempt in fresh:
            progress.postpone(ledger, attempt, reason_for(error), health.explain(error))


def reason_for(error: Exception) -> Reason:
    return Reason.STORE_UNAVAILABLE if isinstance(error, StoreUnavailable) else Reason.DELAYED


def log_failure(what: str, error: Exception, **fields: object) -> None:
    """With a traceback only for what nobody foresaw."""
    is_foreseen = isinstance(error, ClusterError | Refusal)
    logger.warning("%s: %s", what, error, exc_info=None if is_foreseen else error, extra=fields)
