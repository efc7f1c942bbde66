"""Reads YAML and JSON into mappings, lists and text, exactly as typed.

No scalar is interpreted here: `no`, `007` and `1.10` stay text, and the schema decides what they mean.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import yaml

from jcs_common.errors import Invalid, Problem, TooLarge, UserError, shown
from jcs_common.formats.limits import Limits
from jcs_common.formats.quantities import describe_size

# Under these keys even `null`, `~` and nothing at all are the user's text.
VERBATIM_MAPPINGS = frozenset({"env", "params", "sweep", "labels"})
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_PLAIN_TAGS = frozenset({"str", "int", "float", "bool", "map", "seq"})
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_MAX_LOCATED_PATH = 256
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass
class Document:
    data: Any
    lines: dict[str, int] = field(default_factory=dict)

    def line_of(self, attr: str | None) -> int | None:
        """The line of a dotted path, or of the nearest thing that holds it."""
        while attr and attr not in self.lines:
            attr = attr.rpartition(".")[0]
        return self.lines.get(attr or "")

    def items(self) -> list["Document"]:
        """A list's items as documents of their own; anything else is its own only item."""
        if not isinstance(self.data, list):
            return [self]
        items = [Document(item) for item in self.data]
        for path, line in self.lines.items():
            index, _, rest = path.partition(".")
            if index:
                items[int(index)].lines[rest] = line
        return items

    def locate(self, problem: Problem) -> Problem:
        line = self.line_of(problem.attr)
        return replace(problem, detail=f"{problem.detail} (line {line})") if line else problem

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Add line numbers to the refusals raised inside."""
        try:
            yield
        except UserError as refusal:
            refusal.problems = [self.locate(problem) for problem in refusal.problems]
            raise


def load_one(content: bytes, limits: Limits, whole_number: type[str] = str) -> Document:
    """A subclass for `whole_number` tells JSON's 7 from its "7"."""
    documents = load_all(content, limits, whole_number)
    if len(documents) > 1:
        raise Invalid(f"Expected one document, but found {len(documents)} separated by '---'.")
    return documents[0]


def load_all(content: bytes, limits: Limits, whole_number: type[str] = str) -> list[Document]:
    check_size(len(content), limits)
    text = decode(content)
    documents = _load_json(text, limits, whole_number) or _load_yaml(text, limits)
    if not documents:
        raise Invalid("The document is empty.", code="empty")
    return documents


def check_size(size: int, limits: Limits, when: str = "") -> None:
    if size > limits.document_size:
        raise TooLarge(f"The document is larger than the limit of {describe_size(limits.document_size)}{when}.")


def _too_deep(limits: Limits) -> Invalid:
    return Invalid(f"The document is nested deeper than the limit of {limits.document_depth}.", code="limit_exceeded")


def decode(content: bytes) -> str:
    encoding = json.detect_encoding(content)
    try:
        return content.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise Invalid(f"The document is not UTF-8 or UTF-16 text; save it as UTF-8. (line {line})") from None


def _attr(path: tuple[str, ...]) -> str | None:
    return ".".join(path) or None


def _text(value: str, path: tuple[str, ...]) -> str:
    if bad := _UNSTORABLE.search(value):
        place = _UNSTORABLE.sub("?", _attr(path) or "")
        raise Invalid(f"Text cannot contain the character U+{ord(bad[0]):04X}.", attr=place or None)
    return value


def _repeated(key: str, path: tuple[str, ...], where: str = "") -> Invalid:
    return Invalid(f"The key {shown(key)} is repeated.{where}", code="repeated_key", attr=_attr((*path, key)))


class _Pairs(list[tuple[str, Any]]):
    """A JSON object before its keys are checked."""


class _Null(str):
    """A scalar that means nothing, except where text is verbatim."""


def _load_json(text: str, limits: Limits, whole_number: type[str]) -> list[Document]:
    """Nothing, if this is not JSON: YAML's flow style looks alike."""
    if not text.lstrip().startswith(("{", "[")):
        return []
    try:
        raw = json.loads(text, object_pairs_hook=_Pairs, parse_int=whole_number, parse_float=str, parse_constant=str)
    except RecursionError:
        raise _too_deep(limits) from None
    except ValueError:
        return []
    return [Document(_settle_nulls(_from_json(raw, (), limits)))]


def _from_json(value: Any, path: tuple[str, ...], limits: Limits) -> Any:
    if not isinstance(value, list):
        if value is None:
            return _Null("null")
        return _text(value, path) if isinstance(value, str) else json.dumps(value)
    if len(path) >= limits.document_depth:
        raise _too_deep(limits)
    if not isinstance(value, _Pairs):
        return [_from_json(item, (*path, str(index)), limits) for index, item in enumerate(value)]
    mapping: dict[str, Any] = {}
    for key, item in value:
        if _text(key, path) in mapping:
            raise _repeated(key, path)
        mapping[key] = _from_json(item, (*path, key), limits)
    return mapping


def _settle_nulls(value: Any, verbatim: bool = False) -> Any:
    if isinstance(value, dict):
        return {
            key: None if isinstance(item, _Null) and not verbatim else _settle_nulls(item, key in VERBATIM_MAPPINGS)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_settle_nulls(item, verbatim) for item in value]
    return str(value) if isinstance(value, _Null) else value


