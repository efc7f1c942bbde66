"""Puts params into a command, so that each value arrives as one argument, exactly as written."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from enum import Enum, auto

from jcs_common.errors import shown, unknown

_PLACEHOLDER = re.compile(r"\$\{\{\s*params\.([^\s}]*)\s*\}\}")
_NEAR_MISS = re.compile(r"\$\{\{\s*param[^\n}]*\}{0,2}", re.IGNORECASE)
_HEREDOC = re.compile(r"""<<(-?)[ \t]*((?:'[^'\n]*'|"[^"\n]*"|\\.|[^\s;&|<>()'"\\])+)""")
_TOKEN = re.compile(r"""[^\s$`'"\\;&|<>()]+|[ \t]+|<<<|[<>]&|&>|>\||\$\$(?!\{\{)|.""", re.DOTALL)
_SEPARATORS = frozenset("\n;&|")
_BEFORE_A_COMMAND = frozenset({"if", "then", "elif", "else", "while", "until", "do", "{", "!"})
_TAKE_NO_ARGUMENTS = frozenset({"fi", "done", "case", "esac", "}", "(", "(("})


class _In(Enum):
    CODE = auto()
    SINGLE_QUOTES = auto()
    DOLLAR_QUOTES = auto()
    DOUBLE_QUOTES = auto()  # A here-document's body is read the same way.
    ARITHMETIC = auto()
    DOUBLE_PARENTHESES = auto()  # Arithmetic to bash, two subshells to sh.


# What opens a context, and what closes it.
_ANYWHERE = {"$((": (_In.ARITHMETIC, "))"), "$(": (_In.CODE, ")"), "`": (_In.CODE, "`")}
_QUOTES = {"'": (_In.SINGLE_QUOTES, "'"), '"': (_In.DOUBLE_QUOTES, '"'), "$'": (_In.DOLLAR_QUOTES, "'")}
_OPENERS: dict[_In, dict[str, tuple[_In, str]]] = {
    _In.CODE: _ANYWHERE | _QUOTES | {"((": (_In.DOUBLE_PARENTHESES, "))"), "(": (_In.CODE, ")")},
    _In.SINGLE_QUOTES: {},
    _In.DOLLAR_QUOTES: {},
    _In.DOUBLE_QUOTES: _ANYWHERE,
    _In.ARITHMETIC: _ANYWHERE | {"(": (_In.ARITHMETIC, ")")},
    _In.DOUBLE_PARENTHESES: _ANYWHERE | _QUOTES | {"(": (_In.DOUBLE_PARENTHESES, ")")},
}
_SPELLING = {
    _In.CODE: '"${%s}"',
    _In.SINGLE_QUOTES: "'\"${%s}\"'",
    _In.DOLLAR_QUOTES: "'\"${%s}\"$'",
    _In.DOUBLE_QUOTES: "${%s}",
    _In.ARITHMETIC: "${%s}",
    _In.DOUBLE_PARENTHESES: '"${%s}"',
}


def render(command: str | Sequence[str], params: Mapping[str, str]) -> str | list[str]:
    """Place the params that the command names, and append the rest as `--name=value`."""
    if not isinstance(command, str):
        placed = {_name(match, params) for word in command for match in _NEAR_MISS.finditer(word)}
        return [_PLACEHOLDER.sub(lambda match: params[match[1]], word) for word in command] + _flags(params, placed)
    if not params and not _NEAR_MISS.search(command):
        return command
    # Values go into variables, which no shell reads as code, whatever surrounds them.
    variables: dict[str, str] = {}
    script = _Script(command, params, variables)
    assignments = "".join(f"{variable}={shlex.quote(params[name])}; " for name, variable in variables.items())
    return assignments + script.with_arguments(_flags(params, variables))


def size_with_params(command: str | Sequence[str], params: Mapping[str, str]) -> int:
    """In bytes, found without rendering: an argv holds a value once for each place that names it."""
    sizes = {name: len(value.encode()) for name, value in params.items()}
    words = [command] if isinstance(command, str) else command
    placed = [] if isinstance(command, str) else [name for word in words for name in _PLACEHOLDER.findall(word)]
    values = sum(sizes.get(name, 0) for name in [*placed, *(sizes.keys() - placed)])
    return values + sum(len(text.encode()) for text in [*words, *params])


def _flags(params: Mapping[str, str], placed: Collection[str]) -> list[str]:
    return [f"--{name}={value}" for name, value in params.items() if name not in placed]


def _name(found: re.Match[str], params: Mapping[str, str]) -> str:
    """The param named where `_NEAR_MISS` matched."""
    placeholder = _PLACEHOLDER.match(found.string, found.start())
    if not placeholder:
        raise ValueError(f"{shown(found[0])} does not name a param. Write it like ${{{{ params.epochs }}}}.")
    if placeholder[1] not in params:
        raise ValueError(unknown("param", placeholder[1], params))
    return placeholder[1]


