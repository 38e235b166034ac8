"""From a model's name to what is known of it."""

import json
import re
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

from doctor.checkpoints import gguf, safetensors
from doctor.checkpoints.configuration import Configuration
from doctor.checkpoints.sources import Source, open_source
from doctor.knowledge import table
from doctor.model.errors import UsageError
from doctor.model.text import listed
from doctor.model.workload import Attention, Checkpoint, Layers, Weights

Read = TypeVar("Read")

_LONGEST_JSON = 2**26
_LONGEST_SETTINGS = 2**21
# The second is Mistral's own format.
_CONFIGURATIONS = ("config.json", "params.json")
_INDEXES = ("model.safetensors.index.json", "pytorch_model.bin.index.json")
_LAYER = r"(?:^|\.)(?:layers|h|blocks)\.(\d{1,5})\."
_HAS_KEYS = r"\.(?:k_proj|qkv_proj|wk|wqkv|kv_a_proj_with_mqa)\."
# The parts of a layer that keep nothing between tokens but the KV cache.
_PLAIN_PART = (
    r"(?:self_)?att(?:n|ention)|.*(?:mlp|moe|ffn|feed_forward|norm).*|ln_\w+|router|experts|per_layer_\w+"
)
# A server loads these only when it is asked to.
_OPTIONAL = r"visual|vision|audio|talker|token2wav"
# A count of the main matrices can be a little high, and an index counts what is never loaded.
_MARGIN = 0.9


def read_checkpoint(given: str, revision: str | None = None, with_files: bool = False) -> Checkpoint:
    try:
        source, variant = open_source(given, revision)
        name = next((name for name in _CONFIGURATIONS if name in source.files), None)
        has_gguf = any(name.endswith(".gguf") for name in source.files)
        has_others = any(name.endswith((".safetensors", ".bin", ".index.json")) for name in source.files)
        if has_gguf and (variant or not (has_others and name)):
            return _of_gguf(given, source, variant)
        if "model_index.json" in source.files and not name:
            return _of_pipeline(given, source)
        if not name:
            raise UsageError(f"{given} has no config.json and no GGUF file.")
        return replace(_of_configuration(given, source, name), files=_files(source) if with_files else {})
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename or given}: {error.strerror}.") from error


def _reading(source: Source, name: str, read: Callable[[Source, str], Read]) -> Read:
    try:
        return read(source, name)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The model's {name} is damaged: {error}.") from None


def _document(source: Source, name: str) -> dict[str, Any]:
    document = json.loads(source.read(name, 0, max(1, min(source.files[name], _LONGEST_JSON))))
    if not isinstance(document, dict):
        raise ValueError("it holds no JSON object")
    return document


def _files(source: Source) -> dict[str, str]:
    def text(name: str) -> str:
        is_settings = re.search(r"(?:config|params|modules)\.json$", name)
        size = source.files[name] if is_settings and source.files[name] <= _LONGEST_SETTINGS else 0
        return source.read(name, 0, size).decode(errors="replace") if size else ""

    names = [name for name in source.files if re.fullmatch(r"(?:\w[\w.-]*/)?\w[\w.-]*", name)][:2000]
    with ThreadPoolExecutor(8) as pool:
        return dict(zip(names, pool.map(text, names), strict=True))


def _of_pipeline(given: str, source: Source) -> Checkpoint:
    """A diffusers pipeline has a folder for each part. Parts that are not in use can wait in the CPU's memory."""
    index, parts = _reading(source, "model_index.json", _document), []
    for part in index:
        names = [n for n in source.files if re.fullmatch(rf"{re.escape(part)}/[^/]+\.safetensors", n)]
        # A variant, such as model.fp16.safetensors, holds the same weights again.
        names = [n for n in names if n.count(".") == 1] or [n for n in names if ".fp16" in n]
        names = [n for n in names if "-of-" in n] or names
        parts.append(sum(sum(_reading(source, name, safetensors.tensor_sizes).values()) for name in names))
    weights = Weights(sum(parts), max(parts), "headers") if any(parts) else None
    return Checkpoint(given, str(index.get("_class_name", "")), weights=weights, is_decoder=False)


