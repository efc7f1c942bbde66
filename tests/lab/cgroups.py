"""Control groups below the caller's own, so that its limits also bind whatever a lab runs. Needs cgroup v1."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from tests.lab.base import LabError
from tests.support.waiting import eventually

ROOT = Path("/sys/fs/cgroup")


class Cgroups:
    def __init__(self, lab):
        self._folders = []
        self._hierarchies = []
        lab.cleanup.callback(self._remove)
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            mount = ROOT / controllers.removeprefix("name=")
            if controllers and mount.is_dir():
                self._create(mount / own.lstrip("/") / lab.folder.name)
                self._hierarchies.append((controllers, mount))
        if not (ROOT / "memory").is_dir():
            raise LabError("This lab needs a machine with cgroup v1.")

    def _create(self, folder):
        folder.mkdir()
        self._folders.append(folder)
        # A new cpuset is empty and accepts no process.
        for name in ("cpuset.cpus", "cpuset.mems"):
            if (folder / name).exists():
                (folder / name).write_text((folder.parent / name).read_text())

    @property
    def join(self):
        """A prefix that runs a command in these groups."""
        moves = "".join(f"echo $$ > '{folder}/cgroup.procs'; " for folder in self._folders)
        return ["sh", "-ec", moves + 'exec "$@"', "sh"]

    @property
    def mount_script(self):
        """In new mount and cgroup namespaces, makes these groups look like the machine's top ones."""
        lines = [f"mount -t tmpfs tmpfs {ROOT}"]
        for controllers, mount in self._hierarchies:
            options = f"none,{controllers}" if controllers.startswith("name=") else controllers
            lines += [f"mkdir {mount}", f"mount -t cgroup -o {options} cgroup {mount}"]
            if "," in controllers:
                lines += [f"ln -s {mount} {ROOT / name}" for name in controllers.split(",")]
        return "\n".join(lines)

    def thaw(self):
        """A frozen process, such as that of a suspended job, cannot even be killed."""
        for top in self._folders:
            for folder, _, files in os.walk(top):
                if "freezer.state" in files:
                    with suppress(OSError):
                        Path(folder, "freezer.state").write_text("THAWED")

    def kill(self):
        """Ends every process in these groups."""
        self.thaw()

        def empty():
            pids = set()
            for top in self._folders:
                for folder, _, _ in os.walk(top):
                    with suppress(OSError):
                        pids.update(Path(folder, "cgroup.procs").read_text().split())
            # 0 stands for a process that cannot be seen from here.
            for pid in pids - {"0"}:
                with suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            return not pids

        eventually(empty)

    def _remove(self):
        def removed():
            for top in self._folders:
                for folder, _, _ in os.walk(top, topdown=False):
                    # A group stays busy for a moment after its last process has ended.
                    with suppress(OSError):
                        os.rmdir(folder)
            return not any(folder.exists() for folder in self._folders)

        eventually(removed, explain=lambda: f"Still in use: {[str(f) for f in self._folders if f.exists()]}")
