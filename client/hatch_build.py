"""Adds the client's sources to a build. They lie above this folder in a checkout, and inside it in an sdist."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Sources(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise ValueError("jcs-client cannot be installed as editable. Install the repository's root that way.")
        here = Path(self.root)
        top = here if (here / "PKG-INFO").exists() else here.parent
        build_data["force_include"] |= {str(top / path): path for path in self.config["sources"]}
        if self.target_name == "sdist":
            build_data["force_include"][str(top / "LICENSE")] = "LICENSE"
        elif top != here:  # In an sdist, Hatch finds the licence by itself.
            build_data["extra_metadata"][str(top / "LICENSE")] = "LICENSE"
