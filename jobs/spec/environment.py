"""The variables that a job is given."""

import re
from collections.abc import Iterable, Mapping

from clusters.resources import DEVICE_VARIABLES
from jcs_common.formats.names import check_variable_name

_SET_BY_JCS = re.compile(
    r"JCS_(TASK_ID|JOB_ID|ATTEMPT|ATTEMPT_KEY|CLUSTER|INPUT_.*|OUTPUT|CHECKPOINT|NUM_NODES|NODE_RANK)"
    r"|SCH_DATA_(IN|OUT)"
)
_READ_ONLY_IN_BASH = frozenset({"UID", "EUID", "PPID", "SHELLOPTS", "BASHOPTS", "BASH_VERSINFO"})


def check_variable(name: str) -> str:
    check_variable_name(name)
    if name in DEVICE_VARIABLES.values():
        raise ValueError(f"JCS sets {name} to the devices it grants. Ask for them under resources.")
    if _SET_BY_JCS.fullmatch(name):
        raise ValueError(f"{name} is set by JCS.")
    if name in _READ_ONLY_IN_BASH:
        raise ValueError(f"{name} is read-only in bash, so it cannot be set.")
    return name


def input_variable(name: str) -> str:
    return "JCS_INPUT_" + name.upper().replace("-", "_")


def code_input(names: Iterable[str]) -> str:
    """The input that the command starts in a copy of, however its name is written; empty if there is none."""
    return next((name for name in names if input_variable(name) == input_variable("code")), "")


def job_variables(facts: Mapping[str, object], inputs: Mapping[str, str]) -> dict[str, str]:
    """Each fact becomes JCS_<NAME>. The variables of ranks and devices are added on the cluster."""
    variables = {f"JCS_{name.upper()}": str(value) for name, value in facts.items()}
    variables["SCH_DATA_OUT"] = str(facts["output"])
    variables |= {input_variable(name): folder for name, folder in inputs.items()}
    if dataset := variables.get(input_variable("dataset")):
        variables["SCH_DATA_IN"] = dataset
    return variables


def default_variables(threads: int | None) -> dict[str, str]:
    """Python holds back what it prints to a pipe, and OpenMP starts a thread for every core of the node."""
    return {"PYTHONUNBUFFERED": "1"} | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
