"""Downloads Hugging Face's SmolLM2-135M-Instruct (Apache 2.0), and writes it as GGUF to the file that is named.

`tests.lab.install` runs this in an environment of its own.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy
import safetensors
from huggingface_hub import snapshot_download

FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
BF16, Q8 = gguf.GGMLQuantizationType.BF16, gguf.GGMLQuantizationType.Q8_0


def add_settings(writer, config):
    setters = {
        "num_hidden_layers": writer.add_block_count,
        "max_position_embeddings": writer.add_context_length,
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "num_attention_heads": writer.add_head_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rope_theta": writer.add_rope_freq_base,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
    }
    for name, setter in setters.items():
        setter(config[name])


def add_tokenizer(writer, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    by_id = dict(sorted((number, token) for token, number in tokenizer["model"]["vocab"].items()))
    control = {each["id"] for each in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(list(by_id.values()))
    writer.add_token_types([gguf.TokenType.CONTROL if each in control else gguf.TokenType.NORMAL for each in by_id])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def add_weights(writer, folder, config):
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for source, tensor in safetensors.deserialize((folder / "model.safetensors").read_bytes()):
        name = names.get_name(source.removesuffix(".weight"))
        values = gguf.dequantize(numpy.frombuffer(tensor["data"], numpy.uint8), BF16).reshape(tensor["shape"])
        if name.endswith(("attn_q", "attn_k")):
            # Transformers rotates a head's first half against its second, and llama.cpp each value against the next.
            head, row = numpy.divmod(numpy.arange(len(values)), head_size)
            values = values[head * head_size + row % 2 * (head_size // 2) + row // 2]
        if values.ndim == 1:
            writer.add_tensor(f"{name}.weight", values)
        else:
            writer.add_tensor(f"{name}.weight", gguf.quantize(values, Q8), raw_dtype=Q8)


def main(target):
    download = target.with_name("download")
    folder = Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=FILES, local_dir=download))
    config, writer = json.loads((folder / "config.json").read_text()), gguf.GGUFWriter(target, "llama")
    add_settings(writer, config)
    add_tokenizer(writer, folder)
    add_weights(writer, folder, config)
    for finish in (
        writer.write_header_to_file,
        writer.write_kv_data_to_file,
        writer.write_tensors_to_file,
        writer.close,
    ):
        finish()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
