"""PyTorch's fused attention on the work of bench/attention.ts."""

import json

import torch
from harness import PLAN, time_on
from torch.nn import functional

query, key, value = (
    torch.randn(PLAN[name], device=PLAN["device"]) for name in ("query", "key", "key")
)
# PyTorch lines up the first query with the first key, and a single query sees every key.
options = {"is_causal": query.shape[2] > 1, "enable_gqa": True}


def attend():
    return functional.scaled_dot_product_attention(query, key, value, **options)


with torch.inference_mode():
    print(json.dumps({"PyTorch": time_on(PLAN["device"], attend, PLAN["calls"])}))
