"""The environments that a project's files describe, as lines of a task file."""

import re
import sys

from jcs_client.init.project import Project

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_CONDA_FILES = ("environment.yml", "environment.yaml")
_VERSION = re.compile(r"^\s*(?:c?python[-@]?)?(3\.[0-9]+)(?:\.[0-9]+)?\s*$", re.MULTILINE)
DESCRIBING_FILES = ("uv.lock", "requirements.txt", *_CONDA_FILES, "pyproject.toml")


def fields(project: Project) -> list[str]:
    """The most exact first."""
    found = []
    if {"pyproject.toml", "uv.lock"} <= project.paths:
        found.append(python_field("project: .", project))
    if "requirements.txt" in project.paths:
        found.append(python_field("requirements: requirements.txt", project))
    found += [f"conda: {name}" for name in _CONDA_FILES if name in project.paths]
    if "pyproject.toml" in project.paths and "uv.lock" not in project.paths and _has_dependencies(project):
        found.append(python_field("requirements: pyproject.toml", project))
    return found


def python_field(source: str, project: Project) -> str:
    # Without the patch release, so that any build of that Python on a cluster will do.
    version = _VERSION.search(project.text(".python-version"))
    return f'python: {{{source}, version: "{version[1]}"}}' if version else f"python: {{{source}}}"


def _has_dependencies(project: Project) -> bool:
    """Many a pyproject.toml only holds the settings of tools."""
    try:
        table = tomllib.loads(project.text("pyproject.toml")).get("project", {})
        return bool(table.get("dependencies")) or "dependencies" in table.get("dynamic", [])
    except (tomllib.TOMLDecodeError, AttributeError, TypeError):
        return False
