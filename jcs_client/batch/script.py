"""Tells a batch script from a task file, and builds its task."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from jcs_client.base import Object
from jcs_client.batch import candidates, directives, support, values, variables
from jcs_client.batch.allocation import (
    CPU_DIRECTIVES,
    GPU_DIRECTIVES,
    MEMORY_DIRECTIVES,
    TASK_DIRECTIVES,
    allocation_of,
)
from jcs_client.batch.candidates import SITE_DIRECTIVES, Call
from jcs_client.batch.directives import MARK, Directives
from jcs_client.errors import BadInput
from jcs_common.errors import Problem
from jcs_common.formats.documents import Document
from jcs_common.formats.limits import Limits
from jcs_common.formats.names import as_name
from jcs_common.formats.quantities import format_duration

# Matches the start of a task file. Parsing as YAML would not tell: `echo "loss: 1"` is a valid mapping, and a task file
# with a typo is not. Python's `try:` and `lr: float = 0.1` look like keys, so they are excluded.
_START_OF_TASK = re.compile(
    r"""\s*(?:---|%YAML|(?:\{\s*)?["']?(?!try:|\w+: [\w.]+(?:\[.*\])? = )[\w-]+["']?:(?:\s|$)|\{\s*"\w+"\s*:)"""
)
_OTHER_SCHEDULER = re.compile(r"#(?:PBS|BSUB|\$) +-")
# The directives behind each field, for rewording the server's errors. The first pattern that matches the field decides.
_ORIGINS = {
    "name": ("job-name",),
    "description": ("comment",),
    "nodes": ("nodes", "ntasks"),
    "tasks_per_node": TASK_DIRECTIVES,
    r"resources\.cpu": (*TASK_DIRECTIVES, *CPU_DIRECTIVES),
    r"resources\.memory": MEMORY_DIRECTIVES,
    r"resources\..*": GPU_DIRECTIVES,
    "resources": (*TASK_DIRECTIVES, *CPU_DIRECTIVES, *MEMORY_DIRECTIVES, *GPU_DIRECTIVES),
    "time_limit": ("time",),
    "stop_signal|grace": ("signal",),
    "sweep.*": ("array",),
    "setup": ("chdir",),
    r"env\.SLURM_JOB_NAME": ("job-name",),
    "env.*": ("export",),
    **{rf"per_cluster\..*\.options\.{name}": (name,) for name in SITE_DIRECTIVES},
    r"per_cluster\..*\.options": ("partition",),
    "clusters.*": SITE_DIRECTIVES,
}


@dataclass
class Script(Document):
    given: Directives = field(default_factory=dict)

    def locate(self, problem: Problem) -> Problem:
        """Reword an error to name the directives instead of the field, which the user never wrote."""
        names = next((names for place, names in _ORIGINS.items() if re.fullmatch(place, problem.attr or "")), ())
        if not (found := [each for name, each in self.given.items() if name in names]):
            return problem
        lines = ", ".join(f"line {line}" for line in sorted({each.line for each in found}))
        return replace(problem, detail=f"{problem.detail} ({lines})", attr=", ".join(f"--{e.name}" for e in found))


def is_script(text: str) -> bool:
    """Whether the text is a batch script.

    A task file may start with `#!` too. A script that has #SBATCH lines but no `#!` line is refused.
    """
    if not text.startswith("#!") and MARK not in text:
        return False
    lines = _lines(text)
    length = directives.header_length(lines)
    if _START_OF_TASK.match("\n".join(lines[length:])):
        return False
    if not text.startswith("#!") and any(line.startswith(MARK) for line in lines[:length]):
        raise BadInput("A batch script must start with a line like #!/bin/bash. (line 1)")
    return text.startswith("#!")


def translate(text: str, file: Path | None, clusters: Sequence[Object], limits: Limits, *, has_code: bool) -> Script:
    lines = _lines(text)
    length = directives.header_length(lines)
    header, body = lines[:length], lines[length:]
    given = directives.read(header)
    support.check(given)
    if not body:
        raise BadInput("The script has no command, only comments.")
    allocation, calls = allocation_of(given), candidates.slurm_calls(lines)
    job_name = _value(given, "job-name")
    task: Object = {
        "name": as_name(job_name or (file.stem if file else ""), "script", limits.name_length),
        "description": _value(given, "comment"),
        "hold": "hold" in given,
        # Comment out #SBATCH lines, or the server would warn of them. They stay in place, to keep line numbers.
        "command": "\n".join([*(f"#{line}" if line.startswith(MARK) else line for line in header), *body]),
        "setup": _change_folder(given, has_code),
        "launch": "once",
        "nodes": allocation.nodes,
        "tasks_per_node": allocation.tasks,
        "resources": allocation.resources(),
        "env": variables.on_every_cluster(given, job_name or (file.name if file else "sbatch")),
        "warnings": list(_warnings(given, header, body, calls, has_code)),
        **_time_fields(given),
    }
    if "array" in given:
        indexes = values.array_indexes(given["array"], limits.jobs_per_task)
        task |= {"sweep": {variables.ARRAY_PARAM: indexes}, "append_params": False}
        task["env"] |= variables.of_array(indexes)
        if at_once := values.array_limit(given["array"]):
            task["max_running"] = at_once
    if "export" in given:
        task["env"] |= values.exported(given["export"])
    site = [each for name, each in given.items() if name in SITE_DIRECTIVES and each.value]
    if site or calls:
        options = candidates.slurm_clusters(clusters, site, calls)
        task["clusters"] = list(options)
        task["per_cluster"] = {name: {"options": each} for name, each in options.items() if each}
    else:
        stand_ins = variables.without_slurm(given, allocation, text)
        task["per_cluster"] = {each["name"]: {"env": stand_ins} for each in clusters if not candidates.is_slurm(each)}
    return Script({key: value for key, value in task.items() if value or key == "append_params"}, given=given)


def _lines(text: str) -> list[str]:
    # Not splitlines(), which also cuts at form feeds and the like. A lone CR ends a line only if nothing else does.
    return re.split("\r*\n" if "\n" in text else "\r", text)


def _value(given: Directives, name: str) -> str:
    return given[name].value if name in given else ""


def _time_fields(given: Directives) -> Object:
    fields = {}
    if "time" in given and (minutes := values.minutes(given["time"])):
        fields["time_limit"] = format_duration(60 * minutes)
    if "signal" in given:
        name, seconds = values.signal(given["signal"])
        fields |= {"stop_signal": name, "grace": format_duration(seconds)}
    return fields


def _change_folder(given: Directives, has_code: bool) -> str:
    folder = PurePosixPath(_value(given, "chdir"))
    if not folder.parts:
        return ""
    if not folder.is_absolute() and not has_code:
        raise given["chdir"].refusal("The job starts in an empty folder, where this is not. Pass --code to upload one.")
    return f"cd -- {shlex.quote(str(folder))}"


def _warnings(
    given: Directives, header: Sequence[str], body: Sequence[str], calls: Sequence[Call], has_code: bool
) -> Iterator[Object]:
    for message in support.passed_over(given):
        yield {"code": "ignored_directives", "message": message}
    unread = [number for number, line in enumerate(header, 1) if line[:1].isspace() and line.lstrip().startswith(MARK)]
    unread += [number for number, line in enumerate(body, len(header) + 1) if line.startswith(MARK)]
    if unread:
        message = (
            f"The {MARK} on line {unread[0]} has no effect. A directive must start its line, and come before the first"
            f" command, which is on line {len(header) + 1}."
        )
        yield {"code": "ignored_directives", "message": message}
    if others := [number for number, line in enumerate(header, 1) if _OTHER_SCHEDULER.match(line)]:
        message = f"Directives for other schedulers have no effect (line {others[0]}). Write them as {MARK} lines."
        yield {"code": "ignored_directives", "message": message}
    if requeues := [call.line for call in calls if call.program == "scontrol requeue"]:
        message = (
            f"Slurm will refuse `scontrol requeue` (line {requeues[0]}), because only JCS starts a job again. To"
            " outlast a time limit, use a task file with `retries` and `retry_on: [time_limit]`."
        )
        yield {"code": "no_requeue", "message": message}
    if not has_code:
        message = "No folder was uploaded, so the script starts in an empty one. Pass `--code .` to upload this one."
        yield {"code": "no_code", "message": message}
