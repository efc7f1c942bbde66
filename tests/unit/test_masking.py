import json
import re
import shlex
import subprocess
from urllib.parse import quote, urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clusters.drivers.base import LogChunk
from jobs.masking import Mask

SECRET = "s3cr€t-value"
KEY = "-----BEGIN KEY-----\nMIIEvQIBADANBgkq\nhkiG9w0BAQEFAASC\n-----END KEY-----\n"


def read(mask, log, offset=0, limit=1 << 20, has_ended=True):
    return mask.read(lambda at, most: LogChunk(log[at : at + most], len(log)), offset, limit, has_ended).data


def stars(text):
    return b"*" * len(text.encode())


@given(st.lists(st.sampled_from([SECRET, "s3", "s", " ", "value\n"]), max_size=12), st.data())
def test_a_log_that_is_followed_as_it_grows_reads_like_the_whole(parts, data):
    log, mask, seen = "".join(parts).encode(), Mask([SECRET]), b""

    for size in sorted(data.draw(st.lists(st.integers(0, len(log)), max_size=8))):
        seen += read(mask, log[:size], len(seen), data.draw(st.integers(1, 40)), has_ended=False)
    while len(seen) < len(log):
        seen += read(mask, log, len(seen), data.draw(st.integers(1, 40)))

    assert seen == log.replace(SECRET.encode(), stars(SECRET))


def test_no_offset_or_limit_shows_part_of_a_secret():
    log, mask = f"A{SECRET}Z".encode(), Mask([SECRET])

    assert {read(mask, log, offset, 1) for offset in range(1, len(log) - 1)} == {b"*"}


@pytest.mark.parametrize(
    "printed", [lambda v: json.dumps(v)[1:-1], quote, lambda v: v.replace("'", "'\\''"), str.strip]
)
def test_the_usual_ways_of_printing_a_value_are_masked(printed):
    value = 'it\'s a "päss"/word\n'.replace("\n", "")

    assert read(Mask([f"{value}\n"]), f"<{printed(value)}>".encode()) == b"<" + stars(printed(value)) + b">"


@pytest.mark.parametrize("value", ['hunter2 pa/ss+w"rd', "it's$ecret`x`\\!", "#a,b(c)~[d]"])
def test_what_real_programs_make_of_a_value_is_masked(value):
    script = 'printf "%q\\n" "$V"; export -p | grep " V="; set -x; : "$V"'
    shown = subprocess.run(["bash", "-c", script], env={"V": value}, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    log = shown.stdout + f"{urlencode({'V': value})} {shlex.quote(value)}".encode()

    assert re.sub(rb"declare -x|V=|[ \n'\"+:]", b"", read(Mask([value]), log)).strip(b"*") == b""


def test_secrets_that_overlap_are_both_masked():
    assert read(Mask(["abcdefgh1234", "1234wxyzWXYZ"]), b"abcdefgh1234wxyzWXYZ.") == b"*" * 20 + b"."


def test_each_line_of_a_key_is_masked_whatever_comes_between():
    log = "".join(f"[rank 0] {line}\r\n" for line in KEY.splitlines()).encode()

    assert set(read(Mask([KEY]), log).replace(b"[rank 0] ", b"")) == set(b"*\r\n")


def test_one_secret_inside_another_leaves_nothing_of_it_and_a_very_short_one_is_left():
    assert read(Mask(["word", "a password here", "1"]), b"1: a password here") == b"1: " + b"*" * 15
