"""One turn of the references of bench/matmul.ts."""

import json
import sys

import numpy
import torch
from harness import THREADS, time_on

CALLS = 10


def time_libraries(side, device):
    a, b = torch.randn(2, side, side, device=device)
    times = {"PyTorch": time_on(device, lambda: a @ b, CALLS)}
    if device != "cpu":
        return times

    # PyTorch's own matmul is MKL's on x86. Its oneDNN is reached through oneDNN's tensors.
    if torch.backends.mkldnn.is_available():
        x, weight = a.to_mkldnn(), b.to_mkldnn()
        times["oneDNN"] = time_on(device, lambda: torch.nn.functional.linear(x, weight), CALLS)
    # Last, because OpenBLAS's threads go on spinning for a while.
    times["OpenBLAS"] = time_on(device, lambda: numpy.matmul(a.numpy(), b.numpy()), CALLS)
    return times


def main(side, device):
    torch.set_num_threads(THREADS)
    usable = device == "cpu" or torch.cuda.is_available()
    with torch.inference_mode():
        print(json.dumps(time_libraries(int(side), device) if usable else {}))


main(*sys.argv[1:])
