"""All that decides what an environment holds, apart from the cluster. It is stored, so new fields need defaults."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

_LOGIN = re.compile(r"://[^/\s]*@")
_URL_VARIABLE = re.compile(r".*_(INDEX|INDEX_URL|FIND_LINKS|CHANNELS|CHANNEL_ALIAS)")


@dataclass(frozen=True)
class OwnProject:
    """A Python project whose modules are imported from each job's own copy of the code."""

    name: str
    version: str
    import_path: str  # The folder that holds its modules.
    requires: list[str] = field(default_factory=list)  # As a wheel's Requires-Dist.
    extras: list[str] = field(default_factory=list)
    entry_points: dict[str, dict[str, str]] = field(default_factory=dict)


@dataclass
class Recipe:
    """Paths are relative to the top folder of the job's code."""

    python: str = ""  # A version, or a range such as >=3.10.
    requirements: list[str] = field(default_factory=list)  # With the files that they include in place.
    constraints: list[str] = field(default_factory=list)
    uv_indexes: str = ""  # What uv's settings in the code name: a "default" index, only "extra" ones, or none.
    project: str = ""  # A uv project's folder.
    project_options: list[str] = field(default_factory=list)  # For `uv sync`.
    conda: dict[str, list[Any]] | None = None  # Its `channels` and `dependencies`.
    own_projects: list[OwnProject] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # The files and folders of the code that the installer reads.
    files_digest: str = ""
    installer_env: dict[str, str] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)  # Names only.
    job_env: dict[str, str] = field(default_factory=dict)  # Set when it is activated.
    image: str = ""  # As the job names it.

    @property
    def digest(self) -> str:
        """Defaults are left out, so that a field which a later version adds changes no digest."""
        stated = {name: value for name, value in self.to_json().items() if value}
        return hashlib.sha256(msgspec.json.encode(stated, order="sorted")).hexdigest()

    @property
    def named_variables(self) -> set[str]:
        return _named_in(self._lines)

    @property
    def has_secret_urls(self) -> bool:
        """Installers record where each package came from, and leave out only a URL's login."""
        recorded = _named_in(_LOGIN.sub("://", self._lines))
        return any(name in recorded or _URL_VARIABLE.fullmatch(name) for name in self.secrets)

    @property
    def _lines(self) -> str:
        return json.dumps([self.requirements, self.constraints, self.conda])

    def to_json(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self))

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Recipe":
        return msgspec.convert(data, cls)


def _named_in(text: str) -> set[str]:
    return set(re.findall(r"\$\{(\w+)\}", text)) - {"PROJECT_ROOT"}  # uv sets that one.
