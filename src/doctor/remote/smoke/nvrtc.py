"""Compiles a kernel for each of the target's GPUs with the NVRTC that torch loads, which needs no GPU."""

from __future__ import annotations

import ctypes
from importlib import import_module

from doctor.remote.runtime.facts import Facts

_KERNEL = b'extern "C" __global__ void square(float* values) { values[threadIdx.x] *= values[threadIdx.x]; }'


def run(inputs: Facts) -> Facts:
    """The subject is the library's path. Its name comes first, as that is what torch asks the loader for."""
    import_module("torch")
    try:
        library = ctypes.CDLL(inputs["subject"].rpartition("/")[2])
    except OSError:
        library = ctypes.CDLL(inputs["subject"])
    for capability in inputs["capabilities"]:
        program = ctypes.c_void_p()
        library.nvrtcCreateProgram(ctypes.byref(program), _KERNEL, b"smoke.cu", 0, None, None)
        options = (ctypes.c_char_p * 1)(b"--gpu-architecture=sm_%d" % capability)
        if library.nvrtcCompileProgram(program, 1, options):
            size = ctypes.c_size_t()
            library.nvrtcGetProgramLogSize(program, ctypes.byref(size))
            log = ctypes.create_string_buffer(size.value + 1)
            library.nvrtcGetProgramLog(program, log)
            raise RuntimeError(log.value.decode(errors="replace").strip() or "NVRTC failed without a message")
    major, minor = ctypes.c_int(), ctypes.c_int()
    library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    targets = ", ".join(f"sm_{capability}" for capability in inputs["capabilities"])
    return {"status": "passed", "detail": f"NVRTC {major.value}.{minor.value} compiles for {targets}"}
