"""Has vLLM generate a few tokens from a tiny model with dummy weights."""

from __future__ import annotations

import os
from typing import Any

from doctor.remote.runtime.facts import Facts
from doctor.remote.smoke import offline, servers, tiny_model


def run(inputs: Facts) -> Facts:
    obstacle = tiny_model.obstacle(inputs)
    if obstacle:
        return {"status": "skipped", "detail": f"vLLM {obstacle}"}
    offline.refuse_network()
    free, total = memory()
    if free < 3 * tiny_model.MEMORY // 2:
        return {"status": "skipped", "detail": "vLLM needs more free memory on the GPU"}
    # Older releases count other programs' memory against this share. Newer ones want all of it to be free.
    share = min(total - free + tiny_model.MEMORY, free - tiny_model.MEMORY // 2) / total
    return tiny_model.passed("vLLM", generate(tiny_model.write(inputs["scratch"]), share))


def memory() -> tuple[int, int]:
    """The free and the total bytes as vLLM counts them. Where the GPU shares the CPU's, the page cache is free."""
    import torch

    measure = servers.function_of("vllm", "MemorySnapshot")
    snapshot: Any = measure() if hasattr(measure, "free_memory") and measure else None
    free, total = (snapshot.free_memory, snapshot.total_memory) if snapshot else torch.cuda.mem_get_info(0)
    return free, total


def generate(model: str, memory_share: float) -> int:
    """How many tokens it made."""
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    from vllm import LLM, EngineArgs, SamplingParams

    # Otherwise it measures the free memory twice, and fails if another program has freed some in between.
    fixed_cache = {"kv_cache_memory_bytes": 2**26} if hasattr(EngineArgs, "kv_cache_memory_bytes") else {}
    engine = LLM(
        model,
        load_format="dummy",
        skip_tokenizer_init=True,
        enforce_eager=True,
        max_model_len=tiny_model.CONTEXT,
        max_num_batched_tokens=tiny_model.CONTEXT,
        max_num_seqs=2,
        gpu_memory_utilization=memory_share,
        num_gpu_blocks_override=64,
        **fixed_cache,
    )
    sampling = SamplingParams(max_tokens=tiny_model.NEW_TOKENS, top_k=8, ignore_eos=True, detokenize=False)
    (answer,) = engine.generate([{"prompt_token_ids": tiny_model.PROMPT}], sampling, use_tqdm=False)
    return len(answer.outputs[0].token_ids)
