"""How the installed applications and attention libraries choose their kernels."""

from dataclasses import field

from doctor.model.structs import Struct


class Vllm(Struct):
    # Those of the variables that choose a kernel which this release reads.
    variables: list[str] = field(default_factory=list)
    # The capability from which vision encoders no longer use xformers; None when they always may.
    vision_leaves_xformers_at: int | None = None
    # Whether it takes another kernel when FlashAttention is asked for on a GPU before Ampere.
    replaces_flash_attention: bool = False
    # Whether it takes FlashAttention 2 when 3 is asked for, on every GPU from 10.0 on or on 10.x alone.
    replaces_fa3_on_all_blackwell: bool = False
    # Whether it samples with FlashInfer unasked, without first testing that FlashInfer can compile.
    samples_with_flashinfer: bool = False
    # The lowest capability on which it takes a checkpoint of each quantization that releases differ on.
    format_floors: dict[str, int] = field(default_factory=dict)


class Sglang(Struct):
    # Whether it compiles its rotary embedding with nvcc on first use, on every GPU.
    compiles_rope: bool = False
    # Whether it takes the nvcc of NVIDIA's wheels, which it requires, where the system has none.
    finds_toolkit_wheels: bool = False


class FlashInfer(Struct):
    # The CUDA release that it demands by name: {"120": "12.9"}.
    toolkit_floors: dict[str, str] = field(default_factory=dict)
    # Whether its kernels were compiled ahead of time.
    prebuilt: bool = False


class Applications(Struct):
    vllm: Vllm | None = None
    sglang: Sglang | None = None
    flashinfer: FlashInfer | None = None
    # Whether xformers tries FlashAttention 3 first, and sets it no highest capability.
    xformers_prefers_fa3: bool = False
    # Whether SGLang's kernels refuse to be imported where there is no toolkit's folder.
    sglang_needs_toolkit: bool = False
    # Whether `import deepspeed` fails where there is a GPU and no toolkit.
    deepspeed_needs_toolkit: bool = False
    # The start-up hooks of fixes that are in force.
    hooks: list[str] = field(default_factory=list)
