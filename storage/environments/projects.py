"""Python projects in a job's code.

A project in plain Python is not installed. A stub stands in for it, and imports its modules from the job's own copy, so
that editing them builds nothing. Any other project is built like a dependency, and all its files count for the key.
"""

import io
import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from packaging.version import InvalidVersion, Version

from jcs_common.errors import Invalid, shown
from storage.environments.code import Code, joined
from storage.environments.recipe import OwnProject, Recipe
from storage.environments.spec import PythonSpec

_PLAIN_BACKENDS = ("setuptools", "hatchling", "flit_core", "poetry", "pdm", "uv_build")
# A line of a .pth file that starts with `import` is run when Python starts.
_IMPORT_LINE = "import os, sys; code = os.environ.get('JCS_INPUT_CODE'); code and sys.path.append({path})\n"


class _Metadata(msgspec.Struct, rename="kebab"):
    name: str = ""
    version: str = "0"
    requires_python: str = ""
    dynamic: list[str] = []
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}
    scripts: dict[str, str] = {}
    entry_points: dict[str, dict[str, str]] = {}


class _Pyproject(msgspec.Struct, rename="kebab"):
    project: _Metadata = msgspec.field(default_factory=_Metadata)
    build_system: dict[str, Any] = {}
    tool: dict[str, dict[str, Any]] = {}


class _Index(msgspec.Struct):
    default: bool = False
    explicit: bool = False


class _UvSettings(msgspec.Struct, rename="kebab"):
    index: list[_Index] = []
    index_url: str = ""
    no_index: bool = False
    extra_index_url: list[str] = []
    find_links: list[str] = []
    pip: "_UvSettings | None" = None

    @property
    def indexes(self) -> str:
        tables = [self, self.pip] if self.pip else [self]
        searched = [index for each in tables for index in each.index if index.default or not index.explicit]
        if any(index.default for index in searched) or any(each.index_url or each.no_index for each in tables):
            return "default"
        return "extra" if searched or any(each.extra_index_url or each.find_links for each in tables) else ""


class _UvTool(msgspec.Struct):
    uv: _UvSettings = msgspec.field(default_factory=_UvSettings)


class _UvPyproject(msgspec.Struct):
    tool: _UvTool = msgspec.field(default_factory=_UvTool)


class _Locked(msgspec.Struct):
    source: dict[str, str] = {}


class _Lock(msgspec.Struct):
    package: list[_Locked] = []


def _read(code: Code, path: str, shape: Any) -> Any:
    try:
        return msgspec.convert(code.toml(path), shape)
    except msgspec.ValidationError as error:
        raise Invalid(f"{path}: {error}.") from None


def _pyproject(code: Code, folder: str) -> _Pyproject:
    path = joined(folder, "pyproject.toml")
    return _read(code, path, _Pyproject) if code.has(path) else _Pyproject()


def own_project(code: Code, folder: str, *, is_locked: bool = False) -> OwnProject | None:
    """None if the project has to be built."""
    pyproject = _pyproject(code, folder)
    project, tool = pyproject.project, pyproject.tool
    is_static = re.fullmatch(r"[A-Za-z0-9][\w.-]*", project.name) and set(project.dynamic) <= {"version", "readme"}
    is_plain = str(pyproject.build_system.get("build-backend", "setuptools")).startswith(_PLAIN_BACKENDS)
    compiles = code.has(joined(folder, "setup.py")) or "ext-modules" in tool.get("setuptools", {})
    # Only a lock file or a real build knows where uv's own sources lead.
    if not (is_static and is_plain) or compiles or ("sources" in tool.get("uv", {}) and not is_locked):
        return None
    try:
        version = str(Version(project.version))  # It becomes part of a file's name.
    except InvalidVersion:
        raise Invalid(f"{joined(folder, 'pyproject.toml')}: {shown(project.version)} is no valid version.") from None
    optional = [_for_extra(line, extra) for extra, lines in project.optional_dependencies.items() for line in lines]
    return OwnProject(
        module := re.sub(r"[-_.]+", "_", project.name).lower(),
        version,
        _import_path(code, folder, module),
        [*project.dependencies, *optional],
        list(project.optional_dependencies),
        {"console_scripts": project.scripts, **project.entry_points},
    )


def _for_extra(requirement: str, extra: str) -> str:
    package, _, marker = requirement.partition(";")
    return f'{package} ; {f"({marker}) and " if marker else ""}extra == "{extra}"'


