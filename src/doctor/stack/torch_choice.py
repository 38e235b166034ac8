"""Which torch builds suit a machine, smallest change first."""

from collections.abc import Iterable
from dataclasses import field

from packaging.specifiers import SpecifierSet

from doctor.knowledge import cuda, table
from doctor.knowledge.cuda import numbers
from doctor.knowledge.kernels import Support, parse_target, support
from doctor.knowledge.packages import known
from doctor.knowledge.torch_builds import COMPANIONS, Build, builds
from doctor.model.snapshot.environment import Environment
from doctor.model.structs import Frozen, Struct
from doctor.model.text import listed, major_minor
from doctor.stack.requirements import Installed, Need


class Hardware(Frozen):
    # Name to compute capability.
    gpus: dict[str, int]
    # None where it is assumed to be new enough.
    driver: str | None = None
    glibc: str | None = None


class Choice(Struct):
    build: Build
    # What stands in its way: the pins of other packages, and extensions that are compiled for the present
    # torch and do not come with one of those packages.
    pins: list[Need] = field(default_factory=list)
    stranded: list[str] = field(default_factory=list)
    # Those that it needs in another CUDA variant of the same release, from their own index.
    rebuilt: list[str] = field(default_factory=list)

    @property
    def affected(self) -> list[str]:
        return sorted({*(need.owner.name for need in self.pins), *self.stranded})


def choices(
    environment: Environment, hardware: Hardware, newer: Iterable[Build] = (), wanted: str = ""
) -> list[Choice]:
    """Those that disturb nothing come first; then the same version, then the nearest."""
    installed = Installed(environment)
    versions = SpecifierSet(wanted)
    suitable = [b for b in (*_narrow(environment, hardware)[0], *newer) if b.full_version in versions]
    suitable.sort(key=lambda build: _distance(build, environment, hardware))
    owners = [name for name, package in installed.packages.items() if "torch" in "".join(package.requires)]
    pins = [need for need in installed.needs_of(set(owners) - set(COMPANIONS)) if need.name == "torch"]
    met = list(filter(installed.meets, pins))
    brought = {pin.owner.name: installed.reachable(pin.owner.name) for pin in met}
    found = []
    for build in suitable:
        broken = [pin for pin in met if not pin.met_by(build.full_version)]
        stranded = _extensions_broken_by(build, environment)
        stranded -= {name for pin in broken for name in brought[pin.owner.name]}
        is_same = environment.torch and environment.torch.version.partition("+")[0] == build.version
        rebuilt = stranded & table("variants")["index"].keys() if is_same else set()
        stranded -= rebuilt
        # A torch that leaves the application without its kernels is no cure.
        if not any(known(name).essential for name in stranded):
            found.append(Choice(build, broken, sorted(stranded), sorted(rebuilt)))

    def disturbance(choice: Choice) -> tuple[bool, bool]:
        if choice.affected:
            # An application's wheel on PyPI is built for the CUDA of PyPI's torch.
            return True, bool(choice.pins) and not choice.build.on_pypi
        # A pin that is unmet already cannot be broken, but it is better met.
        return False, not all(pin.met_by(choice.build.full_version) for pin in pins)

    return sorted(found, key=disturbance)


def among(group: str, found: list[Choice]) -> list[Choice]:
    """The choices that one of the torch recipes tries."""
    harmless = [choice for choice in found if not choice.affected]
    on_pypi = [choice for choice in harmless if choice.build.on_pypi]
    return {
        "disturbing": [choice for choice in found if choice.affected],
        "pypi": on_pypi,
        # Only those that are nearer than PyPI's.
        "variants": harmless[: harmless.index(on_pypi[0])] if on_pypi else harmless,
    }.get(group, [])


def why_none(environment: Environment, hardware: Hardware) -> str | None:
    """The first demand that no build in the table meets, with those before it."""
    return _narrow(environment, hardware)[1]


def unsuited(build: Build, hardware: Hardware, python: str) -> str:
    """Why this build is not among the choices."""
    for name, gpu in hardware.gpus.items():
        if not runs_on(build, gpu, hardware.driver):
            return f"{build} has no kernels for the {name} (sm_{gpu})."
    if not _has(hardware.driver, floor := cuda.runtime_driver(build.cuda)):
        return f"{build} needs driver {floor} or later, and this one is {hardware.driver}."
    return f"{build} is not built for Python {python} with glibc {hardware.glibc}."


def is_ahead_of_table(environment: Environment, hardware: Hardware) -> bool:
    """Whether a GPU or the Python is newer than the newest build, so that a later release may help."""
    last = [build for build in builds() if build.version == builds()[-1].version]
    newest_gpu = max(parse_target(name).capability for build in last for name in build.targets)
    newest_python = numbers(last[0].pythons[-1])
    return (
        max(hardware.gpus.values(), default=0) > newest_gpu
        or numbers(environment.python_version)[:2] > newest_python
    )


