"""Scripts over OpenSSH. All processes of a machine share three connections to a host: calls, transfers, tunnels.

Sessions in running jobs last long, so they get as many more connections as they fill.

With `control_path` they all share the one that a person opened, and JCS never logs in.
"""

import fcntl
import hashlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from clusters.errors import Busy, ClusterError, Unavailable
from clusters.shells.base import CALL_TIMEOUT, ENDLESS, Shell
from clusters.shells.framing import START_TIMEOUT, Channel
from clusters.shells.local import inherited
from clusters.shells.process import ProcessChannel
from clusters.shells.ssh_advice import explain_closed_socket, explain_login
from clusters.shells.ssh_spec import Login, SshSpec
from clusters.shells.tunnel import Tunnel, short_path
from jcs_common.runtime.home import write_private

_TRANSFER_TIMEOUT = 300  # A call that may take longer is a transfer.
_SESSION_CONNECTIONS = 32
# The first value wins, so the user's own configuration, which follows, cannot weaken these.
_OPTIONS = """
BatchMode yes
StrictHostKeyChecking yes
UpdateHostKeys no
ConnectTimeout 10
ServerAliveInterval 5
ServerAliveCountMax 4
ForwardAgent no
ForwardX11 no
ClearAllForwardings yes
PermitLocalCommand no
RemoteCommand none
ControlPath none
LogLevel ERROR
"""
_INCLUDES = "Include ~/.ssh/config\nInclude /etc/ssh/ssh_config\n"


