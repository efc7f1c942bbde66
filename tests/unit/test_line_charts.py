import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from console.charts import Series, line_chart


def drawn(*values, log=False):
    return line_chart([Series("loss", list(enumerate(values)))], log=log)


def labels(ticks):
    return [tick.label for tick in ticks]


def test_a_null_breaks_the_line_and_a_lone_point_is_a_dot():
    (line,) = drawn(0, 1, None, 2, None, 3, 4, None, None).lines

    assert (line.path, line.dots) == ("M0,1000 125,750M625,250 750,0", "M375,500h0")
    assert drawn(None, None) is None


@pytest.mark.parametrize(
    ("values", "log", "expected"),
    [
        ([0.41], False, ["0.41"]),
        ([0, 0], True, ["0"]),
        ([-1, 0.5], False, ["-1", "-0.5", "0", "0.5"]),
        ([1e-12, 3e-12], False, ["1e-12", "1.5e-12", "2e-12", "2.5e-12", "3e-12"]),
        ([-1.7e308, 1.7e308], False, ["-1e308", "0", "1e308"]),
        ([1.0000001, 1.0000005], False, ["1.0000001", "1.0000002", "1.0000003", "1.0000004", "1.0000005"]),
        ([0.001, 2], True, ["0.001", "0.01", "0.1", "1"]),
        ([0.3, 6], True, ["0.5", "1", "2", "5"]),
    ],
)
def test_ticks_are_round_numbers_within_the_values(values, log, expected):
    assert labels(drawn(*values, log=log).values) == expected


def test_whole_steps_get_whole_ticks():
    assert labels(drawn(1, 2, 3).steps) == ["0", "1", "2"]


def test_a_log_scale_leaves_gaps_for_what_it_cannot_show():
    chart = drawn(100, 10, 0, -1, 1, log=True)

    assert (chart.lines[0].path, chart.lines[0].dots, chart.left_out) == ("M0,0 250,500", "M1000,1000h0", 2)


def test_a_long_series_is_drawn_with_few_points_and_keeps_its_spike():
    chart = drawn(*[9 if step == 5003 else step % 2 for step in range(20_001)])

    assert chart.lines[0].path.count(",") < 510
    assert " 250,0 " in chart.lines[0].path
    assert chart.readings[0] == "step 250: 0"


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=4), st.booleans())
def test_any_finite_values_stay_inside_the_chart(values, log):
    chart = drawn(*values, log=log)

    places = re.findall(r"[^Mh, ]+", chart.lines[0].path + chart.lines[0].dots)
    assert places
    assert all(0 <= int(place) <= 1000 for place in places)
    assert 1 <= len(chart.values) <= 7
    assert all(0 <= tick.percent <= 100 for tick in chart.values)
