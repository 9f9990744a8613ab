"""Writes a Llama from a Hugging Face folder as GGUF, with every matrix in one format.

llama.cpp's own quantiser keeps some matrices in a wider format, so its files would not be the
weights that `quantizeModel` gives.
"""

import json
import sys
from pathlib import Path

import gguf
from safetensors.torch import load_file

TYPES = {
    "bfloat16": gguf.GGMLQuantizationType.BF16,
    "q8_0": gguf.GGMLQuantizationType.Q8_0,
    "q4_0": gguf.GGMLQuantizationType.Q4_0,
}


def add_sizes(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_vocabulary(writer, config, tokenizer):
    """llama.cpp needs one to load a model, though the benchmarks give it only ids."""
    ids = tokenizer["model"]["vocab"]
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def interleave_heads(weight, size):
    """llama.cpp rotates neighbouring values together, and transformers the halves of a head."""
    return weight.reshape(-1, 2, size // 2, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def main(folder, target, format_name):
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(None, "llama")
    add_sizes(writer, config)
    add_vocabulary(writer, config, json.loads((folder / "tokenizer.json").read_text()))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for key, tensor in load_file(folder / "model.safetensors").items():
        values = tensor.float().numpy()
        if key.endswith(("q_proj.weight", "k_proj.weight")):
            values = interleave_heads(
                values, config["hidden_size"] // config["num_attention_heads"]
            )
        kind = TYPES[format_name] if values.ndim == 2 else gguf.GGMLQuantizationType.F32
        name = names.get_name(key, try_suffixes=[".weight"])
        writer.add_tensor(name, gguf.quants.quantize(values, kind), raw_dtype=kind)

    # A file that is cut short must not pass for the model.
    partial = target.with_suffix(".partial")
    writer.write_header_to_file(partial)
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(target)


plan = json.loads(sys.argv[1])
main(Path(plan["folder"]), Path(plan["target"]), plan["format"])
print("true")
