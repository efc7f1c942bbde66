"""Turns a job's `python` or `conda` field into a recipe. Pure, but for the files that `Code` reads."""

import hashlib
import json
import posixpath
import re
from collections.abc import Collection, Mapping
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from jcs_common.errors import Invalid, UserError, shown
from jcs_common.formats import documents
from jcs_common.formats.limits import Limits
from jcs_common.formats.names import check_variable_name
from storage.environments import projects
from storage.environments.code import Code
from storage.environments.recipe import Recipe
from storage.environments.requirements import Reader
from storage.environments.spec import PythonSpec

# The job's variables and secrets that a build is given, beside those that its files name. The others would change the
# key in vain.
_FOR_INSTALLERS = re.compile(
    r"(UV|PIP|CONDA|MAMBA|GIT|CMAKE|SETUPTOOLS|FLASH_ATTENTION)_.*|(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)"
    r"|CC|CXX|(C|CXX|CPP|LD)FLAGS|CUDA_HOME|TORCH_CUDA_ARCH_LIST|MAX_JOBS"
)


def from_python(spec: PythonSpec, code: Code) -> Recipe:
    recipe = Recipe(python=spec.version or "")
    if spec.project:
        projects.add_uv_project(recipe, code, spec)
    else:
        projects.add_uv_settings(recipe, code)
        if isinstance(spec.requirements, str):
            _check_is_a_file(spec.requirements, code)
            Reader(recipe, code).add_file(spec.requirements)
        else:
            Reader(recipe, code).add_lines(spec.requirements or [])
    if not re.fullmatch(r"[0-9.]*", recipe.python):
        try:
            SpecifierSet(recipe.python)
        except InvalidSpecifier:
            raise Invalid(f"requires-python is {shown(recipe.python)}, which is no range of versions.") from None
    return recipe


def _check_is_a_file(path: str, code: Code) -> None:
    if not code.has(path) and not re.search(r"/|\.(txt|in|toml|py|cfg|lock|pip)$", path):
        raise Invalid(f"{shown(path)} is no file in the input `code`. Write packages as a list: [{path[:60]}].")
    if path.endswith((".yml", ".yaml")):
        raise Invalid(f"This looks like a conda file. Write `conda: {path}` in place of `python`.")
    if posixpath.basename(path) == "uv.lock":
        raise Invalid(f"For a uv project, write `python: {{project: {posixpath.dirname(path) or '.'}}}`.")


def from_conda(path: str, code: Code, limits: Limits) -> Recipe:
    """conda installs the file's own packages, and uv those of its `pip` section."""
    content = code.content(path)
    try:
        file = documents.load_one(content, limits).data
    except UserError as error:
        raise Invalid(f"{path}: {error}") from None
    if not isinstance(file, dict) or not isinstance(file.get("dependencies"), list):
        raise Invalid(f"{path} is no conda environment file: it has no list named `dependencies`.")
    channels = [each for each in _texts(file.get("channels"), f"{path}: channels") if each != "nodefaults"]
    dependencies: list[Any] = []
    recipe = Recipe(conda={"channels": channels or ["conda-forge"], "dependencies": dependencies})
    folder = posixpath.dirname(code.require(path)) or "."
    for each in filter(None, file["dependencies"]):
        if isinstance(each, dict) and list(each) == ["pip"]:
            Reader(recipe, code, folder).add_lines(_texts(each["pip"], f"{path}: pip"), folder)
        else:
            dependencies.append(each)
    if recipe.requirements and not any(re.match(r"(\S+::)?python\b(?!-)", str(each)) for each in dependencies):
        dependencies.append("python")
    recipe.job_env = _variables(file.get("variables") or {}, path)
    return recipe


def _texts(value: Any, where: str) -> list[str]:
    if not isinstance(value := value or [], list) or not all(isinstance(each, str | None) for each in value):
        raise Invalid(f"{where} must be a list, with one value on each line.")
    return list(filter(None, value))


def _variables(value: Any, path: str) -> dict[str, str]:
    if not isinstance(value, dict) or not all(isinstance(each, str | None) for each in value.values()):
        raise Invalid(f"{path}: variables must be a mapping, such as {{NAME: value}}.")
    try:
        return {check_variable_name(name): each or "" for name, each in value.items()}
    except ValueError as error:
        raise Invalid(f"{path}: {error}") from None


def complete(recipe: Recipe, code: Code, env: Mapping[str, str], secrets: Collection[str], image: str) -> Recipe:
    """Add what the rest of the job contributes."""
    named = recipe.named_variables

    def is_needed(name: str) -> bool:
        return name in named or bool(_FOR_INSTALLERS.fullmatch(name))

    recipe.installer_env |= {name: value for name, value in env.items() if is_needed(name) and "${{" not in value}
    recipe.secrets, recipe.image = sorted(filter(is_needed, secrets)), image
    recipe.files = sorted(set(recipe.files))
    if recipe.files:
        entries = sorted([each.path, each.kind, each.sha256, each.target] for each in code.under(recipe.files))
        recipe.files_digest = hashlib.sha256(json.dumps(entries).encode()).hexdigest()
    return recipe
