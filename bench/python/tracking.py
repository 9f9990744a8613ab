"""Lightning's device read, and PyTorch's moves that copy nothing."""

import json
import statistics
import time

import lightning
import torch
from harness import time_per_call


class Stack(lightning.LightningModule):
    def __init__(self, tensors):
        super().__init__()
        self.layers = layers(tensors)


def layers(tensors):
    return torch.nn.ModuleList(torch.nn.Linear(4, 4) for _ in range(tensors // 2))


def to_meta_per_tensor(tensors):
    times = []
    for _ in range(15):
        model = layers(tensors)
        start = time.perf_counter()
        model.to("meta")
        times.append((time.perf_counter() - start) / tensors)
    return statistics.median(times)


def main():
    tracked = Stack(10_000)
    plain = layers(10_000)
    results = {
        "deviceRead": time_per_call(lambda: tracked.device, 200_000),
        "noOp": time_per_call(lambda: plain.to("cpu"), 3),
        "toMeta": {tensors: to_meta_per_tensor(tensors) for tensors in (1000, 10_000)},
    }
    print(json.dumps(results))


main()
