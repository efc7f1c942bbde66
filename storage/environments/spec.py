"""The `python` and `conda` fields of a job."""

import posixpath
import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from jcs_common.errors import shown
from jcs_common.formats.schema import FieldError, Schema, Several

MAX_REQUIREMENTS = 5000


def _no_placeholder(text: str) -> str:
    if "${{" in text:
        raise ValueError("Placeholders are not read here. Write a job for each environment.")
    return text


def _code_path(text: str) -> str:
    path = posixpath.normpath(_no_placeholder(text).strip().replace("\\", "/"))
    if not text.strip() or re.match(r"/|~|[A-Za-z]:/|\.\.(/|$)|\w+:/", path):
        raise ValueError(f"{shown(text)} is not a path inside the input `code`, like requirements.txt.")
    return path


def _version(text: str) -> str:
    if not re.fullmatch(r"3\.([89]|[1-9][0-9])(\.[0-9]{1,3})?", text := text.strip()):
        hint = ' In Python and JSON, quote it: 3.10 is the number 3.1, and "3.10" is the version.' * (text == "3.1")
        raise ValueError(f"{shown(text)} is not a version of Python from 3.8 on, like 3.12.{hint}")
    return text


def _requirements(value: Any) -> Any:
    if isinstance(value, str):
        return _code_path(value)
    if not isinstance(value, list):
        raise ValueError("This is a file, like requirements.txt, or a list, like [numpy, torch==2.5.1].")
    if len(value) > MAX_REQUIREMENTS:
        raise FieldError(f"This list is limited to {MAX_REQUIREMENTS:,} items.", code="limit_exceeded")
    for index, line in enumerate(value):
        if not isinstance(line, str):
            raise FieldError("Each item is one requirement, like numpy or torch==2.5.1.", index)
        # YAML cuts [numpy>=1.26,<2] at its comma.
        if re.match(r"\s*[<>=!~]", _no_placeholder(line)):
            raise FieldError(f"{shown(line)} names no package. Quote a requirement that has a comma.", index)
    return value


def _mapping(value: Any) -> Any:
    if isinstance(value, str | list | float):
        raise ValueError('This is a mapping, like {requirements: requirements.txt}, {project: .} or {version: "3.12"}.')
    return value


CodePath = Annotated[str, Field(max_length=1024), AfterValidator(_code_path)]
Label = Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.-]*$", max_length=100)]


class PythonSpec(Schema):
    requirements: Annotated[str | list[str], BeforeValidator(_requirements)] | None = Field(
        None, description="A file in `code`, or its lines as a list."
    )
    project: CodePath | None = Field(None, description="A folder in `code` with pyproject.toml and uv.lock.")
    extras: Several[Label] = Field([], description="The project's optional dependencies to install too.")
    groups: Several[Label] = Field([], description="The project's dependency groups to install too.")
    version: Annotated[str, AfterValidator(_version)] | None = Field(
        None, description="Like 3.12. Default: the project's, else the cluster's python3."
    )

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.project and self.requirements is not None:
            raise FieldError("Give requirements or project, not both.", "project")
        if not self.project and (self.extras or self.groups):
            raise FieldError("This needs `project`.", "extras" if self.extras else "groups")
        return self


Python = Annotated[PythonSpec, BeforeValidator(_mapping)]
