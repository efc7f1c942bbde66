"""The programs that a build needs. JCS brings them into the workdir, for the processor that the build runs on."""

import importlib.metadata
import platform
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path

import certifi
import uv
from django.conf import settings

from clusters.models import Cluster
from clusters.shells.base import Shell
from jcs_common.formats import archives
from jcs_common.formats.entries import Entry, Kind

UV_VERSION = importlib.metadata.version("uv")
_TIMEOUT = 900
_MACHINES = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}  # With what conda calls each.
# Unpacked beside its place and then renamed, since another build may be using or bringing the same program.
_UNPACK = """mkdir -p {folder} && new=$(mktemp -d {folder}/.new.XXXXXX) || exit
tar -xmf - --no-same-owner -C "$new" && mv -f "$new"/* {folder}/
status=$?; rm -rf "$new"; exit $status"""


class Program(StrEnum):
    UV = "uv"  # This server's own, which needs no download. It suits a cluster with its processor and with glibc.
    STATIC_UV = "static-uv"
    MICROMAMBA = "micromamba"

    def folder(self, machine: str) -> str:
        return f"{self}-{machine}" if self == Program.MICROMAMBA else f"{self}-{UV_VERSION}-{machine}"


class NotAvailable(Exception):
    pass


def uv_for(machine: str) -> Program:
    return Program.UV if (sys.platform, platform.machine()) == ("linux", machine) else Program.STATIC_UV


def send(program: Program, machine: str, cluster: Cluster, shell: Shell, tools: str) -> None:
    files = [_find(program, machine, cluster), *([Path(certifi.where())] if program == Program.MICROMAMBA else [])]
    shell.feed(_UNPACK.format(folder=shlex.quote(f"{tools}/{program.folder(machine)}")), _archive(files), _TIMEOUT)


def _archive(files: list[Path]) -> Iterator[bytes]:
    for path in files:
        with path.open("rb") as file:
            yield from archives.member(Entry(path.name, Kind.EXECUTABLE, path.stat().st_size), archives.chunks_of(file))
    yield archives.END


def _find(program: Program, machine: str, cluster: Cluster) -> Path:
    if program == Program.UV:
        return Path(uv.find_uv_bin())
    if machine not in _MACHINES:
        raise NotAvailable(f"JCS has {program} only for the processors {' and '.join(_MACHINES)}, not for {machine}.")
    name = "uv" if program == Program.STATIC_UV else "micromamba"
    kept = Path(settings.JCS_HOME, "programs", program.folder(machine), name)
    if not kept.exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        with _downloaded(program, machine, cluster, kept.parent) as prefix:
            (prefix / "bin" / name).replace(kept)
    return kept


@contextmanager
def _downloaded(program: Program, machine: str, cluster: Cluster, beside: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=beside) as scratch:
        prefix = Path(scratch, "prefix")
        if program == Program.STATIC_UV:
            command = [uv.find_uv_bin(), "pip", "install", "--quiet", "--no-cache", "--system-certs", "--no-deps"]
            command += [f"--python={sys.executable}", f"--python-platform={machine}-unknown-linux-musl"]
            command += [f"--default-index={cluster.index_url}"] if cluster.index_url else []
            command += ["--only-binary=:all:", f"--target={prefix}", f"uv=={UV_VERSION}"]
        else:
            command = [sys.executable, "-P", "-m", "jcs_common.runtime.conda", str(prefix), "micromamba >=2,<3"]
            command += [f"--channel={cluster.conda_channel}"] if cluster.conda_channel else []
            command += [f"--platform={_MACHINES[machine]}"]
        try:
            subprocess.run(command, check=True, capture_output=True, text=True, timeout=_TIMEOUT, cwd=scratch)
        except subprocess.SubprocessError as error:
            why = str(getattr(error, "stderr", None) or error).strip()[-500:]
            raise NotAvailable(f"JCS's server could not download {program} for {machine}: {why}") from None
        yield prefix
