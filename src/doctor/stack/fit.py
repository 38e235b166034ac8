"""Whether a model's weights and KV cache fit in the GPUs' memory, and with which flags."""

import math
from fnmatch import fnmatchcase
from functools import cached_property

from doctor.knowledge import table
from doctor.knowledge.gpus import AMPERE, memory_sizes, shares_memory
from doctor.model.structs import Frozen
from doctor.model.text import listed
from doctor.model.workload import Attention, Workload
from doctor.stack.context import CheckContext

GIB = 2**30
# Where the server was not asked: the smallest share that a vLLM takes by default, and the most tokens in its batch
# for a card of at least so many GiB.
_SHARE = 0.9
_BATCHES = {160: 16384, 70: 8192, 0: 2048}
# Activations and CUDA graphs take about a tenth of a card, since larger cards get larger batches.
_LEAST_OVERHEAD, _MOST_OVERHEAD = 3 * GIB // 2, 6 * GIB
_COUNTED_BATCH = 8192
# ECC and the driver take some of what a data sheet gives, and the system some of unified memory.
_OF_NOMINAL, _OF_UNIFIED = 0.96, 0.85
_SHORTEST_CONTEXT = 1024
_FLAGS = {"vllm": ("--tensor-parallel-size", "--max-model-len"), "sglang": ("--tp-size", "--context-length")}


class Card(Frozen):
    # What it has at most, and what a server can count on now.
    total: int
    free: int


def kv_bytes(
    attention: Attention, tokens: int, parallel: int = 1, value_bytes: int = 2, batch: int = 0
) -> int:
    """On each GPU. Where there are fewer KV heads than GPUs, they are copied. A window also holds the batch."""
    return sum(
        (min(tokens, layers.window + batch) if layers.window else tokens)
        * layers.count
        * math.ceil(layers.kv_heads / parallel)
        * layers.width
        * value_bytes
        for layers in attention.layers
    )


def fit_of(context: CheckContext) -> "Fit | None":
    """The host's entry judges it, since a host holds the GPUs."""
    workload = context.assumed.workload
    return Fit(context, workload) if workload and context.machine is context.host else None


