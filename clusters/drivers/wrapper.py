"""Renders the wrapper script and reads what it reports. Pure: drivers do the running."""

import shlex
from functools import cache
from importlib.resources import files

from clusters.drivers.base import Cause, Launch, Observation, Status
from clusters.workdir import Workdir


@cache
def script(name: str) -> str:
    return (files("clusters.drivers") / "scripts" / f"{name}.sh").read_text()


def wrapper_body() -> str:
    return script("processes") + script("wrapper")


def wrapper_header(launch: Launch, workdir: Workdir, wake_fifo: str) -> str:
    """What precedes `wrapper_body` to make the wrapper of one attempt."""
    lead = _warning_lead(launch)
    values = {
        "key": launch.key,
        "dir": workdir.attempt(launch.key),
        "claim": f"{workdir.root}/claims/{launch.key}.0",
        "job_script": _job_script(launch, workdir),
        "shell": shlex.join(launch.shell),
        "code": launch.code,
        "checkpoint": launch.checkpoint,
        "warn_after": str(launch.time_limit - lead) if launch.time_limit else "",
        "kill_after": str(round(lead * 100)),
        "grace": str(round(launch.grace * 100)),
        "wake_fifo": wake_fifo,
    }
    checks = [f"[ -d {shlex.quote(folder)} ]" for folder in (launch.code, *launch.inputs) if folder]
    lines = [f"{name}={shlex.quote(value)}" for name, value in values.items()]
    return "\n".join([*lines, f"inputs_present() {{ {' && '.join(checks) or ':'}; }}", ""])


def _warning_lead(launch: Launch) -> float:
    """How long before the limit SIGTERM comes. A grace as long as the limit would leave no time to work."""
    if launch.time_limit and launch.grace >= launch.time_limit:
        return launch.time_limit / 2
    return launch.grace


def _job_script(launch: Launch, workdir: Workdir) -> str:
    lines = [f"export {name}={shlex.quote(value)}" for name, value in launch.env.items()]
    for setup in filter(None, launch.setups):
        lines += ["set -e", f"eval {shlex.quote(setup)}", "set +e"]
    lines.append(f": >{shlex.quote(workdir.attempt(launch.key) + '/began.0')}")
    if isinstance(launch.command, str):
        lines.append(f"eval {shlex.quote(launch.command)}")
    else:
        lines.append(f"exec {shlex.join(launch.command)}")
    return "\n".join([*lines, ""])


def parse_reports(output: bytes) -> dict[str, Observation]:
    """Read lines of `KEY STATUS [HANDLE [EXIT RECORD]]` and one of `now SECONDS`. A strange line is unknown."""
    rows = [line.split() for line in output.decode(errors="replace").splitlines()]
    now = next((_seconds(row[1]) for row in rows if len(row) == 2 and row[0] == "now"), None)
    observations = {}
    for row in rows:
        match row:
            case [key, "absent"]:
                observations[key] = Observation(Status.ABSENT)
            case [key, "running", handle]:
                observations[key] = Observation(Status.RUNNING, handle)
            case [key, "finished", handle, cause, code, started, finished, checkpoint] if cause in set(Cause):
                observations[key] = Observation(
                    Status.FINISHED,
                    handle.removeprefix("-"),
                    Cause(cause),
                    int(code) if code.isdecimal() else None,
                    started_ago=_ago(started, now),
                    finished_ago=_ago(finished, now),
                    left_checkpoint=checkpoint == "yes",
                )
    return observations


def _seconds(text: str) -> float | None:
    try:
        return float(text.removesuffix(".%N").removesuffix(".N"))  # Not every `date` knows %N.
    except ValueError:
        return None


def _ago(text: str, now: float | None) -> float | None:
    then = _seconds(text)
    return None if then is None or now is None else max(now - then, 0)
