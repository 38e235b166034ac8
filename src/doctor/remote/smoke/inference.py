"""Runs a small transformer with seeded weights, and compares its result with the CPU's in double precision."""

from __future__ import annotations

import copy
import ctypes
from typing import Any

from doctor.remote.probe import libcuda
from doctor.remote.runtime.facts import Facts
from doctor.remote.system import native

_MEMORY_CAP = 2**29
# TF32, which some builds turn on, keeps about three digits.
_TOLERANCE = 2e-2


def run(inputs: Facts) -> Facts:
    if "torch" not in inputs["modules"]:
        return {"status": "skipped", "detail": "torch is not installed"}
    import torch

    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(d_model=64, nhead=4, dim_feedforward=128, batch_first=True)
    model = torch.nn.Sequential(
        torch.nn.Embedding(256, 64), torch.nn.TransformerEncoder(layer, 2), torch.nn.Linear(64, 256)
    ).eval()
    tokens = torch.randint(256, (2, 32))
    with torch.no_grad():
        expected = copy.deepcopy(model).double()(tokens)
        devices = {} if inputs["why_cpu"] else usable_gpus(inputs)
        for device in devices or ["cpu"]:
            result = copy.deepcopy(model).to(device)(tokens.to(device)).cpu().double()
            require_close(f"the result on {device}", result, expected, _TOLERANCE)
    if devices:
        detail = f"on {', '.join(devices.values())}; matches the CPU"
        return {"status": "passed", "detail": detail, "on_gpu": True}
    return {"status": "passed", "detail": f"on the CPU only: {inputs['why_cpu'] or 'the GPUs are in use'}"}


def require_close(subject: str, result: Any, expected: Any, tolerance: float) -> None:
    difference = float((result - expected).abs().max())
    # Written so that NaN fails too.
    if not difference < tolerance:
        raise ArithmeticError(f"{subject} is off by {difference:.3g}")


def usable_gpus(inputs: Facts) -> dict[str, str]:
    """One idle device of each kind, with its name. Its memory is capped. Raises when torch cannot use CUDA."""
    import torch

    torch.cuda.init()
    devices = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    chosen = one_of_each_kind(devices, list(map(uuid_of, range(len(devices)))), inputs)
    for index in chosen:
        torch.cuda.set_per_process_memory_fraction(min(1.0, _MEMORY_CAP / devices[index].total_memory), index)
    return {f"cuda:{index}": devices[index].name for index in chosen}


def uuid_of(index: int) -> str | None:
    """Asked of the driver, since torch gives it only from 2.5 on. It makes no context."""
    library = ctypes.CDLL(native.CUDA)
    library.cuInit(0)
    return libcuda.uuid_of(library, index)


def one_of_each_kind(devices: list[Any], uuids: list[str | None], inputs: Facts) -> list[int]:
    """Only kinds that the scan judges: torch need not support the small card that drives the screen."""
    chosen: dict[int, int] = {}
    for index, device in enumerate(devices):
        capability = device.major * 10 + device.minor
        is_judged = capability in inputs["capabilities"] or not inputs["capabilities"]
        if is_judged and uuids[index] not in inputs["busy_gpus"]:
            chosen.setdefault(capability, index)
    return list(chosen.values())
