"""The training step of bench/training.ts, in PyTorch."""

import itertools
import json

import torch
from harness import THREADS, time_per_call
from torch import nn
from torch.nn import functional

BATCH_SIZE = 64
BATCHES = 256
STEPS_PER_ROUND = 200


def time_step(device, **options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), **options)
    features = torch.randn(BATCHES, BATCH_SIZE, 784, device=device)
    labels = torch.randint(10, (BATCHES, BATCH_SIZE), device=device)
    batches = itertools.cycle(list(zip(features, labels, strict=True)))

    def step():
        inputs, targets = next(batches)
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(inputs), targets)
        loss.backward()
        optimizer.step()
        return loss.item()

    return time_per_call(step, STEPS_PER_ROUND)


torch.set_num_threads(THREADS)
devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
times = {name: {"eager": time_step(name), "fused": time_step(name, fused=True)} for name in devices}
print(json.dumps(times))
