import statistics
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tests.support.system import System


@contextmanager
def new_system(**settings: str) -> Iterator[System]:
    with tempfile.TemporaryDirectory(prefix="jcs-bench-") as folder:
        system = System(Path(folder), **settings)
        try:
            system.start()
            yield system
        finally:
            system.stop()


def median_and_p95(samples: Sequence[float]) -> tuple[float, float]:
    return statistics.median(samples), statistics.quantiles(samples, n=20, method="inclusive")[-1]
