from collections.abc import Callable
from typing import Any, cast

from clusters.drivers.base import Driver
from jcs_common.runtime.metrics import Counter, Histogram

CALL_SECONDS = Histogram("jcs_driver_call_seconds", "How long calls to a cluster took.", ("cluster", "call"))
CALL_ERRORS = Counter("jcs_driver_errors_total", "Calls to a cluster that failed.", ("cluster", "call"))
_CALLS = ("probe", "submit", "poll", "cancel", "read_logs", "read_short_logs", "read_tails", "list_owned", "cleanup")


class _Measured:
    """A proxy that times a driver's calls.

    The driver's calls to itself, as when a submit polls, count as part of the outer call.
    """

    def __init__(self, driver: Driver, cluster: str) -> None:
        self._driver, self._cluster = driver, cluster

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._driver, name)
        return self._measure(name, found) if name in _CALLS else found

    def _measure(self, name: str, call: Callable[..., Any]) -> Callable[..., Any]:
        def measured_call(*args: Any, **kwargs: Any) -> Any:
            try:
                with CALL_SECONDS.timing(self._cluster, name):
                    return call(*args, **kwargs)
            except Exception:
                CALL_ERRORS.add(self._cluster, name)
                raise

        return measured_call


def measured(driver: Driver, cluster: str) -> Driver:
    return cast(Driver, _Measured(driver, cluster))
