"""What a config.json says of a decoder's attention and of its number of weights."""

import re
from collections import Counter
from typing import Any

from doctor.knowledge import table
from doctor.model.workload import Attention, Layers

# Each row ends with the name in Mistral's params.json, where it has one.
_OTHER_NAMES = {
    "hidden_size": ("n_embd", "n_embed", "dim"),
    "num_hidden_layers": ("n_layer", "num_layers", "n_layers"),
    "num_attention_heads": ("n_head", "n_heads"),
    "num_key_value_heads": ("n_kv_heads",),
    "intermediate_size": ("ffn_dim", "n_inner", "hidden_dim"),
    "max_position_embeddings": ("n_positions", "seq_length", "max_seq_len"),
    "num_experts": ("num_local_experts", "n_routed_experts"),
}
_MOST_LAYERS = 2**17
_QUANTIZED_BITS = {"fp8": 8, "fbgemm_fp8": 8, "mxfp4": 4}
_FULL, _WINDOWED = ("full_attention", "attention"), ("sliding_attention", "chunked_attention")


class Configuration:
    def __init__(self, document: dict[str, Any]) -> None:
        self.document = document
        # A multimodal model keeps its decoder's settings apart.
        inner = document.get("text_config") or document.get("llm_config") or document.get("language_config")
        self._text: dict[str, Any] = document | inner if isinstance(inner, dict) else document
        self._type = str(self._text.get("model_type", ""))
        quantization = self._text.get("quantization_config")
        self._quantization: dict[str, Any] = quantization if isinstance(quantization, dict) else {}

    def number(self, name: str) -> int:
        """0 where it is absent or makes no sense."""
        values = (self._text.get(each) for each in (name, *_OTHER_NAMES.get(name, ())))
        return next((value for value in values if type(value) is int and 0 < value < 2**31), 0)

    @property
    def dtype(self) -> str:
        return str(self._text.get("dtype") or self._text.get("torch_dtype") or "")

    @property
    def quantization(self) -> str:
        return str(self._quantization.get("quant_method", "")).lower()

    @property
    def is_tied(self) -> bool:
        return bool(self._text.get("tie_word_embeddings", self._is("tied")))

    @property
    def is_known_decoder(self) -> bool:
        return self._is("gated") or self._is("plain")

    @property
    def is_decoder(self) -> bool:
        """Whether it generates token by token. A class such as BertModel or ViTForImageClassification does not."""
        classes = self.document.get("architectures")
        if self.document.get("is_encoder_decoder"):
            return False
        if not classes or self.is_known_decoder:
            return bool(self.is_known_decoder or self.number("num_attention_heads") or self._type)
        names = f"{classes} {self._text.get('auto_map')}"
        return bool(re.search("Causal|LMHead|Generation|Chat|LLM|VL", names))

    @property
    def other_layers(self) -> list[str]:
        """The kinds of its layers that have no KV cache, and may keep a state of their own."""
        kinds = self._text.get("layer_types")
        if not isinstance(kinds, list):
            return []
        return sorted({str(kind) for kind in kinds if kind not in (*_FULL, *_WINDOWED)})

    def attention(self, layers_seen: int = 0) -> Attention | None:
        """`layers_seen` is in how many layers the weights show attention."""
        layers, heads = self.number("num_hidden_layers"), self.number("num_attention_heads")
        if not (0 < layers <= _MOST_LAYERS and heads and self._head_size and self.is_decoder):
            return None
        kinds = {at: k for at, k in enumerate(self._kinds_of_layers(layers)) if k in _FULL + _WINDOWED}
        # The last layers of Gemma 3n and 4 read the caches of earlier ones, and may have no keys of their own.
        caching = [at for at in kinds if at < layers - self.number("num_kv_shared_layers")]
        if not caching or not (self.is_known_decoder or layers_seen in (len(kinds), len(caching))):
            return None
        shapes = Counter(self._shape_of(at, kinds[at] in _FULL) for at in caching)
        return Attention(heads, tuple(Layers(count, *shape) for shape, count in shapes.items()))

    def _shape_of(self, layer: int, is_full: bool) -> tuple[int, int, int]:
        """The KV heads, the width and the window of one layer's cache."""
        if rank := self.number("kv_lora_rank"):
            # Latent attention has one compressed head, which every GPU holds.
            return 1, rank + self.number("qk_rope_head_dim"), 0
        own: dict[str, Any] = {}
        if is_full and self.number("global_head_dim"):
            own["head_dim"] = self.number("global_head_dim")
        if is_full and self.number("num_global_key_value_heads") and self._text.get("attention_k_eq_v", True):
            own["num_key_value_heads"] = self.number("num_global_key_value_heads")
        by_layer = self._text.get("per_layer_config")
        if isinstance(by_layer, dict):
            for key, settings in by_layer.items():
                if key.lstrip("0") == str(layer).lstrip("0") and isinstance(settings, dict):
                    own |= settings
        shape = self
        if own:
            shape = Configuration({})
            shape._text = self._text | own
        width = shape._head_size + (shape.number("v_head_dim") or shape._head_size)
        window = shape.number("sliding_window") or shape.number("attention_chunk_size")
        return shape._kv_heads, width, 0 if is_full else window

    def weight_bytes(self) -> int | None:
        hidden, layers, words = map(self.number, ("hidden_size", "num_hidden_layers", "vocab_size"))
        bits = self._bits()
        if not (self.is_known_decoder and self.attention() and hidden and words and bits):
            return None
        matrices = 3 if self._is("gated") else 2
        dense = matrices * hidden * (self.number("intermediate_size") or 4 * hidden)
        experts, expert_size = self.number("num_experts"), self.number("moe_intermediate_size")
        expert = matrices * hidden * expert_size or dense
        shared = self.number("n_shared_experts") * expert
        shared += matrices * hidden * self.number("shared_expert_intermediate_size")
        sparse_layers = max(0, layers - self.number("first_k_dense_replace")) if experts else 0
        feed_forward = sparse_layers * (experts * expert + shared) + (layers - sparse_layers) * dense
        attention = layers * self._attention_weights(hidden)
        # Quantization leaves the embeddings alone, and MXFP4 the attention too.
        plain = words * hidden * (1 if self.is_tied else 2) + sparse_layers * experts * hidden
        attention_bits = 16 if self.quantization == "mxfp4" else bits
        return round((16 * plain + attention_bits * attention + bits * feed_forward) / 8)

    def _is(self, kind: str) -> bool:
        return self._type in table("decoders")[kind].split()

    @property
    def _head_size(self) -> int:
        heads = self.number("num_attention_heads") or 1
        return self.number("head_dim") or self.number("hidden_size") // heads

    @property
    def _kv_heads(self) -> int:
        usual = 1 if self._text.get("multi_query") else self.number("num_attention_heads")
        return self.number("num_key_value_heads") or usual

    def _kinds_of_layers(self, layers: int) -> list[Any]:
        if isinstance(kinds := self._text.get("layer_types"), list):
            return kinds
        if not self.number("sliding_window") or self._text.get("use_sliding_window") is False:
            return [_FULL[0]] * layers
        every = self.number("sliding_window_pattern") or table("decoders")["full_every"].get(self._type)
        return [_FULL[0] if every and (at + 1) % every == 0 else _WINDOWED[0] for at in range(layers)]

    def _attention_weights(self, hidden: int) -> int:
        heads = self.number("num_attention_heads")
        if not (rank := self.number("kv_lora_rank")):
            return 2 * hidden * self._head_size * (heads + self._kv_heads)
        rope, plain, value = map(self.number, ("qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim"))
        query, query_rank = heads * (rope + plain), self.number("q_lora_rank")
        queries = query_rank * (hidden + query) or hidden * query
        return queries + hidden * (rank + rope) + rank * heads * (plain + value) + heads * value * hidden

    def _bits(self) -> float | None:
        """For each weight of a linear layer, with its share of the scales."""
        settings = self._quantization
        if not settings:
            return 16
        groups = settings.get("config_groups")
        first = next(iter(groups.values()), None) if isinstance(groups, dict) else None
        if isinstance(first, dict) and isinstance(first.get("weights"), dict):
            settings = first["weights"]
        loaded = 4 if settings.get("load_in_4bit") else 8 if settings.get("load_in_8bit") else None
        stated = settings.get("bits") or settings.get("num_bits")
        bits = stated or loaded or _QUANTIZED_BITS.get(self.quantization)
        if type(bits) is not int or not 0 < bits <= 16:
            return None
        group = 64 if self.quantization == "mxfp4" else settings.get("group_size")
        return bits + (16 / group if type(group) is int and group > 0 else 0)
