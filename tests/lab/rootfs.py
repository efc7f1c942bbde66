"""Root file systems and image archives, built once from the machine's programs so that no registry is needed."""

import hashlib
import json
import re
import shutil
import tarfile
import tempfile
from pathlib import Path

from tests.lab.base import run
from tests.lab.install import cached

BUSYBOX = "localhost/busybox:1"
PYTHON = "localhost/python:1"
# Holds a pod's namespaces open.
PAUSE = "localhost/pause:1"

# Libraries that manylinux wheels take for granted.
WHEELS_NEED = ("libstdc++.so.6", "libgcc_s.so.1", "libpthread.so.0", "libdl.so.2", "librt.so.1")
COMMANDS = {BUSYBOX: ["sh"], PYTHON: ["python3"], PAUSE: ["sleep", "inf"]}


def archive(image):
    """A file that `ctr images import` and `podman load` read."""
    return built("archives", _build_archives) / _file_name(image)


def built(name, build):
    """A cached folder, built anew after a change to this file."""
    return cached(f"image-{name}", hashlib.sha256(Path(__file__).read_bytes()).hexdigest(), build)


def root_of(image):
    return built("python", _add_python) if image == PYTHON else built("busybox", _add_busybox)


def _add_busybox(root):
    for name in ("bin", "etc", "root", "tmp", "usr/bin"):
        (root / name).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text("root:x:0:0:root:/root:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\n")
    for applet in set(run("/bin/busybox", "--list").split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")
    shutil.copy("/bin/busybox", root / "bin")
    (root / "usr/bin/env").symlink_to("../../bin/busybox")


def _add_python(root):
    _add_busybox(root)
    python = Path("/usr/bin/python3").resolve()
    library = Path("/usr/lib", python.name)
    shutil.copytree(library, root / library.relative_to("/"), ignore=shutil.ignore_patterns("test", "config-*"))
    linked = re.findall(r"(/\S+) \(0x", run("ldd", python, *library.glob("lib-dynload/*.so")))
    libc = next(Path(each) for each in linked if "/libc.so" in each)
    for file in {python, *map(Path, linked), *map(libc.with_name, WHEELS_NEED)}:
        copy = root / file.relative_to("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    for name in ("python", "python3"):
        (root / "usr/bin" / name).symlink_to(python.name)


def _build_archives(folder):
    architecture = run("dpkg", "--print-architecture").strip()
    for image, command in COMMANDS.items():
        with tempfile.TemporaryDirectory() as scratch:
            parts = Path(scratch)
            with tarfile.open(parts / "layer.tar", "w") as layer:
                layer.add(root_of(image), ".")
            digest = hashlib.sha256((parts / "layer.tar").read_bytes()).hexdigest()
            config = {
                "os": "linux",
                "architecture": architecture,
                "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
                "config": {"Env": ["PATH=/usr/bin:/bin"], "Cmd": command},
            }
            (parts / "config.json").write_text(json.dumps(config))
            manifest = {"RepoTags": [image], "Config": "config.json", "Layers": ["layer.tar"]}
            (parts / "manifest.json").write_text(json.dumps([manifest]))
            with tarfile.open(folder / _file_name(image), "w") as result:
                for part in parts.iterdir():
                    result.add(part, part.name)


def _file_name(image):
    return re.sub(r"\W", "-", image) + ".tar"
