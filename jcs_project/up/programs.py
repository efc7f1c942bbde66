"""Where the embedded servers' programs come from: a setting, else conda-forge, installed once for all homes."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs

from jcs_project.up.children import say
from jcs_project.up.errors import CannotStart

SETTING = "JCS_SERVERS_PATH"


def find_program(*names: str) -> Path:
    search_path = os.environ.get(SETTING) or str(_installed() / "bin")
    for name in names:
        if found := shutil.which(name, path=search_path):
            return Path(found).absolute()
    raise CannotStart(f"Found no {' or '.join(names)} in {search_path}. Check {SETTING}.")


def _installed() -> Path:
    # Root runs PostgreSQL as another user, who cannot see into root's own cache.
    cache = Path("/var/cache/jcs" if os.geteuid() == 0 else platformdirs.user_cache_dir("jcs"))
    prefix = cache / "postgresql-17-valkey-9"
    finished = prefix / ".installed"
    if finished.exists():
        return prefix
    umask = os.umask(0o022)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "install.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not finished.exists():
                _install(prefix)
                finished.touch()
    except OSError as error:
        raise CannotStart(f"Cannot install the embedded servers in {cache}: {error.strerror}.") from None
    finally:
        os.umask(umask)
    return prefix


def _install(prefix: Path) -> None:
    say(f"Installing PostgreSQL and Valkey from conda-forge into {prefix} (once).")
    shutil.rmtree(prefix, ignore_errors=True)
    command = [
        sys.executable,
        "-P",
        "-m",
        "jcs_common.runtime.conda",
        str(prefix),
        "postgresql 17.*",
        "valkey-server 9.*",
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise CannotStart(
            f"Could not install the embedded servers: {result.stderr.strip()[-500:]}\n"
            f"Without a network, set {SETTING} to the folders that hold postgres and valkey-server or redis-server,"
            " or set DATABASE_URL and REDIS_URL."
        )
