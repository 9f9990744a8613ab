"""PyTorch eager and ONNX Runtime on the work of bench/inference.ts."""

import json
import sys

import numpy
import torch
import transformers
from harness import THREADS, time_on, time_per_call


def token_ids(batch, length):
    return (torch.arange(batch * length) * 37 % 20_000 + 1000).reshape(batch, length)


def time_bert(plan, device):
    model = transformers.BertModel.from_pretrained(plan["bert"], add_pooling_layer=False)
    model.to(device)
    times = []
    for batch, length, calls in plan["forwards"]:
        ids = token_ids(batch, length).to(device)
        times.append(time_on(device, lambda ids=ids: model(ids), calls))
    return times


def time_token(plan, device):
    """A bare loop over the cache, which is faster than transformers' own generate()."""
    model = transformers.GPT2LMHeadModel.from_pretrained(plan["gpt2"]).to(device)

    def generate():
        ids, cache = plan["prompt"], None
        for _ in range(plan["tokens"]):
            inputs = torch.tensor([ids], device=device)
            output = model(inputs, past_key_values=cache, use_cache=True, logits_to_keep=1)
            ids, cache = [output.logits.argmax().item()], output.past_key_values

    return time_per_call(generate, 1) / plan["tokens"]


def time_torch(plan, device):
    return {"forwards": time_bert(plan, device), "token": time_token(plan, device)}


def time_onnx(plan):
    try:
        import huggingface_hub
        import onnxruntime

        file = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except (ImportError, OSError):
        return []
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    times = []
    for batch, length, calls in plan["forwards"]:
        ids = token_ids(batch, length).numpy()
        inputs = {
            "input_ids": ids,
            "attention_mask": numpy.ones_like(ids),
            "token_type_ids": numpy.zeros_like(ids),
        }
        times.append(time_per_call(lambda inputs=inputs: session.run(None, inputs), calls))
    return times


def main():
    plan = json.loads(sys.argv[1])
    torch.set_num_threads(THREADS)
    a, b = torch.randn(8), torch.randn(8)
    with torch.inference_mode():
        results = {
            "add": time_per_call(lambda: a + b, 100_000),
            "onnx": time_onnx(plan),
            "cpu": time_torch(plan, "cpu"),
            "gpu": time_torch(plan, "cuda") if torch.cuda.is_available() else None,
        }
    print(json.dumps(results))


main()
