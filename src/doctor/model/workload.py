"""A model to be served: what its files say, and what its command asks for."""

from dataclasses import field

from doctor.model.structs import Frozen


class Layers(Frozen):
    """Attention layers whose KV caches have the same shape."""

    count: int
    kv_heads: int
    # The values that one token takes for one KV head in one layer, keys and values together.
    width: int
    # They keep only this many of the last tokens; 0 where they keep all.
    window: int = 0


class Attention(Frozen):
    """What decides the size of the KV cache."""

    heads: int
    layers: tuple[Layers, ...]

    @property
    def kv_heads(self) -> int:
        return max(each.kv_heads for each in self.layers)


class Weights(Frozen):
    # Once loaded, with 32-bit floats made 16-bit.
    size: int
    # What it cannot be less than.
    at_least: int
    # headers, index, files or configuration.
    source: str


class Checkpoint(Frozen):
    name: str
    architecture: str = ""
    model_type: str = ""
    # Each is None where it is not understood.
    weights: Weights | None = None
    attention: Attention | None = None
    context: int | None = None
    dtype: str = ""
    quantization: str = ""
    has_own_code: bool = False
    is_gguf: bool = False
    # Its parts that may take memory besides their weights, such as Mamba layers.
    uncounted: tuple[str, ...] = ()
    # False for a model that keeps no KV cache worth counting, such as an encoder or a diffusion pipeline.
    is_decoder: bool = True
    has_experts: bool = False
    # For a server to check its arguments with: the text of each small file, and "" for each other file.
    files: dict[str, str] = field(default_factory=dict, compare=False, repr=False)


class ArgumentCheck(Frozen):
    """What the installed server said of a command's arguments."""

    # Such as "vllm 0.11.0".
    server: str
    refusal: str = ""
    # Why it could not finish the check.
    obstacle: str = ""

    @property
    def passed(self) -> bool:
        return not (self.refusal or self.obstacle)


class Serving(Frozen):
    """A server's flags. None is one that was not given."""

    # vllm or sglang; empty where there is no command.
    engine: str = ""
    tensor_parallel: int | None = None
    pipeline_parallel: int | None = None
    data_parallel: int | None = None
    # -1 where the server is to take the longest that fits.
    context: int | None = None
    batch_tokens: int | None = None
    revision: str | None = None
    dtype: str | None = None
    kv_cache_dtype: str | None = None
    quantization: str | None = None
    attention_backend: str | None = None
    memory_share: float | None = None
    offloaded_gib: float | None = None
    # Whether it spans machines, of which only one is seen.
    has_other_nodes: bool = False
    # The flags that take more memory, by an amount that is not known.
    uncounted: tuple[str, ...] = ()
    # The flags that are not understood, and so may also save memory.
    unknown: tuple[str, ...] = ()
    # None where the server was not asked.
    check: ArgumentCheck | None = None


class Workload(Frozen):
    checkpoint: Checkpoint
    serving: Serving = Serving()
