r"""Train one FC-KAN on several processes, with DDP or, given --fsdp, with its parameters sharded.

One machine:
    torchrun --standalone --nproc-per-node 2 examples/distributed.py
Several machines, the same command on each, where HOST is the first of them:
    torchrun --nnodes 2 --nproc-per-node 8 --rdzv-backend c10d --rdzv-endpoint HOST:29400 \
        examples/distributed.py
"""

import argparse
import gc
import os

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import fckan_kernels as fk


def train(options: argparse.Namespace) -> None:
    torch.manual_seed(0)  # the same weights in every process
    model = fk.FCKAN([2, 16, 1], combine_at="every_layer", device=options.device)
    if options.fsdp:
        mesh = init_device_mesh(options.device, (dist.get_world_size(),))
        for module in (*model.stages, model):
            fully_shard(module, mesh=mesh)
    else:
        model = DistributedDataParallel(model)

    torch.manual_seed(1 + dist.get_rank())  # but other samples
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(options.steps):
        x = 2 * torch.rand(128, 2, device=options.device) - 1
        target = torch.exp(torch.sin(torch.pi * x[:, :1]) + x[:, 1:] ** 2)
        loss = (model(x) - target).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    total = loss.detach()
    dist.all_reduce(total)
    if dist.get_rank() == 0:
        print(f"RMSE {(total / dist.get_world_size()).sqrt():.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--fsdp", action="store_true", help="shard the parameters instead of copying them")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()

    if options.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if options.device == "cuda" else "gloo")
    train(options)
    # A collective that is still letting go of its tensors when Python exits aborts the process.
    gc.collect()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
