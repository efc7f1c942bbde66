"""Installs the programs that the lab runs: `python -m tests.lab.install`. Needs root on Debian 12."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

CACHE = Path("/var/cache/jcs-lab")
KUBERNETES_BIN = CACHE / "kubernetes/bin"
APPTAINER_BIN = CACHE / "apptainer-launcher"
SEAWEEDFS_BIN = CACHE / "seaweedfs/bin"
OLDEST_PYTHON_BIN = CACHE / "python3.8/bin"  # That a cluster may have, for direct transfers.
LLAMA_BIN = CACHE / "llama/bin"
CHAT_MODEL = CACHE / "chat-model"
DOCKER_BIN = CACHE / "docker/bin"  # The client, and Compose. The engine is Debian's.
WHEELS = CACHE / "wheels"  # Of NumPy and scikit-learn, for Debian's Python.
RAY_BIN = CACHE / "ray/bin"
TORCH_BIN = CACHE / "torch/bin"
APPS_BIN = CACHE / "apps/bin"
# A cluster's setup. The labs run as root, and keep to loopback.
# Open MPI 5.0's daemon can miss the end of a rank that a thread of its own has only just forked, and then never exits.
WITH_TORCH = f"""export PATH={TORCH_BIN}:$PATH GLOO_SOCKET_IFNAME=lo
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 PRTE_MCA_odls_base_max_threads=0"""

DEBIAN_PACKAGES = {
    "every lab": ["iproute2", "mount", "openssl", "socat", "util-linux"],
    "slurm": ["mariadb-client-core", "mariadb-server-core", "munge", "slurm-client", "slurmctld", "slurmd", "slurmdbd"],
    "benchmarks": ["nginx-light", "rsync", "wrk"],
    "deployment": ["curl", "prometheus"],
    "environments": ["gcc", "libc6-dev"],
    "pgbouncer": ["pgbouncer"],
    "docker": ["docker.io", "iptables", "mmdebstrap", "slirp4netns"],
    "sshd": ["fish", "openssh-client", "openssh-server", "tcsh"],
    "containers": ["busybox-static", "containerd", "containernetworking-plugins", "podman", "python3", "runc"],
}
KUBERNETES_PACKAGES = ["kubernetes-server=1.34", "kubernetes-node=1.34", "kubernetes-client=1.34", "etcd"]
APPTAINER_PACKAGES = ["apptainer"]
SEAWEEDFS_PACKAGES = ["seaweedfs"]
TORCH_PACKAGES = ["python=3.12", "pytorch-cpu", "lightning", "openmpi", "conda"]
NEWEST_SLURM_PACKAGES = [
    *("slurm-client", "slurmctld", "slurmd", "slurmdbd", "slurm-wlm-mysql-plugin"),
    *("bash", "coreutils", "dash", "diffutils", "findutils", "gawk", "grep", "hostname", "make", "mawk", "mount"),
    *("procps", "python3", "sed", "tar", "util-linux"),
]
WHEEL_PACKAGES = ["numpy", "scikit-learn"]
RAY_PACKAGE = "ray[default]==2.61.0"
APP_PACKAGES = ["jupyterlab", "tensorboard", "setuptools<81"]  # TensorBoard imports pkg_resources.

# A folder of its own, since the package's holds an openssl and more that would hide the machine's.
APPTAINER_LAUNCHER = f"""#!/bin/sh
export PATH="{CACHE}/apptainer/bin:$PATH" APPTAINER_CONFIGDIR={CACHE}/apptainer-user
# For root Apptainer asks for every capability, and fails where root lacks one. A cluster's users get none.
export APPTAINER_NO_PRIVS=1
exec {CACHE}/apptainer/bin/apptainer "$@"
"""


def cached(name, recipe, build, cache=CACHE):
    """The folder `name` in the cache, filled by `build(folder)` unless a build of the same `recipe` has finished."""
    folder, stamp = cache / name, cache / f"{name}.built"
    with _locked(name, cache):
        if not (folder.is_dir() and stamp.exists() and stamp.read_text() == repr(recipe)):
            stamp.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            stamp.write_text(repr(recipe))
    return folder


@contextmanager
def _locked(name, cache=CACHE):
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def _services_held_back():
    """Debian starts the daemons of a new package unless this hook objects. A hook that exists is the owner's say."""
    hook = Path("/usr/sbin/policy-rc.d")
    if hook.exists():
        yield
        return
    hook.write_text("#!/bin/sh\nexit 101\n")
    try:
        hook.chmod(0o755)
        yield
    finally:
        hook.unlink()


