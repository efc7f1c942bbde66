"""A job's `python` field, from the options of `jcs run`."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from jcs_client.base import Object
from jcs_client.errors import BadInput, local_errors
from jcs_common.errors import UserError, shown
from jcs_common.formats import documents
from jcs_common.formats.limits import Limits

_COMMENT = re.compile(r"(?:^|\s)#.*")
_FILE_OPTION = re.compile(r"(?:-[rcef]|--(?:requirement|constraint|editable|find-links)\b)[\s=]*(.*)")
_REMOTE = re.compile(r"(?!(?:\w+\+)?file:)(?:[\w+]+://|git\+|\$\{)", re.IGNORECASE)
_NAME_AT = re.compile(r"[\w.-]+\s*(?:\[[^\]]*\])?\s*@\s*(.*)")
_LOOKS_LIKE_PATH = re.compile(r"^[.~]|[/\\]|\.(?:whl|zip|tar\.gz|tgz)(?:\[.*\])?$")


def python_field(file: str | None, packages: Sequence[str], version: str | None, code: str | None) -> Object:
    """Empty if no option was given. `code` is the folder that is uploaded with the job."""
    if not all(map(str.strip, packages)):
        raise BadInput("--with needs a package, such as numpy or 'torch==2.5.1'.")
    if code is None:
        _refuse_local(packages, "--with")
    requirements: str | list[str] = list(packages)
    if file is not None and (inside := _path_in_code(_checked(file), code)):
        requirements = [f"-r {shlex.quote(inside)}", *packages] if packages else inside
    elif file is not None and not (requirements := [*_read(file), *packages]):
        raise BadInput(f"--requirements: {file} names no package.")
    field: Object = {"requirements": requirements} if requirements else {}
    return field if version is None else field | {"version": version}


def _checked(file: str) -> Path:
    if not (path := Path(os.path.expanduser(file))).exists() or path.is_dir():
        raise BadInput(f"--requirements: {shown(file, 300)} is not a file.")
    return path


def _path_in_code(file: Path, code: str | None) -> str | None:
    if not code or not (folder := Path(os.path.expanduser(code)).resolve()).is_dir():
        return None
    return file.resolve().relative_to(folder).as_posix() if file.resolve().is_relative_to(folder) else None


def _read(file: str) -> list[str]:
    """The file's logical lines: continued ones joined, and without comments."""
    if file.endswith((".toml", "setup.py", "setup.cfg")):
        raise BadInput(f"--requirements: {file} is read with its project. Use --code to upload the folder that has it.")
    with local_errors(), open(os.path.expanduser(file), "rb") as stream:
        content = stream.read(Limits.document_size + 1)
    try:
        documents.check_size(len(content), Limits())
        physical = documents.decode(content).splitlines()
    except UserError as error:
        raise BadInput(f"--requirements: {file}: {error}") from None
    joined = re.sub(r"\\(?:\n|$)", "", "\n".join(_COMMENT.sub("", line) for line in physical))
    lines = [line.strip() for line in joined.split("\n") if line.strip()]
    _refuse_local(lines, f"--requirements: {file}")
    return lines


def _refuse_local(lines: Sequence[str], origin: str) -> None:
    for line in filter(_names_local_file, lines):
        raise BadInput(
            f"{origin}: {shown(line, 200)} names a file on this machine, which the job would not have."
            " Use --code to upload a folder that holds all of them."
        )


def _names_local_file(line: str) -> bool:
    if source := _FILE_OPTION.match(line) or _NAME_AT.match(line):
        return not _REMOTE.match(source[1].lstrip("\"'"))
    first = re.split(r"[\s;]", line.strip())[0]
    return not (first.startswith("-") or _REMOTE.match(first)) and bool(_LOOKS_LIKE_PATH.search(first))
