import pytest

from jcs_client import BadInput
from jcs_client.cli.common import seconds_of


@pytest.mark.parametrize(("given", "seconds"), [(None, None), ("90", 90), ("0.5", 1), ("2h", 7200), ("0:01:00", 60)])
def test_a_timeout_is_seconds_or_a_duration(given, seconds):
    assert seconds_of(given) == seconds


def test_a_bad_timeout_is_refused_by_name():
    with pytest.raises(BadInput, match=r"^--timeout: .*like 90s"):
        seconds_of("soon")
