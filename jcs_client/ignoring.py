"""The ignore file, in the syntax of .gitignore."""

import fnmatch
import re
from pathlib import Path

from jcs_client.errors import BadInput
from jcs_common.errors import UserError
from jcs_common.formats import documents

IGNORE_FILE = ".jcsignore"
DRAFT_PREFIX = ".jcs-pull-"  # What an unfinished pull leaves, for the next to go on with.

_TOKEN = re.compile(r"\\.|(?<![^/])\*\*+(?:/|$)|\*|\[(?:[!^].|[^!^])[^\]]*\]|.")
_TRAILING_SPACES = re.compile(r"(\\.)| +$")


class Ignored:
    """The rules of one ignore file.

    pathspec is not used, because it differs from git for patterns as plain as `data/**` with `!data/keep`.
    """

    def __init__(self, root: Path, name: str = IGNORE_FILE) -> None:
        self._rules: list[_Rule] = []
        self._last_parent = "", False
        if (file := root / name).is_file():
            try:
                lines = re.split("[\r\n]+", documents.decode(file.read_bytes()))
            except UserError as error:
                raise BadInput(f"{file}: {error}") from None
            self._rules = [_Rule(line) for line in reversed(lines) if line and not line.startswith("#")]

    def covers(self, path: str, is_folder: bool) -> bool:
        """As in git, the last line that matches decides, and nothing in an ignored folder can be brought back."""
        if not self._rules:
            return False
        if (parent := path.rpartition("/")[0]) != self._last_parent[0]:
            self._last_parent = parent, bool(parent) and self.covers(parent, True)
        return self._last_parent[1] or bool(self.verdict(path, is_folder))

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        """Whether the last line that matches the path itself ignores it. None if no line matches."""
        name = path.rpartition("/")[2]
        for rule in self._rules:
            if (is_folder or not rule.only_folders) and rule.matches(path if rule.is_anchored else name):
                return rule.ignores
        return None


class _Rule:
    def __init__(self, line: str) -> None:
        line = _TRAILING_SPACES.sub(r"\1", line)
        glob = line.removeprefix("!").removesuffix("/")
        self.ignores, self.only_folders, self.is_anchored = not line.startswith("!"), line.endswith("/"), "/" in glob
        tokens = _TOKEN.findall(glob.removeprefix("/"))
        self.matches = re.compile("".join(map(_regex_of, tokens)), re.DOTALL).fullmatch


def _regex_of(token: str) -> str:
    if token.startswith("*"):
        return "(?:.+/)?" if token.endswith("/") else "[^/]*" if token == "*" else ".*"
    if token == "?" or (token.startswith("[") and token[1:]):
        return "(?!/)" + fnmatch.translate(re.sub(r"^\[\^", "[!", token))[: -len(r"\Z")]
    return re.escape(token[-1])