class SshShell(Shell):
    def __init__(self, spec: SshSpec, scratch: str, host: str | None = None) -> None:
        self._spec, self._address = spec, spec.address(host)
        # ssh runs inside this folder and names its socket from there, since a socket's path must be short.
        self._folder = Path(scratch)

    @contextmanager
    def open(self, program: str, timeout: float) -> Iterator[Channel]:
        purpose = "sessions" if timeout == ENDLESS else "transfers" if timeout > _TRANSFER_TIMEOUT else "calls"
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        slots = self._slots(purpose)
        with self._holding(list(slots), CALL_TIMEOUT if timeout == ENDLESS else timeout) as slot:
            control = self._control(slots[slot])
            # Without ProxyCommand, ssh would answer a refused session by opening another connection.
            command = ["ssh", "-F", "none", "-S", control.name, "-o", "ProxyCommand=false", "-T", "-e", "none"]
            with ProcessChannel([*command, "jcs", f"sh -c '{program}'"], inherited(), str(control.parent)) as channel:
                yield channel

    def tunnel(self, host: str, port: int) -> Tunnel:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return Tunnel(self._control("tunnels"), host, port)

    def _slots(self, purpose: str) -> dict[str, str]:
        """The locks that give a right to one of sshd's sessions, each with the name of its connection."""
        slots = range(self._spec.max_sessions)
        if not self._spec.control_path:
            names = [f"{purpose}{n}" for n in range(_SESSION_CONNECTIONS)] if purpose == "sessions" else [purpose]
            return {self._name(f"{name}.{slot}"): name for name in names for slot in slots}
        # On one connection, long calls must leave sessions for polls and cancels.
        usable = slots[::-1] if purpose == "calls" else slots[: max(len(slots) // 2, 1)]
        return {self._name(f"shared.{slot}"): purpose for slot in usable}

    def _control(self, purpose: str) -> Path:
        """The socket of a connection that is open."""
        if not self._spec.control_path:
            self._connect(name := self._name(f"{purpose}.sock"))
            return self._folder / name
        control = Path(os.path.expanduser(self._spec.control_of(self._address)))
        if not _is_listening(control):
            raise Unavailable(explain_closed_socket(control, self._spec, self._address))
        return control

    def _name(self, ending: str) -> str:
        return f"{hashlib.sha256(str(self._address).encode()).hexdigest()[:12]}-{ending}"

    def refusal(self, errors: str) -> ClusterError:
        if "refused by peer" in errors:
            return Busy(f"{self._address} refuses more sessions. Lower ssh.max_sessions to its MaxSessions.")
        return Unavailable(f"{self._address} did not run sh: {errors or 'the connection was closed'}")

    @contextmanager
    def _holding(self, names: Sequence[str], timeout: float) -> Iterator[str]:
        """Hold any one of these file locks. The kernel frees it if this process dies."""
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            for name in names:
                with (self._folder / f"{name}.lock").open("w") as lock:
                    try:
                        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    except BlockingIOError:
                        continue
                    yield name
                    return
            time.sleep(0.02)
        raise Busy(f"The connection to {self._address} stayed busy for {timeout:.0f} s.")

    def _connect(self, control: str) -> None:
        if _is_listening(self._folder / control):
            return
        with self._holding([control], START_TIMEOUT):
            if _is_listening(self._folder / control):
                return
            (self._folder / control).unlink(missing_ok=True)
            # An inline key is on disk only until ssh has logged in.
            with tempfile.TemporaryDirectory(dir=self._folder) as files:
                self._start_master(control, Path(files))

    def _start_master(self, control: str, files: Path) -> None:
        address = self._address
        command = ["ssh", "-F", f"{files.name}/config", "-M", "-S", control, "-N", "-f", "-o", "ControlPersist=120"]
        command += self._spec.arguments_for(address)
        if control.endswith("tunnels.sock"):  # Each connection takes three descriptors.
            command = ["sh", "-c", 'ulimit -n "$(ulimit -Hn)"; exec "$@"', "sh", *command]
        write_private(files / "config", self._config(files))
        with (files / "errors").open("w+", errors="replace") as errors:
            try:
                done = subprocess.run(
                    [*command, "--", address.host],
                    cwd=self._folder,
                    env=inherited("SSH_AUTH_SOCK", "KRB5CCNAME"),
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=errors,
                    start_new_session=True,
                    timeout=START_TIMEOUT,
                )
            except FileNotFoundError:
                raise Unavailable("Install OpenSSH's client, ssh, on the machines of JCS.") from None
            except subprocess.TimeoutExpired:
                raise Unavailable(f"{address} did not let JCS log in within {START_TIMEOUT} s.") from None
            if done.returncode:
                errors.seek(0)
                raise Unavailable(explain_login(errors.read(), self._spec, address))

    def _config(self, files: Path) -> str:
        """The ssh config for the connection. Jump hosts use it too, so each key is offered to every host on the way."""
        logins: list[Login] = [self._spec, *self._spec.jump]
        keys = [_as_file(each.key, each.key_file, files / f"key{index}") for index, each in enumerate(logins)]
        known = [
            _as_file(each.known_hosts, each.known_hosts_file, files / f"known{index}")
            for index, each in enumerate(logins)
        ]
        lines = [f"IdentityFile {key}" for key in keys if key]
        lines += ["IdentitiesOnly yes"] if keys[0] else []
        lines += [f"UserKnownHostsFile {' '.join(filter(None, known))}"] if any(known) else []
        return _OPTIONS + "\n".join(lines) + "\n" + _INCLUDES


def _as_file(content: str | None, path: str | None, new: Path) -> str:
    """The path for ssh's config, after writing any inline `content` to `new`.

    Empty if neither content nor path is given.
    """
    if content:
        # ssh refuses a key with CRLF, or without its last newline.
        write_private(new, "".join(f"{line.strip()}\n" for line in content.strip().splitlines()))
        return f"{new.parent.name}/{new.name}"
    return '"{}"'.format(os.path.expanduser(path).replace("%", "%%")) if path else ""


def _is_listening(control: Path) -> bool:
    with suppress(OSError), short_path(control) as path, socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        return not probe.connect_ex(path)
    return False


def close_connections(scratch: Path) -> None:
    """Close the SSH connections in `scratch`, and remove the folder.

    Each connection ends once its calls in flight have.
    """
    for control in scratch.glob("*.sock"):
        with suppress(OSError, subprocess.TimeoutExpired):
            command = ["ssh", "-F", "none", "-S", control.name, "-O", "stop", "jcs"]
            subprocess.run(command, cwd=scratch, stdin=subprocess.DEVNULL, capture_output=True, timeout=2)
    shutil.rmtree(scratch, ignore_errors=True)
