"""What a build starts from: its script, the files that JCS writes for it, and those of the job's code."""

import json
import posixpath
import re
from collections.abc import Iterator
from importlib.resources import files

from packaging.specifiers import SpecifierSet

from clusters.drivers.job_script import exports
from clusters.models import Cluster
from clusters.shells.quoting import quote
from jcs_common.formats import archives
from jcs_common.formats.entries import Entry, Kind
from storage.environments import programs, projects
from storage.environments.code import Code
from storage.environments.recipe import Recipe
from storage.models import Build, Tree
from storage.sources import layout_of, source_of

SCRIPT = "source/.jcs/build.sh"
PLATFORM_FUNCTION = 'describe_platform() { echo "$(uname -m) $(getconf GNU_LIBC_VERSION 2>/dev/null)"; }\n'
_ANY_PYTHON = ">=3.9"
# Where a range leaves the choice: the versions that most packages have wheels for come first.
_PREFERRED_PYTHONS = ("3.12", "3.13", "3.11", "3.14", "3.10", "3.9")
_CUDA_VERSION = "12.9"


def code_in(tree: Tree) -> Code:
    with layout_of(tree) as layout:
        located = {entry.path: (entry, pieces) for entry, pieces in layout}
    source = source_of(tree)

    def read(path: str) -> bytes:
        return b"".join(chunk for _, chunks in source.files([located[path]]) for chunk in chunks)

    return Code({path: entry for path, (entry, _) in located.items()}, read)


def archive(build: Build, cluster: Cluster, code: Tree | None) -> Iterator[bytes]:
    """A tar archive of the build's `source` folder. `code` is that of any job that waits for the build."""
    recipe = build.environment.get_recipe()
    if recipe.files:
        assert code
        wanted = {entry.path for entry in code_in(code).under(recipe.files)}
        with layout_of(code) as layout:
            for entry, chunks in source_of(code).files(row for row in layout if row[0].path in wanted):
                yield from archives.member(entry, chunks, "source/")
    for path, content in _written(build, recipe, cluster).items():
        yield from archives.member(Entry(path, Kind.FILE, len(content)), [content], "source/")
    yield archives.END


def _written(build: Build, recipe: Recipe, cluster: Cluster) -> dict[str, bytes]:
    prefix = f"{cluster.workdir}/{build.folder}/data/env"
    texts = {
        ".jcs/build.sh": _variables(build, recipe, cluster) + PLATFORM_FUNCTION + _script("build"),
        ".jcs/activate": f"jcs_prefix={quote(prefix)}\n{exports(recipe.job_env)}{_script('activate')}",
        ".jcs/pip": _script("pip"),
        ".jcs/requirements.txt": "".join(f"{line}\n" for line in recipe.requirements),
        ".jcs/constraints.txt": "".join(f"{line}\n" for line in recipe.constraints),
        ".jcs/environment.yml": json.dumps(_conda_file(recipe, cluster)),
    }
    if not (recipe.project or recipe.uv_indexes or {".", "uv.toml"}.intersection(recipe.files)):
        texts["uv.toml"] = ""  # Or uv would take the settings of a project that the workdir happens to lie in.
    stubs = {projects.stub_path(each): projects.stub_wheel(each) for each in recipe.own_projects}
    return {path: text.encode() for path, text in texts.items()} | stubs


def _variables(build: Build, recipe: Recipe, cluster: Cluster) -> str:
    lock = next((path for path in recipe.files if posixpath.basename(path) == "uv.lock"), "")
    names_index = any(line.startswith(("--index-url", "--no-index")) for line in recipe.requirements)
    values = {
        "folder": f"{cluster.workdir}/{build.folder}",
        "tools": f"{cluster.workdir}/{build.project_folder}/tools",
        "cache": f"{cluster.workdir}/{build.folder if recipe.has_secret_urls else build.project_folder}/cache",
        "has_secret_urls": "yes" * recipe.has_secret_urls,
        "uv_version": programs.UV_VERSION,
        "cuda_version": _CUDA_VERSION,
        "python_request": recipe.python or _ANY_PYTHON,
        "project": recipe.project,
        "project_root": posixpath.dirname(lock) or ".",
        "project_options": " ".join(recipe.project_options),
        "index": cluster.index_url,
        "names_index": "yes" * (names_index or recipe.uv_indexes == "default"),
        "uv_indexes": recipe.uv_indexes,
        "named_variables": " ".join(sorted(recipe.named_variables)),
        "is_conda": "yes" * bool(recipe.conda),
        "in_image": "yes" * bool(build.image),
    }
    # A name that was inherited from a profile would reach the installer with our value.
    return f"unset {' '.join(values)}\n" + "".join(f"{name}={quote(value)}\n" for name, value in values.items())


def _conda_file(recipe: Recipe, cluster: Cluster) -> dict[str, object]:
    """Without a conda file of the job's own, one for the Python that the cluster may lack."""
    file = recipe.conda or {"channels": ["conda-forge"], "dependencies": [f"python={_python_version(recipe)}"]}
    mirror = cluster.conda_channel or "conda-forge"
    return {
        "channels": [mirror if each == "conda-forge" else each for each in file["channels"]],
        "dependencies": [
            each.replace("conda-forge::", f"{mirror}::") if isinstance(each, str) else each
            for each in file["dependencies"]
        ],
    }


def _python_version(recipe: Recipe) -> str:
    if re.fullmatch(r"[0-9.]+", recipe.python):
        return recipe.python
    allowed = SpecifierSet(recipe.python)
    named = [each.version.removesuffix(".*") for each in allowed]
    newest_of_series = (each for each in _PREFERRED_PYTHONS if f"{each}.99" in allowed)
    return next(newest_of_series, None) or next(allowed.filter(named), _PREFERRED_PYTHONS[0])


def _script(name: str) -> str:
    return (files("storage.environments") / "scripts" / f"{name}.sh").read_text()
