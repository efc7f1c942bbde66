"""client/pyproject.toml agrees with the code that it ships, and with the server's pyproject.toml."""

import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
SERVER, CLIENT = (tomllib.loads((ROOT / folder / "pyproject.toml").read_text()) for folder in (".", "client"))
SOURCES = CLIENT["tool"]["hatch"]["build"]["hooks"]["custom"]["sources"]
FILES = [
    file.relative_to(ROOT)
    for source in SOURCES
    for file in ((ROOT / source).rglob("*.py") if (ROOT / source).is_dir() else [ROOT / source])
]


def test_both_distributions_have_one_version_one_command_and_the_same_bounds():
    server, client = SERVER["project"], CLIENT["project"]

    assert (client["version"], client["scripts"]) == (server["version"], server["scripts"])
    assert {each for each in client["dependencies"] if not Requirement(each).marker} <= set(server["dependencies"])


def test_what_is_shipped_imports_only_what_is_shipped_or_depended_on():
    graph = grimp.build_graph("jcs_client", "jcs_common", include_external_packages=True, cache_dir=None)
    shipped = {".".join(file.with_suffix("").parts).removesuffix(".__init__") for file in FILES}
    declared = {canonicalize_name(Requirement(each).name) for each in CLIENT["project"]["dependencies"]}
    installed = packages_distributions()

    imported = {each for module in shipped for each in graph.find_modules_directly_imported_by(module)}
    foreign = imported - shipped - sys.stdlib_module_names - {"urllib3"}  # requests brings urllib3.

    assert {canonicalize_name(installed.get(name, [name])[0]) for name in foreign} <= declared
    assert {module.rpartition(".")[0] for module in shipped} - {""} <= shipped


def test_ruff_holds_what_is_shipped_to_python_3_10():
    older = []
    for pattern in SERVER["tool"]["ruff"]["per-file-target-version"]:
        start, _, rest = pattern.partition("{")
        choices, _, end = rest.partition("}")
        older += [start + choice + end for choice in choices.split(",")]

    assert [source for source in SOURCES if not {source, f"{source}/**"} & set(older)] == []
