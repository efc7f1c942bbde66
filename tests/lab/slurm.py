"""A Slurm cluster of two nodes on loopback, with real memory limits and, on request, an accounting database."""

import ipaddress
import os
import secrets
import socket
import stat

from tests.lab.base import SYSTEM_PATH, Lab, LabError, run
from tests.lab.cgroups import Cgroups
from tests.lab.install import install_newest_slurm
from tests.lab.namespaces import Namespaces
from tests.support.waiting import eventually

NODES = ("n1", "n2")
COMMANDS = ("sacct", "sacctmgr", "sbatch", "scancel", "scontrol", "sinfo", "squeue")
# With these a daemon binds to the host name's address rather than to all addresses.
BIND_TO_HOST_NAME = "NoCtldInAddrAny,NoInAddrAny"
# Jobs run in login shells. The machine's own profile can be slow, and pyenv's keeps a lock if its job is killed.
_NO_PROFILE = """
for file in ~root/.bash_profile ~root/.bash_login ~root/.profile; do
    [ ! -f "$file" ] || mount --bind /dev/null "$file"
done"""


class Slurm(Lab):
    """A line of `extra_conf` replaces the setting of its name, or with no value removes it.

    `nodes` gives each node's settings, and `devices` its GPUs' types. `files` go beside slurm.conf. `newest` runs the
    newest Slurm that Debian has. A `sibling` lends its accounting database. `env` leads a user to its commands.
    """

    def __init__(
        self,
        accounting=False,
        min_job_age=300,
        extra_conf="",
        *,
        nodes=None,
        devices=None,
        files=None,
        newest=False,
        sibling=None,
    ):
        self.name = "sibling" if sibling else "lab"
        self._nodes = nodes or dict.fromkeys(NODES, "RealMemory=8000 Gres=gpu:a100:2")
        self._devices = devices or {node: ["a100"] * 2 for node in NODES}
        self._files = files or {}
        self._is_newest, self._sibling = newest, sibling
        self._accounting = accounting
        self._min_job_age = min_job_age
        self._extra_conf = extra_conf

    def _start(self):
        self._host = _loopback_host_name()
        self._munge_socket = (self._sibling or self).folder / "munge.sock"
        self._dbd_port = self._sibling._dbd_port if self._sibling else self.free_port()
        self.conf = self._write_conf()
        self._env = {"SLURM_CONF": self.conf}
        self._release = self._enter_newest() if self._is_newest else []
        self.env = self._env | ({"PATH": f"{self.folder}/newest:{SYSTEM_PATH}"} if self._is_newest else {})
        if not self._sibling:
            self._start_munge()
        if self._accounting and not self._sibling:
            self._start_accounting()
        if self._accounting:
            self.run("sacctmgr", "--immediate", "add", "cluster", self.name)
        self.start_controller()
        self._start_nodes()

    def _enter_newest(self):
        """A prefix that runs a command with that release's /usr."""
        bind = f'mount --bind {install_newest_slurm()}/usr /usr && exec "$@"'
        script = f"#!/bin/sh\nexec unshare --mount sh -c '{bind}' sh"
        for name in COMMANDS:
            self.write(f"newest/{name}", f'{script} /usr/bin/{name} "$@"\n', 0o755)
        return [self.write("enter-newest", f'{script} "$@"\n', 0o755)]

    def start_controller(self):
        self._controller = self.spawn("slurmctld", *self._release, "slurmctld", "-D", env=self._env)
        self.wait_for("slurmctld to answer", lambda: " is UP" in self.run("scontrol", "ping"))

    def stop_controller(self):
        """As an administrator would, so that it saves its state. Jobs keep running."""
        self._controller.process.terminate()
        eventually(lambda: not self._controller.running())
        self.dismiss(self._controller)

    def run(self, *command, input=None):  # noqa: A002
        return run(*command, env=self.env, input=input)

    def cancel_all(self):
        """Returns once the queue is empty."""

        def empty():
            jobs = set(self.run("squeue", "--all", "--noheader", "--format=%F").split())
            if jobs:
                self.run("scancel", "--quiet", *jobs)
            return not jobs

        self.wait_for("an empty queue", empty)

    def _start_munge(self):
        self.spawn(
            "munged",
            "munged",
            "--foreground",
            f"--socket={self._munge_socket}",
            f"--key-file={self.write('munge.key', secrets.token_hex(64), 0o600)}",
            f"--pid-file={self.folder}/munge.pid",
            f"--seed-file={self.folder}/munge.seed",
        )
        self.wait_for("munge", lambda: run("munge", "--no-input", f"--socket={self._munge_socket}"))

    def _start_accounting(self):
        # Only root may enter the folder, which is all that guards the socket: the server checks no passwords.
        data = self.folder / "mariadb"
        data.mkdir(mode=0o700)
        database_socket = data / "socket"
        options = [
            "--no-defaults",
            f"--datadir={data}",
            "--user=root",
            "--innodb-log-file-size=8M",
            "--innodb-flush-log-at-trx-commit=0",
        ]
        run("mariadb-install-db", *options, "--skip-test-db", "--skip-name-resolve")
        self.spawn(
            "mariadb", "mariadbd", *options, "--skip-networking", "--skip-grant-tables", f"--socket={database_socket}"
        )
        self.wait_for("MariaDB", lambda: run("mariadb", "--no-defaults", "-S", database_socket, "-e", "SELECT 1"))
        settings = {
            "AuthType": "auth/munge",
            "AuthInfo": f"socket={self._munge_socket}",
            "DbdHost": self._host,
            "DbdAddr": "127.0.0.1",
            "DbdPort": self._dbd_port,
            "CommunicationParameters": BIND_TO_HOST_NAME,
            "SlurmUser": "root",
            "PidFile": self.folder / "slurmdbd.pid",
            "LogFile": "/dev/null",
            "StorageType": "accounting_storage/mysql",
            # To the client library this name means the socket.
            "StorageHost": "localhost",
            "StorageUser": "root",
        }
        self.write("slurmdbd.conf", _lines(settings), 0o600)
        env = self._env | {"MYSQL_UNIX_PORT": database_socket}
        dbd = self.spawn("slurmdbd", *self._release, "slurmdbd", "-D", env=env)
        self.wait_for("slurmdbd to listen", dbd.listens)

    def _start_nodes(self):
        for node in NODES:
            (self.folder / f"spool-{node}").mkdir()
        # slurmd puts jobs below the top cgroup, so it is shown a group below the caller's as the top.
        cgroups = Cgroups(self)
        # As on separate machines, a node sees only its own processes. Its first one reaps orphans.
        script = cgroups.mount_script + _NO_PROFILE + '\nslurmd -D -N "$0" &\nwait'
        unshare = ["unshare", "--mount-proc", "--cgroup", "--pid", "--fork", "--kill-child"]
        for node in NODES:
            self.spawn(node, *cgroups.join, *self._release, *unshare, "sh", "-ec", script, node, env=self._env)
        self.cleanup.callback(cgroups.thaw)

        def idle():
            states = self.run("sinfo", "--noheader", "--Node", f"--nodes={','.join(NODES)}", "--format=%t")
            return set(states.split()) == {"idle"}

        self.wait_for("idle nodes", idle)

    def _write_conf(self):
        (self.folder / "state").mkdir()
        for name, text in self._files.items():
            self.write(name, text)
        # Slurm wants a device file for each GPU. These are /dev/null under other names.
        for index in range(max(map(len, self._devices.values()))):
            os.mknod(self.folder / f"gpu{index}", stat.S_IFCHR | 0o666, os.stat("/dev/null").st_rdev)
        devices = ((node, *each) for node, types in self._devices.items() for each in enumerate(types))
        lines = (f"NodeName={node} Name=gpu Type={kind} File={self.folder}/gpu{n}\n" for node, n, kind in devices)
        self.write("gres.conf", "".join(lines))
        self.write("cgroup.conf", "CgroupPlugin=cgroup/v1\nConstrainRAMSpace=yes\nConstrainSwapSpace=yes\n")
        replaced = {line.partition("=")[0].strip().lower() for line in self._extra_conf.splitlines()}
        settings = {name: value for name, value in self._settings().items() if name.lower() not in replaced}
        node = f"NodeHostname={self._host} NodeAddr=127.0.0.1 CPUs=8"
        layout = [
            f"NodeName=n1 Port={self.free_port()} {node} {self._nodes['n1']}",
            f"NodeName=n2 Port={self.free_port()} {node} {self._nodes['n2']} Features=fast",
            "PartitionName=main Nodes=n1,n2 MaxTime=INFINITE Default=YES",
            "PartitionName=short Nodes=n2 MaxTime=5",
        ]
        extra = [line for line in self._extra_conf.splitlines() if not line.endswith("=")]
        return self.write("slurm.conf", _lines(settings) + "\n".join([*layout, *extra, ""]))

    def _settings(self):
        settings = {
            "ClusterName": self.name,
            "SlurmctldHost": f"{self._host}(127.0.0.1)",
            "SlurmctldPort": self.free_port(),
            "CommunicationParameters": BIND_TO_HOST_NAME,
            "SlurmUser": "root",
            "AuthType": "auth/munge",
            "AuthInfo": f"socket={self._munge_socket}",
            "StateSaveLocation": self.folder / "state",
            "SlurmdSpoolDir": self.folder / "spool-%n",
            "SlurmctldPidFile": self.folder / "slurmctld.pid",
            "SlurmdPidFile": self.folder / "%n.pid",
            # The daemons also log to standard error. Without a file they would use the machine's syslog.
            "SlurmctldLogFile": "/dev/null",
            "SlurmdLogFile": self.folder / "%n-steps.log",
            "MailProg": "/bin/true",
            "MpiDefault": "none",
            "ProctrackType": "proctrack/cgroup",
            "TaskPlugin": "task/cgroup",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_Core_Memory",
            "DefMemPerCPU": 256,
            "GresTypes": "gpu",
            # The nodes claim more CPUs than the machine may have.
            "SlurmdParameters": "config_overrides",
            "SchedulerParameters": "sched_interval=1,sched_min_interval=0,batch_sched_delay=0",
            "ReturnToService": 2,
            "KillWait": 2,
            "MinJobAge": self._min_job_age,
        }
        if self._accounting:
            settings |= {
                "AccountingStorageType": "accounting_storage/slurmdbd",
                "AccountingStorageHost": "127.0.0.1",
                "AccountingStoragePort": self._dbd_port,
                "AccountingStoragePass": self._munge_socket,
                "AccountingStorageEnforce": "associations,limits,qos",
                "AccountingStorageTRES": "gres/gpu",
                "AccountingStoreFlags": "job_comment",
            }
        return settings


