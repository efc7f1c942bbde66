"""From a file's bytes to a series' points."""

import base64
import random

import pytest

from clusters.drivers import relayed
from clusters.drivers.tails import Source, Tail
from experiments.metrics import lines, points
from experiments.metrics.lines import Cursor
from experiments.metrics.update import Update
from experiments.models import JobMetrics


def tail_of(file, cursor, limit=1 << 20):
    start = min(max(cursor.wanted_offset, len(file) - limit), len(file))
    return Tail(start, file[start:], len(file))


@pytest.mark.parametrize("piece", [1, 7, 50_000, 1 << 20])
def test_lines_are_the_same_however_the_file_arrives(piece):
    long = b'{"a": 1, "pad": "' + b"x" * 150_000 + b'"}\n' if piece > 7 else b"[1]\n"
    file = b'\xef\xbb\xbf{"a": 1}\r\n\n' + long + b'\x1b[32m{"a": -Infinity}\x1b[0m\rnot json\n\0\0{"a": 3}'
    cursor, found = Cursor(), []
    for end in range(piece, len(file) + piece, piece):
        tail = tail_of(file[:end], cursor)
        assert not cursor.is_outdated_by(tail)
        found += lines.parse_json(cursor.advance(tail, has_ended=end >= len(file))[0])

    assert found == [{"a": 1}, None, {"a": float("-inf")}, None, {"a": 3}]


@pytest.mark.parametrize("line", [b"[" * 50_000, b'{"a": ' + b"9" * 9000 + b"}", b"\xff\xfe", b'{"a": 1'])
def test_a_line_that_breaks_a_parser_is_skipped(line):
    assert lines.parse_json(line) == [None]


@pytest.mark.parametrize(("now", "is_new"), [(b"one\ntwo\n", False), (b"", False), (b"x\n", True), (b"two\n", True)])
def test_a_file_that_was_written_anew_is_noticed(now, is_new):
    (cursor := Cursor()).advance(tail_of(b"one\n", cursor), has_ended=False)

    assert cursor.is_outdated_by(tail_of(now, cursor)) == is_new


def test_a_reader_that_is_far_behind_goes_on_at_a_whole_line():
    cursor = Cursor()

    assert cursor.advance(tail_of(b"one\ntwo\nthree\n", cursor, limit=8), has_ended=False) == (b"three\n", True)


def test_parsing_that_runs_out_of_time_keeps_the_newest_lines(monkeypatch):
    monkeypatch.setattr(lines.time, "thread_time", iter([0, 0, 60]).__next__)

    records, is_cut = lines.newest_records(b"".join(b'{"a": %d}\n' % n for n in range(9000)), lines.parse_json)

    assert is_cut
    assert records == [{"a": n} for n in range(9000 - len(records), 9000)] != []


def thinned(steps, batch):
    kept, width = {}, 0
    for start in range(0, len(steps), batch):
        new = steps[start : start + batch]
        kept, width = points.thin(kept | dict.fromkeys(new, 1.0), width, new[-1])
        assert len(kept) <= points.MOST_POINTS
    return set(kept)


@pytest.mark.parametrize("stride", [1, 7, 0.001, -3])
def test_jobs_with_the_same_steps_keep_the_same_ones_and_their_last(stride):
    steps = [1 + stride * n for n in range(20_000)]
    whole = thinned(steps, 20_000)

    assert thinned(steps, 333) == whole
    assert len(whole) > 450
    assert steps[-1] in whole
    assert len((whole & set(steps[:5000])) - thinned(steps[:5000], 90)) <= 1


def test_a_step_that_is_far_off_costs_the_others_nothing():
    assert len(thinned([1e15, *range(5000)], 100)) > 450


def test_frames_leave_the_log_as_it_was_and_give_the_file():
    def frame(offset, size, data):
        return b"\x1fjcs-metrics %d %d %s\n" % (offset, size, base64.b64encode(data))

    log = b"half a " + frame(0, 3, b"abc") + b"line\n\x1fown\n" + frame(2, 6, b"cdef") + frame(0, 6, b"ab") + b"\x1f"
    cuts = sorted(random.Random(1).sample(range(len(log)), 30))
    pieces = [log[start:end] for start, end in zip([0, *cuts], [*cuts, len(log)], strict=True)]

    assert b"".join(relayed.without_frames(pieces)) == b"half a line\n\x1fown\n\x1f"
    assert relayed.tail_from(pieces) == Tail(0, b"abcdef", 6)
    assert relayed.tail_from([*pieces, frame(90, 92, b"yz")]) == Tail(90, b"yz", 92)


def update_of(patterns):
    return Update(JobMetrics(job_id=1, attempt=1), patterns, str, 200)


def series_in(update):
    return {each.name: points.listed(each.points) for each in update.merge({}, resumes=False)}


@pytest.mark.parametrize("refused", ["", "x" * 201], ids=["empty", "long"])
def test_a_refused_name_on_every_line_does_not_keep_a_later_one_out(refused):
    update = update_of({})

    update.add([*({refused: n} for n in range(1000)), {"accuracy": 0.9}])

    assert series_in(update) == {"accuracy": [(0, 0.9)]}
    assert list(update.warnings) == ["too_many_metrics"]


@pytest.mark.parametrize(
    ("end", "expected"),
    [(b"loss=8\nepoch 9\nloss=9\n", [(1, 1), (9, 9)]), (b"loss=8\n", [(1, 8)])],
    ids=["a step follows", "the last value is kept"],
)
def test_lines_after_a_gap_in_the_log_do_not_take_the_step_from_before_it(end, expected):
    update, log = update_of({"loss": r"loss=(\S+)", "step": r"epoch (\d+)"}), b"epoch 1\nloss=1\n"
    for file in (log, log + b"epoch 8\n" + b"." * 200 + b"\n" + end):
        update.take(Source.LOG, tail_of(file, update.progress.cursors[Source.LOG], limit=100), has_ended=False)

    assert series_in(update) == {"loss": expected}
