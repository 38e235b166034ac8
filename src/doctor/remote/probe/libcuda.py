"""Asks the libcuda that really loads what it can do. Runs in a process of its own, and creates no context."""

from __future__ import annotations

import ctypes

from doctor.remote.runtime.facts import Any, Facts
from doctor.remote.system import native
from doctor.remote.system.isolation import Questions, cuda_release

# CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR in cuda.h.
_MAJOR, _MINOR = 75, 76


def main(request: Facts) -> Facts:
    library, facts = native.load_library(native.CUDA)
    if library is None:
        return facts
    facts["cuda"] = cuda_release(_number(library.cuDriverGetVersion))
    status = library.cuInit(0)
    ask = Questions(request, OSError).ask
    if status:
        message = ask("CUDA error text", _error_text, library, status)
        return {**facts, "status": status, "message": message or ""}
    count = ask("CUDA device count", _number, library.cuDeviceGetCount) or 0
    gpus = [ask(f"CUDA device {index}", _gpu, library, index) for index in range(count)]
    return {**facts, "status": 0, "gpus": [gpu for gpu in gpus if gpu]}


def _number(function: Any, *arguments: int) -> int | None:
    value = ctypes.c_int()
    return None if function(ctypes.byref(value), *arguments) else value.value


def _error_text(library: Any, status: int) -> str:
    text = ctypes.c_char_p()
    library.cuGetErrorString(status, ctypes.byref(text))
    return (text.value or b"").decode("utf-8", "replace")


def _gpu(library: Any, index: int) -> Facts | None:
    device = _number(library.cuDeviceGet, index)
    if device is None:
        return None
    name = ctypes.create_string_buffer(256)
    library.cuDeviceGetName(name, len(name), device)
    major, minor = (_number(library.cuDeviceGetAttribute, part, device) for part in (_MAJOR, _MINOR))
    return {
        "name": name.value.decode("utf-8", "replace") or f"GPU {index}",
        "uuid": uuid_of(library, device),
        "capability": major * 10 + minor if major and minor is not None else None,
    }


def uuid_of(library: Any, device: int) -> str | None:
    """As NVML writes it. Of a MIG instance, it is the whole GPU's."""
    raw = ctypes.create_string_buffer(16)
    if not hasattr(library, "cuDeviceGetUuid") or library.cuDeviceGetUuid(raw, device):
        return None
    digits = raw.raw.hex()
    return f"GPU-{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"
