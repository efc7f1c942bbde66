"""What one host has: discovered, then overridden by what the operator declared."""

from collections.abc import Mapping, Sequence

from clusters.resources import DEVICE_VARIABLES, Accelerators, Device, Node
from jcs_common.quantities import parse_cpu, parse_size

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


def with_declared(found: Node, capacity: Mapping[str, str], device_ids: Mapping[str, Sequence[str]]) -> Node:
    devices = []
    for kind in DEVICE_VARIABLES:
        types = {device.id: device.type for device in found.devices if device.kind == kind}
        declared = Accelerators.parse(capacity[kind]) if kind in capacity else Accelerators(len(types))
        usual_ids = list(types) if len(types) >= declared.count else [str(index) for index in range(declared.count)]
        ids = device_ids.get(kind, usual_ids[: declared.count])
        devices += [Device(kind, each, declared.types[0] if declared.types else types.get(each, "")) for each in ids]
    return Node(
        found.name,
        parse_cpu(capacity["cpu"]) if "cpu" in capacity else found.cpu,
        parse_size(capacity["memory"]) if "memory" in capacity else found.memory,
        tuple(devices),
    )
