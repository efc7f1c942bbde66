"""Which script a project most likely runs, and what its source tells."""

import ast
import re
import shlex
import sys
import warnings
from contextlib import suppress
from pathlib import PurePosixPath

from jcs_client.init.project import Project

# The likeliest first.
_STEMS = ("train", "main|__main__", r"(?:.+[_-])?(?:pre)?train(?:ing)?(?:[_-].+)?", r"(?:run|fine_?tune)(?:[_-].+)?")
_NEVER = re.compile(r"(?:setup|install|conftest|noxfile|__init__|test_.*|.*_test)\.\w+")
_SCRIPT = re.compile(r"\w[\w /.+-]*\.(?:py|sh)")
_MOST_READ = 200
_MAIN_GUARD = re.compile(r"""^if __name__ == ["']__main__["']""", re.MULTILINE)
_OUTPUT_FOLDER = re.compile(r"(?:\./)?(out|outputs?|runs|results|checkpoints?|ckpts?|logs|saved_models)(?:/\S*)?")
_OUTPUT_FILE = re.compile(r"(?:\./)?([\w.-]*)(\.(?:pt|pth|ckpt|safetensors|keras|h5|pkl|joblib|npy|npz|csv|png))")
_SAVING = re.compile(r"save.*|dump|to_csv")
_MADE_BY = {"hydra": "outputs", "lightning": "lightning_logs", "pytorch_lightning": "lightning_logs"}


def ranked(project: Project) -> list[str]:
    """The scripts that could be the entry point, the likeliest first."""
    scripts = [path for path in project.paths if _SCRIPT.fullmatch(path) and not _NEVER.fullmatch(_name(path))]
    scripts.sort(key=_order)
    is_only = len(scripts) == 1
    return [
        path
        for path in scripts[:_MOST_READ]
        if is_only or _rank_of_name(path) < len(_STEMS) or _MAIN_GUARD.search(project.text(path))
    ]


def _name(path: str) -> str:
    return PurePosixPath(path).name


def _rank_of_name(path: str) -> int:
    stem = PurePosixPath(path).stem.lower()
    return next((rank for rank, pattern in enumerate(_STEMS) if re.fullmatch(pattern, stem)), len(_STEMS))


def _order(path: str) -> tuple[int, int, bool, str]:
    depth = path.removeprefix("src/").count("/")
    return _rank_of_name(path) + depth, depth, path.endswith(".sh"), path


class Script:
    def __init__(self, project: Project, path: str) -> None:
        self._project, self.path = project, path
        self._folder = path.removesuffix(_name(path))
        self._nodes: list[ast.AST] = []
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of the script's own escapes and the like.
            self._nodes = list(ast.walk(ast.parse(project.text(path)))) if path.endswith(".py") else []
        modules = [alias.name for node in self._nodes if isinstance(node, ast.Import) for alias in node.names]
        froms = [node for node in self._nodes if isinstance(node, ast.ImportFrom)]
        modules += [node.module for node in froms if node.module and not node.level]
        self._has_relative_imports = any(node.level for node in froms)
        self._imports = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names

    def command(self, python: str) -> str:
        """As a module if it imports from the folders above its own, which `python FILE` would not find."""
        if self.path.endswith(".sh"):
            return f"bash {shlex.quote(self.path)}"
        for root in ("src/", "") if self.path.startswith("src/") else ("",):
            parts = self.path.removeprefix(root).removesuffix(".py").removesuffix("/__main__").split("/")
            looks_up = self._has_relative_imports or any(self._project.has_module(e, root) for e in self._imports)
            if looks_up and self._folder != root and all(map(str.isidentifier, parts)) and not self._needs_siblings():
                return f"{'PYTHONPATH=src ' if root else ''}{python} -m {'.'.join(parts)}"
        return f"{python} {shlex.quote(self.path)}"

    def foreign_imports(self) -> list[str]:
        """The top-level modules that are neither Python's nor the project's."""
        folders = ("", "src/", self._folder)
        return sorted(name for name in self._imports if not any(self._project.has_module(name, f) for f in folders))

    def outputs(self) -> list[str]:
        """Folders that it names as results usually are, and files that it saves, unless the project has them."""
        found = [_MADE_BY[name] for name in sorted(self._imports & _MADE_BY.keys())]
        found += [match[1] for match in map(_OUTPUT_FOLDER.fullmatch, _texts(self._nodes)) if match]
        for call in (node for node in self._nodes if isinstance(node, ast.Call)):
            if _saves(call):
                # An f-string's last piece stands for the whole name.
                whole = _texts(call.args)
                ends = _texts(
                    [each.values[-1] for each in call.args if isinstance(each, ast.JoinedStr) and each.values]
                )
                found += [match[1] + match[2] for match in map(_OUTPUT_FILE.fullmatch, whole) if match]
                found += [f"*{match[2]}" for match in map(_OUTPUT_FILE.fullmatch, ends) if match]
        return [each for each in dict.fromkeys(found) if not {each, f"{each}/"} & self._project.paths]

    def _needs_siblings(self) -> bool:
        has = self._project.has_module
        return any(has(name, self._folder) and not has(name) and not has(name, "src/") for name in self._imports)


def _texts(nodes: list[ast.AST] | list[ast.expr]) -> list[str]:
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def _saves(call: ast.Call) -> bool:
    if isinstance(call.func, ast.Name):
        return call.func.id == "open" and any(mode.startswith("w") for mode in _texts(call.args[1:2]))
    return isinstance(call.func, ast.Attribute) and bool(_SAVING.fullmatch(call.func.attr))
