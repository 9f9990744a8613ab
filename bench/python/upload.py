"""PyTorch's upload of a 1 GiB model, and a plain copy of 1 GiB from pinned memory."""

import json
import statistics
import time

import torch
from harness import time_on


def time_model_upload():
    model = torch.nn.ParameterList(torch.ones(2**20) for _ in range(256))
    times = []
    for _ in range(6):
        start = time.perf_counter()
        model.to("cuda")
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
        model.to("cpu")
    return statistics.median(times[1:])


def time_pinned_copy():
    source = torch.ones(2**28).pin_memory()
    target = torch.empty_like(source, device="cuda")
    return time_on("cuda", lambda: target.copy_(source, non_blocking=True), 1, rounds=5)


if torch.cuda.is_available():
    print(json.dumps({"model": time_model_upload(), "pinned": time_pinned_copy()}))
else:
    print("{}")