def _of_configuration(given: str, source: Source, file: str) -> Checkpoint:
    configuration = Configuration(_reading(source, file, _document))
    index = next((_reading(source, name, _document) for name in _INDEXES if name in source.files), {})
    tensors = _tensors(source, index, configuration)
    with_keys = {
        _layer(name) for name in tensors if re.search(_HAS_KEYS, name) and not re.search(_OPTIONAL, name)
    }
    architectures = configuration.document.get("architectures")
    return Checkpoint(
        given,
        str(architectures[0]) if isinstance(architectures, list) and architectures else "",
        str(configuration.document.get("model_type", "")),
        _weights(tensors, index, configuration, source.files.get("pytorch_model.bin", 0)),
        configuration.attention(len(with_keys)),
        configuration.number("max_position_embeddings") or None,
        configuration.dtype,
        configuration.quantization,
        has_own_code="auto_map" in configuration.document,
        uncounted=tuple(configuration.other_layers or _other_parts(tensors, configuration)),
        is_decoder=configuration.is_decoder,
        has_experts=bool(configuration.number("num_experts") or any(".experts." in name for name in tensors)),
    )


def _other_parts(tensors: dict[str, int], configuration: Configuration) -> list[str]:
    """Finds what a layer holds beside its attention, as where a Mamba block runs next to it."""
    if configuration.is_known_decoder or not configuration.is_decoder:
        return []
    found = (re.search(rf"{_LAYER}(\w+)\.", name) for name in tensors if not re.search(_OPTIONAL, name))
    return sorted({part[2] for part in found if part and not re.fullmatch(_PLAIN_PART, part[2])})


def _layer(name: str) -> int:
    found = re.search(_LAYER, name)
    return int(found[1]) if found else 0


def _tensors(source: Source, index: dict[str, Any], configuration: Configuration) -> dict[str, int]:
    """Those that a server loads. Empty unless every weight file is there."""
    shards = index.get("weight_map")
    names = sorted(set(map(str, shards.values()))) if isinstance(shards, dict) else []
    if not all(name.endswith(".safetensors") for name in names) or not names:
        # Mistral's repositories hold the same weights twice.
        found = [name for name in source.files if name.endswith(".safetensors") and "/" not in name]
        names = [name for name in found if name.startswith("model")] or found
        if (parts := re.search(r"-of-(\d+)", "".join(names[:1]))) and int(parts[1]) != len(names):
            return {}
    if not source.files.keys() >= set(names):
        return {}
    with ThreadPoolExecutor(8) as pool:
        headers = list(pool.map(lambda name: _reading(source, name, safetensors.tensor_sizes), names))
    layers = configuration.number("num_hidden_layers") if configuration.is_known_decoder else 0

    def is_loaded(name: str) -> bool:
        # Layers past the last are for speculative decoding.
        is_extra = 0 < layers <= _layer(name) and not re.search(_OPTIONAL, name)
        is_copy = configuration.is_tied and name == "lm_head.weight"
        return not (is_extra or is_copy or name.startswith("mtp"))

    return {name: size for header in headers for name, size in header.items() if is_loaded(name)}


def _weights(
    tensors: dict[str, int], index: dict[str, Any], configuration: Configuration, pickled: int
) -> Weights | None:
    """`pickled` is the size of pytorch_model.bin, which has no header."""
    if tensors:
        needed = sum(size for name, size in tensors.items() if not re.search(_OPTIONAL, name))
        return Weights(sum(tensors.values()), needed, "headers")
    total = index["metadata"].get("total_size") if isinstance(index.get("metadata"), dict) else None
    if isinstance(total, int | float) and 0 < total < 2**50:
        size = round(total / (2 if configuration.dtype == "float32" else 1))
        return Weights(size, round(_MARGIN * size), "index")
    if counted := configuration.weight_bytes():
        return Weights(counted, round(_MARGIN * counted), "configuration")
    size = pickled if "16" in configuration.dtype else pickled // 2
    return Weights(size, round(_MARGIN * size), "files") if size > 2**20 else None


