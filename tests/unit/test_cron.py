from datetime import UTC, datetime

import pytest

from experiments.schedules.cron import check_cron, check_timezone, next_run


def runs(cron, after, count=3, zone="UTC"):
    """In UTC, in 2027."""
    moment, found = datetime.fromisoformat(f"2027-{after}").replace(tzinfo=UTC), []
    for _ in range(count):
        moment = next_run(check_cron(cron), zone, moment)
        found.append(f"{moment:%m-%d %H:%M}")
    return found


def test_days_are_read_as_cron_reads_them():
    assert runs("0 0 13 * fri", "01-07 00:00") == ["01-08 00:00", "01-13 00:00", "01-15 00:00"]
    assert (
        runs("0 0 * * 7", "01-01 00:00")
        == runs("@Weekly", "01-01 00:00")
        == ["01-03 00:00", "01-10 00:00", "01-17 00:00"]
    )
    assert runs("@daily", "01-01 00:00", 1) == ["01-02 00:00"]
    assert runs(" 0  3\t29 2 * ", "01-01 00:00", 1) == ["02-29 03:00"]
    assert runs("0 3 30 2 mon", "01-01 00:00", 1) == ["02-01 03:00"]


def test_a_time_in_a_skipped_hour_runs_once_as_the_hour_ends():
    assert runs("30 2 * * *", "03-27 00:00", zone="Europe/Berlin") == ["03-27 01:30", "03-28 01:00", "03-29 00:30"]
    assert runs("0,30 2,3 * * *", "03-28 00:00", zone="Europe/Berlin") == ["03-28 01:00", "03-28 01:30", "03-29 00:00"]


def test_a_time_in_a_repeated_hour_runs_once():
    assert runs("30 2 * * *", "10-30 00:00", zone="Europe/Berlin") == ["10-30 00:30", "10-31 00:30", "11-01 01:30"]
    # The run was late, and was made in the hour's second pass.
    assert runs("30 2 * * *", "10-31 01:10", 1, zone="Europe/Berlin") == ["11-01 01:30"]


def test_an_hourly_schedule_keeps_its_pace_when_the_clocks_change():
    for day in ("03-28", "10-31"):
        assert runs("30 * * * *", f"{day} 00:00", zone="Europe/Berlin") == [f"{day} 0{hour}:30" for hour in range(3)]


@pytest.mark.parametrize(
    ("cron", "words"),
    [
        ("0 3 30 2 *", "never comes"),
        ("0 3 31 4,6 *", "never comes"),
        ("0 0 */31 2 1#2", "never comes"),
        ("0 2 * *", "has 4"),
        ("0 0 2 * * *", "has 6"),
        ("", "has 0"),
        ("60 2 * * *", "'60' is no minute. It takes 0 to 59"),
        ("0 22-2 * * *", "'22-2' is no hour"),
        ("0 2 ? * mon", "is no day of the month"),
        ("0 2 * * 8", "is no day of the week"),
        ("*/0 * * * *", "is no minute"),
        ("*/90 * * * *", "at most 60"),
        ("@dayly", "Did you mean '@daily'"),
        ("@reboot", "Unknown shorthand"),
    ],
)
def test_a_bad_cron_is_refused_with_its_cause(cron, words):
    with pytest.raises(ValueError, match=words):
        check_cron(cron)


def test_a_time_zone_is_one_of_the_database():
    assert check_timezone(" europe/berlin") == "Europe/Berlin"
    for name in ("Berlin", "../../etc/passwd", "localtime", "+02:00", "Europe"):
        with pytest.raises(ValueError, match="Unknown time zone"):
            check_timezone(name)
