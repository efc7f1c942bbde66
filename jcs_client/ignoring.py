"""The ignore file, in the syntax of .gitignore."""

from pathlib import Path

from jcs_client.errors import BadInput
from jcs_common import documents
from jcs_common.errors import Refusal

IGNORE_FILE = ".jcsignore"
DRAFT_PREFIX = ".jcs-pull-"  # What an unfinished pull leaves, for the next to go on with.


class Ignored:
    def __init__(self, root: Path) -> None:
        self._patterns = None
        self._last_parent = "", False
        if (file := root / IGNORE_FILE).is_file():
            from pathspec import GitIgnoreSpec

            try:
                self._patterns = GitIgnoreSpec.from_lines(documents.decode(file.read_bytes()).splitlines())
            except (Refusal, ValueError) as error:
                raise BadInput(f"{file}: {error}") from None

    def covers(self, path: str, is_folder: bool) -> bool:
        """As in git, nothing in an ignored folder can be brought back."""
        if self._patterns is None:
            return False
        if (parent := path.rpartition("/")[0]) != self._last_parent[0]:
            self._last_parent = parent, bool(parent) and self.covers(parent, True)
        return self._last_parent[1] or self._patterns.match_file(f"{path}/" if is_folder else path)
