"""Compiles a Triton kernel for each of the target's GPUs, which needs no GPU. With one, also runs it."""

from __future__ import annotations

import os
import runpy
from typing import Any

from doctor.remote.runtime.facts import Facts
from doctor.remote.smoke.inference import require_close, usable_gpus
from doctor.remote.system import native

_OLDEST_GPU = 70
_TOLERANCE = 1e-4
_KERNEL = """
import triton
import triton.language as tl

@triton.jit
def softmax(source, result):
    offsets = tl.arange(0, 128)
    values = tl.exp(tl.load(source + offsets))
    tl.store(result + offsets, values / tl.sum(values, axis=0))
"""


def run(inputs: Facts) -> Facts:
    capabilities = [capability for capability in inputs["capabilities"] if capability >= _OLDEST_GPU]
    if "triton" not in inputs["modules"]:
        return {"status": "skipped", "detail": "Triton is not installed"}
    if not inputs["capabilities"]:
        return {"status": "skipped", "detail": "no GPU to compile for; --gpu names one"}
    if not capabilities:
        return {"status": "skipped", "detail": "Triton does not support GPUs before Volta"}
    if not inputs["scratch"]:
        return {"status": "skipped", "detail": "there is no writable temporary folder"}
    import triton

    version = tuple(int(part) for part in triton.__version__.split(".")[:2])
    if version < (3, 0):
        return {"status": "skipped", "detail": "Triton 2 cannot compile for a GPU by name"}
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    kernel = load(inputs["scratch"])
    signature = dict.fromkeys(("source", "result") if version >= (3, 2) else (0, 1), "*fp32")
    for capability in capabilities:
        compiled = triton.compile(ASTSource(kernel, signature), target=GPUTarget("cuda", capability, 32))
        if not compiled.asm["cubin"]:
            raise RuntimeError(f"Triton made no code for sm_{capability}")
    targets = ", ".join(f"sm_{capability}{'a' if capability >= 90 else ''}" for capability in capabilities)
    if inputs["why_cpu"]:
        return {"status": "passed", "detail": targets}
    is_noexec = native.forbids_programs(inputs["scratch"])
    if why_not := "every temporary folder is mounted noexec" if is_noexec else inputs["why_no_launch"]:
        return {"status": "passed", "detail": f"{targets} (not run: {why_not})"}
    ran = _run_on_gpus(kernel, {**inputs, "capabilities": capabilities})
    detail = f"{targets}; ran on {', '.join(ran)}" if ran else targets
    return {"status": "passed", "detail": detail, "on_gpu": bool(ran)}


def load(folder: str) -> Any:
    """Triton reads a kernel's source from its file."""
    path = os.path.join(folder, "smoke_kernel.py")
    with open(path, "w") as file:
        file.write(_KERNEL)
    return runpy.run_path(path)["softmax"]


def check(kernel: Any, device: str) -> None:
    """It only copies to and from the device, so none of torch's own kernels is needed."""
    import torch

    values = torch.linspace(-2, 2, 128)
    result = torch.zeros(128).to(device)
    kernel[(1,)](values.to(device), result)
    require_close(f"the result of the Triton kernel on {device}", result.cpu(), values.softmax(0), _TOLERANCE)


def _run_on_gpus(kernel: Any, inputs: Facts) -> list[str]:
    """A torch that cannot start CUDA is for the other stages to report."""
    try:
        import torch

        gpus = usable_gpus(inputs)
    except Exception:
        return []
    for device in gpus:
        torch.cuda.set_device(device)
        check(kernel, device)
    return list(gpus.values())
