"""Runs FlashInfer's attention on the GPU. With none, has FlashInfer build and link a kernel for the target's."""

from __future__ import annotations

import os
from typing import Any

from doctor.remote.runtime.facts import Facts
from doctor.remote.smoke.attention import check
from doctor.remote.smoke.inference import usable_gpus

_OLDEST_GPU = 75


def run(inputs: Facts) -> Facts:
    if not inputs["scratch"]:
        return {"status": "skipped", "detail": "FlashInfer has no writable temporary folder"}
    # Spares the import half a minute of compiling a shortcut for passing tensors.
    os.environ["TVM_FFI_DISABLE_TORCH_C_DLPACK"] = "1"
    return _build(inputs) if inputs["why_cpu"] else _attend(inputs)


def _attend(inputs: Facts) -> Facts:
    import torch

    ran = []
    for device, gpu in usable_gpus(inputs).items():
        torch.cuda.set_device(device)
        major, minor = torch.cuda.get_device_capability()
        if major * 10 + minor >= _OLDEST_GPU:
            check("FlashInfer", _batch_prefill, device)
            ran.append(gpu)
    if not ran:
        return {"status": "skipped", "detail": "no idle GPU suits FlashInfer"}
    return {"status": "passed", "detail": f"FlashInfer on {', '.join(ran)}", "on_gpu": True}


def _batch_prefill(query: Any, key: Any, value: Any) -> Any:
    """What the servers call. From 0.6.18 on, the kernel for a single request is not prebuilt, and needs nvcc."""
    import flashinfer
    import torch

    tokens, heads, head_size = query.shape
    workspace = torch.zeros(2**27, dtype=torch.uint8, device=query.device)
    bounds = torch.tensor([0, tokens], dtype=torch.int32, device=query.device)
    wrapper = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(workspace, "NHD")
    wrapper.plan(bounds, bounds, heads, heads, head_size, q_data_type=query.dtype)
    return wrapper.run(query, key, value)


def _build(inputs: Facts) -> Facts:
    capabilities = [capability for capability in inputs["capabilities"] if capability >= _OLDEST_GPU]
    arches = " ".join(f"{capability // 10}.{capability % 10}" for capability in capabilities)
    # Releases before 0.3 read torch's variable.
    os.environ.update(FLASHINFER_CUDA_ARCH_LIST=arches, TORCH_CUDA_ARCH_LIST=arches, CUDA_VISIBLE_DEVICES="")
    import flashinfer.page

    if not hasattr(flashinfer.page, "gen_page_module"):
        return {"status": "skipped", "detail": "this FlashInfer cannot build a kernel without loading it"}
    flashinfer.page.gen_page_module().build(verbose=False)
    targets = ", ".join(f"sm_{capability}" for capability in capabilities)
    detail = f"FlashInfer built a kernel for {targets}, which was not run: {inputs['why_cpu']}"
    return {"status": "passed", "detail": detail}
