"""The folder where one installation keeps everything."""

import hashlib
import os
import re
import secrets
import socket
import stat
import sys
from collections.abc import Callable
from pathlib import Path

import platformdirs

# sun_path holds 108 bytes, and the sockets' own names need about 30 of them.
_SOCKET_SAFE_PATH = re.compile(r"[A-Za-z0-9_./-]{1,70}")


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.client_file = path / "client.json"
        self.token_file = path / "operator_token"
        self.run_dir = path / "run"
        self.connections_dir = self.run_dir / "clusters"
        self.restoring_file = path / "restoring"  # Exists while a restore is unfinished.
        self.restored_file = path / "restored"  # Exists from a restore until the first start.

    @classmethod
    def locate(cls, given: str | Path | None = None) -> "Home":
        chosen = given or os.environ.get("JCS_HOME") or platformdirs.user_data_dir("jcs")
        return cls(Path(chosen).expanduser().resolve())

    def note_outside(self) -> None:
        """Record which settings come from outside the home. A backup may run without the server's environment."""
        given = [name for name in ("DATABASE_URL", "JCS_ENCRYPTION_KEY") if os.environ.get(name)]
        write_private(self.path / "outside", "".join(f"{name}\n" for name in given))

    def is_outside(self, setting: str) -> bool:
        file = self.path / "outside"
        return bool(os.environ.get(setting)) or (file.exists() and setting in file.read_text().split())

    def log_file(self, name: str) -> Path:
        return self.path / f"{name}.log"

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.run_dir.mkdir(mode=0o700, exist_ok=True)

    def secret_key(self) -> str:
        return self._kept("secret_key", lambda: secrets.token_urlsafe(50))

    def encryption_key_file(self) -> Path:
        """One key on each line, newest first."""
        self._kept("encryption_key", new_encryption_key)
        return self.path / "encryption_key"

    def flower_password(self) -> str:
        return self._kept("flower_password", lambda: secrets.token_urlsafe(15))

    def machine(self) -> str:
        """This machine's name. It is kept, because a host name can change under running jobs."""
        return self._kept("machine", socket.gethostname)

    def socket_base(self) -> Path:
        """A path to the home that is short and plain enough to reach Unix sockets through."""
        if sys.platform == "win32":
            raise OSError("The server does not run on Windows.")
        if _SOCKET_SAFE_PATH.fullmatch(str(self.path)):
            return self.path
        links = Path(f"/tmp/jcs-{os.geteuid()}")
        links.mkdir(mode=0o700, exist_ok=True)
        found = links.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o022:
            raise PermissionError(f"{links} is not a private folder of this user. Remove it, or use a shorter home.")
        link = links / hashlib.sha256(os.fsencode(self.path)).hexdigest()[:16]
        try:
            link.symlink_to(self.path)
        except FileExistsError:
            os.utime(link, follow_symlinks=False)  # Keeps cleaners of /tmp away.
        return link

    def _kept(self, name: str, make: Callable[[], str]) -> str:
        file = self.path / name
        if not file.exists():
            self.create()
            write_private(file, make() + "\n", replace=False)
        return file.read_text().strip()


def new_encryption_key() -> str:
    return secrets.token_urlsafe(32)


def write_private(file: Path, text: str, *, replace: bool = True) -> None:
    """Write a file that only its owner can read, whole or not at all."""
    draft = file.with_name(f".{file.name}.{secrets.token_hex(4)}")
    with open(draft, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
        stream.write(text)
        stream.flush()
        os.fsync(stream.fileno())
    try:
        (os.replace if replace else os.link)(draft, file)
    except FileExistsError:
        pass  # Another process wrote it first, and its value stands.
    finally:
        draft.unlink(missing_ok=True)