class IsolatedSlurm(Slurm):
    """In a network of its own with no way out, since Open MPI's daemons refuse loopback.

    `bin` holds Slurm's commands, as scripts that run the real ones in there.
    """

    _enter = ()

    def _start(self):
        link = "ip link add v0 up type veth peer name v1; ip link set v1 up; ip address add 10.99.0.1/24 dev v0"
        network = Namespaces(self, "net", setup=link)
        self._enter = ["nsenter", f"--net=/proc/{network.pid}/ns/net"]
        self.bin = self.folder / "bin"
        for name in COMMANDS:
            self.write(f"bin/{name}", f'#!/bin/sh\nexec {" ".join(self._enter)} /usr/bin/{name} "$@"\n', 0o755)
        super()._start()

    def spawn(self, name, *command, env=None):
        return super().spawn(name, *self._enter, *command, env=env)

    def run(self, *command, input=None):  # noqa: A002
        return super().run(*self._enter, *command, input=input)


def _lines(settings):
    return "".join(f"{name}={value}\n" for name, value in settings.items())


def _loopback_host_name():
    name = socket.gethostname()
    if not ipaddress.ip_address(socket.gethostbyname(name)).is_loopback:
        raise LabError(f"Slurm would listen on a network, because {name} does not resolve to a loopback address.")
    return name.partition(".")[0]
