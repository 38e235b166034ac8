"""Which attention libraries cannot run on a GPU, and whether the application keeps clear of them."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from doctor.knowledge.cuda import numbers
from doctor.knowledge.gpus import AMPERE, BLACKWELL, HOPPER, TURING
from doctor.knowledge.packages import known
from doctor.model.snapshot.environment import Environment
from doctor.stack.context import CheckContext, JudgedGpu

XFORMERS_HOOK = "xformers-no-fa3"


class Misfit(NamedTuple):
    package: str
    gpus: list[JudgedGpu]
    # Why the application never calls it; empty when it may.
    avoided: str


def vllm_variable(environment: Environment, name: str) -> str:
    """Empty when it is unset, and when this vLLM does not read it."""
    vllm = environment.applications.vllm
    return environment.variables.get(name, "") if vllm and name in vllm.variables else ""


def is_default_attention(context: CheckContext, environment: Environment, path: str, gpu: JudgedGpu) -> bool:
    """Whether vLLM comes to this library on this GPU, as its `platforms/cuda.py` chooses from 0.6 to 0.36."""
    package, workload = environment.package("vllm"), context.assumed.workload
    backend = workload and workload.serving.attention_backend
    backend = backend or vllm_variable(environment, "VLLM_ATTENTION_BACKEND")
    is_attention = any(fnmatchcase(path, each) for each in known("vllm").attention)
    # A server that runs has been given another backend, or is about to say so in its log.
    if not package or package.is_running or not is_attention:
        return False
    if gpu.capability < AMPERE or is_replaced_on(path, gpu):
        return False
    if backend:
        return backend.upper().startswith("FLASH_ATTN") and gpu.capability // 10 != BLACKWELL // 10
    return not (gpu.capability // 10 == BLACKWELL // 10 and environment.package("flashinfer-python"))


def is_replaced_on(path: str, gpu: JudgedGpu) -> bool:
    """On Hopper, vLLM takes FlashAttention 3, which it has had since version 2 got this name."""
    return gpu.capability == HOPPER and "_vllm_fa2_C." in path


def other_attention(environment: Environment) -> dict[str, str]:
    """The values for fixes/vllm-triton-attention.toml."""
    package, vllm = environment.package("vllm"), environment.applications.vllm
    if not (package and vllm) or numbers(package.version) < (0, 11):
        return {}
    if "VLLM_ATTENTION_BACKEND" in vllm.variables:
        return {"triton_attention": "VLLM_ATTENTION_BACKEND=TRITON_ATTN vllm serve ..."}
    return {"triton_attention": "vllm serve ... --attention-backend TRITON_ATTN"}


def misfits(context: CheckContext, environment: Environment) -> Iterator[Misfit]:
    if not environment.torch_cuda:
        return
    applications = environment.applications
    too_new = [gpu for gpu in context.gpus if gpu.capability >= BLACKWELL]
    if too_new and applications.xformers_prefers_fa3 and XFORMERS_HOOK not in applications.hooks:
        yield Misfit("xformers", too_new, _why_xformers_is_avoided(environment, too_new))
    avoided = environment.server and f"{environment.server} tests the GPU first, and uses another kernel."
    if package := environment.package("flash-attn"):
        oldest = AMPERE if numbers(package.version) >= (2,) else TURING
        if too_old := [gpu for gpu in context.gpus if gpu.capability < oldest]:
            yield Misfit(package.name, too_old, avoided)
    others = [gpu for gpu in context.gpus if not AMPERE <= gpu.capability < BLACKWELL]
    if others and environment.package("flash-attn-3"):
        yield Misfit("flash-attn-3", others, avoided)


def _why_xformers_is_avoided(environment: Environment, gpus: list[JudgedGpu]) -> str:
    vllm = environment.applications.vllm
    backend = vllm_variable(environment, "VLLM_ATTENTION_BACKEND")
    if vllm is None or backend.startswith("XFORMERS"):
        return ""
    if backend:
        return f"VLLM_ATTENTION_BACKEND={backend} stops vLLM from using xformers."
    limit = vllm.vision_leaves_xformers_at
    if limit is not None and all(gpu.capability >= limit for gpu in gpus):
        return "This vLLM does not use xformers on this GPU."
    return "vLLM's vision encoders use flash-attn instead." if environment.package("flash-attn") else ""
