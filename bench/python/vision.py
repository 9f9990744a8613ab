"""PyTorch eager on the ResNet of bench/vision.ts, in both of its memory formats."""

import json
import sys
from pathlib import Path

import torch
from harness import PLAN, time_on

sys.path.append(str(Path(__file__).resolve().parents[2] / "scripts" / "fixtures"))
from resnet import resnet

FORMATS = {"PyTorch": torch.contiguous_format, "PyTorch with channels_last": torch.channels_last}


def time_forward(memory_format):
    target = {"device": PLAN["device"], "dtype": getattr(torch, PLAN["dtype"])}
    model = resnet(**PLAN["config"]).eval().to(**target, memory_format=memory_format)
    images = torch.randn(PLAN["shape"], **target).to(memory_format=memory_format)
    return time_on(PLAN["device"], lambda: model(images), PLAN["calls"])


# By default cuDNN would keep only 10 bits of each float32 factor.
torch.backends.cudnn.allow_tf32 = False
with torch.inference_mode():
    print(json.dumps({name: time_forward(each) for name, each in FORMATS.items()}))
