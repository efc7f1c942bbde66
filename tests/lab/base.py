"""What every lab needs: a folder, ports and daemons, all of which go away with it."""

import random
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.waiting import eventually

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
# Below the ports that the kernel hands to clients, one of which could otherwise take a stopped server's port.
PORTS = range(20000, 32000)


class LabError(RuntimeError):
    pass


def environment(extra=None):
    """Nothing is inherited, so the caller's proxies, credentials and cluster settings cannot reach a lab."""
    return {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8"} | {name: str(value) for name, value in (extra or {}).items()}


def run(*command, env=None, input=None, timeout=120):  # noqa: A002
    """The output of a command that has to succeed."""
    command = [str(word) for word in command]
    try:
        done = subprocess.run(
            command, env=environment(env), input=input or "", capture_output=True, text=True, timeout=timeout
        )
    except FileNotFoundError:
        raise LabError(f"{command[0]} is missing. Run `python -m tests.lab.install`.") from None
    if done.returncode:
        raise LabError(f"`{shlex.join(command)}` ended with {done.returncode}:\n{(done.stdout + done.stderr)[-3000:]}")
    return done.stdout


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Daemon:
    def __init__(self, command, log, env):
        self.log = log
        self.process = None
        with open(log, "ab") as output:
            self._keeper = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("keeper.py"), *map(str, command)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                bufsize=0,
                cwd=log.parent,
                env=environment(env),
                start_new_session=True,
            )
        with self._keeper.stdout as report, suppress(ValueError, psutil.NoSuchProcess):
            self.process = psutil.Process(int(report.readline()))

    def running(self):
        return self.process is not None and alive(self.process)

    def listens(self):
        with suppress(psutil.NoSuchProcess):
            return any(each.status == psutil.CONN_LISTEN for each in self.process.net_connections("tcp"))
        return False

    @contextmanager
    def favoured(self):
        """Meanwhile it goes first on the cores. Linux shares them equally among sessions, and each job has its own."""

        def set_niceness(value):
            with suppress(OSError):  # Without autogroups, sessions have no shares.
                Path(f"/proc/{self.process.pid}/autogroup").write_text(str(value))

        set_niceness(-15)
        try:
            yield
        finally:
            set_niceness(0)

    def tail(self):
        return "\n".join([f"--- {self.log.name}", *self.log.read_text(errors="replace").splitlines()[-15:]])

    def kill(self):
        """Ends the daemon and all it has started."""
        if not self._keeper.stdin.closed:
            # Closing alone would go unnoticed while a fork of the test process holds the pipe too.
            with self._keeper.stdin as order, suppress(BrokenPipeError):
                order.write(b"\n")
        self._keeper.wait(timeout=60)


class Lab:
    """A context manager. A subclass starts its programs in `_start`; `cleanup` undoes that, last first."""

    def __enter__(self):
        self._daemons = {}
        with ExitStack() as self.cleanup:
            # Socket paths must be short, and munge refuses a folder that some user cannot reach.
            self.folder = Path(tempfile.mkdtemp(prefix="jcs-lab-", dir="/tmp"))
            self.cleanup.callback(shutil.rmtree, self.folder)
            self.folder.chmod(0o755)
            self._start()
            self.cleanup = self.cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self.cleanup.close()

    def _start(self):
        raise NotImplementedError

    def write(self, name, text, mode=0o644):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode)
        path.write_text(text)
        return path

    def free_port(self):
        for port in random.SystemRandom().sample(PORTS, 200):
            # An abstract socket named after the port keeps other labs off it for as long as this one lives.
            claim = self.cleanup.enter_context(socket.socket(socket.AF_UNIX))
            with socket.socket() as probe, suppress(OSError):
                claim.bind(f"\0jcs-lab-port-{port}")
                probe.bind(("127.0.0.1", port))
                return port
        raise LabError("Found no free port.")

    def spawn(self, name, *command, env=None):
        """Starts a daemon that has to keep running, in place of any earlier one of that name."""
        daemon = self._daemons[name] = Daemon(command, self.folder / f"{name}.log", env)
        self.cleanup.callback(daemon.kill)
        if not daemon.running():
            raise LabError(f"{name} did not start. Has `python -m tests.lab.install` run?\n{daemon.tail()}")
        return daemon

    def dismiss(self, daemon):
        daemon.kill()
        self._daemons = {name: other for name, other in self._daemons.items() if other is not daemon}

    def wait_for(self, what, condition, timeout=120):
        """Waits until `condition` is true and raises no LabError, but no longer than all the daemons live."""
        failure = ""

        def check():
            nonlocal failure
            for name, daemon in self._daemons.items():
                if not daemon.running():
                    raise LabError(f"{name} ended during the wait for {what}.\n{daemon.tail()}")
            try:
                return condition()
            except LabError as error:
                failure = str(error)
                return False

        def explain():
            return "\n".join([f"Waited for {what}.", failure, *(daemon.tail() for daemon in self._daemons.values())])

        return eventually(check, timeout=timeout, explain=explain)
