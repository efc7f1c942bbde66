"""The shell that every way into a rank shares. Pure."""

import secrets
from dataclasses import dataclass

from clusters.attach.base import Terminal
from clusters.drivers.script_files import script
from clusters.shells.quoting import quote
from clusters.workdir import Workdir


@dataclass(frozen=True)
class RankScripts:
    workdir: Workdir
    key: str
    rank: int
    runtime: str = ""  # The container runtime, if a job here may have an image that its driver does not enter.

    def calling(self, function: str) -> str:
        """A script that passes its arguments to one of session.sh's functions."""
        values = {"mark": f"{self.key}.{self.rank}", "rank": str(self.rank), "runtime": self.runtime}
        values["dir"] = self.workdir.attempt(self.key)
        header = " ".join(f"jcs_{name}={quote(value)}" for name, value in values.items())
        return f'{header}\n{script("session")}{function} "$@"'

    def entering(self) -> str:
        """A script that becomes its arguments, inside the job."""
        return f"jcs_inside={quote(self.calling('become'))}\n{self.calling('enter')}"

    def port_check(self, port: int) -> list[str]:
        """A command that fails, and says why, unless the rank listens on the port."""
        return ["sh", "-c", self.calling("listener"), "jcs", str(port)]

    def ssh_server(self, public_key: str) -> list[str]:
        """A command that serves one SSH connection on its standard input and output."""
        return ["sh", "-c", script("sshd"), "jcs-sshd", public_key, self.calling("become")]

    def variables(self, terminal: Terminal | None) -> dict[str, str]:
        """What `entering` needs. JCS_SESSION marks all that one command starts."""
        session = f"{self.key}.{self.rank}.{secrets.token_hex(4)}"
        return {"JCS_SESSION": session, "JCS_TERM": terminal.name if terminal else ""}
