"""Has SGLang generate a few tokens from a tiny model with dummy weights."""

from __future__ import annotations

from doctor.remote.runtime.facts import Facts
from doctor.remote.smoke import tiny_model


def run(inputs: Facts) -> Facts:
    obstacle = tiny_model.obstacle(inputs)
    if obstacle:
        return {"status": "skipped", "detail": f"SGLang {obstacle}"}
    return tiny_model.passed("SGLang", generate(tiny_model.write(inputs["scratch"])))


def generate(model: str, **settings: str) -> int:
    """How many tokens it made."""
    import sglang

    engine = sglang.Engine(
        model_path=model,
        load_format="dummy",
        skip_tokenizer_init=True,
        disable_cuda_graph=True,
        context_length=tiny_model.CONTEXT,
        max_running_requests=2,
        # The share is only a ceiling. The number of tokens sets the size of the cache.
        mem_fraction_static=0.5,
        max_total_tokens=1024,
        **settings,
    )
    try:
        sampling = {"max_new_tokens": tiny_model.NEW_TOKENS, "top_k": 8, "ignore_eos": True}
        answer = engine.generate(input_ids=tiny_model.PROMPT, sampling_params=sampling)
    finally:
        engine.shutdown()
    return int(answer["meta_info"]["completion_tokens"])
