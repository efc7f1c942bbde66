"""The source of earlier releases, which needs this repository's history."""

import subprocess
import tomllib
from pathlib import Path

RELEASES = {"format 1": "e59d4bf"}
_VERSIONS = {"format 1": "0.1.0"}


def source_of(release: str, folder: Path) -> str:
    """A PYTHONPATH with which `jcs` runs that release."""
    archive = subprocess.check_output(["git", "-C", Path(__file__).parents[2], "archive", RELEASES[release]])
    (source := folder / "release").mkdir()
    subprocess.run(["tar", "-xC", source], input=archive, check=True)
    # Without metadata of its own, the release would report the version that is installed here.
    (info := source / f"jcs_scheduler-{_VERSIONS[release]}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: jcs-scheduler\nVersion: {_VERSIONS[release]}\n")
    project = tomllib.loads((source / "pyproject.toml").read_text())["project"]
    groups = [[f"[{group}]", *map(" = ".join, points.items())] for group, points in project["entry-points"].items()]
    (info / "entry_points.txt").write_text("".join(f"{line}\n" for group in groups for line in group))
    return str(source)
