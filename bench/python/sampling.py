"""PyTorch eager on one method of bench/sampling.ts."""

import json

import torch
from harness import PLAN, time_on

TEMPERATURE, TOP_K, TOP_P = PLAN["settings"]


def draw_top_p(values, indices):
    p = (values / TEMPERATURE).softmax(0)
    return indices.gather(0, p.masked_fill(p.cumsum(0) - p > TOP_P, 0).multinomial(1))


METHODS = {
    "temperature": lambda logits: (logits / TEMPERATURE).softmax(0).multinomial(1),
    "top-k and top-p": lambda logits: draw_top_p(*logits.topk(TOP_K)),
    "top-p": lambda logits: draw_top_p(*logits.sort(descending=True)),
}

with torch.inference_mode():
    logits = torch.randn(PLAN["size"], device=PLAN["device"])
    draw = METHODS[PLAN["method"]]
    print(json.dumps({"PyTorch": time_on(PLAN["device"], lambda: draw(logits), PLAN["calls"])}))
