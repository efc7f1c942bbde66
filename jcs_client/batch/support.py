"""Which directives JCS honours, which it ignores with a warning, and what it advises for those it refuses."""

from jcs_client.batch.allocation import CPU_DIRECTIVES, GPU_DIRECTIVES, MEMORY_DIRECTIVES, TASK_DIRECTIVES
from jcs_client.batch.candidates import SITE_DIRECTIVES
from jcs_client.batch.directives import Directives
from jcs_client.errors import BadInput

_HONOURED = {
    *("job-name", "comment", "hold", "nodes", "time", "signal", "array", "export", "chdir"),
    *TASK_DIRECTIVES,
    *CPU_DIRECTIVES,
    *GPU_DIRECTIVES,
    *MEMORY_DIRECTIVES,
    *SITE_DIRECTIVES,
    "requeue",  # JCS retries any job that its cluster has lost or preempted.
    *("parsable", "quiet", "verbose", "ignore-pbs"),  # These concern only the sbatch command.
}
_WARNED = {
    ("output", "error", "open-mode"): "JCS keeps the log itself; read it with `jcs logs`.",
    ("mail-type", "mail-user"): "For mail, use a task file with `notify`.",
    ("no-requeue",): "Slurm never requeues the job, but JCS starts it again if it is lost or preempted.",
}
_INSTEAD = {
    "begin": "Write --hold, and run `jcs release` when it is time.",
    "clusters": "Use a task file with `clusters`.",
    "container": "Use a task file with `image`.",
    "dependency": "Use a task file with several jobs and `after`.",
    "export-file": "Set the variables in the script, or with --export.",
    "input": "Redirect the program's input in the script.",
    "nice": "Remove it, and use `jcs priority`.",
    "priority": "Remove it, and use `jcs priority`.",
    "test-only": "Remove it, and use `jcs submit --dry-run`.",
    "wait": "Remove it, and use `jcs submit --wait`.",
    "wrap": "Put the command in the script.",
    **dict.fromkeys(["help", "usage", "version"], "Remove it."),
}
_ASK_AN_OPERATOR = "Remove it. An operator can add it to a Slurm cluster's sbatch_arguments, for every job there."


def check(given: Directives) -> None:
    """Refuse all unsupported directives in one error, so that one edit fixes the script."""
    accepted = _HONOURED.union(*_WARNED)
    problems = [
        each.problem(f"JCS cannot honour this directive. {_INSTEAD.get(name, _ASK_AN_OPERATOR)}", "unsupported")
        for name, each in given.items()
        if name not in accepted
    ]
    if problems:
        raise BadInput(problems)


def passed_over(given: Directives) -> list[str]:
    """A message for each kind of directive that has no effect."""
    messages = []
    for names, instead in _WARNED.items():
        if found := [f"--{name} (line {each.line})" for name, each in given.items() if name in names]:
            messages.append(f"{' and '.join(found)} {'have' if found[1:] else 'has'} no effect. {instead}")
    return messages
