"""Gives each of the loader's problems its one cause, and says how much a package's failure matters."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from doctor.knowledge import packages
from doctor.knowledge.libraries import is_cuda_library
from doctor.model.findings import Finding, Severity
from doctor.model.snapshot.environment import Environment, Package
from doctor.model.snapshot.linking import LinkProblem, Load
from doctor.remote.formats.cuda_names import is_nvidias, unix_name
from doctor.stack.use import Use

_TORCH_LIBRARIES = ("libtorch", "libc10")


class Fault(NamedTuple):
    package: Package
    load: Load
    problems: list[LinkProblem]
    severity: Severity

    def finding(self, summary: str, evidence: list[str], values: dict[str, Any]) -> Finding:
        return Finding(self.severity, summary, evidence, self.package.name, values=values)


def faults(environment: Environment, cause: str) -> Iterator[Fault]:
    """At most one for each package. What stops torch is not blamed on its extensions again."""
    loads = environment.loads
    torchs = {(p.kind, p.name) for load in loads if load.package == "torch" for p in load.problems}
    # Those packages are reported as damaged.
    seen = {package.name for package in environment.packages if package.gone}
    for load in loads:
        problems = [
            problem
            for problem in load.problems
            if load.package == "torch" or not load.links_torch or (problem.kind, problem.name) not in torchs
            if _cause(problem, load, environment) == cause
        ]
        package = environment.package(load.package) if problems else None
        if package and load.package not in seen:
            seen.add(load.package)
            yield Fault(package, load, problems, severity(environment, load))


def severity(environment: Environment, load: Load) -> Severity:
    if load.is_optional:
        return "warning"
    has_application = any(packages.known(p.name).role == "application" for p in environment.packages)
    if (load.package == "tensorflow" and load.path) or (
        load.package.startswith("opencv") and has_application
    ):
        return "error"
    return Use(environment).severity(load.package)


def short(path: str) -> str:
    return path.rpartition("-packages/")[2]


def module_of(load: Load) -> str:
    """The name that a program imports to load it."""
    return packages.known(load.package).module or short(load.path).partition("/")[0].partition(".")[0]


def alternatives(load: Load) -> list[str]:
    """A line of evidence, where the library has alternatives."""
    line = f"none of its {load.alternatives} alternatives loads; this one has the fewest missing libraries"
    return [line] if load.alternatives > 1 else []


def lacking(problem: LinkProblem) -> str:
    more = problem.count - len(problem.lacks)
    return ", ".join(problem.lacks) + (f" and {more} more" if more > 0 else "")


def torch_cuda_major(environment: Environment) -> str:
    return environment.torch_cuda.partition(".")[0]


def _cause(problem: LinkProblem, load: Load, environment: Environment) -> str | None:
    is_extension = load.links_torch and load.package != "torch"
    if problem.kind == "machine":
        return "wrong-platform"
    if problem.kind == "unreadable":
        return None
    is_torchs = problem.kind == "torch-symbols" or unix_name(problem.name).startswith(_TORCH_LIBRARIES)
    if is_extension and is_torchs:
        return "abi-mismatch" if environment.torch else "package-conflict"
    if is_cuda_library(problem.name) or (problem.kind == "missing" and is_nvidias(problem.name)):
        if problem.kind in ("missing", "damaged"):
            other_cuda = is_extension and load.cuda and load.cuda != torch_cuda_major(environment)
            return "abi-mismatch" if other_cuda and environment.torch else "cuda-library-missing"
        from_its_wheel = problem.found is not None and problem.found == problem.own
        return "package-conflict" if from_its_wheel else "cuda-library-shadowed"
    inside = "-packages/" in (problem.found or "") or problem.owner is not None
    return "package-conflict" if inside else "system-library"
