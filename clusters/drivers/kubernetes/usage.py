"""Fetches the readings that wrappers keep in their pods. It needs neither a volume nor a metrics server."""

import random
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, wait

from clusters.drivers.kubernetes.api import Api
from clusters.drivers.kubernetes.channel import ExecChannel
from clusters.drivers.kubernetes.pod_status import PodStatus
from clusters.drivers.readings import usage_file

_PODS_AT_ONCE = 8
# Seconds that a poll waits. A reading holds totals, so one that is missed loses only detail.
_PATIENCE = 1
_GIVE_UP_AFTER = 10
# Two lines. The second is empty unless the rank has a metrics file.
_PRINT = """read -r reading _ <"$1/$2"; echo "$2:$reading"
file=${2%/*}/metrics.${2##*.}; if [ -e "$1/$file" ]; then echo "$file:"; else echo; fi"""


def fetch_readings(api: Api, root: str, found: Iterable[PodStatus]) -> str:
    """What `print_readings` would print, of the pods that answer in time."""
    wanted = [each for each in found if each.ref.wants_usage and not each.verdict]
    random.shuffle(wanted)  # Or the same ones would be missed each time.
    files = {pod.name: usage_file(each.ref.key, pod.rank) for each in wanted for pod in each.pods if pod.is_running}
    pool = ThreadPoolExecutor(_PODS_AT_ONCE)
    done, _ = wait([pool.submit(_fetch, api, pod, root, file) for pod, file in files.items()], _PATIENCE)
    pool.shutdown(wait=False, cancel_futures=True)
    return "\n".join(each.result() for each in done if not each.exception())


def _fetch(api: Api, pod: str, root: str, file: str) -> str:
    with ExecChannel(api, pod, ["sh", "-c", _PRINT, "jcs", root, file]) as channel:
        timer = threading.Timer(_GIVE_UP_AFTER, channel.kill)
        timer.start()
        try:
            lines = b""
            while lines.count(b"\n") < 2 and len(lines) < 1000 and (piece := channel.read()):
                lines += piece
            return b"\n".join(lines.split(b"\n")[:2]).decode(errors="replace")
        finally:
            timer.cancel()
