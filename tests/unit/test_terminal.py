"""The console shows a log as a terminal does."""

import html
import io
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tqdm import tqdm

from console.terminal import show


def in_pages(*pages):
    settled, redraw = "", ""
    for page in pages:
        shown = show(page, redraw)
        settled, redraw = settled + shown.settled, shown.redraw
    return settled + shown.open


def plain(*pages):
    return html.unescape(re.sub("<[^>]*>", "", in_pages(*pages)))


@pytest.mark.parametrize(
    ("written", "seen"),
    [
        ("10%\r99%\ndone\r\n", "99%\ndone\n"),
        ("a long line\r\x1b[Kshort", "short"),
        ("1/9 loss: 0.93" + "\b" * 14 + "\r9/9 loss: 0.12\n", "9/9 loss: 0.12\n"),  # Keras
        ("\x1b[1mbold\x1b(B\x1b[m plain", "bold plain"),  # tput sgr0
        ("see \x1b]8;;https://example.org\x1b\\the run\x1b]8;;\x1b\\.", "see the run."),
        ("\x1b]0;a title\x07text\x1b]0;no end\nnext", "text\nnext"),
        ("\x1b[?25l⚠️ after an emoji,\tand 中文\x1b[?25h\x00\x07", "⚠️ after an emoji,\tand 中文"),
        ("kept\n\x1b[H\x1b[2J\x1bcafter clear", "kept\nafter clear"),
        ("one\ntwo\n\x1b[2F\x1b[Jnew", "new"),
        ("a\n\x1b[1;2A\x1b[?4m\x1b[38:5:1m\x1b[38;2;999;0mb", "b\n"),
        ("a\x1b[²mb", "a²mb"),
        ("x" * 400 + "\by", "x" * 399 + "y"),
        ("<b>&amp;</b>" + "x" * 500, "<b>&amp;</b>" + "x" * 500),
    ],
)
def test_what_programs_write(written, seen):
    assert plain(written) == seen
    assert plain(*written) == seen


def test_nested_progress_bars_keep_to_their_rows():
    written = io.StringIO()
    style = {"file": written, "mininterval": 0, "bar_format": "{desc} {n}/{total}"}
    for _ in tqdm(range(3), "epoch", **style):
        for _ in tqdm(range(50), "batch", leave=False, **style):
            pass

    assert plain(written.getvalue()).split() == ["epoch", "3/3"]


def test_colours_show_and_go_on_in_the_next_page():
    pages = "\x1b[1;31m" + "\n" * 99, "<red>\x1b[0;38;5;208m 256\x1b[0;7m reversed"

    assert in_pages(*pages).strip() == (
        '<span style="color:#f87171;font-weight:700">&lt;red&gt;</span><span style="color:#ff8700"> 256</span>'
        '<span style="color:#111827;background:#e5e7eb"> reversed</span>'
    )


def test_a_parameter_of_thousands_of_digits_is_shown_as_text():
    assert plain(f"a\x1b[{'1' * 5000}mb") == f"a{'1' * 5000}mb"


def test_a_line_without_end_is_not_sent_back_and_forth_whole():
    shown = show("." * 200_000)

    assert (len(shown.redraw) < 21_000, (shown.settled + shown.open).count(".")) == (True, 200_000)


_PIECES = ["ab", "é", " ", "\n", "\r", "\b", "\x1b[A", "\x1b[B", "\x1b[3C", "\x1b[K", "\x1b[1K", "\x1b[J", "\x1b[m"]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.sampled_from([*_PIECES, "\x1b[92m", "\x1b[7;44m", "\x1b[48;2;1;2;3m"]), max_size=30), st.integers(0, 99)
)
def test_it_does_not_matter_where_a_page_ends(pieces, place):
    text = "".join(pieces)

    def without_trailing_blanks(shown):
        return re.sub(" +$", "", shown, flags=re.MULTILINE)

    assert without_trailing_blanks(in_pages(text[:place], text[place:])) == without_trailing_blanks(in_pages(text))
