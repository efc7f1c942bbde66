"""Says whether a backtracking engine could take exponential time over a pattern that RE2 has accepted. Pure.

It could if some text leads from a place in the pattern back to that place by two different ways. The places are the
pattern's single characters and classes, as in Glushkov's automaton.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import re2

_TOKEN = re.compile(
    r"""(?P<flags>\(\?[-a-zA-Z]*\))
    | (?P<open>\((?:\?P?<[^>]*>|\?[-a-zA-Z]*:)?) | (?P<close>\)) | (?P<bar>\|)
    | (?P<repeat>(?:[*+?]|\{[0-9]+(?:,[0-9]*)?\})\??)
    | (?P<anchor>[$^]|\\[AbBz])
    | \[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^]\\])*+\] | \\[pPx]\{[^}]*\} | \\[pP]. | \\x.. | \\[0-7]{1,3} | \\. | .""",
    re.VERBOSE | re.DOTALL,
)
_QUOTED = re.compile(r"\\Q(.*?)(?:\\E|\Z)|\\.", re.DOTALL)
_SAMPLES = "".join(map(chr, range(128))) + "éÉßωЖ中٣\u00a0€😀"
_MOST_COPIES = 10  # A group with a higher count is taken as repeating without end.
_MOST_WORK = 200_000


class TooComplex(Exception):
    pass


@dataclass(frozen=True)
class _Part:
    """The places at which a part of the pattern can begin and end. One that can in two ways is listed twice."""

    first: tuple[int, ...] = ()
    last: tuple[int, ...] = ()
    empty_ways: int = 1


def is_exponential(pattern: str) -> bool:
    if not re.search(r"\)[*+{]", pattern):
        return False
    return _Automaton(pattern).has_two_ways_round()


@lru_cache(maxsize=1024)
def _characters(atom: str, samples: str) -> frozenset[str]:
    """Which of the samples a character or a class matches. RE2 is asked, so that its syntax need not be known."""
    options = re2.Options()
    options.log_errors = False
    try:
        return frozenset(re2.compile(atom, options).findall(samples)) or frozenset([atom])
    except (re2.error, UnicodeError):
        return frozenset(samples)


class _Automaton:
    def __init__(self, pattern: str) -> None:
        pattern = _QUOTED.sub(lambda found: found[0] if found[1] is None else re2.escape(found[1]), pattern)
        self._tokens = [(found.lastgroup, found[0]) for found in _TOKEN.finditer(pattern)]
        self._flags = "(?i)" if re.search(r"\(\?[msU]*i", pattern) else ""
        self._samples = _SAMPLES + "".join(sorted(set(pattern) - set(_SAMPLES)))
        self._matches: list[frozenset[str]] = []  # By place.
        self._next: defaultdict[int, list[int]] = defaultdict(list)
        self._at = self._work = 0
        try:
            self._alternatives()
        except RecursionError:
            raise TooComplex from None

    def has_two_ways_round(self) -> bool:
        reach = [self._reachable(place) for place in range(len(self._matches))]
        # Only the steps that lie on a loop matter. Two ways that part and meet again within one loop can be repeated.
        onward = [[to for to in self._next[place] if place in reach[to]] for place in range(len(reach))]
        if any(len(set(places)) < len(places) for places in onward):
            return True
        pairs = [(place, place) for place in range(len(reach))]
        seen = set(pairs)
        while pairs:
            one, other = pairs.pop()
            self._spend(len(onward[one]) * len(onward[other]))
            for pair in product(onward[one], onward[other]):
                if pair[0] == pair[1] and one != other:
                    return True
                if pair not in seen and not self._matches[pair[0]].isdisjoint(self._matches[pair[1]]):
                    seen.add(pair)
                    pairs.append(pair)
        return False

    def _reachable(self, place: int) -> set[int]:
        found, left = {place}, [place]
        while left:
            self._spend(1)
            new = set(self._next[left.pop()]) - found
            found |= new
            left += new
        return found

    def _alternatives(self) -> _Part:
        parts = [_Part()]
        while self._at < len(self._tokens) and (kind := self._tokens[self._at][0]) != "close":
            if kind == "bar":
                self._at += 1
                parts.append(_Part())
            else:
                parts[-1] = self._joined(parts[-1], self._repeated())
        first, last = (tuple(place for each in parts for place in getattr(each, end)) for end in ("first", "last"))
        return _Part(first, last, min(sum(each.empty_ways for each in parts), 2))

    def _repeated(self) -> _Part:
        start, part = self._at, self._single()
        end = self._at
        if end == len(self._tokens) or self._tokens[end][0] != "repeat":
            return part
        least, most = _counts(self._tokens[end][1])

        def another() -> _Part:
            self._at = start
            return self._single()

        if most is None or most > _MOST_COPIES:
            self._link(part, part)
            whole = _Part(part.first, part.last, part.empty_ways if least else 1)
        else:
            whole = _Part()
            for index in reversed(range(most)):
                whole = self._joined(another() if index else part, whole)
                whole = whole if index < least else _Part(whole.first, whole.last, 1)
        self._at = end + 1
        return whole

    def _single(self) -> _Part:
        kind, text = self._tokens[self._at]
        self._at += 1
        self._spend(1)
        if kind == "open":
            part = self._alternatives()
            self._at += 1
            return part
        if kind:
            return _Part()
        self._matches.append(_characters(self._flags + text, self._samples))
        return _Part((len(self._matches) - 1,), (len(self._matches) - 1,), 0)

    def _joined(self, before: _Part, after: _Part) -> _Part:
        self._link(before, after)
        first, last = before.first + after.first * before.empty_ways, after.last + before.last * after.empty_ways
        self._spend(len(first) + len(last))
        return _Part(first, last, min(before.empty_ways * after.empty_ways, 2))

    def _link(self, before: _Part, after: _Part) -> None:
        self._spend(len(before.last) * len(after.first))
        for place in before.last:
            self._next[place] += after.first

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MOST_WORK:
            raise TooComplex


def _counts(repeat: str) -> tuple[int, int | None]:
    if not repeat.startswith("{"):
        return {"*": (0, None), "+": (1, None), "?": (0, 1)}[repeat[0]]
    least, comma, most = repeat.strip("{}?").partition(",")
    return int(least), int(most) if most else None if comma else int(least)
