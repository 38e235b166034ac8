"""Makes one call into each attention library on the GPU, and compares its result with the CPU's."""

from __future__ import annotations

from functools import partial
from inspect import signature
from typing import Any, Callable

from doctor.remote.runtime.facts import Facts
from doctor.remote.smoke import offline
from doctor.remote.smoke.inference import require_close, usable_gpus
from doctor.remote.smoke.servers import function_of

_TOKENS, _HEADS, _HEAD_SIZE = 64, 4, 64
_TOLERANCE = 2e-2


def run(inputs: Facts) -> Facts:
    import torch

    offline.refuse_network()
    ran, left = [], []
    for device, gpu in usable_gpus(inputs).items():
        torch.cuda.set_device(device)
        for package in inputs["attention_packages"]:
            title, attend = vllms_choice(device) if package == "vllm" else LIBRARIES[package]
            if attend is None:
                left.append(title)
                continue
            check(title, attend, device)
            ran.append(f"{title} on {gpu}")
    if not ran:
        return {"status": "skipped", "detail": "; ".join(left) or "no idle GPU suits these attention kernels"}
    return {"status": "passed", "detail": "; skipped: ".join([", ".join(ran), *left]), "on_gpu": True}


def check(title: str, attend: Callable[[Any, Any, Any], Any], device: str) -> None:
    """`attend` takes a query, a key and a value, each of the shape (tokens, heads, head size)."""
    import torch

    # A failed launch can end the process, and this line then says whose it was.
    print(f"Calling {title} on {device}", flush=True)
    torch.manual_seed(0)
    inputs = torch.randn(3, _TOKENS, _HEADS, _HEAD_SIZE).half()
    query, key, value = inputs.double().transpose(1, 2)
    expected = (torch.softmax(query @ key.mT / _HEAD_SIZE**0.5, -1) @ value).transpose(0, 1)
    result = attend(*inputs.to(device)).cpu().double()
    require_close(f"the result of {title} on {device}", result, expected, _TOLERANCE)


def _xformers(query: Any, key: Any, value: Any) -> Any:
    from xformers.ops import memory_efficient_attention

    return memory_efficient_attention(query[None], key[None], value[None])[0]


def _flash_attention(query: Any, key: Any, value: Any) -> Any:
    import flash_attn.flash_attn_interface as interface

    # The second is its name in version 1.
    attend = getattr(interface, "flash_attn_varlen_func", None) or interface.flash_attn_unpadded_func
    return attend(query, key, value, _bounds(query), _bounds(query), _TOKENS, _TOKENS, 0.0)


def _flash_attention_3(query: Any, key: Any, value: Any) -> Any:
    from flash_attn_interface import flash_attn_func

    result = flash_attn_func(query[None], key[None], value[None])
    return (result[0] if isinstance(result, tuple) else result)[0]


def vllms_choice(device: str) -> tuple[str, Callable[[Any, Any, Any], Any] | None]:
    """The title and the call of the kernel that vLLM picks for a plain decoder. Without a call, why there is none."""
    import torch
    import vllm.config
    from vllm.platforms import current_platform

    capability = current_platform.get_device_capability
    if capability(torch.device(device).index or 0) != capability(0):
        return "vLLM chooses its attention for the first GPU", None
    choose = function_of("vllm", "get_attn_backend")
    if choose is None or not hasattr(vllm.config, "set_current_vllm_config"):
        return "this vLLM does not say which attention it takes", None
    # Releases differ in which of these they take.
    settings = {
        "head_size": _HEAD_SIZE,
        "dtype": torch.float16,
        "kv_cache_dtype": "auto",
        "block_size": 16,
        "is_attention_free": False,
    }
    with vllm.config.set_current_vllm_config(vllm.config.VllmConfig()):
        name = choose(
            **{key: settings[key] for key in signature(choose).parameters if key in settings}
        ).get_name()
        if not name.startswith("FLASH_ATTN"):
            return f"vLLM takes {name} on this GPU, which the application stage runs", None
        # Releases with one FlashAttention have no such function.
        version = function_of("vllm", "get_flash_attn_version")
        options = {"fa_version": version()} if version else {}
    title = f"vLLM's FlashAttention {options.get('fa_version', 2)}"
    return title, partial(_vllm_flash_attention, **options)


def _vllm_flash_attention(query: Any, key: Any, value: Any, **options: int) -> Any:
    from vllm.vllm_flash_attn import flash_attn_varlen_func

    bounds = _bounds(query)
    return flash_attn_varlen_func(
        query,
        key,
        value,
        cu_seqlens_q=bounds,
        cu_seqlens_k=bounds,
        max_seqlen_q=_TOKENS,
        max_seqlen_k=_TOKENS,
        **options,
    )


def _bounds(query: Any) -> Any:
    import torch

    return torch.tensor([0, _TOKENS], dtype=torch.int32, device=query.device)


LIBRARIES = {
    "xformers": ("xformers", _xformers),
    "flash-attn": ("flash-attn", _flash_attention),
    "flash-attn-3": ("FlashAttention 3", _flash_attention_3),
}
