"""Shows a log as a terminal would. pyte parses it, and this is a screen that scrolls without end.

A log is shown page by page, and the server keeps nothing in between. So each page gives `redraw`, which is text that
draws its last rows again, and is put in front of the next page.
"""

import itertools
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyte
from django.utils.html import escape
from django.utils.safestring import SafeString
from pyte import graphics
from pyte.screens import Char

_OPEN_ROWS, _OPEN_CELLS = 40, 20_000  # How much of one page the next can still overwrite.
_COLUMNS = 300  # How far a cursor can be moved. Text goes on beyond it.
_LONGEST_ROW = 10_000
_COLOURS = ["6b7280", "f87171", "4ade80", "facc15", "60a5fa", "e879f9", "22d3ee", "e5e7eb"]  # For a dark ground.
_FOREGROUNDS, _BACKGROUNDS = graphics.FG_ANSI | graphics.FG_AIXTERM, graphics.BG_ANSI | graphics.BG_AIXTERM
_NAMED = {name: _COLOURS[code % 10] for code, name in (_FOREGROUNDS | _BACKGROUNDS).items() if name != "default"}
_EFFECTS = {"bold": (1, "font-weight:700"), "italics": (3, "font-style:italic")}
_EFFECTS |= {"underscore": (4, "text-decoration:underline"), "strikethrough": (9, "text-decoration:line-through")}
_UNFINISHED = re.compile(r"\x1b(\[[0-9;:?]*|\][^\x07\x1b\n]*\x1b?|[()])?\Z")
# pyte would take all that follows a link or a title without an end, would show a colour with colons as text,
# and fails on some malformed sequences.
_UNSUPPORTED = re.compile(
    r"\x1b\][^\x07\x1b\n]*(\x07|\x1b\\)?|\x1b\[[0-9;]*:[0-9;:]*m|\x1b\[(?![0-9;?> ]{0,60}[@-~])"
    r"|[\x00-\x06\x10-\x1a\x1c-\x1f\x80-\x9f]"
)


@dataclass(frozen=True)
class Shown:
    settled: SafeString  # Rows that will not change any more.
    open: SafeString  # The rows after them, which the next page replaces.
    redraw: str


class _Run(NamedTuple):
    text: str
    look: Char


def _with_count(move: Callable[[Any, int], None]) -> Callable[..., None]:
    """pyte fails on a sequence that has more parameters than it expects."""
    return lambda screen, count=0, *_, **__: move(screen, count)


class _Stream(pyte.Stream):
    """Ignores what addresses a whole screen, so that `clear` loses nothing of a log."""

    escape = sharp = {}
    csi = {code: pyte.Stream.csi[code] for code in "ABCDEFGJKm"}


class _Screen(pyte.Screen):
    cursor_up = _with_count(pyte.Screen.cursor_up)
    cursor_up1 = _with_count(pyte.Screen.cursor_up1)
    cursor_down = _with_count(pyte.Screen.cursor_down)
    cursor_down1 = _with_count(pyte.Screen.cursor_down1)
    cursor_forward = _with_count(pyte.Screen.cursor_forward)
    cursor_to_column = _with_count(pyte.Screen.cursor_to_column)

    def draw(self, data: str) -> None:
        """pyte's own is slow, and drops the text after a character without width, as in many emoji."""
        cells = {each: Char(each, *self.cursor.attrs[1:]) for each in set(data)}
        for start in range(0, len(data), _LONGEST_ROW):
            if self.cursor.x >= _LONGEST_ROW:
                self.linefeed()
            part = data[start : start + _LONGEST_ROW]
            self.buffer[self.cursor.y].update(enumerate(map(cells.__getitem__, part), self.cursor.x))
            self.cursor.x += len(part)

    def cursor_back(self, count: int | None = None, *_: Any, **__: Any) -> None:
        self.cursor.x = max(self.cursor.x - (count or 1), 0)

    def tab(self) -> None:
        self.draw("\t")

    def linefeed(self) -> None:
        self.cursor.x, self.cursor.y = 0, self.cursor.y + 1
        self.lines = max(self.lines, self.cursor.y + 1)

    def erase_in_line(self, how: int = 0, *_: Any, **__: Any) -> None:
        row = self.buffer[self.cursor.y]
        for x in [x for x in row if how == 2 or (x <= self.cursor.x if how else x >= self.cursor.x)]:
            del row[x]

    def erase_in_display(self, how: int = 0, *_: Any, **__: Any) -> None:
        if how == 0:
            self.erase_in_line()
            for y in range(self.cursor.y + 1, self.lines):
                self.buffer.pop(y, None)
            self.lines = self.cursor.y + 1

    def select_graphic_rendition(self, *attrs: int, private: bool = False) -> None:
        if not private:
            super().select_graphic_rendition(*attrs)

    def runs(self, y: int) -> Iterator[_Run]:
        row = self.buffer.get(y) or self.buffer[-1]  # Looking up an empty row would store it.
        cells = map(row.__getitem__, range(max(row, default=-1) + 1))
        for look, alike in itertools.groupby(cells, operator.itemgetter(slice(1, None))):
            yield _Run("".join(map(operator.itemgetter(0), alike)), Char(" ", *look))


