"""The `apps` of a job: web programs that run beside its command."""

import re
from typing import Annotated

from pydantic import AfterValidator

from jcs_common.errors import shown
from jcs_common.formats.quantities import describe_size
from jcs_common.formats.schema import FieldError
from jobs.spec.placeholders import EITHER

MAX_APPS = 8
_MAX_SIZE = 1 << 14  # Of all commands. They travel in the job's script, which Ray limits.
_NAME = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*")
_LONGEST_NAME = 32


def _check(apps: dict[str, str]) -> dict[str, str]:
    if len(apps) > MAX_APPS:
        raise ValueError(f"A job is limited to {MAX_APPS} apps; this one has {len(apps):,}.")
    for name, command in apps.items():
        if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
            rule = f"Use up to {_LONGEST_NAME} of a to z, digits and single inner '-', with a letter first."
            raise ValueError(f"{shown(name)} cannot be part of a host name. {rule}")
        if not command.strip():
            raise FieldError("Give the command that starts the app on the port $PORT.", name)
        if "\0" in command:
            raise FieldError("A command cannot contain a NUL character.", name)
        if EITHER.search(command):
            raise FieldError("An app's command takes no ${{ … }}. Put the value in env, and use its variable.", name)
    if sum(len(command.encode(errors="replace")) for command in apps.values()) > _MAX_SIZE:
        raise ValueError(f"The apps' commands are larger than the limit of {describe_size(_MAX_SIZE)}.")
    return apps


Apps = Annotated[dict[str, str], AfterValidator(_check)]
