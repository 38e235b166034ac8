"""The driver is older than the CUDA runtime or the image needs.

A program needs only the driver of its CUDA major version: 450 for CUDA 11, 525 for CUDA 12 and 580 for
CUDA 13. The "CUDA Version" that `nvidia-smi` prints is not a limit within a major version, so torch for
CUDA 12.8 runs on driver 535.

Either install a build for the older CUDA, which needs no root, or update the driver.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from operator import eq, ge, gt, le, lt, ne

from doctor.causes import Cause
from doctor.knowledge import cuda
from doctor.knowledge.frameworks import rows
from doctor.model.findings import Finding, Observation, RuledOut, Unknown
from doctor.model.snapshot.container import Container
from doctor.model.snapshot.environment import Environment
from doctor.model.snapshot.linking import Load
from doctor.stack import fix_values, link_faults
from doctor.stack.context import CheckContext, is_consumer_gpu, names
from doctor.stack.drivers import driver_fix, driver_for

_COMPARISONS = {">=": ge, "<=": le, "!=": ne, ">": gt, "<": lt, "=": eq}


def check_machine(context: CheckContext) -> Iterator[Observation]:
    # A real driver that lists a GPU knows it.
    if not context.assumed.driver or context.machine is not context.host:
        return
    for gpu in context.gpus:
        # Drivers have supported some GPUs one release before the toolkit did, so the oldest of the family counts.
        first = cuda.first_toolkit(gpu.capability) and cuda.first_toolkit(gpu.capability // 10 * 10)
        floor = cuda.toolkit_driver(first) if first else None
        if floor and cuda.numbers(context.assumed.driver)[0] < floor:
            summary = (
                f"The {gpu.name} needs driver {floor} or newer, but the driver is {context.assumed.driver}."
            )
            evidence = [f"{gpu.target} came with CUDA {first} or later, and so with driver {floor} or later"]
            yield Finding("error", summary, evidence, "driver", [gpu.name], driver_fix(context, floor))


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    runtime = environment.torch_cuda
    compat = _forward_compatibility(context, runtime) if runtime and context.machine.container else None
    for found in _runtimes(context, environment):
        if compat and isinstance(found, Finding) and found.severity == "error":
            found = found.mitigated(compat)
        yield found


def _runtimes(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    built_for = environment.torch_cuda
    if built_for and (found := _judge_runtime(context, environment, "torch", built_for)):
        if isinstance(found, Finding):
            found = found.with_values(fix_values.another_torch(context, environment))
        yield found
    for load, runtime in _oldest_runtimes(environment):
        found = _judge_runtime(context, environment, load.package, runtime)
        if isinstance(found, Finding):
            found = found.with_values(fix_values.for_cuda_12(context, environment, load.package))
            found = replace(found, severity=link_faults.severity(environment, load))
            # A part for a newer CUDA that nothing relies on, as wheels carry for several versions.
            if found.severity == "warning" and load.package not in rows():
                continue
        if found:
            yield found


def _oldest_runtimes(environment: Environment) -> Iterator[tuple[Load, str]]:
    """For each package, the CUDA of its alternative that asks least of the driver."""
    # torch's extensions share its runtime.
    own = [x for x in environment.loads if x.cuda and (x.package == "torch" or not x.links_torch)]
    for package in dict.fromkeys(load.package for load in own if load.package != "bitsandbytes"):
        load = min((load for load in own if load.package == package), key=_needed_major)
        major, of_torch = _needed_major(load), cuda.numbers(environment.torch_cuda)[0]
        # torch's own release has been judged already.
        if not (package == "torch" and environment.torch_cuda and major <= of_torch):
            yield load, str(major)


def _needed_major(load: Load) -> int:
    """cuDNN has one name for CUDA 12 and 13, and carries its own runtime. NVRTC makes code for its own."""
    releases = (cuda.toolkit_of_ptx(runtime.ptx) for runtime in load.runtimes if runtime.ptx)
    compilers = (runtime.release for runtime in load.runtimes if runtime.release)
    return max(cuda.numbers(release)[0] for release in (load.cuda or "", *releases, *compilers))


def _judge_runtime(
    context: CheckContext, environment: Environment, package: str, runtime: str
) -> Observation | None:
    offered, needed = context.driver_cuda(environment), cuda.numbers(runtime)
    # Only a driver that has answered says how far it goes beyond the table.
    is_guess = context.assumed.driver or (offered is None and context.driver_version)
    if context.has_gpu and is_guess and needed[0] > cuda.numbers(cuda.newest_release())[0]:
        return Unknown(
            f"The driver that CUDA {runtime} needs", "That release is newer than doctor's table.", package
        )
    if offered is None or not context.has_gpu or cuda.numbers(offered)[:2] >= needed[:2]:
        return None
    driver = f"driver {context.driver_version}" if context.driver_version else "the driver"
    if cuda.numbers(offered)[0] >= needed[0]:
        why = f"That is no problem within one major version: {package}'s CUDA {runtime} runs on {driver}."
        return RuledOut(f"nvidia-smi shows CUDA {offered}, below {package}'s {runtime}", why, package)
    floor = cuda.runtime_driver(runtime)
    needs = f"driver {floor} or later" if floor else "a newer driver"
    summary = f"{package} is built for CUDA {runtime}, which needs {needs}; this is {driver}."
    evidence = [f"{driver} supports CUDA {cuda.numbers(offered)[0]}.x at most"]
    values = driver_for(context, runtime, floor)
    return Finding("error", summary, evidence, package, names(context.gpus), values)


def check_container(context: CheckContext, container: Container) -> Iterator[Observation]:
    """NVIDIA's hook refuses to start a container unless one of the alternatives in NVIDIA_REQUIRE_CUDA holds.

    Spaces separate the alternatives, and commas the conditions of one:
    https://docs.nvidia.com/datacenter/cloud-native/container-toolkit/latest/docker-specialized.html
    """
    required, driver = container.variables.get("NVIDIA_REQUIRE_CUDA", ""), context.driver_version
    offered = CheckContext(context.host, context.host, context.assumed).driver_cuda()
    has_started = container.state == "running" and context.machine.driver.gpus and not context.assumed.driver
    needed = re.search(r"cuda>=(\d+(?:\.\d+)?)", required)
    is_beyond_table = needed and cuda.numbers(needed[1]) > cuda.numbers(cuda.newest_release())
    if needed and is_beyond_table and driver and not (offered or has_started):
        yield Unknown(
            f"Whether driver {driver} offers CUDA {needed[1]}", "Both are newer than doctor's table."
        )
    if not (required.split() and driver and offered and context.has_gpu) or has_started:
        return
    have = {"cuda": offered, "driver": driver}
    if any(all(_holds(context, have, part) for part in choice.split(",")) for choice in required.split()):
        return
    asks = f"NVIDIA_REQUIRE_CUDA asks for {required.split()[0]}"
    if container.variables.get("NVIDIA_DISABLE_REQUIRE", "").lower() in ("1", "t", "true"):
        yield RuledOut(asks, "NVIDIA_DISABLE_REQUIRE turns that check off.")
    elif container.grant in ("cdi", "devices") or container.engine.program == "podman":
        yield RuledOut(asks, "Only NVIDIA's hook checks that, and this container gets its GPU without it.")
    elif _uses_cdi(context, container):
        yield RuledOut(asks, "This engine gives the GPU through CDI, which does not check that.")
    else:
        values = driver_for(context, needed[1], cuda.toolkit_driver(needed[1])) if needed else {}
        if needed and cuda.numbers(needed[1])[0] == cuda.numbers(offered)[0]:
            values["required_cuda"] = needed[1]
        what = f"CUDA {needed[1]}" if needed else required.split()[0]
        summary = f"The image needs a driver for {what}, and will not start on driver {driver}."
        evidence = [asks, f"driver {driver} offers CUDA {offered}, and meets none of the image's exceptions"]
        yield Finding("error", summary, evidence, gpus=names(context.gpus), values=values)


def _forward_compatibility(context: CheckContext, runtime: str) -> str | None:
    """How the image may run this CUDA on an older driver. Only a start with the real GPU shows whether it does."""
    compat = context.machine.platform.compat_driver
    was_tried = context.machine.driver.gpus and context.judges_hardware and not context.assumed.driver
    if not compat or was_tried or is_consumer_gpu(context):
        return None
    if cuda.numbers(compat)[0] < (cuda.runtime_driver(runtime) or 0):
        return None
    return f"the image carries libcuda {compat} for forward compatibility, which a data-centre GPU can use instead"


def _holds(context: CheckContext, have: dict[str, str], condition: str) -> bool:
    """What cannot be told counts as met."""
    match = re.fullmatch(r"(\w+)(>=|<=|!=|>|<|=)(.+)", condition)
    if match and match[1] == "brand" and match[2] == "=":
        return match[3].lower().startswith(("geforce", "titan")) or not is_consumer_gpu(context)
    if not match or match[1] not in have or not re.fullmatch(r"\d+(\.\d+)*", match[3]):
        return True
    wanted, own = cuda.numbers(match[3]), cuda.numbers(have[match[1]])
    length = min(len(wanted), len(own))
    return bool(_COMPARISONS[match[2]](own[:length], wanted[:length]))


def _uses_cdi(context: CheckContext, container: Container) -> bool:
    """The nvidia runtime does from toolkit 1.18 on, and `--gpus` from Docker 29.2 on: moby/moby#50228."""
    engine = container.engine
    if not context.judges_hardware or context.assumed.driver:
        return False
    if container.grant == "runtime":
        return cuda.numbers(engine.toolkit or "") >= (1, 18) and engine.toolkit_mode != "legacy"
    return bool(engine.has_cdi) and cuda.numbers(engine.version) >= (29, 2)


CAUSE = Cause(
    __doc__,
    explains=("ptx-too-new",),
    check_machine=check_machine,
    check_container=check_container,
    check_environment=check_environment,
)
