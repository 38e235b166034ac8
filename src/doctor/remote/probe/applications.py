"""How the installed applications and attention libraries choose their kernels, read from their own source."""

from __future__ import annotations

import os
import re
import sys

from doctor.remote.runtime.facts import Facts, list_folder, read_text
from doctor.remote.system.packages import find, module_folder

_VLLM_VARIABLES = ("VLLM_ATTENTION_BACKEND", "VLLM_FLASH_ATTN_VERSION", "VLLM_USE_FLASHINFER_SAMPLER")


def collect(facts: Facts) -> Facts:
    found: Facts = {"hooks": sorted(getattr(sys, "doctor_hooks", ()))}
    for key, module, packages, reader in (
        ("vllm", "vllm", ["vllm"], _vllm),
        ("flashinfer", "flashinfer", ["flashinfer-python", "flashinfer"], _flashinfer),
        ("xformers_prefers_fa3", "xformers", ["xformers"], _xformers_prefers_fa3),
        ("sglang_needs_toolkit", "sgl_kernel", ["sgl-kernel", "sglang-kernel"], _sglang_needs_toolkit),
        ("sglang", "sglang", ["sglang"], _sglang),
        ("deepspeed_needs_toolkit", "deepspeed", ["deepspeed"], _deepspeed_needs_toolkit),
    ):
        folder = module_folder(module) if find(facts, *packages) else None
        if folder:
            found[key] = reader(folder, facts)
    return {"applications": found}


def _source(folder: str, *paths: str) -> str:
    """Of whichever of these files the release has."""
    return "\n".join(read_text(os.path.join(folder, path)) or "" for path in paths)


def _vllm(folder: str, _: Facts) -> Facts:
    settings, platform = _source(folder, "envs.py"), _source(folder, "platforms/cuda.py")
    versions = _source(folder, "attention/utils/fa_utils.py", "v1/attention/backends/fa_utils.py")
    sampler = _source(folder, "v1/sample/ops/topk_topp_sampler.py")
    by_default = "FLASHINFER_SAMPLER is not False" in sampler or "FLASHINFER_SAMPLER: bool = True" in settings
    return {
        "variables": [name for name in _VLLM_VARIABLES if f'"{name}"' in settings],
        "vision_leaves_xformers_at": _vision_leaves_xformers_at(folder, platform),
        "replaces_flash_attention": "Cannot use FlashAttention-2 backend for Volta" in platform
        or "validate_configuration" in platform,
        "replaces_fa3_on_all_blackwell": "major >= 10 and fa_version == 3" in versions,
        "samples_with_flashinfer": by_default and "_jit_unsupported" not in sampler,
        "format_floors": _format_floors(folder),
    }


def _format_floors(folder: str) -> dict[str, int]:
    source = _source(f"{folder}/model_executor/layers/quantization", "fp8.py", "modelopt.py")
    classes = {"fp8": "Fp8Config", "modelopt": "ModelOptFp8Config", "modelopt_fp4": "ModelOptNvFp4Config"}
    floors = {}
    for name, each in classes.items():
        body = source.partition(f"\nclass {each}(")[2].partition("\nclass ")[0]
        if floor := re.search(r"def get_min_capability.*\s+return (\d+)", body):
            floors[name] = int(floor[1])
    return floors


def _vision_leaves_xformers_at(folder: str, platform: str) -> int | None:
    choice = platform.partition("def get_vit_attn_backend(")[2].partition("\n    @")[0]
    # Older releases choose elsewhere.
    choice = choice or _source(folder, "model_executor/models/vision.py", "model_executor/models/utils.py")
    if "XFORMERS" not in choice:
        return 0
    detour = re.search(r"has_device_capability\((\d+)\):\s+return \w+\.TORCH_SDPA", choice)
    return int(detour[1]) if detour else None


def _flashinfer(folder: str, facts: Facts) -> Facts:
    floors, source = {}, _source(folder, "compilation_context.py")
    for gpus, release in re.findall(r"SM ([\d.x+]+) requires CUDA >= (\d+\.\d+)", source):
        digits = gpus.replace(".", "").rstrip("+")
        for capability in (digits[:-1] + minor for minor in "01") if digits.endswith("x") else [digits]:
            floors[capability] = release
    prebuilt = (
        any(package["name"].startswith("flashinfer-jit-cache") for package in facts["packages"])
        or len(list_folder(f"{folder}/data/aot")) > 1
        or any(name.endswith(".so") and "kernels" in name for name in list_folder(folder))
    )
    return {"toolkit_floors": floors, "prebuilt": prebuilt}


def _xformers_prefers_fa3(folder: str, facts: Facts) -> bool:
    if "\n_USE_FLASH_ATTENTION_3 = True" not in _source(folder, "ops/fmha/dispatch.py"):
        return False
    operator = _source(folder, "ops/fmha/flash3.py")
    if "CUDA_MAXIMUM_COMPUTE_CAPABILITY" in operator or "(too new)" in operator:
        return False
    libraries = [name for name in list_folder(folder) if name.startswith("_C_flashattention3")]
    libraries += [name for name in list_folder(f"{folder}/flash_attn_3") if name.endswith(".so")]
    return bool(libraries or find(facts, "flash-attn-3"))


def _sglang(folder: str, _: Facts) -> Facts:
    rope = _source(folder, "srt/layers/rotary_embedding.py", "srt/layers/rotary_embedding/base.py")
    toolchain = _source(folder, "kernels/jit/utils/compile/toolchain.py")
    return {
        "compiles_rope": bool(re.search(r"if _is_cuda:\s+from sglang\.(?:jit_kernel|kernels)\.", rope)),
        "finds_toolkit_wheels": "_pip_cuda_home()" in toolchain,
    }


def _sglang_needs_toolkit(folder: str, _: Facts) -> bool:
    source = _source(folder, "__init__.py", "load_utils.py")
    return 'raise RuntimeError("Could not find CUDA lib directory' in source


def _deepspeed_needs_toolkit(folder: str, _: Facts) -> bool:
    """Its import asks each builder whether it is compatible, and some builders then ask nvcc for its version."""
    builder = _source(folder, "ops/op_builder/transformer_inference.py")
    asks = "= installed_cuda_version()" in builder and "MissingCUDAException" not in builder
    return asks and "\n    op_compatible = builder.is_compatible(" in _source(folder, "git_version_info.py")
