"""Writes checkpoints, has round-trip.js load and save each of them, and checks what comes back."""

import subprocess
import sys
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from transformers import GPT2Config, GPT2LMHeadModel
from transformers.utils import logging

FLOATS = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]


def every_dtype():
    special = torch.tensor([float("nan"), float("inf"), -0.0, 1e-40])
    tensors = {str(dtype): torch.cat([torch.randn(3), special]).to(dtype) for dtype in FLOATS}
    tensors |= {str(dtype): torch.randint(-100, 100, (3, 5)).to(dtype) for dtype in INTEGERS}
    return tensors | {
        "beyond 2^53": torch.tensor([2**62 + 1]),
        'scalar "é😀"': torch.tensor(4.25),
        "empty": torch.zeros(0, 3),
    }


def as_bytes(tensors):
    return {
        key: (tensor.dtype, tensor.shape, tensor.reshape(-1).view(torch.uint8).tolist())
        for key, tensor in tensors.items()
    }


def check_tensors(path, written):
    assert as_bytes(load_file(path)) == as_bytes(written)
    with safe_open(path, "pt") as file:
        assert file.metadata() == {"format": "pt", "note": "é"}


def check_strict_load(folder):
    """The model was built and run by the other side, so this also checks the layers' keys."""
    nn = torch.nn
    layers = [nn.Embedding(7, 4), nn.Linear(4, 6), nn.BatchNorm1d(6), nn.LayerNorm(6)]
    model = nn.ModuleDict({"layers": nn.Sequential(*layers)})
    model.load_state_dict(load_file(folder / "net.safetensors"), strict=True)
    run = load_file(folder / "net-run.safetensors")
    torch.testing.assert_close(model.eval().layers(run["ids"]), run["output"])


def check_transformers(folder, original):
    original.config.save_pretrained(folder)
    model, report = GPT2LMHeadModel.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    assert as_bytes(model.state_dict()) == as_bytes(original.state_dict())
    assert model.lm_head.weight is model.transformer.wte.weight


def main(folder):
    torch.manual_seed(0)
    logging.disable_progress_bar()
    tensors = every_dtype()
    save_file(tensors, folder / "theirs.safetensors")
    sizes = {"vocab_size": 50, "n_positions": 8, "n_embd": 16, "n_layer": 2, "n_head": 2}
    gpt2 = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    gpt2.save_pretrained(folder / "their-shards", max_shard_size="8KB")

    subprocess.run(["node", Path(__file__).with_name("round-trip.js"), folder], check=True)

    check_tensors(folder / "ours.safetensors", tensors)
    check_strict_load(folder)
    for name in ["their-shards", "our-shards"]:
        assert len(list((folder / name).glob("*.safetensors"))) > 1
    check_transformers(folder / "our-shards", gpt2)
    check_transformers(folder / "our-single-file", gpt2)
    print("safetensors, PyTorch and transformers read what was saved, byte for byte.")


main(Path(sys.argv[1]))
