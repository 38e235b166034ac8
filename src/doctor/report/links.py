"""What one package needs of the machine: kernels for the GPU, a CUDA runtime and its driver, or a ptxas."""

from collections.abc import Iterator

from doctor.diagnose.diagnosis import Diagnosis
from doctor.knowledge import cuda, packages
from doctor.knowledge.gpus import desktop_capabilities, dotted, generations
from doctor.knowledge.kernels import Support, parse_target
from doctor.model.snapshot.environment import Package, Triton
from doctor.model.text import listed
from doctor.report.node import Node
from doctor.stack.context import JudgedGpu
from doctor.stack.triton import assembles_for


class Links:
    def __init__(self, target: Diagnosis, package: Package) -> None:
        assert target.context and target.environment
        self._target, self._package = target, package
        self._context, self._environment = target.context, target.environment
        self._torch = self._environment.torch if package.name == "torch" else None

    def __iter__(self) -> Iterator[Node]:
        package, environment = self._package, self._environment
        if environment.triton and environment.triton.package == package.name:
            yield from self._assemblers(environment.triton)
        elif build := self._build_without_cuda():
            need = f"the {self._context.gpus[0].name} needs a CUDA build" if self._context.gpus else None
            unmet = ("cpu-only-build", "wrong-vendor-build") if need else ()
            yield self._link("kernels", build, need or "it does not use an NVIDIA GPU", unmet)
        else:
            yield from self._kernels()
            yield from self._runtime()
            yield from self._nvrtc()

    def _link(self, part: str, label: str, reason: str, unmet: tuple[str, ...] = ()) -> Node:
        return Node(label, reason, self._target, self._package.name, part, unmet)

    def _build_without_cuda(self) -> str | None:
        if torch := self._torch:
            other = "ROCm build" if torch.hip else "XPU build" if torch.xpu else "CPU-only build"
            return None if torch.cuda else other
        names = {"none": "CPU-only build", "other": "build without CUDA"}
        has_gpu_build = packages.known(self._package.name).gpu_build
        return names.get(self._package.gpu_interface or "") if has_gpu_build else None

    def _kernels(self) -> Iterator[Node]:
        package, gpus = self._package, self._context.gpus
        if not (libraries := packages.deciding_libraries(package)):
            return
        names = packages.package_targets(package)
        native = [name for name in names if not parse_target(name).is_ptx]
        levels = {gpu: packages.package_support(package, gpu.capability) for gpu in gpus}
        lacking = [gpu for gpu in gpus if not levels[gpu]]

        def need(gpu: JudgedGpu) -> str:
            if levels[gpu] == Support.PTX:
                return f"the {gpu.name} needs {gpu.target}, which the driver compiles from PTX"
            usable = [name for name in native if parse_target(name).runs_on(gpu.capability)]
            is_older = usable and parse_target(usable[-1]).capability != gpu.capability
            return f"the {gpu.name} needs {gpu.target}" + (f" or {usable[-1]}" if is_older else "")

        shown = native or names
        held = [parse_target(name).capability for name in shown]
        # A range would seem to include a GPU that is left out in its middle.
        is_range = len(shown) > 2 and not any(held[0] <= gpu.capability <= held[-1] for gpu in lacking)
        label = f"kernels {shown[0]} to {shown[-1]}" if is_range else f"kernels {', '.join(shown)}"
        reason = "; ".join(map(need, lacking or gpus))
        if not gpus:
            usable = [c for c in desktop_capabilities() if packages.package_support(package, c)]
            reason = f"runs on {_range(usable)}"
        link = self._link("kernels", label, reason, ("missing-kernels",) if lacking else ())
        link.unjudged = self._context.has_gpu and not gpus
        toolkits = (cuda.toolkit_of_ptx(each.ptx) for each in libraries if each.ptx)
        ptx = max(toolkits, key=cuda.numbers, default="")
        offered = self._context.driver_cuda(self._environment)
        if ptx and offered and Support.PTX in levels.values() and (floor := cuda.toolkit_driver(ptx)):
            unmet = ("ptx-too-new",) if cuda.numbers(offered) < cuda.numbers(ptx) else ()
            reason = f"the PTX of CUDA {ptx} needs {floor} or newer"
            link.children = [self._link("PTX driver", self._driver_label(), reason, unmet)]
        yield link

    def _runtime(self) -> Iterator[Node]:
        name, context = self._package.name, self._context
        # torch's extensions use torch's runtime.
        own = [load.cuda for load in self._environment.loads_of(name) if load.cuda and not load.links_torch]
        if not (release := self._torch.cuda if self._torch else min(own, key=cuda.numbers, default=None)):
            return
        floor, offered = cuda.runtime_driver(release), context.driver_cuda(self._environment)
        version = f"{floor} or newer" if floor else "(version not known)"
        if not context.has_gpu:
            yield self._link("runtime", f"CUDA runtime {release}", f"needs driver {version}")
            return
        is_old = offered and cuda.numbers(offered)[0] < cuda.numbers(release)[0]
        unmet = ("driver-too-old",) if is_old else ()
        driver = self._link("driver", self._driver_label(), f"CUDA {release} needs {version}", unmet)
        for gpu in context.gpus:
            reason = f"the GPU, compute capability {dotted(gpu.capability)}"
            driver.children.append(self._link(gpu.name, gpu.name, reason))
        runtime = self._link("runtime", f"CUDA runtime {release}", f"{name} is built for it")
        runtime.children = [driver]
        yield runtime

    def _nvrtc(self) -> Iterator[Node]:
        """Only where it is too old, since few programs compile with it."""
        loads = self._environment.loads_of(self._package.name)
        releases = (each.release for load in loads for each in load.runtimes if each.name == "NVRTC")
        if not (release := next(filter(None, releases), None)):
            return
        if too_new := [g for g in self._context.gpus if cuda.toolkit_knows(release, g.capability) is False]:
            reason = "; ".join(map(_toolkit_for, too_new))
            yield self._link("NVRTC", f"NVRTC {release}", reason, ("toolkit-too-old",))

    def _driver_label(self) -> str:
        absent = "(version not known)" if self._context.judges_hardware else "(simulated)"
        return f"driver {self._context.driver_version or absent}"

    def _assemblers(self, triton: Triton) -> Iterator[Node]:
        for ptxas in triton.assemblers:
            gpus = [gpu for gpu in self._context.gpus if triton.ptxas_for(gpu.capability) is ptxas]
            if self._context.gpus and not gpus:
                continue
            answers = {gpu: assembles_for(ptxas, gpu.capability) for gpu in gpus}
            too_new = [gpu for gpu in gpus if answers[gpu] is False]
            needs = map(_toolkit_for, too_new or gpus)
            served = (c for c in desktop_capabilities() if triton.ptxas_for(c) is ptxas)
            usable = [c for c in served if assembles_for(ptxas, c)]
            reason = "; ".join(needs) or (not usable and ptxas.error) or f"assembles for {_range(usable)}"
            unmet = ("ptxas-too-old", "toolkit-mismatch") if too_new else ()
            label = f"ptxas {ptxas.release or '(version not known)'}"
            link = self._link(ptxas.variable, label, reason, unmet)
            link.unjudged = None in answers.values() or (self._context.has_gpu and not gpus)
            yield link


def _toolkit_for(gpu: JudgedGpu) -> str:
    first = cuda.first_toolkit(gpu.capability)
    if first and gpu.capability >= cuda.OLDEST_GPU_OF_CUDA_13:
        return f"the {gpu.name} needs {first} or newer"
    return f"the {gpu.name} needs a release that knows {gpu.target}"


def _range(capabilities: list[int]) -> str:
    if not capabilities:
        return "no known GPU"
    ends = capabilities[0], capabilities[-1]
    first, last = (f"{generations()[c].architecture} ({dotted(c)})" for c in ends)
    gaps = [dotted(c) for c in desktop_capabilities() if ends[0] < c < ends[1] and c not in capabilities]
    return (first if first == last else f"{first} to {last}") + (f", except {listed(gaps)}" if gaps else "")
