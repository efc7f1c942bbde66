"""Fit a line. Each rank sees only one of its two features, so the fit is right only if the ranks share gradients."""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as distributed
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, required=True)
options = parser.parse_args()

has_gpu = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if has_gpu else "cpu")
distributed.init_process_group("nccl" if has_gpu else "gloo")
rank = distributed.get_rank()

model = DistributedDataParallel(torch.nn.Linear(2, 1, bias=False).to(device))
optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
truth = torch.tensor([[3.0], [-2.0]], device=device)
for _ in range(options.steps):
    features = torch.zeros(64, 2, device=device)
    features[:, rank % 2] = torch.randn(64)
    optimiser.zero_grad()
    torch.nn.functional.mse_loss(model(features), features @ truth).backward()
    optimiser.step()

weights = [round(each, 3) for each in model.module.weight.flatten().tolist()]
print(f"rank {rank} of {distributed.get_world_size()}: weights {weights}, truly [3.0, -2.0]")
if rank == 0:
    torch.save(model.module.state_dict(), Path(os.environ["JCS_OUTPUT"], "model.pt"))
distributed.destroy_process_group()
