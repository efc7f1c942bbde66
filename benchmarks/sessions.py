"""A terminal and a copy through JCS, beside plain ssh to the same host."""

import os
import statistics
import subprocess
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from benchmarks import common
from benchmarks.common import compare
from tests.lab.sshd import Sshd
from tests.support.inside import running
from tests.support.system import System
from tests.support.terminal import Terminal

KEYS, COPIES, SIZE = 300, 5, 1 << 30
_ECHO = "echo ready; exec cat >/dev/null"


def echo_delays(commands: Sequence[Sequence[str]], env: dict[str, str]) -> list[list[float]]:
    """Milliseconds from a key to its echo, for each command. They take turns."""
    with Terminal(commands[0], env) as first, Terminal(commands[1], env) as second:
        delays: list[list[float]] = [[], []]
        for terminal in (first, second):
            terminal.expect("ready")
        for _ in range(KEYS):
            for terminal, own in zip((first, second), delays, strict=True):
                time.sleep(0.02)
                began = time.perf_counter()
                terminal.type("x")
                terminal.expect("x")
                own.append((time.perf_counter() - began) * 1000)
        return delays


def timed(command: str | Sequence[object], system: System, peaks: dict[str, int] | None = None) -> float:
    """MiB a second. `peaks` gets the most memory that the command and the gateway had."""
    words = ["sh", "-c", command] if isinstance(command, str) else list(map(str, command))
    os.sync()
    began, is_done = time.perf_counter(), threading.Event()
    with psutil.Popen(words, env=system.env, stderr=subprocess.DEVNULL) as process:
        watched = {"client": process, "gateway": system.children("gateway")[0]}

        def watch() -> None:
            while peaks is not None and not is_done.wait(0.1):
                for name, each in watched.items():
                    if each.is_running():
                        peaks[name] = max(peaks.get(name, 0), each.memory_info().rss)

        threading.Thread(target=watch, daemon=True).start()
        assert process.wait() == 0
        is_done.set()
    return SIZE / (1 << 20) / (time.perf_counter() - began)


def main() -> None:
    with Sshd() as host, common.new_system() as system:
        place = {"workdir": str(system.folder / "box"), "ssh": host.definition}
        system.client.apply({"kind": "Cluster", "name": "box", "driver": "ssh", **place})
        ssh = f"ssh -F none -i {host.key_file} -o UserKnownHostsFile={host.known_hosts_file} -p {host.port} 127.0.0.1"
        source, copy = system.folder / "source", system.folder / "copy"
        with source.open("wb") as file:
            file.writelines(os.urandom(1 << 20) for _ in range(SIZE >> 20))
        with running(system, clusters=["box"]) as task:
            ours = [str(system.program), "exec", task, "--", "sh", "-c", _ECHO]
            delays = echo_delays([ours, [*ssh.split(), "-t", _ECHO]], system.env)
            compare("A key's echo, median", *map(statistics.median, delays), "ms", "ssh")
            compare("99th percentile", *(statistics.quantiles(each, n=100)[-1] for each in delays), "ms", "ssh")
            before, peaks = system.children("gateway")[0].memory_info().rss, {}
            for what, arguments, plain in [
                ("1 GiB out of the job", [f"{task}:{source}", copy], f"{ssh} cat {source} >{copy}"),
                ("1 GiB into the job", [source, f"{task}:{copy}"], f"{ssh} 'cat >{copy}' <{source}"),
            ]:
                pairs = [_pair(system, arguments, plain, copy, peaks) for _ in range(COPIES)]
                compare(what, *map(statistics.median, zip(*pairs, strict=True)), "MiB/s", "ssh with cat")
            sizes = {"gateway before": before} | peaks
            print("Peak memory, MiB:", ", ".join(f"{name} {size >> 20}" for name, size in sizes.items()))


def _pair(system: System, arguments: list[object], plain: str, copy: Path, peaks: dict[str, int]) -> list[float]:
    rates = []
    for command, noted in (([system.program, "cp", *arguments], peaks), (plain, None)):
        rates.append(timed(command, system, noted))
        assert copy.stat().st_size == SIZE
        copy.unlink()
    return rates


if __name__ == "__main__":
    main()
