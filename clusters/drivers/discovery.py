"""What one host has."""

from clusters.resources import Device, Node
from clusters.shells.framing import UNAVAILABLE

CHECK_TOOLS = f"""
for tool in awk grep mkfifo nproc readlink setsid sha256sum tar tee timeout; do
    command -v $tool >/dev/null ||
        {{ echo "Install '$tool' on $(uname -n), or put it on PATH." >&2; exit {UNAVAILABLE}; }}
done
"""
# nvidia-smi is skipped only where it is absent or finds no driver; a hung one fails the probe.
# nproc would report OpenMP's thread count, which many shell profiles set to 1.
DISCOVER = """
echo "cpu $(unset OMP_NUM_THREADS OMP_THREAD_LIMIT; nproc)"
sed -n 's/^MemTotal: *\\([0-9]*\\) kB/memory \\1/p' /proc/meminfo
if gpus=$(nvidia-smi --query-gpu=index,name --format=csv,noheader 2>/dev/null); then
    printf '%s\\n' "$gpus" | sed 's/^/gpu /'
fi
"""


def parse_discovery(name: str, output: bytes) -> Node:
    cpu = memory = 0
    devices = []
    for line in output.decode(errors="replace").splitlines():
        what, _, value = line.partition(" ")
        index, _, model = value.partition(",")
        if not index.isdecimal():
            continue
        if what == "cpu":
            cpu = int(index) * 1000
        elif what == "memory":
            memory = int(index) << 10
        elif what == "gpu":
            devices.append(Device("gpu", index, model.strip()))
    return Node(name, cpu, memory, tuple(devices))
