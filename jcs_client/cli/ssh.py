"""What OpenSSH needs to reach a job: a key, and an entry in its config."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from jcs_client import Client, JcsError, credentials, windows
from jcs_client.errors import local_errors

# JCS has already checked both ends, and the job makes a new host key for each connection.
_ENTRY = """Host {host}
    ProxyCommand {proxy}
    User {user}
    IdentityFile "{key}"
    IdentitiesOnly yes
    StrictHostKeyChecking no
    UserKnownHostsFile {nowhere}
    ForwardAgent no
    LogLevel ERROR
"""
_FIND_USER = """PATH=$PATH:/usr/sbin:/sbin:/usr/local/sbin
command -v sshd >/dev/null || { echo "The job's node or image has no sshd (openssh-server)." >&2 && exit 1; }
id -un 2>/dev/null || { echo "The job's user is not in its image's /etc/passwd, which sshd needs." >&2 && exit 1; }"""


def public_key() -> str:
    """The key that serves only for jobs. It is made at first use."""
    with local_errors():
        if not (public := Path(f"{_key_file()}.pub")).exists():
            public.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            command = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", str(_key_file())]
            if (done := subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)).returncode:
                raise JcsError(f"ssh-keygen could not make {_key_file()}. {done.stderr}".strip())
        return " ".join(public.read_text().split()[:2])


def config_for(client: Client, job: str, rank: int) -> str:
    found = client.exec(job, _FIND_USER, rank=rank)
    # The job's answer goes into the user's own config, where another line could run a command.
    if found.returncode or not re.fullmatch(rb"\w[\w.@-]*\n", found.stdout):
        raise JcsError(
            found.stderr.decode(errors="replace").strip() or "The job's user has a name that ssh cannot take."
        )
    public_key()
    project = client.task(job.partition("/")[0], members=False)["project"]
    words = [sys.executable, "-m", "jcs_client", "ssh-proxy", f"--project={project}", f"--rank={rank}", job]
    proxy = subprocess.list2cmdline(words) if windows.IS_HOST else shlex.join(words)
    return _ENTRY.format(
        host=re.sub(r"[^\w.-]", "-", job).lower() + (f".{rank}" if rank else "") + ".jcs",
        proxy=proxy.replace("%", "%%"),
        user=found.stdout.decode().strip(),
        key=str(_key_file()).replace("%", "%%"),
        nowhere=os.devnull,
    )


def _key_file() -> Path:
    return credentials.login_file().with_name("ssh-key")
