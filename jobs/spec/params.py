"""Puts params into a command, so that each value arrives as one argument, exactly as written."""

import re
import shlex
from collections.abc import Mapping, Sequence

from jcs_common.errors import unknown

_PLACEHOLDER = re.compile(r"\$\{\{\s*params\.([^\s}]*)\s*\}\}")
_HEREDOC = re.compile(r"""<<(-?)[ \t]*((?:'[^'\n]*'|"[^"\n]*"|\\.|[^\s;&|<>()'"\\])+)""")
_ANYWHERE = {"$((": "))", "$(": ")", "`": "`"}
_IN_CODE = _ANYWHERE | {"((": "))", "(": ")", "'": "'", '"': '"', "$'": "'"}
# How to spell a variable, by the quote that is open there.
_SPELLING = {"'": "'\"${%s}\"'", "$'": "'\"${%s}\"$'", '"': "${%s}", "$((": "${%s}", "((": "${%s}"}


def render(command: str | Sequence[str], params: Mapping[str, str]) -> str | list[str]:
    """Place the params that the command names, and append the rest as `--name=value`."""
    words = [command] if isinstance(command, str) else command
    placed = list(dict.fromkeys(name for word in words for name in _PLACEHOLDER.findall(word)))
    for name in placed:
        if name not in params:
            raise ValueError(unknown("param", name, params))
    appended = [f"--{name}={value}" for name, value in params.items() if name not in placed]
    if not isinstance(command, str):
        return [_PLACEHOLDER.sub(lambda match: params[match[1]], word) for word in command] + appended
    if not params:
        return command
    # Values go into variables, which no shell reads as code, whatever surrounds them.
    variables = {name: f"jcs_param_{index}" for index, name in enumerate(placed)}
    assignments = "".join(f"{variable}={shlex.quote(params[name])}; " for name, variable in variables.items())
    return assignments + _Script(command, variables).rewritten(shlex.join(appended))


class _Script:
    """Reads just enough shell to know how each place is quoted, and where the last command ends."""

    def __init__(self, text: str, variables: Mapping[str, str]) -> None:
        self._text = text
        self._variables = variables
        self._at = 0
        self._pieces: list[str] = []
        self._code_ends = 0
        self._open: list[str] = []
        self._heredocs: list[re.Match[str]] = []

    def rewritten(self, arguments: str) -> str:
        while self._at < len(self._text):
            self._read()
        if arguments:
            self._pieces.insert(self._code_ends, f" {arguments}")
        return "".join(self._pieces)

    def _read(self) -> None:
        text, at = self._text, self._at
        inside = self._open[-1] if self._open else ""
        in_code = inside not in _SPELLING
        if placeholder := _PLACEHOLDER.match(text, at):
            self._take(len(placeholder[0]), _SPELLING.get(inside, '"${%s}"') % self._variables[placeholder[1]])
        elif inside and text.startswith(_IN_CODE[inside], at):
            self._take(len(_IN_CODE[self._open.pop()]))
        elif text[at] == "\\" and inside != "'":
            self._take(2, is_code=text[at + 1 : at + 2] not in ("\n", ""))
        elif inside in ("'", "$'"):
            self._take(1)
        elif opener := next((o for o in (_ANYWHERE if inside == '"' else _IN_CODE) if text.startswith(o, at)), ""):
            self._open.append(opener)
            self._take(len(opener))
        elif in_code:
            self._read_code()
        else:
            self._take(1)

    def _read_code(self) -> None:
        text, at = self._text, self._at
        if text[at] == "#" and (at == 0 or text[at - 1] in " \t\n;&|("):
            self._take(len(text[at:].partition("\n")[0]), is_code=False)
        elif text.startswith("<<<", at):
            self._take(3)
        elif heredoc := _HEREDOC.match(text, at):
            self._heredocs.append(heredoc)
            self._take(len(heredoc[0]))
        else:
            self._take(1, is_code=text[at] not in " \t\n;&")
            while text[at] == "\n" and self._heredocs:
                self._read_heredoc(self._heredocs.pop(0))

    def _read_heredoc(self, heredoc: re.Match[str]) -> None:
        word = re.sub(r"""['"\\]""", "", heredoc[2])
        indent = r"\t*" if heredoc[1] else ""
        end = re.compile(rf"^{indent}{re.escape(word)}$\n?", re.MULTILINE).search(self._text, self._at)
        body = self._text[self._at : end.end() if end else None]
        if word != heredoc[2] and _PLACEHOLDER.search(body):
            raise ValueError(f"A param cannot be placed in a quoted here-document. Write <<{word}, or use env.")
        self._take(len(body), _PLACEHOLDER.sub(lambda m: f"${{{self._variables[m[1]]}}}", body), is_code=False)

    def _take(self, length: int, replacement: str | None = None, *, is_code: bool = True) -> None:
        self._pieces.append(self._text[self._at : self._at + length] if replacement is None else replacement)
        self._at += length
        if is_code:
            self._code_ends = len(self._pieces)
