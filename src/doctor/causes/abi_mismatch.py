"""A compiled extension was built against another torch, NumPy or C++ ABI.

torchvision, flash-attn, xformers and vLLM call into torch's C++ libraries, which change with every release. Each
of their wheels works with one torch only. They break if you upgrade only torch, or if you reuse a cached build.

It shows on import as "undefined symbol: _ZN3c10...", as "operator torchvision::nms does not exist", or
as "A module that was compiled using NumPy 1.x cannot be run in NumPy 2".

Install the extension's release for your torch, or go back to the torch that it was built for. To rebuild
it, use `pip install --no-build-isolation --no-cache-dir --force-reinstall --no-deps`.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from doctor.causes import Cause
from doctor.knowledge.cuda import numbers
from doctor.knowledge.packages import known
from doctor.knowledge.torch_builds import COMPANIONS
from doctor.model.checks import Check
from doctor.model.codec import encode
from doctor.model.findings import Finding, Observation
from doctor.model.snapshot.environment import Environment, Package
from doctor.model.text import counted, listed
from doctor.stack import fix_values, link_faults
from doctor.stack.building import rebuild_values
from doctor.stack.context import CheckContext
from doctor.stack.link_faults import Fault, lacking, short
from doctor.stack.use import Use


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    yield from _for_numpy_1(environment)
    torch = environment.torch
    if torch is None or environment.linking is None:
        return
    blamed = set()
    for fault in link_faults.faults(environment, "abi-mismatch"):
        blamed.add(fault.package.name)
        summary = f"{fault.package} was not built for torch {torch.version}."
        values = _fix_values(context, environment, fault.package) | _search(fault)
        yield fault.finding(summary, [*_evidence(fault), *_torch_requirement(fault.package)], values)
    for name, built_for in _other_cuda(environment):
        if name not in blamed and (package := environment.package(name)):
            yield Finding(
                "error",
                f"{name} {package.version} was built for CUDA {built_for}, and torch for CUDA {torch.cuda}.",
                [f"{name} compares the two when it is imported, and stops"],
                subject=name,
                values=_fix_values(context, environment, package),
            )
    yield from _numpy(environment, torch.version)


def review(environment: Environment, findings: list[Finding]) -> list[Finding]:
    """Where several packages were built for one other torch, the fault is torch, and is reported once."""
    own = [finding for finding in findings if finding.cause == "abi-mismatch" and finding.severity == "error"]
    wanting = [finding for finding in own if finding.values.get("torch_versions")]
    if not wanting or len(own) < 2 or environment.torch is None:
        return findings
    root = min(wanting, key=lambda finding: known(finding.subject).role != "application")
    wanted = root.values["torch_versions"]
    same = [finding for finding in own if finding.values.get("torch_versions", wanted) in (wanted, "")]
    names = [root.subject, *(finding.subject for finding in same if finding is not root)]
    if len(names) < 2:
        return findings
    installed = environment.torch.version
    summary = f"torch {installed} is installed, but {listed(names)} were built for torch{wanted}."
    # The application pins its companions too, so they cannot follow this torch by themselves.
    is_pinned = known(root.subject).role == "application"

    def reviewed(finding: Finding) -> Finding:
        if finding is root:
            return replace(root, summary=summary)
        if finding in same:
            return replace(finding, caused_by="abi-mismatch", values={} if is_pinned else finding.values)
        return finding

    return list(map(reviewed, findings))


def _evidence(fault: Fault) -> Iterator[str]:
    for problem in fault.problems:
        user = short(problem.needed_by)
        if problem.kind == "torch-symbols":
            yield f"{user} needs {counted(problem.count, 'symbol')} that torch lacks: {lacking(problem)}"
        else:
            yield f"{user} needs {problem.name}, which this torch does not bring"


def _torch_requirement(package: Package) -> list[str]:
    pins = (line.partition(";")[0] for line in package.requires if line.startswith(("torch=", "torch (=")))
    return [f"it requires {pin}" for pin in pins][:1]


def _other_cuda(environment: Environment) -> Iterator[tuple[str, str]]:
    torch, linking = environment.torch, environment.linking
    if not (torch and torch.cuda and linking):
        return
    for name in ("torchvision", "torchaudio"):
        major = next((load.cuda for load in environment.loads_of(name) if load.cuda), None)
        variant = linking.exact_variants.get(name)
        if variant and variant != "cu" + torch.cuda.replace(".", ""):
            yield name, f"{variant[2:-1]}.{variant[-1]}"
        elif major and major != link_faults.torch_cuda_major(environment):
            yield name, major


def _fix_values(context: CheckContext, environment: Environment, package: Package) -> dict[str, Any]:
    values: dict[str, Any] = {"extension": package.name} | rebuild_values(environment, package)
    if fix_values.can_be_replaced(package):
        values["companion" if package.name in COMPANIONS else "dependent"] = package.name
    if wanted := fix_values.torch_wanted_by(environment, package.name):
        values |= fix_values.another_torch(context, environment, wanted)
    return values


def _search(fault: Fault) -> dict[str, Any]:
    package = fault.package
    if _torch_requirement(package) or not fix_values.can_be_replaced(package):
        return {}
    check = Check(module="statement", subject=f"import {link_faults.module_of(fault.load)}")
    return {"unpinned_extension": package.name, "import_check": encode(check)}


def _for_numpy_1(environment: Environment) -> Iterator[Finding]:
    numpy = environment.package("numpy")
    for package in environment.packages:
        if numpy and package.numpy_1_module and environment.package(package.name) is package:
            yield Finding(
                Use(environment).severity(package.name),
                f"{package} was built for NumPy 1, and cannot be imported with {numpy}.",
                [f"{package.numpy_1_module} imports NumPy 1's numpy.core, and does not know numpy._core"],
                subject=package.name,
                values=fix_values.newer(package) | fix_values.install("NumPy 1", ["numpy<2"]),
            )


def _numpy(environment: Environment, torch_version: str) -> Iterator[Finding]:
    """torch 2.3 was the first to be compiled against NumPy 2."""
    numpy = environment.package("numpy")
    if numpy and numbers(numpy.version) >= (2,) and (1,) <= numbers(torch_version) < (2, 3):
        users = [name for name in ("torchvision", "transformers") if environment.package(name)]
        yield Finding(
            "error" if users else "warning",
            f"torch {torch_version} was built for NumPy 1, and cannot exchange arrays with NumPy {numpy.version}.",
            [f"that exchange is needed by {listed(users)}"] if users else [],
            subject="torch",
            values=fix_values.install("NumPy 1", ["numpy<2"]),
        )


CAUSE = Cause(
    __doc__,
    explains=("package-conflict",),
    harms_one_package=True,
    check_environment=check_environment,
    review=review,
)