class Fit:
    def __init__(self, context: CheckContext, workload: Workload) -> None:
        self.checkpoint, self.serving = workload.checkpoint, workload.serving
        visible = context.machine.variables.get("CUDA_VISIBLE_DEVICES")
        self._context = CheckContext(context.machine, context.host, context.assumed, visible)

    @cached_property
    def cards(self) -> list[Card]:
        """Largest first. Empty where their memory is not known."""
        context = self._context
        if context.assumed.gpu:
            # Of several kinds, the smallest decides.
            sizes, kind = min(
                zip(map(memory_sizes, context.assumed.gpus), context.gpus, strict=True),
                key=lambda pair: max(pair[0], default=0),
            )
            share = _OF_UNIFIED if shares_memory(kind.capability) else _OF_NOMINAL
            card = [Card(max(sizes) * GIB, round(share * max(sizes) * GIB))] if sizes else []
            # A command that asks for several is judged on as many.
            return card * min(self.asked_gpus or 1, 2**12)
        by_uuid, system = {gpu.uuid: gpu for gpu in context.driver.gpus}, context.host.platform.memory_bytes
        found = []
        for gpu in (by_uuid.get(each.uuid, each) if each.uuid else each for each in context.devices):
            if shares_memory(gpu.capability or 0) and system:
                found.append(Card(system, round(_OF_UNIFIED * system)))
            elif gpu.memory_total and gpu.mig_instances is None:
                found.append(Card(gpu.memory_total, gpu.memory_free or 0))
            else:
                return []
        return sorted(found, key=lambda card: (card.total, card.free), reverse=True)

    @property
    def replica_gpus(self) -> int | None:
        """How many hold one copy of the model."""
        serving = self.serving
        return (serving.tensor_parallel or 1) * (serving.pipeline_parallel or 1) if serving.engine else None

    @property
    def asked_gpus(self) -> int | None:
        """How many the command uses. A flag that is not understood may place the replicas elsewhere."""
        replicas = 1 if self.serving.unknown else self.serving.data_parallel or 1
        return self.replica_gpus and self.replica_gpus * replicas

    @property
    def share(self) -> float:
        return self.serving.memory_share or _SHARE

    @property
    def most_memory(self) -> int:
        """Of the GPUs that one copy may use."""
        return sum(card.total for card in self.cards[: self.replica_gpus])

    @property
    def context(self) -> int | None:
        """The length that the command fixes."""
        return max(self.serving.context or 0, 0) or None

    @property
    def is_wide(self) -> bool:
        """Whether it runs in 32 bits. A server makes a 32-bit checkpoint 16-bit unless it is told not to."""
        if self.serving.engine or self.checkpoint.is_decoder:
            return self.serving.dtype in ("float", "float32")
        return self.checkpoint.dtype == "float32"

    @property
    def weights(self) -> int:
        return self._as_served(self.checkpoint.weights.size, 1.1) if self.checkpoint.weights else 0

    @property
    def least_weights(self) -> int:
        size = self._as_served(self.checkpoint.weights.at_least, 1) if self.checkpoint.weights else 0
        # A program other than a server may be told to use 16 bits.
        return size // 2 if self.is_wide and not self.serving.engine else size

    @property
    def why_unknown(self) -> str:
        """What in the command keeps its size from being judged."""
        serving, limit = self.serving, self.checkpoint.context
        # The replicas of a mixture of experts share its experts.
        if serving.has_other_nodes or ((serving.data_parallel or 1) > 1 and self.checkpoint.has_experts):
            return "The command spreads the model over GPUs in a way that doctor does not follow."
        flags = list(serving.unknown)
        if not self._quantized_share:
            flags.append(f"--quantization {serving.quantization}")
        if flags:
            return f"doctor does not know how much memory the model needs with {listed(flags)}."
        # Of SGLang, only the parser is asked.
        if (serving.check is None or serving.engine != "vllm") and limit and (self.context or 0) > limit:
            return f"The context is longer than the model's {limit} tokens, which a server usually refuses."
        return ""

    def cache(self, tokens: int, parallel: int = 1, batch: int = 0) -> int:
        attention, chosen = self.checkpoint.attention, self.serving.kv_cache_dtype or "auto"
        value_bytes = (4 if self.is_wide else 2) if chosen == "auto" else 2 if "16" in chosen else 1
        return kv_bytes(attention, tokens, parallel, value_bytes, batch) if attention else 0

    @property
    def cache_per_token(self) -> int:
        """What each token adds to a long context, once the windows are full."""
        return self.cache(2**31 + 1) - self.cache(2**31) or self.cache(1)

    def divides(self, parallel: int) -> bool:
        attention = self.checkpoint.attention
        if attention is None:
            return True
        kv_heads = attention.kv_heads
        return attention.heads % parallel == 0 and max(kv_heads, parallel) % min(kv_heads, parallel) == 0

    def longest_context(self, parallel: int, stages: int = 1) -> int:
        """An estimate, up to the model's own limit; 0 where no useful one fits."""
        cards = self.cards[: parallel * stages]
        usable = min(min(self.share * card.total, card.free) for card in cards)
        overhead = min(max(_LEAST_OVERHEAD, cards[-1].total // 10), _MOST_OVERHEAD)
        room = usable - overhead - self.weights / len(cards)
        limit = max(self.checkpoint.context or 2**17, self.serving.context or 0)
        lengths = [limit, *reversed(range(_SHORTEST_CONTEXT, min(limit, 2**24) + 1, _SHORTEST_CONTEXT))]
        batch = self.serving.batch_tokens or self._usual_batch
        return next((tokens for tokens in lengths if self.cache(tokens, parallel, batch) / stages <= room), 0)

    @cached_property
    def best(self) -> tuple[int, int] | None:
        """The tensor-parallel size and the context: the fewest GPUs for all that is wanted, else the longest."""
        wanted = self.context or self.checkpoint.context or 2**17
        usable = self.cards if self.checkpoint.is_decoder or self.serving.engine else self.cards[:1]
        sizes = [size for size in range(1, len(usable) + 1) if self.divides(size)]
        options = [(size, min(wanted, self.longest_context(size))) for size in sizes]
        best = max(options, key=lambda option: (option[1], -option[0]), default=None)
        return best if best and best[1] and self.checkpoint.weights else None

    @property
    def _usual_batch(self) -> int:
        total = self.cards[0].total if self.cards else 0
        return next(tokens for size, tokens in _BATCHES.items() if total >= size * GIB)

    @property
    def uncounted(self) -> list[str]:
        """What takes more memory, by an amount that is not known."""
        layers = [f"the state of its {kind} layers" for kind in self.checkpoint.uncounted[:3]]
        batch = self.serving.batch_tokens or 0
        is_large = batch > max(self._usual_batch, _COUNTED_BATCH)
        return [*layers, *self.serving.uncounted, *([f"a batch of {batch} tokens"] if is_large else [])]

    @property
    def is_whole(self) -> bool:
        """Whether the estimate leaves nothing out."""
        checkpoint = self.checkpoint
        is_understood = checkpoint.weights and (checkpoint.attention or not checkpoint.is_decoder)
        return bool(is_understood and not (self.uncounted or self.why_unknown))

    def flags(self) -> list[str]:
        """Those with which it fits, by the estimate."""
        return self.flags_for_what_is_counted() if self.is_whole else []

    def flags_for_what_is_counted(self) -> list[str]:
        if self.best is None or self.checkpoint.attention is None:
            return []
        size, tokens = self.best
        if self.checkpoint.is_gguf and not self.serving.engine:
            return ["--ctx-size", str(tokens)]
        parallel, length = _FLAGS[self.engine]
        flags = [parallel, str(size), length, str(tokens)] if size > 1 else [length, str(tokens)]
        lacks_bfloat16 = any(gpu.capability < AMPERE for gpu in self._context.gpus)
        if lacks_bfloat16 and self.checkpoint.dtype == "bfloat16":
            flags += ["--dtype", "half"]
        return flags

    @property
    def engine(self) -> str:
        servers = {each.server for each in self._context.machine.environments if each.server}
        return self.serving.engine or ("sglang" if servers == {"SGLang"} else "vllm")

    @property
    def _quantized_share(self) -> float | None:
        """What quantizing on load leaves of 16-bit weights; None for a method that is not known to do so."""
        if self.checkpoint.quantization or self.checkpoint.is_gguf or not self.serving.quantization:
            return 1
        shares: dict[str, float] = table("server_flags")["quantizes_on_load"]
        return next((shares[name] for name in shares if fnmatchcase(self.serving.quantization, name)), None)

    def _as_served(self, size: int, unquantized: float) -> int:
        """`unquantized` allows for the layers that quantizing on load leaves alone."""
        share = self._quantized_share or 1
        is_doubled = self.is_wide and not (self.checkpoint.quantization or self.checkpoint.is_gguf)
        factor = unquantized * share if share < 1 else 2 if is_doubled else 1
        offloaded = (self.serving.offloaded_gib or 0) * GIB * (self.replica_gpus or 1)
        return max(0, round(size * factor - offloaded))
