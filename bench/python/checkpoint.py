"""Python's safetensors, loading a file into memory of the process's own."""

import json
import statistics
import sys
import time

import torch
from harness import THREADS
from safetensors.torch import load_file


def time_load(path):
    start = time.perf_counter()
    # load_file only maps the file: nothing is read until the clone.
    tensors = {key: tensor.clone() for key, tensor in load_file(path).items()}
    seconds = time.perf_counter() - start
    del tensors
    return seconds


torch.set_num_threads(THREADS)
times = [time_load(sys.argv[1]) for _ in range(int(sys.argv[2]) + 1)]
print(json.dumps({"seconds": statistics.median(times[1:])}))