def _load_yaml(text: str, limits: Limits) -> list[Document]:
    try:
        return list(_YamlReader(text, limits).documents())
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # The scanner reads ahead, and has a limit of its own.
            raise _too_deep(limits) from None
        line = error.problem_mark.line if error.problem_mark else 0
        source = "".join(text.splitlines()[line : line + 1])
        hint = _syntax_hint(source)
        if not hint and ":\xa0" in text:  # The parser stumbles only on a later line.
            line = text.count("\n", 0, text.index(":\xa0"))
            hint = " A no-break space follows ':' here; use a plain one."
        detail = f"Not valid YAML or JSON: {error.problem}.{hint} (line {line + 1})"
        raise Invalid(detail, code="parse_error") from None
    except yaml.YAMLError as error:
        bad = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, bad.start() if bad else 0)
        detail = f"Not valid YAML or JSON: {str(error).splitlines()[0]}. (line {line + 1})"
        raise Invalid(detail, code="parse_error") from None


def _syntax_hint(line: str) -> str:
    indent = line[: len(line) - len(line.lstrip())]
    if "\t" in indent:
        return " Indent with spaces, not tabs."
    if indent.strip(" "):
        return " This line is indented with no-break spaces; use plain ones."
    if re.search(r"[\[{].*\$\{", line):
        return " Between brackets or braces, a value that contains '${' needs quotes."
    if line.startswith("```"):
        return " Leave out the ``` lines of Markdown."
    if start := re.search(r": +(@|\*(?!\w))", line):
        return f" A value that starts with {start[1]!r} needs quotes."
    if line.count(": ") > 1:
        return " A value that contains ': ' needs quotes."
    return ""


@dataclass
class _Node:
    value: Any
    size: int
    depth: int


class _YamlReader:
    """Builds from parser events, so that limits hold before aliases are expanded."""

    def __init__(self, text: str, limits: Limits) -> None:
        self._events: Iterator[Any] = yaml.parse(text, Loader=_Loader)
        self._limits = limits
        self._size = 0
        self._anchors: dict[str, _Node] = {}
        self._lines: dict[str, int] = {}

    def documents(self) -> Iterator[Document]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                root = next(self._events)
                self._lines = {"": root.start_mark.line + 1}
                value = self._node(root, ()).value
                if not isinstance(value, _Null):
                    yield Document(_settle_nulls(value), self._lines)

    def _node(self, event: Any, path: tuple[str, ...]) -> _Node:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, path)
        if event.tag not in (None, "!") and event.tag.rpartition(":")[2] not in _PLAIN_TAGS:
            raise self._invalid(f"The tag {shown(event.tag)} is not supported; quote the value.", event, path)
        before = self._size
        if isinstance(event, yaml.ScalarEvent):
            self._grow(len(event.value.encode(errors="replace")) + 1)
            is_null = event.value in _NULLS and not event.style and event.tag is None
            value: Any = _Null(event.value) if is_null else _text(event.value, path)
            depth = 0
        elif len(path) >= self._limits.document_depth:
            raise _too_deep(self._limits)
        else:
            self._grow(1)
            read = self._mapping if isinstance(event, yaml.MappingStartEvent) else self._sequence
            value, depth = read(path)
        node = _Node(value, self._size - before, depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, event: Any, path: tuple[str, ...]) -> _Node:
        node = self._anchors.get(event.anchor)
        if node is None:
            raise self._invalid(f"The alias *{event.anchor} has no finished anchor before it.", event, path)
        if len(path) + node.depth > self._limits.document_depth:
            raise _too_deep(self._limits)
        self._grow(node.size)
        return node

    def _sequence(self, path: tuple[str, ...]) -> tuple[list[Any], int]:
        items: list[Any] = []
        depth = 0
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            item_path = (*path, str(len(items)))
            self._note_line(item_path, event.start_mark.line + 1)
            node = self._node(event, item_path)
            items.append(node.value)
            depth = max(depth, node.depth)
        return items, depth + 1

    def _mapping(self, path: tuple[str, ...]) -> tuple[dict[str, Any], int]:
        own: dict[str, Any] = {}
        lines: dict[str, int] = {}
        merged: dict[str, Any] = {}
        depth = 0
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._node(event, path).value
            if not isinstance(key, str):
                raise self._invalid("A key must be text. Quote a value that starts with '{' or '['.", event, path)
            key, line = str(key), event.start_mark.line + 1
            if key in own:
                raise _repeated(key, path, f" (lines {lines[key]} and {line})")
            lines[key] = line
            self._note_line((*path, key), line)
            node = self._node(next(self._events), (*path, key))
            if key == "<<" and isinstance(event, yaml.ScalarEvent) and not event.style:
                for source in node.value if isinstance(node.value, list) else [node.value]:
                    if not isinstance(source, dict):
                        raise self._invalid("Only mappings can be merged with '<<'.", event, path)
                    merged |= {name: item for name, item in source.items() if name not in merged}
                depth = max(depth, node.depth - 1)
            else:
                own[key] = node.value
                depth = max(depth, node.depth)
        return merged | own, depth + 1

    def _note_line(self, path: tuple[str, ...], line: int) -> None:
        # A long key would be stored again for each thing under it; those take their holder's line.
        if sum(map(len, path)) <= _MAX_LOCATED_PATH:
            self._lines[".".join(path)] = line

    def _grow(self, size: int) -> None:
        self._size += size
        if self._anchors:
            check_size(self._size, self._limits, " once its aliases are expanded")

    @staticmethod
    def _invalid(detail: str, event: Any, path: tuple[str, ...]) -> Invalid:
        return Invalid(f"{detail} (line {event.start_mark.line + 1})", code="parse_error", attr=_attr(path))
