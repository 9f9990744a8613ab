"""The job of bench/distributed.ts, in PyTorch's DistributedDataParallel on gloo."""

import itertools
import json
import os
import sys
import tempfile

import torch
from harness import PLAN, time_per_call
from torch import distributed, multiprocessing, nn
from torch.nn import functional

RANKS = 2


def time_step(model):
    widths, rows = PLAN["widths"], PLAN["batchSize"]
    optimizer = torch.optim.SGD(model.parameters(), lr=PLAN["learningRate"])
    features, labels = torch.randn(rows, widths[0]), torch.randint(widths[-1], (rows,))

    def step():
        optimizer.zero_grad()
        functional.cross_entropy(model(features), labels).backward()
        optimizer.step()

    return time_per_call(step, PLAN["steps"])


def time_all_reduce(size, calls):
    values = torch.zeros(size // 4)
    return time_per_call(lambda: distributed.all_reduce(values), calls)


def build_model():
    linears = [nn.Linear(*sizes) for sizes in itertools.pairwise(PLAN["widths"])]
    return nn.Sequential(*[each for layer in linears for each in (nn.ReLU(), layer)][1:])


def run_rank(rank, meeting_file):
    torch.set_num_threads(1)
    torch.manual_seed(rank)
    distributed.init_process_group("gloo", f"file://{meeting_file}", rank=rank, world_size=RANKS)
    # The option is PyTorch's fastest setting: it saves a copy of the gradients.
    shared = nn.parallel.DistributedDataParallel(build_model(), gradient_as_bucket_view=True)
    times = {
        "small": time_all_reduce(PLAN["smallBytes"], PLAN["smallCalls"]),
        "large": time_all_reduce(PLAN["largeBytes"], 1),
        "step": time_step(shared),
        "stepAlone": time_step(build_model()),
    }
    distributed.destroy_process_group()
    if rank == 0:
        print(json.dumps(times))


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    with tempfile.TemporaryDirectory() as folder:
        multiprocessing.spawn(run_rank, (os.path.join(folder, "meeting"),), nprocs=RANKS)