class _Script:
    """Reads just enough shell to know how each place is quoted, and where the last command ends.

    It adds to `variables` the params that it places. One named in a comment is not placed.
    """

    def __init__(self, text: str, params: Mapping[str, str], variables: dict[str, str], inside: _In = _In.CODE) -> None:
        self._text = text
        self._params = params
        self._variables = variables
        self._at = 0
        self._pieces: list[str] = []
        self._code_ends = 0
        self._open = [(inside, "")]
        self._heredocs: list[re.Match[str]] = []
        self._starts_word = self._starts_command = True
        self._last_command = ""  # Its first word.
        while self._at < len(text):
            self._read()

    def with_arguments(self, arguments: Sequence[str]) -> str:
        if arguments and self._last_command in _TAKE_NO_ARGUMENTS | {""}:
            name = arguments[0].removeprefix("--").partition("=")[0]
            raise ValueError(
                f"Params cannot be appended to the end of this command. Place each with ${{{{ params.{name} }}}}."
            )
        appended = [f" {shlex.quote(argument)}" for argument in arguments]
        return "".join([*self._pieces[: self._code_ends], *appended, *self._pieces[self._code_ends :]])

    def _read(self) -> None:
        text, at = self._text, self._at
        inside, closer = self._open[-1]
        if found := _NEAR_MISS.match(text, at):
            variable = self._variables.setdefault(_name(found, self._params), f"jcs_param_{len(self._variables)}")
            self._take(text.index("}}", at) + 2 - at, _SPELLING[inside] % variable)
        elif closer and closer != "esac" and text.startswith(closer, at):
            self._take(len(closer))
            self._open.pop()
        elif text[at] == "\\" and inside != _In.SINGLE_QUOTES:
            (self._pass if text[at + 1 : at + 2] in ("\n", "") else self._take)(2)
        elif text[at] == "$" and _OPENERS[inside] and _NEAR_MISS.match(text, at + 1):
            self._take(1, "\\$")  # Else it would join the variable's own `$`.
        elif opener := next((each for each in _OPENERS[inside] if text.startswith(each, at)), ""):
            self._take(len(opener))
            self._open.append(_OPENERS[inside][opener])
            self._starts_word = self._starts_command = opener in ("$(", "(", "`")
        elif inside == _In.CODE:
            self._read_code(closer)
        else:
            self._take(len(self._token()))

    def _token(self) -> str:
        token = _TOKEN.match(self._text, self._at)
        return token[0] if token else ""

    def _read_code(self, closer: str) -> None:
        text, at, token = self._text, self._at, self._token()
        if token[0] == "#" and self._starts_word:
            end = re.compile(r"[\n`]" if closer == "`" else r"\n").search(text, at)
            self._pass((end.start() if end else len(text)) - at)
        elif token[0] in " \t" or token in _SEPARATORS:
            self._pass(len(token))
            self._starts_word = True
            self._starts_command |= token in _SEPARATORS
            while token == "\n" and self._heredocs:
                self._read_heredoc(self._heredocs.pop(0))
        elif heredoc := _HEREDOC.match(text, at):
            self._heredocs.append(heredoc)
            self._take(len(heredoc[0]))
        else:
            keyword = token if self._starts_command else ""
            self._take(len(token))
            self._starts_command = keyword in _BEFORE_A_COMMAND or token == ")"
            # The `)` after a pattern closes nothing.
            if keyword == "case":
                self._open.append((_In.CODE, "esac"))
            elif keyword == closer == "esac":
                self._open.pop()

    def _read_heredoc(self, heredoc: re.Match[str]) -> None:
        word = re.sub(r"""['"\\]""", "", heredoc[2])
        indent = r"\t*" if heredoc[1] else ""
        end = re.compile(rf"^{indent}{re.escape(word)}$\n?", re.MULTILINE).search(self._text, self._at)
        body = self._text[self._at : end.end() if end else None]
        if word != heredoc[2] and _PLACEHOLDER.search(body):
            raise ValueError(f"A param cannot be placed in a quoted here-document. Write <<{word}, or use env.")
        if word == heredoc[2]:
            self._pass(len(body), _Script(body, self._params, self._variables, _In.DOUBLE_QUOTES).with_arguments([]))
        else:
            self._pass(len(body))

    def _take(self, length: int, replacement: str | None = None) -> None:
        """Move over part of a command."""
        if self._starts_command and len(self._open) == 1:
            self._last_command = self._text[self._at : self._at + length]
        self._pass(length, replacement)
        self._code_ends = len(self._pieces)
        self._starts_word = self._starts_command = False

    def _pass(self, length: int, replacement: str | None = None) -> None:
        """Move over what lies between words or commands."""
        self._pieces.append(self._text[self._at : self._at + length] if replacement is None else replacement)
        self._at += length
