from experiments.models.metrics import JobMetrics, Series
from experiments.models.notices import Notice, NoticeCursor
from experiments.models.schedules import Overlap, RunOutcome, Schedule, ScheduleStatus

__all__ = ["JobMetrics", "Notice", "NoticeCursor", "Overlap", "RunOutcome", "Schedule", "ScheduleStatus", "Series"]
