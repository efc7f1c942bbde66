"""Trains alone or under torchrun. It saves now and then. When it is warned, it finishes its step, saves, and exits."""

import argparse
import os
import shutil
import signal
import time
from pathlib import Path

import spirals
import torch
from torch import distributed

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, required=True)
parser.add_argument("--save-every", type=float, default=60, help="Seconds.")
arguments = parser.parse_args()
steps = arguments.steps

warned = []
signal.signal(signal.SIGTERM, lambda *_: warned.append(True))

kept, output = Path(os.environ["JCS_CHECKPOINT"]), Path(os.environ["JCS_OUTPUT"])
is_distributed = "RANK" in os.environ
if is_distributed:
    distributed.init_process_group("gloo")
rank = distributed.get_rank() if is_distributed else 0

network = spirals.network()
optimiser = torch.optim.Adam(network.parameters(), lr=0.003)
step = 0
if (kept / "state.pt").exists():
    state = torch.load(kept / "state.pt")
    network.load_state_dict(state["network"])
    optimiser.load_state_dict(state["optimiser"])
    step = state["step"]
model = torch.nn.parallel.DistributedDataParallel(network) if is_distributed else network
print(f"rank {rank} starts after step {step}")


def is_any_rank_warned() -> bool:
    """The ranks hear the warning a moment apart, and must stop at the same step."""
    count = torch.tensor(len(warned))
    if is_distributed:
        distributed.all_reduce(count)
    return bool(count)


def save() -> None:
    """By a rename, so that a kill or a copy in the middle finds the last checkpoint whole."""
    torch.save({"network": network.state_dict(), "optimiser": optimiser.state_dict(), "step": step}, kept / "new.pt")
    # The record is only ever added to, so it would show a step that was saved twice.
    with open(kept / "steps.csv", "a") as record:
        record.writelines(unsaved)
    (kept / "new.pt").replace(kept / "state.pt")
    unsaved.clear()
    print(f"saved at step {step}", flush=True)


unsaved: list[str] = []
saved_at = time.monotonic()
for step, inputs, arms in spirals.loader(step, steps, rank):  # noqa: B020
    loss = torch.nn.functional.cross_entropy(model(inputs), arms)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    if rank == 0:
        unsaved.append(f"{step},{os.environ['JCS_ATTEMPT']},{loss.item():.6f}\n")
    if is_any_rank_warned():
        break
    if rank == 0 and time.monotonic() > saved_at + arguments.save_every:
        save()
        saved_at = time.monotonic()
# A rank may hear its own warning only now, and Python drops handlers as it exits.
signal.signal(signal.SIGTERM, signal.SIG_IGN)

if rank == 0:
    save()
if rank == 0 and step == steps:
    torch.save(network.state_dict(), output / "model.pt")
    shutil.copy(kept / "steps.csv", output)
    print(f"accuracy {spirals.accuracy(network):.3f}")
if is_distributed:
    distributed.destroy_process_group()