def _import_path(code: Code, folder: str, module: str) -> str:
    source = joined(folder, "src")
    for each in (source, folder, *code.folders_in(folder)):
        if code.has(joined(each, f"{module}/__init__.py")):
            return each
    is_source_layout = code.has(source) and not code.has(joined(source, "__init__.py"))
    return source if is_source_layout else folder


def python_of(code: Code, folder: str) -> str:
    return _pyproject(code, folder).project.requires_python


def add_uv_settings(recipe: Recipe, code: Code) -> None:
    """Those at the top of the code. Without their indexes, a private name would come from the public one."""
    if code.has("uv.toml"):
        recipe.files.append("uv.toml")
        recipe.uv_indexes = _read(code, "uv.toml", _UvSettings).indexes
        return
    with suppress(Invalid):  # The job may have no other use for this file.
        recipe.uv_indexes = _read(code, "pyproject.toml", _UvPyproject).tool.uv.indexes
    if recipe.uv_indexes:
        recipe.files.append("pyproject.toml")


def add_uv_project(recipe: Recipe, code: Code, spec: PythonSpec) -> None:
    recipe.project = folder = code.require(spec.project or ".")
    recipe.files.append(code.require(joined(folder, "pyproject.toml")))
    root = _workspace_root(code, folder)
    recipe.files += [lock := joined(root, "uv.lock"), code.require(joined(root, "pyproject.toml"))]
    recipe.files += filter(code.has, [joined(root, "uv.toml")])
    recipe.project_options += [f"--extra={each}" for each in sorted(spec.extras)]
    recipe.project_options += [f"--group={each}" for each in sorted(spec.groups)]
    for package in _read(code, lock, _Lock).package:
        _add_locked(recipe, code, root, package.source)
    recipe.python = recipe.python or _pinned_python(code, folder) or _pinned_python(code, root)
    recipe.python = recipe.python or python_of(code, folder)


def _workspace_root(code: Code, folder: str) -> str:
    root = folder
    while not code.has(joined(root, "uv.lock")):
        if root == ".":
            detail = (
                f"The input `code` has no {joined(folder, 'uv.lock')}. Run `uv lock`, and see that git does not ignore"
                f" the file. Or write `python: {{requirements: {joined(folder, 'pyproject.toml')}}}`."
            )
            raise Invalid(detail, code="file_missing")
        root = joined(root, "..")
    return root


def _add_locked(recipe: Recipe, code: Code, root: str, source: Mapping[str, str]) -> None:
    for kind in ("virtual", "editable", "directory", "path", "registry"):
        if kind not in source or source[kind].startswith("/") or "://" in source[kind]:
            continue
        path = code.require(joined(root, source[kind]))
        own = own_project(code, path, is_locked=True) if kind == "editable" else None
        recipe.files.append(joined(path, "pyproject.toml") if own or kind == "virtual" else path)
        if own:
            recipe.own_projects.append(own)
            recipe.project_options.append(f"--no-install-package={own.name}")


def _pinned_python(code: Code, folder: str) -> str:
    path = joined(folder, ".python-version")
    found = re.search(r"^(?:cpython[-@]|python)?(3\.\d+(\.\d+)?)", code.text(path), re.M) if code.has(path) else None
    return found[1] if found else ""


def stub_path(project: OwnProject) -> str:
    return f".jcs/own/{project.name}-{project.version}-py3-none-any.whl"


def stub_wheel(project: OwnProject) -> bytes:
    """A wheel with the project's metadata and commands, and none of its modules."""
    info = f"{project.name}-{project.version}.dist-info"
    fields = [("Metadata-Version", "2.1"), ("Name", project.name), ("Version", project.version)]
    fields += [("Requires-Dist", each) for each in project.requires]
    fields += [("Provides-Extra", each) for each in project.extras]
    groups = (
        f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in points.items())
        for group, points in project.entry_points.items()
    )
    path = f"os.path.normpath(os.path.join(code, {project.import_path!a}))"
    files = {
        f"{project.name}.pth": _IMPORT_LINE.format(path=path),
        f"{info}/METADATA": "".join(f"{name}: {value}\n" for name, value in fields),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: jcs\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "".join(groups),
    }
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(content := io.BytesIO(), "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return content.getvalue()
