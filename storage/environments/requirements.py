"""Reads requirements files just far enough to find the local files that they name. The installer judges the rest."""

import posixpath
import re
from collections.abc import Iterable
from urllib.parse import quote, unquote

from jcs_common.errors import Invalid, shown
from storage.environments import projects
from storage.environments.code import Code, joined
from storage.environments.recipe import Recipe
from storage.environments.spec import MAX_REQUIREMENTS

_SHORT = {"r": "requirement", "c": "constraint", "e": "editable", "f": "find-links", "i": "index-url"}
_OPTION = re.compile(r"(?:-(?P<short>[rcefi])\s*|--(?P<long>[a-z-]+)(?:[\s=]+|$))(?P<value>.*)")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_ONLY_OPTIONS = re.compile(r"-(?!e|-editable)")
_NEXT_OPTION = re.compile(r" (?=--[a-z]|-[rcefi]\b)")
_LOCAL = re.compile(
    r"""(?:[\w.-]+\s*(?P<named_extras>\[[^]]*\])?\s*@\s*)?
    (?P<prefix>file:(?://)?/?\$\{PROJECT_ROOT\}/|\$\{PROJECT_ROOT\}/|file:(?!/))?
    (?P<path>[^\[;@:$]+?)(?P<extras>\[[^]]*\])?(?P<rest>\s*;.*|\s+--.*)?""",
    re.VERBOSE,
)
_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_MOST_FILES = 100


def logical_lines(text: str) -> list[str]:
    """One requirement or option each. pip allows several options on a line, and uv does not."""
    uncommented = "\n".join(_COMMENT.sub("", line).rstrip() for line in text.splitlines())
    lines = (" ".join(line.split()) for line in re.sub(r"\\(?:\n|$)", " ", uncommented).split("\n") if line.strip())
    return [each for line in lines for each in (_NEXT_OPTION.split(line) if _ONLY_OPTIONS.match(line) else [line])]


class Reader:
    """Adds requirements to a recipe. As in pip, a package's path is relative to where the installer runs: `base`."""

    def __init__(self, recipe: Recipe, code: Code, base: str = ".") -> None:
        self._recipe, self._code, self._base = recipe, code, base
        self._seen: set[tuple[str, bool]] = set()

    def add_file(self, path: str, *, is_constraint: bool = False) -> None:
        path = self._code.require(path)
        folder, name = posixpath.split(path)
        if name in _PROJECT_FILES:
            self._recipe.python = self._recipe.python or projects.python_of(self._code, folder or ".")
            self._recipe.requirements.append(self._local(folder or ".", is_editable=True))
        elif (path, is_constraint) not in self._seen:
            self._seen.add((path, is_constraint))
            if len(self._seen) > _MOST_FILES:
                raise Invalid(f"Requirements may include up to {_MOST_FILES} files.", code="limit_exceeded")
            self.add_lines([self._code.text(path)], folder, is_constraint=is_constraint)

    def add_lines(self, texts: Iterable[str], folder: str = ".", *, is_constraint: bool = False) -> None:
        """`folder` is where the files that these lines include are looked for."""
        lines = self._recipe.constraints if is_constraint else self._recipe.requirements
        for line in logical_lines("\n".join(texts)):
            option = _OPTION.fullmatch(line)
            name = (option["long"] or _SHORT[option["short"]]) if option else ""
            value = option["value"].strip("\"'") if option else ""
            if name in ("requirement", "constraint") and not _is_elsewhere(value):
                path = joined(folder, value.removeprefix("file:"))
                self.add_file(path, is_constraint=is_constraint or name == "constraint")
            elif kept := self._option(name, value, folder) if option else self._package(line):
                lines.append(kept)
            if len(lines) > MAX_REQUIREMENTS:
                raise Invalid(f"Requirements are limited to {MAX_REQUIREMENTS:,} lines.", code="limit_exceeded")

    def _option(self, name: str, value: str, folder: str) -> str:
        env = self._recipe.installer_env
        if name == "editable":  # Nothing can be edited in a shared environment, and uv refuses -e with a git URL.
            return self._package(value, is_editable=True)
        if name == "find-links" and not _is_elsewhere(value):
            path = beside if self._code.has(beside := joined(folder, value)) else joined(self._base, value)
            self._recipe.files.append(path := self._code.require(path))
            return f"--find-links {_url(path)}"
        # uv takes these two only outside a file.
        if name == "pre":
            if value:
                raise Invalid(f"{shown(value)} follows --pre. Write the option and each package on a line of its own.")
            env["UV_PRERELEASE"] = "allow"
        elif name == "trusted-host":
            env["UV_INSECURE_HOST"] = f"{env.get('UV_INSECURE_HOST', '')} {value}".strip()
        else:
            return f"--{name} {value}".strip()
        return ""

    def _package(self, line: str, *, is_editable: bool = False) -> str:
        if not (found := _LOCAL.fullmatch(line)) or _is_elsewhere(path := found["path"].replace("\\", "/")):
            return line
        if not (found["prefix"] or is_editable or path.startswith(".") or "/" in path or path.endswith(_ARCHIVES)):
            return line
        local = self._local(joined(self._base, unquote(path) if found["prefix"] else path), is_editable=is_editable)
        rest = (found["rest"] or "").strip()
        return f"{local}{found['extras'] or found['named_extras'] or ''} {rest}".strip()

    def _local(self, path: str, *, is_editable: bool) -> str:
        path = self._code.require(path)
        if is_editable and (own := projects.own_project(self._code, path)):
            self._recipe.own_projects.append(own)
            return f"./{projects.stub_path(own)}"
        self._recipe.files.append(path)
        return _url(path)


def _is_elsewhere(location: str) -> bool:
    """Whether it is a URL, or a path on the cluster."""
    return location.startswith(("/", "${")) or "://" in location


def _url(path: str) -> str:
    """A path in the one form that uv reads whatever characters it has."""
    return f"file:///${{PROJECT_ROOT}}/{quote(path)}"
