"""What a driver's reading means for an attempt's totals and its samples. Pure."""

from datetime import datetime
from typing import Any

from clusters.drivers.base import Reading
from clusters.resources import WHOLE
from jobs.models import Meter, Sample

_SLACK = 60  # Seconds that an attempt may have run before a poll saw it.


def totals(reading: Reading, gpu_share: int, *, ran_out_of_memory: bool = False) -> dict[str, Any]:
    """A shared GPU's figures include the neighbours' work, so they are unknown for any one job."""
    peaks = [reading.peak_memory, reading.peak_with_cache if ran_out_of_memory else None]
    has_gpus = gpu_share == WHOLE and reading.gpu_seconds > 0
    return {
        "cpu_seconds": None if reading.cpu_seconds is None else round(reading.cpu_seconds, 2),
        "peak_memory": max((each for each in peaks if each is not None), default=None),
        "gpu_utilisation": _fraction(reading.gpu_busy_seconds, reading.gpu_seconds) if has_gpus else None,
        "peak_gpu_memory": reading.peak_gpu_memory if has_gpus else None,
    }


def advance(meter: Meter, reading: Reading, gpu_share: int, started_at: datetime) -> Sample | None:
    """Move the meter on to a reading that was asked for just now. Returns the use since the last, if this is newer."""
    if reading.clock is None or reading.clock == meter.clock:
        return None
    is_first = meter.clock is None
    seconds = reading.clock - meter.clock if meter.clock is not None else (meter.asked_at - started_at).total_seconds()
    sample = Sample(attempt_id=meter.attempt_id, at=meter.asked_at, seconds=seconds, memory=reading.memory)
    # A job has run for a while before a poll sees it start, so its first interval is too short to divide by.
    if reading.cpu_seconds is not None and meter.cpu_seconds is not None and seconds > 0:
        sample.cpus = round(max(reading.cpu_seconds - meter.cpu_seconds, 0) / seconds, 3)
    if gpu_share == WHOLE and (watched := reading.gpu_seconds - meter.gpu_seconds) > 0:
        sample.gpu_utilisation = _fraction(reading.gpu_busy_seconds - meter.gpu_busy_seconds, watched)
        sample.gpu_memory = reading.gpu_memory
    for name, value in totals(reading, gpu_share).items():
        setattr(meter, name, getattr(meter, name) if value is None else value)
    # After an outage, the count may have started again and already be higher.
    if reading.idle_seconds < meter.idle_seconds + max(seconds - _SLACK, 0):
        meter.warned_after = None
    meter.clock, meter.idle_seconds = reading.clock, reading.idle_seconds
    meter.gpu_busy_seconds, meter.gpu_seconds = reading.gpu_busy_seconds, reading.gpu_seconds
    # The mean of the ranks' clocks jumps when one more rank is heard.
    is_plausible = 0 < seconds <= (meter.asked_at - started_at).total_seconds() + _SLACK
    if not (is_first or is_plausible):
        return None
    sample.seconds = max(round(seconds, 2), 0.01)
    meter.sample_count += 1
    return sample


def _fraction(part: float, whole: float) -> float:
    return round(min(max(part / whole, 0), 1), 3)
