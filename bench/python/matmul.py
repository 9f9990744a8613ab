"""One turn of the references of bench/matmul.ts."""

import json

import numpy
import torch
from harness import PLAN, time_on

CALLS = PLAN["calls"]


def time_libraries(a, b):
    device = a.device.type
    times = {"PyTorch": time_on(device, lambda: a @ b, CALLS)}
    if device != "cpu":
        return times

    # PyTorch's own matmul is MKL's on x86. Its oneDNN is reached through oneDNN's tensors.
    if torch.backends.mkldnn.is_available():
        x, weight = a.to_mkldnn(), b.T.contiguous().to_mkldnn()
        times["oneDNN"] = time_on(device, lambda: torch.nn.functional.linear(x, weight), CALLS)
    # Last, because OpenBLAS's threads go on spinning for a while.
    times["OpenBLAS"] = time_on(device, lambda: numpy.matmul(a.numpy(), b.numpy()), CALLS)
    return times


def time_square():
    side, dtype = PLAN["side"], getattr(torch, PLAN["dtype"])
    return time_libraries(*torch.randn(2, side, side, device=PLAN["device"], dtype=dtype))


def time_linear():
    x = torch.randn(PLAN["rows"], PLAN["inputs"])
    weight = torch.randn(PLAN["outputs"], PLAN["inputs"])
    halves = x.bfloat16(), weight.bfloat16()
    in_halves = time_on("cpu", lambda: torch.nn.functional.linear(*halves), 1)
    fastest = min(time_libraries(x, weight.T).values())
    return {"PyTorch in bfloat16": in_halves, "The fastest library in float32": fastest}


with torch.inference_mode():
    print(json.dumps({"square": time_square, "linear": time_linear}[PLAN["task"]]()))
