"""The findings on a model's size. Only a lower bound makes an error."""

import math
from collections.abc import Iterator
from typing import Any

from doctor.model.findings import Finding, Observation, Unknown
from doctor.model.text import byte_size, command_line, counted, listed
from doctor.stack.context import CheckContext
from doctor.stack.fit import Fit

_SOURCES = {
    "headers": "from the headers of its weight files",
    "index": "an estimate from its index",
    "files": "an estimate from the size of its weight file",
    "configuration": "an estimate from its configuration",
}


def sizes(fit: Fit) -> list[str]:
    weights = fit.checkpoint.weights
    found = [f"its weights take {byte_size(fit.weights)}, {_SOURCES[weights.source]}"] if weights else []
    if each := fit.cache_per_token:
        windows = fit.cache(2**31) - 2**31 * each
        more = f", and {byte_size(windows)} for its sliding windows" if windows > 0 else ""
        found.append(f"its KV cache takes {byte_size(each)} for each token{more}")
    return found


def judge(context: CheckContext, fit: Fit) -> Iterator[Observation]:
    checkpoint, count = fit.checkpoint, fit.asked_gpus
    kind = checkpoint.architecture or checkpoint.model_type or "its architecture"
    if not checkpoint.weights or (checkpoint.is_decoder and not checkpoint.attention):
        what = "KV cache" if checkpoint.weights else "weights"
        yield Unknown(f"The size of the model's {what}", f"doctor does not understand {kind}.", "model")
    if not fit.cards:
        why = "Its memory is not known" if context.gpus else "There is no NVIDIA GPU here"
        yield Unknown("Whether the model fits the GPU", f'{why}. Name one, as in --gpu "A100 40GB".', "model")
    elif fit.why_unknown:
        if not (fit.serving.check and fit.serving.check.refusal):
            yield Unknown("Whether the model fits", fit.why_unknown, "model")
    elif checkpoint.weights and (count or 1) <= len(fit.cards):
        yield from _too_large(fit)
        if fit.uncounted:
            why = f"doctor cannot count the memory for {listed(fit.uncounted)}."
            yield Unknown("Whether the model fits", why, "model")


def _too_large(fit: Fit) -> Iterator[Finding]:
    name, serving, used = fit.checkpoint.name, fit.serving, len(fit.cards[: fit.replica_gpus])
    there = f"{'the GPU has' if used == 1 else f'the {used} GPUs have'} {byte_size(fit.most_memory)}"
    parallel, stages = serving.tensor_parallel or 1, serving.pipeline_parallel or 1
    # vLLM does not start unless one request of the longest context fits. SGLang does.
    is_fixed = serving.engine == "vllm" and serving.context != -1 and fit.checkpoint.is_decoder
    tokens = (fit.context or fit.checkpoint.context or 0) if is_fixed else 0
    least = fit.least_weights + parallel * fit.cache(tokens, parallel)
    evidence = sizes(fit)
    is_certain = serving.context and tokens and serving.kv_cache_dtype in (None, "auto", "fp8")
    if fit.least_weights > fit.most_memory:
        summary = f"The weights of {name} take at least {byte_size(fit.least_weights)}, and {there}."
        yield Finding("error", summary, evidence, "model", values=_ways_out(fit))
    elif is_certain and least > fit.most_memory:
        summary = f"With a context of {tokens} tokens, {name} takes at least {byte_size(least)}, and {there}."
        yield Finding("error", summary, evidence, "model", values=_ways_out(fit))
    elif fit.best is None or (serving.engine and fit.longest_context(parallel, stages) < max(tokens, 1)):
        what = "its KV cache" if fit.checkpoint.is_decoder else "its activations"
        what = f"a context of {tokens} tokens" if tokens and fit.best else what
        free = f"{byte_size(sum(card.free for card in fit.cards[:used]))} of {byte_size(fit.most_memory)} is free"
        summary = f"By an estimate, {name} leaves too little GPU memory for {what}."
        yield Finding("warning", summary, [*evidence, free], "model", values=_ways_out(fit))


def _ways_out(fit: Fit) -> dict[str, Any]:
    if flags := fit.flags_for_what_is_counted():
        return {"model_flags": command_line(flags)}
    if not fit.checkpoint.is_decoder:
        return {"smaller_model": ["Load it in 16 bits, or keep the parts that are not in use on the CPU."]}
    needed = math.ceil(1.2 * fit.weights / fit.cards[0].total)
    count = next((size for size in range(max(2, needed), 129) if fit.divides(size)), needed)
    lines = [f"By an estimate, {counted(count, 'such GPU')} would hold it."]
    if fit.checkpoint.is_gguf:
        lines.append("Or use a smaller quantization. --n-gpu-layers keeps layers on the CPU, which is slow.")
    elif not fit.checkpoint.quantization:
        lines.append(f"A 4-bit checkpoint (AWQ, GPTQ) takes about {byte_size(round(0.3 * fit.weights))}.")
    return {"smaller_model": lines}
