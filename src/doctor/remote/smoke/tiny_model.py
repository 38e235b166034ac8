"""What vLLM and SGLang are tried on: a two-layer Llama with no weights, and room for it on the GPU."""

from __future__ import annotations

import json
import os

from doctor.remote.runtime.facts import Facts
from doctor.remote.smoke.inference import uuid_of

PROMPT = [1, 17, 42, 99, 256]
NEW_TOKENS = 4
CONTEXT = 128
# The engine's buffers and its workers' CUDA contexts; the model itself takes a few megabytes.
MEMORY = 2**31
_CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "num_hidden_layers": 2,
    "vocab_size": 512,
    "max_position_embeddings": 512,
    "torch_dtype": "float16",
}


def write(scratch: str) -> str:
    folder = os.path.join(scratch, "tiny-llama")
    os.makedirs(folder, exist_ok=True)
    with open(os.path.join(folder, "config.json"), "w") as file:
        json.dump(_CONFIG, file)
    return folder


def obstacle(inputs: Facts) -> str:
    """Why an application cannot be tried on the first GPU, which is the one that it takes; empty when it can."""
    if not inputs["scratch"]:
        return "has no writable temporary folder"
    # Asking torch would make a context, and in exclusive mode the engine's own process could then have none.
    uuid = uuid_of(0)
    free = inputs["free_memory"].get(uuid)
    if uuid in inputs["busy_gpus"] or (free is not None and free < 2 * MEMORY):
        return f"needs an idle GPU with {2 * MEMORY >> 30} GiB free"
    return ""


def passed(title: str, tokens: int) -> Facts:
    import torch

    if tokens != NEW_TOKENS:
        raise RuntimeError(f"{title} generated {tokens} tokens instead of {NEW_TOKENS}")
    detail = f"{title} ran a tiny model with dummy weights on {torch.cuda.get_device_name(0)}"
    return {"status": "passed", "detail": detail, "on_gpu": True}


def write_with_tokenizer(scratch: str) -> str:
    folder = write(scratch)
    words = {word: number for number, word in enumerate(("<unk>", "<s>", "</s>", "doctor"))}
    empty = dict.fromkeys(("truncation", "padding", "normalizer", "post_processor", "decoder"))
    model = {"type": "WordLevel", "vocab": words, "unk_token": "<unk>"}
    files = {
        "tokenizer.json": {
            "version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model, **empty,
        },
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast", "unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>",
        },
    }  # fmt: skip
    for name, content in files.items():
        with open(os.path.join(folder, name), "w") as file:
            json.dump(content, file)
    return folder
