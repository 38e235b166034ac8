"""Compares two environments and their machines, and says which differences can matter."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from doctor.diagnose.diagnosis import Diagnosis
from doctor.knowledge.cuda import numbers
from doctor.knowledge.packages import gpu_packages, known
from doctor.model.differences import Difference
from doctor.model.text import byte_size
from doctor.remote.formats.cuda_names import is_nvidias
from doctor.stack.context import short_name
from doctor.stack.requirements import Installed

Facts = Callable[[Diagnosis], dict[str, str]]

_MACHINE = {
    "GPUs": "Compiled code runs only on the GPUs that it was built for.",
    "driver": "The driver decides which CUDA releases run.",
    "kernel module": "It must be of the driver's version.",
    "CPU": "Wheels are built for one CPU.",
    "glibc": "Wheels need a glibc as new as the one that they were built on.",
    "/dev/shm": "Workers pass data through it.",
}
_KINDS = {"GPUs": "gpu", "driver": "driver", "kernel module": "driver"}
_LOADER = "It decides which libraries load."
_VARIABLES = {
    "LD_LIBRARY_PATH": _LOADER,
    "LD_PRELOAD": _LOADER,
    "PYTHONPATH": "It decides which packages are imported.",
    "CUDA_VISIBLE_DEVICES": "It decides which GPUs are used.",
    **dict.fromkeys(("PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV"), ""),
}


def compare(a: Diagnosis, b: Diagnosis) -> list[Difference]:
    """Each is an environment's entry; or a machine's, and then only the machines are compared."""
    found = [
        replace(each, kind=_KINDS.get(each.name, "system"), reason=_MACHINE.get(each.name, ""))
        for each in _differing("system", _machine, a, b, only_known=True)
    ]
    if a.environment and b.environment:
        found += _pythons(a.environment.python_version, b.environment.python_version)
        found += _packages(a, b)
        found += _libraries(a, b)
        for each in _differing("fix", _hooks, a, b):
            found.append(replace(each, reason="It changes how the environment starts."))
    for each in _differing("variable", _variables, a, b):
        found.append(replace(each, reason=_VARIABLES.get(each.name, "GPU programs read it.")))
    return sorted(found, key=lambda each: not each.reason)


def _differing(
    kind: str, facts: Facts, a: Diagnosis, b: Diagnosis, only_known: bool = False
) -> list[Difference]:
    """With `only_known`, a fact that one side lacks was not read, and is no difference."""
    ours, theirs = facts(a), facts(b)
    names = [name for name in ours | theirs if not only_known or (ours.get(name) and theirs.get(name))]
    return [
        Difference(kind, name, ours.get(name), theirs.get(name))
        for name in names
        if ours.get(name) != theirs.get(name)
    ]


def _machine(side: Diagnosis) -> dict[str, str]:
    assert side.context
    context, platform = side.context, side.context.machine.platform
    cards = Counter(
        short_name(gpu.name) + (f" {byte_size(gpu.memory_total)}" if gpu.memory_total else "")
        for gpu in context.driver.gpus
    )
    driver = context.host.driver
    # Anything else was read in a throw-away container, with a /dev/shm of doctor's choice.
    is_live = context.machine.container is None or context.machine.container.state == "running"
    is_stale = driver.module_version not in (None, driver.nvml.version)
    return {
        "GPUs": ", ".join(f"{count} x {name}" for name, count in sorted(cards.items())) or "none",
        "driver": driver.nvml.version or driver.libcuda.version or "none",
        "kernel module": str(driver.module_version) if is_stale else "the driver's",
        "CPU": platform.machine,
        "glibc": platform.glibc or "",
        "/dev/shm": byte_size(platform.shm_bytes) if platform.shm_bytes and is_live else "",
        "distribution": platform.distribution,
        "kernel": platform.kernel,
    }


def _relative(side: Diagnosis, text: str) -> str:
    """So that a copy of an environment in another folder is the same."""
    prefix = side.environment.prefix if side.environment and side.environment.kind != "system" else ""
    parts = (
        part.replace(prefix, "$ENV", 1) if f"{part}/".startswith(f"{prefix}/") else part
        for part in text.split(":")
    )
    return ":".join(parts) if prefix else text


def _variables(side: Diagnosis) -> dict[str, str]:
    assert side.context
    variables = side.environment.variables if side.environment else side.context.machine.variables
    return {name: _relative(side, value) or '""' for name, value in variables.items()}


def _hooks(side: Diagnosis) -> dict[str, str]:
    return dict.fromkeys(side.environment.applications.hooks if side.environment else (), "in force")


def _pythons(ours: str, theirs: str) -> Iterator[Difference]:
    if ours != theirs:
        is_minor = numbers(ours)[:2] != numbers(theirs)[:2]
        reason = "Each Python has its own wheels." if is_minor else ""
        yield Difference("python", "Python", ours, theirs, reason)


def _versions(side: Diagnosis) -> dict[str, str]:
    assert side.environment
    versions, torch = Installed(side.environment).versions, side.environment.torch
    # PyPI's torch does not name its CUDA in its version.
    return dict(sorted((versions | ({"torch": torch.version} if torch else {})).items()))


def _packages(a: Diagnosis, b: Diagnosis) -> list[Difference]:
    """What was changed on purpose comes before what came along with it."""
    assert a.environment and b.environment
    changed = _differing("package", _versions, a, b)
    names = {each.name for each in changed}
    reasons: dict[str, tuple[int, str]] = {}
    brought: set[str] = set()

    def note(name: str, rank: int, reason: str) -> None:
        reasons[name] = min((rank, reason), reasons.get(name, (rank, reason)), key=lambda pair: pair[0])

    for side, environment, other in ((b, b.environment, a), (a, a.environment, b)):
        installed = Installed(environment)
        needs = installed.closure_needs(*names)
        brought |= {need.name for need in needs if need.name != need.owner.name} & installed.packages.keys()
        versions, shared = _versions(side), {finding.key for finding in other.findings}
        for finding in side.findings:
            if finding.key not in shared:
                note(finding.subject, 0, f"Only with {versions.get(finding.subject)}: {finding.summary}")
        for package in sorted(gpu_packages(environment), key=lambda p: known(p.name).role != "application"):
            note(package.name, 1, "It is a part of the GPU stack.")
            for need in installed.needs(package.name):
                note(need.name, 2, f"{package.name} requires it.")
            for name in installed.reachable(package.name):
                note(name, 3, f"{package.name} depends on it.")

    def rank(each: Difference) -> tuple[bool, int]:
        return each.name in brought, reasons.get(each.name, (4, ""))[0]

    return [replace(each, reason=reasons.get(each.name, (4, ""))[1]) for each in sorted(changed, key=rank)]


def _loaded(side: Diagnosis) -> dict[str, str]:
    assert side.context and side.environment
    loads = side.environment.loads
    found = {name: _relative(side, path) for load in loads for name, path in (load.outside or {}).items()}
    found |= {p.name: "not found" for load in loads for p in load.problems if p.kind == "missing"}
    libcuda = side.environment.libcuda or side.context.machine.driver.libcuda
    return found | ({"libcuda.so.1": libcuda.path} if libcuda.path else {})


def _libraries(a: Diagnosis, b: Diagnosis) -> Iterator[Difference]:
    # A snapshot of an earlier release does not say which libraries load.
    sides = [side.environment.loads for side in (a, b) if side.environment and side.environment.loads]
    is_recorded = all(any(load.outside is not None for load in loads) for loads in sides)
    for each in _differing("library", _loaded, a, b, only_known=not is_recorded):
        if "not found" in (each.a, each.b):
            yield replace(each, reason="A package needs it.")
        elif is_nvidias(each.name) or each.name == "libcuda.so.1":
            inside = "the packages' own" if each.name != "libcuda.so.1" else None
            yield replace(each, a=each.a or inside, b=each.b or inside, reason="Another copy of it loads.")
        elif each.a and each.b:
            yield replace(each, reason="Wheels need a new enough one." if "stdc++" in each.name else "")