def show(text: str, redraw: str = "") -> Shown:
    text = redraw + text
    unfinished = found[0] if (found := _UNFINISHED.search(text[-2000:])) else ""
    screen = _Screen(_COLUMNS, 1)
    # A bell shows nothing, and keeps the text on its two sides from forming a new sequence.
    _Stream(screen).feed(_UNSUPPORTED.sub("\a", text.removesuffix(unfinished)))
    rows, cursor = [list(screen.runs(y)) for y in range(screen.lines)], screen.cursor
    sizes = itertools.accumulate(len(screen.buffer[y]) for y in reversed(range(screen.lines)[-_OPEN_ROWS:]))
    first = screen.lines - max(sum(size <= _OPEN_CELLS for size in sizes), 1)
    # A cursor that is above the open rows stays in the first of them.
    up, back = screen.lines - 1 - max(cursor.y, first), sum(len(run.text) for run in rows[-1]) - cursor.x
    moves = "".join(f"\x1b[{count}{code}" for count, code in ((up, "A"), (back, "D"), (-back, "C")) if count > 0)
    drawn = "\n".join("".join(_codes(run.look) + run.text for run in row) for row in rows[first:])
    return Shown(
        SafeString("".join(f"{_html(row)}\n" for row in rows[:first])),
        SafeString("\n".join(map(_html, rows[first:]))),
        drawn + moves + _codes(cursor.attrs) + unfinished,
    )


def _colours(look: Char) -> tuple[str, str]:
    """Foreground and background in hexadecimal, each empty for the default."""
    text, ground = ("" if each == "default" else _NAMED.get(each, each)[:6] for each in (look.fg, look.bg))
    # The palette is light, so that text on one of its grounds has to be dark.
    if look.reverse or look.bg in _NAMED:
        return "111827", (text or _COLOURS[7]) if look.reverse else ground
    return text, ground


def _codes(look: Char) -> str:
    codes = [0, *(code for name, (code, _) in _EFFECTS.items() if getattr(look, name)), *([7] if look.reverse else [])]
    for name, in_rgb, table in ((look.fg, 38, _FOREGROUNDS), (look.bg, 48, _BACKGROUNDS)):
        codes += [code for code, each in table.items() if each == name] or [in_rgb, 2, *bytes.fromhex(name[:6])]
    return f"\x1b[{';'.join(map(str, codes))}m"


def _html(row: Sequence[_Run]) -> str:
    return "".join(
        f'<span style="{style}">{escape(run.text)}</span>' if (style := _style(run.look)) else escape(run.text)
        for run in row
    )


def _style(look: Char) -> str:
    colours = [f"{name}:#{each}" for name, each in zip(("color", "background"), _colours(look), strict=True) if each]
    return ";".join([*colours, *(style for name, (_, style) in _EFFECTS.items() if getattr(look, name))])
