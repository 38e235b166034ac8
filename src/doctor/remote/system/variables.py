"""Picks the variables that bear on GPU programs, and keeps secrets out."""

from __future__ import annotations

import re
from collections.abc import Mapping

from doctor.remote.runtime.secrets import redact, values_in

_PREFIXES = (
    "BNB_", "CUBLAS", "CUDA", "CUDNN_", "FLASHINFER_", "JAX_", "MINERU_", "MKL_", "NCCL_", "NVCC_", "NVIDIA_", "OMP_",
    "PYTORCH_", "SGLANG_", "SGL_", "TORCH", "TRITON_", "VLLM_", "XFORMERS_", "XLA_",
)  # fmt: skip
_NAMES = (
    "CC", "CXX", "CONDA_DEFAULT_ENV", "CONDA_PREFIX", "LD_LIBRARY_PATH", "LD_PRELOAD", "LIBRARY_PATH", "PATH",
    "PYTHONHOME", "PYTHONNOUSERSITE", "PYTHONPATH", "PYTHONUSERBASE", "VIRTUAL_ENV", "KMP_DUPLICATE_LIB_OK",
    "GLOO_SOCKET_IFNAME", "HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "MAX_JOBS", "XDG_CACHE_HOME",
    "HSA_OVERRIDE_GFX_VERSION",
)  # fmt: skip
# A variable that only may hold a secret is left out whole: no check needs one of these.
_LEFT_OUT = (
    r"(?:^|_)(?:AUTH|COOKIE|DSN|PASS|PWD|SK|AK)(?:_|$)|KEY|TOKEN(?!S|IZER)|SECRET|PASSW|CREDENTIAL|HEADERS"
)


def matters(name: str) -> bool:
    return name in _NAMES or name.startswith(_PREFIXES)


def reportable(variables: Mapping[str, str]) -> dict[str, str]:
    secrets = values_in(variables)
    return {
        name: redact(value, secrets)
        for name, value in sorted(variables.items())
        if matters(name) and not re.search(_LEFT_OUT, name.upper())
    }
