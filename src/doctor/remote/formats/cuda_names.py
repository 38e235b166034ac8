"""What a library's name says about it."""

from __future__ import annotations

import re
from functools import lru_cache

# auditwheel adds a hash to the name of a library that it bundles.
_NVIDIAS = re.compile(
    r"lib(?:cu(?:dart|blas|dnn|fft|file|pti|rand|solver|sparse|tensor|dss|inj)|nccl|npp"
    r"|nv(?:rtc|JitLink|shmem|ToolsExt|jpeg|blas|vm|perf|fatbin|comp))"
)
# These come with the driver, which has checks of its own.
DRIVER_LIBRARIES = ("libcuda.so", "libnvidia-", "libnvcuvid", "libnvoptix")
OTHER_GPU_INTERFACES = (
    "libvulkan",
    "libamdhip",
    "libsycl",
    "libOpenCL",
    "libmusa",
    "libascend",
    "libdirectml",
)
_TORCH_LIBRARIES = (
    "libtorch.",
    "libtorch_",
    "libc10",
    "torch.dll",
    "torch_cpu.",
    "torch_cuda",
    "torch_python.",
    "c10.",
    "c10_",
)
_OTHER_NAMES = {"nvcuda": "libcuda.so.1", "nvml": "libnvidia-ml.so.1", "opencl": "libOpenCL.so"}


def unix_name(name: str) -> str:
    """What a DLL is called on Linux, so that one set of rules serves both: `libcublas.so.12` of `cublas64_12.dll`."""
    if name[-4:].lower() != ".dll":
        return name
    # delvewheel adds a hash to the name of a DLL that it bundles.
    name = re.sub(r"-[0-9a-f]{32}$", "", name[:-4].lower())
    name = re.sub(r"lt(?=64_|$)", "Lt", name)
    name = name.replace("nvjitlink", "nvJitLink").replace("nvtoolsext", "nvToolsExt")
    numbered = re.fullmatch(r"(.+?)(?:64)?_(\d\d?)\d*(?:[._]\d+)*", name)
    return _OTHER_NAMES.get(name) or (f"lib{numbered[1]}.so.{numbered[2]}" if numbered else f"lib{name}.so")


@lru_cache(maxsize=None)
def is_nvidias(path: str) -> bool:
    """Whether it is one of CUDA's own libraries."""
    name = unix_name(path.rpartition("/")[2])
    return name.startswith("lib") and _NVIDIAS.match(name) is not None


def stem(path: str) -> str:
    """`libcudnn` of `x/libcudnn-463fd6d5.so.8.9.7`."""
    return re.sub(r"(?:-[0-9a-f]{8})*\.so.*", "", unix_name(path.rpartition("/")[2]))


def is_module(path: str) -> bool:
    return ".cpython-" in path or ".abi3." in path or path.endswith(".pyd")


def links_torch(needed: list[str]) -> bool:
    return any(name.startswith(_TORCH_LIBRARIES) for name in needed)


def cuda_major(name: str) -> str | None:
    """These libraries carry CUDA's major version in their names; the others count for themselves."""
    found = re.match(r"lib(?:cudart|cublas|cublasLt|nvrtc)(?:-[0-9a-f]{8})*\.so\.(\d\d)", unix_name(name))
    return found[1] if found else None
