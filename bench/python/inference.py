"""PyTorch eager on the work of bench/inference.ts, with seeded weights of the same shapes."""

import json

import torch
import transformers
from harness import PLAN, time_on, time_per_call


def build_model():
    torch.manual_seed(0)
    config = PLAN["config"]
    if PLAN["model"] == "MiniLM":
        model = transformers.BertModel(transformers.BertConfig(**config), add_pooling_layer=False)
    elif PLAN["model"] == "SmolLM2":
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**config))
    else:
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**config))
    return model.eval().to(PLAN["device"], getattr(torch, PLAN["dtype"]))


def time_forward():
    model = build_model()
    ids = torch.tensor(PLAN["ids"], device=PLAN["device"])
    return time_on(PLAN["device"], lambda: model(ids, use_cache=False), PLAN["calls"])


def time_token():
    """A bare loop over the cache, which is faster than transformers' own generate()."""
    model = build_model()

    def generate():
        ids, cache = PLAN["prompt"], None
        for _ in range(PLAN["tokens"]):
            inputs = torch.tensor([ids], device=PLAN["device"])
            output = model(inputs, past_key_values=cache, use_cache=True, logits_to_keep=1)
            ids, cache = [output.logits.argmax().item()], output.past_key_values

    return time_per_call(generate, 1) / PLAN["tokens"]


def time_add():
    a, b = torch.randn(8), torch.randn(8)
    return time_per_call(lambda: a + b, PLAN["calls"])


TASKS = {"forward": time_forward, "token": time_token, "add": time_add}
with torch.inference_mode():
    print(json.dumps({"PyTorch": TASKS[PLAN["task"]]()}))
