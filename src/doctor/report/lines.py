"""What the tree says of a target itself, and of a host's driver and GPUs."""

from collections.abc import Iterator

from doctor.diagnose.diagnosis import Diagnosis
from doctor.knowledge import packages
from doctor.knowledge.gpus import dotted, generations, shares_memory
from doctor.model.address import HOST_KINDS
from doctor.model.snapshot.driver import Gpu
from doctor.model.text import byte_size, counted
from doctor.report.node import Node
from doctor.stack.context import CheckContext, short_name
from doctor.stack.fit import fit_of
from doctor.stack.model_memory import sizes


def heading(target: Diagnosis) -> tuple[str, str]:
    if target.environment:
        environment = target.environment
        source = f", variables from {environment.variables_source}" if environment.process else ""
        if environment.is_program:
            what = "program"
        elif environment.project:
            what = f"not installed; Python {environment.python_version} on {environment.machine}"
        else:
            what = f"Python {environment.python_version} ({environment.kind})"
        is_bare = not (packages.gpu_packages(environment) or environment.unreadable)
        return target.name, what + source + (", no GPU software" if is_bare else "")
    if target.context is None:
        return target.name, target.kind
    platform = target.context.machine.platform
    is_inside = platform.in_container and target.kind == "host"
    where = ", WSL" if platform.wsl else ", in a container" if is_inside else ""
    label = target.name if target.kind == "host" else f"{target.kind} {target.name}"
    if pod := target.context.machine.pod:
        return label, ", ".join(filter(None, [pod.state, pod.image, pod.node and f"on {pod.node}"]))
    if container := target.context.machine.container:
        about = [container.condition, container.image] if target.kind != "image" else []
        about += [platform.distribution, platform.machine]
        return label, ", ".join(filter(None, about)) or target.kind
    return label, f"{platform.distribution}, {platform.machine}{where}" if platform.machine else target.kind


def hardware(target: Diagnosis) -> Iterator[Node]:
    context = target.context
    if context and target.kind in HOST_KINDS and not context.machine.unreachable:
        yield Node(*_driver(context), target, "driver")
        yield from _gpus(context, target)
        if fit := fit_of(context):
            yield Node(fit.checkpoint.name, "; ".join(sizes(fit)), target, "model")


def _driver(context: CheckContext) -> tuple[str, str]:
    version, offered = context.driver_version, context.driver_cuda()
    runs = f"runs CUDA {offered.partition('.')[0]}.x and older" if offered else "loaded"
    if context.assumed.driver:
        return f"Driver {version} (simulated)", runs
    if not context.judges_hardware:
        return "Driver (simulated)", "assumed to be new enough"
    if version is None and not context.has_gpu:
        return "Driver", "not needed, because there is no NVIDIA GPU"
    return f"Driver {version or ''}".strip(), runs


def _gpus(context: CheckContext, host: Diagnosis) -> Iterator[Node]:
    if not context.judges_hardware:
        for judged in context.gpus:
            yield Node(f"{judged.name} (simulated)", _generation(judged.capability), host, judged.name)
        return
    driver = context.machine.driver
    for index, gpu in enumerate(driver.gpus):
        label = f"GPU {index}: {short_name(gpu.name)}"
        yield Node(label, _gpu_reason(context, gpu), host, f"GPU {index}", unjudged=not gpu.capability)
    if not (driver.gpus or context.has_gpu):
        silent = any(unknown.subject == "driver" and unknown.needed for unknown in context.machine.unknowns)
        reason = "the driver does not answer" if silent else "none was found"
        yield Node("NVIDIA GPU", reason, host, "GPU", unjudged=silent)
    elif not driver.gpus:
        for card in driver.cards:
            reason = "the driver does not describe it"
            yield Node(f"GPU at {card.address}", reason, host, card.address, unjudged=True)


def _gpu_reason(context: CheckContext, gpu: Gpu) -> str:
    if not gpu.capability:
        return "the driver does not give its capability"
    parts = [_generation(gpu.capability)]
    if gpu.mig_instances is not None:
        parts.append(counted(len(gpu.mig_instances), "MIG instance"))
    elif gpu.memory_total and gpu.memory_free is not None:
        parts.append(f"{byte_size(gpu.memory_free)} of {byte_size(gpu.memory_total)} free")
    elif shares_memory(gpu.capability):
        parts.append("shares the CPU's memory")
    if context.is_for_display(gpu):
        parts.append("probably used only for the display")
    return ", ".join(parts)


def _generation(capability: int) -> str:
    known = generations().get(capability)
    return f"{known.architecture + ', ' if known else ''}compute capability {dotted(capability)}"
