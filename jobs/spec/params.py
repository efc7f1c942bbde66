"""Puts params into a command, so that each value arrives as one argument, exactly as written."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum
from functools import lru_cache

from clusters.shells.syntax import Mark, Quoting, Script, edited, is_for_another_interpreter
from jobs.spec.placeholders import EITHER, PARAM, VARIABLE, fill, param_name, params_in

_TAKE_NO_ARGUMENTS = frozenset({"", "fi", "done", "case", "esac", "}", "(", "(("})
_SPELLING = {
    Quoting.CODE: '"${%s}"',
    Quoting.SINGLE_QUOTES: "'\"${%s}\"'",
    Quoting.DOLLAR_QUOTES: "'\"${%s}\"$'",
    Quoting.DOUBLE_QUOTES: "${%s}",
    Quoting.EXPANSION: '"${%s}"',
    Quoting.ARITHMETIC: "${%s}",
    Quoting.DOUBLE_PARENTHESES: '"${%s}"',
}
_LITERAL = (Quoting.SINGLE_QUOTES, Quoting.DOLLAR_QUOTES, Quoting.QUOTED_HEREDOC)
_NEWLINE = "jcs_newline=$(printf '\\n.'); jcs_newline=${jcs_newline%.}; "

# What Hydra's grammar takes without quotes: its lists, mappings, quoted text and plain characters.
_HYDRA_READS = re.compile(r"""\[.*\]|\{.*\}|'.*'|".*"|(?:[\w/:+.%*@?| -]|\$\{[^}]*\}|\$)*+""", re.ASCII)


class ParamStyle(StrEnum):
    EQUALS = "equals"
    FLAGS = "flags"
    HYDRA = "hydra"


def render(
    command: str | Sequence[str], params: Mapping[str, str], style: ParamStyle | None = ParamStyle.EQUALS
) -> str | list[str]:
    """Place the params that the command names, and append the rest unless `style` is None."""
    if not isinstance(command, str):
        placed = {name for word in command for name in params_in(word)}
        return [fill(word, params) for word in command] + _arguments(params, placed, style)
    if is_for_another_interpreter(command):
        if PARAM.search(command):
            raise ValueError("A script with this #! line takes its params as arguments, or from env. Remove ${{ … }}.")
        return command
    # Assignments go after a #! line, which must stay the first.
    start = command.find("\n") + 1 if command.startswith("#!") else 0
    return command[:start] + _render_script(command[start:], params, "jcs_param", style)


def render_setup(setup: str, params: Mapping[str, str]) -> str:
    # The command has variables of its own, and may call a function of the setup.
    return _render_script(setup, params, "jcs_setup_param", None)


def script_arguments(command: str | Sequence[str], params: Mapping[str, str], style: ParamStyle | None) -> list[str]:
    """For a command that is run as a file."""
    return _arguments(params, (), style) if isinstance(command, str) and is_for_another_interpreter(command) else []


def size_with_params(command: str | Sequence[str], params: Mapping[str, str]) -> int:
    """In bytes, found without rendering: an argv holds a value once for each place that names it."""
    sizes = {name: len(value.encode()) for name, value in params.items()}
    words = [command] if isinstance(command, str) else command
    placed = [] if isinstance(command, str) else [name for word in words for name in params_in(word)]
    values = sum(sizes.get(name, 0) for name in [*placed, *(sizes.keys() - placed)])
    return values + sum(len(text.encode()) for text in [*words, *params])


def _arguments(params: Mapping[str, str], placed: Collection[str], style: ParamStyle | None) -> list[str]:
    appended = [(name, value) for name, value in params.items() if name not in placed]
    return [word for name, value in appended for word in _words(name, value, style)] if style else []


def _words(name: str, value: str, style: ParamStyle) -> list[str]:
    if style == ParamStyle.HYDRA:
        return [
            f"{name}={value if _HYDRA_READS.fullmatch(value) and value == value.strip() else _quoted_for_hydra(value)}"
        ]
    # argparse would take a separate -1e-3 for another option.
    if style == ParamStyle.EQUALS or value.startswith("-"):
        return [f"--{name}={value}"]
    return {"true": [f"--{name}"], "false": []}.get(value.lower(), [f"--{name}", value])


def _quoted_for_hydra(value: str) -> str:
    """To Hydra, a backslash is an escape only before a quote."""
    parts = [part + "\\" * (len(part) - len(part.rstrip("\\"))) for part in value.split("'")]
    return "'" + "\\'".join(parts) + "'"


def _render_script(text: str, params: Mapping[str, str], stem: str, style: ParamStyle | None) -> str:
    """Values go into variables, which no shell reads as code, whatever surrounds them. Lines keep their numbers."""
    if not (params and style) and not EITHER.search(text):
        return text
    script, edits = _parsed(text), []
    variables: dict[str, str] = {}
    for mark in filter(_is_param, script.marks):
        variable = variables.setdefault(param_name(mark.match, params), f"{stem}_{len(variables)}")
        # A `$` before the placeholder would join the variable's own.
        spelled = "\\$" * mark.follows_dollar + _SPELLING[mark.quoting] % variable
        edits.append((mark.match.start() - mark.follows_dollar, mark.match.end(), spelled))
    if style and (name := next((each for each in params if each not in variables), None)):
        flags = _arguments(params, variables, style)
        if script.last_command in _TAKE_NO_ARGUMENTS:
            raise ValueError(
                f"Params cannot be appended to the end of this command. Place each with ${{{{ params.{name} }}}},"
                " or set append_params: false."
            )
        edits.append((script.code_ends, script.code_ends, "".join(f" {shlex.quote(flag)}" for flag in flags)))
    assignments = "".join(f"{variable}={shlex.quote(params[name])}; " for name, variable in variables.items())
    if "\n" in assignments:
        assignments = _NEWLINE + assignments.replace("\n", "'\"$jcs_newline\"'")
    return assignments + edited(text, edits)


@lru_cache(maxsize=16)
def _parsed(text: str) -> Script:
    """Each member of a sweep renders the same scripts, and a long one takes a tenth of a second to parse."""
    return Script(text, EITHER)


def _is_param(mark: Mark) -> bool:
    if VARIABLE.match(mark.match[0]):
        if mark.quoting not in _LITERAL:
            name = mark.match["variable"] or "NAME"
            raise ValueError(f"${{{{ env.{name} }}}} is read only in env. In a shell, write ${name}.")
        return False
    if mark.quoting == Quoting.QUOTED_HEREDOC and mark.match["param"] is not None:
        raise ValueError("A param cannot be placed in a quoted here-document. Write <<EOF without quotes, or use env.")
    return mark.quoting != Quoting.QUOTED_HEREDOC