def install_debian(packages):
    query = ["dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n", *packages]
    with _locked("debian"):
        present = subprocess.run(query, capture_output=True, text=True).stdout.splitlines()
        missing = [package for package in packages if f"{package} installed" not in present]
        if not missing:
            return
        apt = ["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"]
        subprocess.run([*apt, "update"], check=True)
        with _services_held_back():
            subprocess.run(
                [*apt, "install", "--no-install-recommends", *missing],
                env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"},
                check=True,
            )


def install_conda(name, specs):
    def build(folder):
        subprocess.run([sys.executable, "-m", "jcs_common.runtime.conda", folder, *specs], check=True)

    cached(name, specs, build)


def install_apptainer():
    def build(folder):
        (folder / "apptainer").write_text(APPTAINER_LAUNCHER)
        (folder / "apptainer").chmod(0o755)

    install_conda("apptainer", APPTAINER_PACKAGES)
    (CACHE / "apptainer-user").mkdir(mode=0o700, exist_ok=True)
    cached(APPTAINER_BIN.name, APPTAINER_LAUNCHER, build)


def install_newest_slurm():
    """Debian's testing release has it. Its packages are only unpacked, with the C library and tools that they need."""

    def build(folder):
        install_debian(["mmdebstrap"])
        # The machine's own settings for downloads, such as a proxy.
        settings = subprocess.run(["apt-config", "dump", "Acquire"], capture_output=True, text=True, check=True).stdout
        options = ["--quiet", "--variant=extract", f"--include={','.join(NEWEST_SLURM_PACKAGES)}"]
        options += [f"--aptopt={line}" for line in settings.splitlines() if not line.startswith("Acquire::Index")]
        subprocess.run(["mmdebstrap", *options, "forky", folder], check=True)
        for program in (folder / "usr/sbin").glob("*-wlm"):  # As update-alternatives would.
            program.with_name(program.name.removesuffix("-wlm")).symlink_to(program.name)

    return cached("newest-slurm", NEWEST_SLURM_PACKAGES, build)


def install_pip(name, *packages):
    def build(folder):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *packages], check=True)

    return cached(name, [*packages, sys.base_prefix], build)


def install_ray():
    install_pip("ray", RAY_PACKAGE)


def install_apps():
    install_pip("apps", *APP_PACKAGES)


def download_wheels():
    def build(folder):
        options = ["--quiet", "--only-binary=:all:", "--python-version=3.11", f"--dest={folder}"]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, *WHEEL_PACKAGES], check=True)

    cached(WHEELS.name, WHEEL_PACKAGES, build)


def install_chat_model():
    script = Path(__file__).with_name("make_model.py")

    def build(folder):
        with tempfile.TemporaryDirectory() as scratch:
            subprocess.run([sys.executable, "-m", "venv", scratch], check=True)
            subprocess.run(
                [f"{scratch}/bin/pip", "install", "-q", "gguf", "huggingface_hub", "safetensors"], check=True
            )
            env = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"}
            subprocess.run([f"{scratch}/bin/python", "-P", script, f"{scratch}/model.gguf"], env=env, check=True)
            shutil.move(f"{scratch}/model.gguf", folder)

    cached(CHAT_MODEL.name, script.read_text(), build)


if __name__ == "__main__":
    install_debian([package for group in DEBIAN_PACKAGES.values() for package in group])
    install_conda("kubernetes", KUBERNETES_PACKAGES)
    install_conda("seaweedfs", SEAWEEDFS_PACKAGES)
    install_conda("python3.8", ["python=3.8"])
    install_conda("docker", ["docker-compose", "docker-cli"])
    install_conda("torch", TORCH_PACKAGES)
    install_apptainer()
    install_newest_slurm()
    install_ray()
    install_apps()
    download_wheels()
    install_conda("llama", ["llama.cpp[build=cpu*]"])
    install_chat_model()
