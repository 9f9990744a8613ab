"""Fails unless each matrix that pack.js saved has the bytes that `gguf` gives the original."""

import sys
from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType, quants
from safetensors import numpy, torch

folder, scratch = map(Path, sys.argv[1:])
originals = torch.load_file(folder / "model.safetensors")
matrices = {key: tensor for key, tensor in originals.items() if tensor.ndim == 2}

for name in ("q8_0", "q4_0"):
    ours = numpy.load_file(scratch / f"{name}.safetensors")
    for key, tensor in matrices.items():
        theirs = quants.quantize(tensor.float().numpy(), GGMLQuantizationType[name.upper()])
        if not np.array_equal(ours[key.removeprefix("model.")], theirs):
            sys.exit(f"{key} in {name} differs from gguf's.")
    print(f"{name}: all {len(matrices)} matrices have gguf's bytes")
