"""A database that is migrated and empty. Making one takes as long as all the rest of a first `jcs up`."""

import hashlib
import subprocess
import sys
from pathlib import Path

from jcs_common.runtime.home import Home
from jcs_project.up import embedded
from jcs_project.up.programs import find_program
from tests.lab.install import cached

ROOT = Path(__file__).parents[2]
_MADE_FROM = ("*/migrations/*.py", "jcs_project/settings.py", "jcs_project/up/postgres.py", "requirements-dev.txt")


def add_migrated_database(home: Home):
    """The home's first start still makes the keys, the defaults and the admin."""
    files = [Path(__file__), *sorted(file for pattern in _MADE_FROM for file in ROOT.glob(pattern))]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    template = cached("database", [digest, find_program("postgres")], _build, Path(sys.prefix, "test-cache"))
    home.create()
    subprocess.run(["cp", "--archive", template / "postgres", home.path], check=True)


def _build(folder):
    with embedded.started(home := Home(folder)) as server:
        embedded.connect(home, server).close()
        command = [sys.executable, "-m", "jcs_project", "migrate", "--verbosity=0", "--skip-checks"]
        subprocess.run(command, cwd=ROOT, env={"JCS_HOME": str(folder)}, check=True)
    # Tests kill processes and never the machine, so nothing that was written can be lost.
    (folder / "postgres/postgresql.auto.conf").write_text("fsync = off\n")
