import pytest

from jcs_client import BadInput
from jcs_client.columns import columns_of, find_column
from jcs_common.formats.comparing import csv_cell, describe_number, differing, ordered


def test_numbers_sort_as_numbers_and_missing_values_stay_last():
    values = [None, "sgd", "10", "nan", "9", "1e-3", "Adam", -2.5]

    assert ordered(values, lambda each: each) == [-2.5, "1e-3", "9", "10", "Adam", "nan", "sgd", None]
    assert ordered(values, lambda each: each, True) == ["10", "9", "1e-3", -2.5, "sgd", "nan", "Adam", None]


def test_a_param_that_some_lack_differs():
    assert differing([{"a": "1", "b": "1"}, {"a": "1", "b": "2"}, {"a": "1", "b": "2", "c": ""}]) == ["b", "c"]


def test_a_count_keeps_its_digits():
    shown = [describe_number(each) for each in (12345678.0, 0.123456789, -1e-9, 10**300)]

    assert shown == ["12345678", "0.123457", "-1e-09", "1e+300"]


def test_csv_keeps_numbers_whole_and_formulas_as_text():
    cells = [csv_cell(each) for each in (-0.1 - 0.2, "-1e-3", None, "=1+1", "-1+A1", "@x", "\t=x")]

    assert cells == ["-0.30000000000000004", "-1e-3", "", "'=1+1", "'-1+A1", "'@x", "'\t=x"]


def test_columns_that_share_a_name_are_told_apart():
    columns = columns_of([{"params": {"lr": "1", "state": "x"}, "metrics": {"lr": 0.5, "loss": 1}}])

    assert [each.heading for each in columns] == ["params.lr", "params.state", "loss", "metrics.lr", "duration"]
    assert [find_column(name, columns).group for name in ("lr", "params.lr")] == ["metrics", "params"]
    with pytest.raises(BadInput, match="Did you mean 'loss'"):
        find_column("los", columns)