def _of_gguf(given: str, source: Source, variant: str) -> Checkpoint:
    def whole(name: str) -> str:
        return re.sub(r"-\d{5}-of-\d{5}", "", name)

    files = [name for name in sorted(source.files) if name.endswith(".gguf") and "mmproj" not in name]
    models = list(dict.fromkeys(map(whole, files)))
    # One quantization's name often begins another's, as Q2_K begins Q2_K_L, or ends it, as in UD-Q2_K.
    typed = re.escape(whole(variant).removesuffix(".gguf"))
    forms = (rf"(?:^|/){typed}\.gguf$", rf"(?<!-UD)[-._]{typed}\.gguf$", rf"{typed}\.gguf$", typed)
    matches = ([name for name in models if re.search(form, name, re.IGNORECASE)] for form in forms)
    meant = next(filter(None, matches), []) if variant else models
    if len(meant) != 1:
        names = listed([name.removesuffix(".gguf") for name in meant or models][:8], "or")
        raise UsageError(f"Name one GGUF file of {given.partition(':')[0]}, after a colon: {names}.")
    parts = [name for name in files if whole(name) == meant[0]]
    settings = _reading(source, parts[0], gguf.settings)
    numbers = {key: value for key, value in settings.items() if type(value) is int and 0 < value < 2**31}
    size = sum(source.files[name] for name in parts)
    kind = str(settings.get("general.architecture", ""))
    # llama.cpp keeps the embeddings in the CPU's memory.
    weights = Weights(size, round(0.8 * size), "headers")
    attention = _gguf_attention(settings, numbers)
    return Checkpoint(given, kind, kind, weights, attention, numbers.get("context_length"), is_gguf=True)


def _gguf_attention(settings: dict[str, Any], numbers: dict[str, int]) -> Attention | None:
    heads, layers = numbers.get("attention.head_count"), numbers.get("block_count")
    size = numbers.get("attention.key_length") or numbers.get("embedding_length", 0) // (heads or 1)
    if not (heads and layers and size) or layers > 2**12 or any(key.startswith("ssm.") for key in settings):
        return None
    if rank := numbers.get("attention.kv_lora_rank"):
        return Attention(heads, (Layers(layers, 1, rank + numbers.get("rope.dimension_count", 0)),))
    kv_heads = settings.get("attention.head_count_kv", heads)
    kv_heads = kv_heads if isinstance(kv_heads, list) else [kv_heads] * layers
    # A layer without KV heads is recurrent, and keeps a state of another kind.
    if len(kv_heads) != layers or not all(type(count) is int and count > 0 for count in kv_heads):
        return None
    slides = settings.get("attention.sliding_window_pattern")
    if not (isinstance(slides, list) and len(slides) == layers):
        usual = table("decoders")["gguf_full_every"].get(str(settings.get("general.architecture")), 1)
        every = numbers.get("attention.sliding_window_pattern", usual)
        slides = [(at + 1) % every for at in range(layers)]

    def shape(at: int) -> tuple[int, int, int]:
        window = numbers.get("attention.sliding_window", 0) if slides[at] else 0
        keys = numbers.get("attention.key_length_swa", size) if window else size
        values = numbers.get("attention.value_length", size)
        values = numbers.get("attention.value_length_swa", values) if window else values
        return kv_heads[at], keys + values, window

    shapes = Counter(map(shape, range(max(1, layers - numbers.get("attention.shared_kv_layers", 0)))))
    return Attention(heads, tuple(Layers(count, *each) for each, count in shapes.items()))