def runs_on(build: Build, capability: int, driver: str | None) -> bool:
    if not build.targets:
        return bool(cuda.toolkit_knows(build.cuda, capability))
    level = support(build.targets, capability)
    return level == Support.NATIVE or (level == Support.PTX and _has(driver, cuda.toolkit_driver(build.cuda)))


def _has(driver: str | None, floor: int | None) -> bool:
    return driver is None or floor is None or numbers(driver)[0] >= floor


def _narrow(environment: Environment, hardware: Hardware) -> tuple[list[Build], str | None]:
    """The builds that meet every demand; or none, and the first demand that none meets."""
    python, driver, glibc = major_minor(environment.python_version), hardware.driver, hardware.glibc
    gpus = listed(f"the {name} (sm_{capability})" for name, capability in hardware.gpus.items())
    those = f"The torch builds for {gpus}" if gpus else "torch's CUDA builds"
    known_builds = [*builds(environment.system), *_like_the_last(environment, python)]
    if not (for_cpu := [b for b in known_builds if b.machine == environment.machine]):
        return [], f"torch has no CUDA build for {environment.machine}."
    capabilities = hardware.gpus.values()
    if not (for_gpus := [b for b in for_cpu if all(runs_on(b, each, driver) for each in capabilities)]):
        return [], _why_no_kernels(for_cpu, hardware)
    if not (for_driver := [b for b in for_gpus if _has(driver, cuda.runtime_driver(b.cuda))]):
        floor = cuda.runtime_driver(min((b.cuda for b in for_gpus), key=numbers))
        return [], f"{those} need driver {floor} or later, and this one is {driver}."
    if not (for_python := [b for b in for_driver if python in b.pythons]):
        pythons = sorted({version for b in for_driver for version in b.pythons}, key=numbers)
        span = f"Python {pythons[0]} to {pythons[-1]}"
        return [], f"{those} that run here exist for {span}, and this is {python}."
    if not (for_glibc := [b for b in for_python if glibc is None or numbers(glibc) >= numbers(b.glibc)]):
        oldest = min((b.glibc for b in for_python), key=numbers)
        return [], f"{those} need glibc {oldest}, and this system has {glibc}."
    return for_glibc, None


def _like_the_last(environment: Environment, python: str) -> list[Build]:
    """An installed release that is newer than the table is taken to have the variants of the last one in it."""
    version = environment.torch.version.partition("+")[0] if environment.torch else ""
    last = builds()[-1].version
    if not version.replace(".", "").isdigit() or numbers(version) <= numbers(last):
        return []
    return [
        b._replace(version=version, pythons=(python,), companions=())
        for b in builds(environment.system)
        if b.version == last
    ]


def _why_no_kernels(left: list[Build], hardware: Hardware) -> str:
    for name, gpu in hardware.gpus.items():
        if not any(runs_on(build, gpu, hardware.driver) for build in left):
            return f"No known {left[0].machine} build of torch has kernels for the {name} (sm_{gpu})."
    return (
        f"No one build of torch has kernels for {listed(f'the {name}' for name in hardware.gpus)}. "
        "Give each its own environment, and choose the GPU with CUDA_VISIBLE_DEVICES."
    )


def _distance(build: Build, environment: Environment, hardware: Hardware) -> tuple[object, ...]:
    torch = environment.torch
    package = environment.package("torch")
    now = (*numbers(torch.version if torch else package.version if package else "99"), 0, 0)[:3]
    then = (*numbers(build.version), 0, 0)[:3]
    releases_apart = abs((then[0] - now[0]) * 100 + then[1] - now[1])
    gpus = hardware.gpus.values()
    return (
        not all(_has(hardware.driver, cuda.triton_driver(build.version, gpu)) for gpu in gpus),
        then != now,
        releases_apart,
        tuple(-number for number in then),
        # The kernels for an RTX 5090 run on a GB10, but only a toolkit that knows it compiles for it.
        not all(cuda.toolkit_knows(build.cuda, gpu) for gpu in gpus),
        not build.on_pypi,
        not build.targets,
        numbers(build.cuda)[0] != numbers(environment.torch_cuda)[0],
        tuple(-number for number in numbers(build.cuda)),
    )


def _extensions_broken_by(build: Build, environment: Environment) -> set[str]:
    torch = environment.torch
    same_release = torch is not None and numbers(torch.version)[:2] == numbers(build.version)[:2]
    cuda_major = build.cuda.partition(".")[0]
    return {
        load.package
        for load in environment.loads
        if load.links_torch and load.package not in ("torch", *COMPANIONS)
        if not any(problem.kind == "torch-symbols" for problem in load.problems)
        if (load.binds_torch and not same_release) or (load.cuda and cuda_major and load.cuda != cuda_major)
    }
