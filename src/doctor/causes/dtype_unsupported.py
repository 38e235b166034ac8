"""The GPU lacks the number format that the model asks for.

bfloat16 needs compute capability 8.0 (Ampere), FP8 needs 8.9 (Ada), and FP4 needs 10.0 (Blackwell). Each
quantization kernel has its own minimum.

It shows as "Bfloat16 is only supported on GPUs with compute capability of at least 8.0", or as Triton's
"type fp8e4nv not supported in this architecture".

In place of bfloat16, use float16 (`--dtype half` in vLLM and SGLang). In place of an FP8 or FP4
checkpoint, use a 16-bit one, or one quantized with AWQ or GPTQ.
"""

from collections.abc import Iterator

from doctor.causes import Cause
from doctor.knowledge.gpus import dotted
from doctor.model.findings import Finding, Observation, Severity, Unknown
from doctor.model.snapshot.environment import Environment
from doctor.stack.context import CheckContext, described, names
from doctor.stack.fit import fit_of

# Below the hardware's own floors, because vLLM can unpack 8-bit and 4-bit weights in software.
_FLOORS = {"bfloat16": 80, "fp8": 75, "modelopt": 75, "mxfp4": 80, "modelopt_fp4": 75}
# Those of vLLM's and SGLang's kernels for a quantized checkpoint. Other programs go lower.
_CHECKPOINT_FLOORS = _FLOORS | {"awq": 75, "gptq": 60, "bitsandbytes": 70, "compressed-tensors": 70}
# vLLM 0.11's, where they are higher. A scan reads those of the installed release.
_HIGHEST_FLOORS = {"fp8": 80, "modelopt": 89, "modelopt_fp4": 80}


def check_machine(context: CheckContext) -> Iterator[Observation]:
    if not (fit := fit_of(context)):
        return
    checkpoint, serving = fit.checkpoint, fit.serving
    asked = serving.dtype if serving.dtype != "auto" else None
    is_served = bool(serving.engine) or any(each.server for each in context.machine.environments)
    # Newer releases take float16 by themselves where the checkpoint's bfloat16 is lacking.
    formats = [
        (serving.quantization or checkpoint.quantization, is_served),
        (asked or checkpoint.dtype, bool(asked)),
    ]
    vllms = [each.applications.vllm for each in context.machine.environments if each.applications.vllm]
    own = vllms[0].format_floors if len(vllms) == 1 and serving.engine != "sglang" else {}
    floors = _CHECKPOINT_FLOORS | own
    # A vLLM that has taken the arguments has tested the quantization itself.
    is_tested = serving.engine == "vllm" and serving.check and serving.check.passed
    for name, is_certain in formats[1:] if is_tested else formats:
        if lacking := [gpu for gpu in context.gpus if gpu.capability < floors.get(name, 0)]:
            severity: Severity = "error" if is_certain and lacking == context.gpus else "warning"
            summary = f"{checkpoint.name} is run in {name}, which {described(lacking)} lacks."
            evidence = [f"{name} needs compute capability {dotted(floors[name])}"]
            yield Finding(severity, summary, evidence, "model", names(lacking), {"format_flag": name})
            return
        may_lack = any(gpu.capability < _HIGHEST_FLOORS.get(name, 0) for gpu in context.gpus)
        if is_certain and name not in own and may_lack:
            why = f"Some releases need compute capability {dotted(_HIGHEST_FLOORS[name])} for it."
            yield Unknown(f"Whether the server runs {name} on this GPU", why, "model")


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    """A scan sees a number format only on the command line of the running application."""
    for flag, name in environment.number_formats.items():
        if lacking := [gpu for gpu in context.gpus if gpu.capability < _FLOORS.get(name, 0)]:
            summary = f"The application asks for {name}, which {described(lacking)} lacks."
            evidence = [
                f"process {environment.process} has {flag} {name}",
                f"{name} needs compute capability {dotted(_FLOORS[name])}",
            ]
            # The process is alive, so it may be emulating the format, or only still starting.
            yield Finding("warning", summary, evidence, "", names(lacking), {"format_flag": f"{flag} {name}"})


CAUSE = Cause(__doc__, check_machine=check_machine, check_environment=check_environment)
