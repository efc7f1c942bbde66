import time

from jcs_project.celery import app
from jcs_project.schedule import Scheduler, add_missing_entries


def test_beat_sleeps_until_an_entry_is_due():
    add_missing_entries()
    beat, looks = Scheduler(app), 0

    while beat.schedule["Job loop"].model.total_run_count < 3:
        time.sleep(max(beat.tick(), 0))
        looks += 1
    beat.close()

    sent = sum(entry.model.total_run_count for entry in beat.schedule.values())
    assert looks <= 5 * sent
