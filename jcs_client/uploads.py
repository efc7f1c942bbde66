"""The folders that a task or a service uploads, and what a task records about them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from jcs_client import folders, git, line_endings, private_files
from jcs_client.base import Object
from jcs_client.errors import BadInput
from jcs_client.inputs import PathInput, Selection


class Uploads:
    """Scans each folder once, however many inputs name it."""

    def __init__(self, inputs: Sequence[PathInput], max_files: int) -> None:
        self.inputs = inputs
        self.scanned: dict[Selection, folders.LocalPackage] = {}
        for each in inputs:
            if (chosen := each.selection) not in self.scanned:
                with _blaming(each):
                    self.scanned[chosen] = folders.scan(
                        chosen.path, max_files, by_git=chosen.by_git, follow_links=chosen.follow_links
                    )

    def source(self) -> Object | None:
        """The commit of the git input named `code`, or else of the first git input."""
        by_git = [each for each in self.inputs if each.selection.by_git]
        if not by_git:
            return None
        chosen = next((each for each in by_git if each.name == "code"), by_git[0])
        with _blaming(chosen):
            return git.source(chosen.selection.path)

    def warnings(self) -> list[Object]:
        """Of private files, and of line endings. A warning is attached to a job if only that job names the folder."""
        found: list[Object] = []
        by_selection: dict[Selection, list[PathInput]] = {}
        for each in self.inputs:
            by_selection.setdefault(each.selection, []).append(each)
        for selection, users in by_selection.items():
            is_plain_folder = not selection.by_git and selection.path.is_dir()
            local = self.scanned[selection]
            messages = {
                "private_files": private_files.describe(local, users[0]) if is_plain_folder else None,
                "line_endings": line_endings.describe(local, users[0].name),
            }
            job = users[0].job if len({each.job for each in users}) == 1 else None
            place = {} if job is None else {"job": job}
            found += [{"code": code, "message": message} | place for code, message in messages.items() if message]
        return found


@contextmanager
def _blaming(source: PathInput) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput([replace(problem, attr=source.attr) for problem in error.errors]) from None
