"""JCS's own processes, as command lines."""

import sys
from collections.abc import Mapping

from jcs_common.home import Home
from jcs_common.lanes import Lane
from jcs_project.up.children import Child

_PYTHON = [sys.executable, "-P", "-m"]
_CELERY = [*_PYTHON, "celery", "--quiet", "-A", "jcs_project"]
# A cluster that hangs can hold 3 threads of the one and 8 of the other, until its calls time out.
_THREADS = {Lane.STEPS: 32, Lane.TRANSFERS: 32}
_WEB_THREADS = 32
# granian has an allocator of its own, which would otherwise keep freed blobs apart for each thread.
_WEB_ALLOCATOR = {"_RJEM_MALLOC_CONF": "narenas:1"}


def setup(home: Home, env: Mapping[str, str], wait: int) -> Child:
    return Child("setup", [*_PYTHON, "jcs_project", "setup", f"--wait={wait}"], home.path, env)


def services(home: Home, env: Mapping[str, str], address: str, port: int) -> list[Child]:
    web = [*_PYTHON, "granian", "--interface=wsgi", f"--host={address}", f"--port={port}", "--no-ws"]
    web += [f"--blocking-threads={_WEB_THREADS}", "--log-level=error", "--respawn-failed-workers"]
    web += ["--workers-kill-timeout=3", "jcs_project.wsgi:application"]
    machine = env.get("JCS_MACHINE") or home.machine()
    gateway = [*_PYTHON, "jcs_project", "gateway", f"--host={address}", f"--port={port + 1}", "--grace=2"]
    children = [Child("web", web, home.path, {**_WEB_ALLOCATOR, **env}), Child("the gateway", gateway, home.path, env)]
    for lane, threads in _THREADS.items():
        worker = [*_CELERY, "worker", f"--hostname={lane}@{machine}", f"--concurrency={threads}"]
        worker += [f"--queues={lane.queue()},{lane.queue(machine)}", "--without-gossip", "--without-mingle"]
        children.append(Child(f"the {lane} worker", [*worker, "--without-heartbeat"], home.path, env))
    return [*children, Child("beat", [*_CELERY, "beat"], home.path, env)]
