"""Installed packages contradict each other's requirements, or overwrite each other's files.

pip installs what it is asked for even when that breaks what is already there. Some packages also share a folder,
so the last one installed overwrites the others: `onnxruntime` and `onnxruntime-gpu`, two `cupy` builds, or the
`cu12` and `cu13` wheels of one NVIDIA library.

It shows as a resolver error, or as one package rejecting another's version. An unmet requirement is a warning,
until a run fails on it.

`pip check` lists the broken requirements. Install the packages in one command, so that the resolver sees
them all. Where two share a folder, remove both and install one again.
"""

import re
from collections.abc import Iterator

from doctor.causes import Cause
from doctor.knowledge.cuda import numbers
from doctor.knowledge.packages import known, known_packages
from doctor.model.findings import Finding, Observation, Severity
from doctor.model.snapshot.environment import Environment
from doctor.model.text import listed
from doctor.stack import fix_values, link_faults
from doctor.stack.context import CheckContext
from doctor.stack.link_faults import Fault, lacking, short
from doctor.stack.requirements import Installed, Need, is_needed, unmet_needs
from doctor.stack.use import Use
from doctor.tracebacks.blame import Blame
from doctor.tracebacks.reproducing import with_version


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    findings = [
        *map(_cannot_load, link_faults.faults(environment, "package-conflict")),
        *_overwritten(environment),
        *_clashing_dlls(environment),
        *_triton_for_another_torch(environment),
        *_unmet(context, environment),
        *_triton_without_setuptools(environment),
    ]
    gravest: dict[str, Finding] = {}
    for finding in sorted(findings, key=lambda finding: finding.severity != "error"):
        gravest.setdefault(finding.subject, finding)
    yield from gravest.values()


def judge_failure(blame: Blame, environment: Environment | None) -> Finding | None:
    if not (blame.unmet and environment):
        return None
    need = blame.unmet
    summary = f"{need}, and fails with {with_version(need.name, environment)}."
    return Finding("error", summary, subject=need.owner.name)


def _cannot_load(fault: Fault) -> Finding:
    problem, name = fault.problems[0], fault.package.name
    owner = problem.owner or ("torch" if problem.name.startswith(("libtorch", "libc10")) else name)
    user = short(problem.needed_by)
    if problem.kind in ("symbols", "version"):
        summary = f"{name} cannot load: {owner} has the wrong version of {problem.name}."
        evidence = f"{short(problem.found or '')} lacks {lacking(problem)}, which {user} needs"
    else:
        summary = f"{name} cannot load: {problem.name} of {owner} is {problem.kind}."
        evidence = f"{user} needs it" + (f", and {lacking(problem)}" if problem.lacks else "")
    wanted = f"{owner} as {name} requires it" if owner != name else f"{name} again"
    return fault.finding(summary, [evidence], fix_values.install(wanted, reinstall=[owner]))


def _overwritten(environment: Environment) -> Iterator[Finding]:
    for overwrite in environment.linking.overwrites if environment.linking else ():
        loser, winner = overwrite.loser, overwrite.winner
        # A variant that requires its base is meant to lie over it.
        if any(need.name == loser for need in Installed(environment).needs(winner)):
            continue
        # An upgrade leaves old wheels behind that nothing uses, and that is no fault.
        is_gpu_build = loser in known_packages() and not known(loser).gpu_build
        if is_gpu_build or (loser.startswith("nvidia-") and is_needed(environment, loser)):
            removable = [] if is_needed(environment, winner) else [winner]
            has_lost_gpu = loser in (known(winner).gpu_build or {}).get("by", ())
            wanted = f"{loser} again" + (f", without {winner}" if removable else "")
            values = fix_values.install(wanted, [], [loser], removable) if removable or has_lost_gpu else {}
            yield Finding(
                Use(environment).severity(loser) if has_lost_gpu else "warning",
                f"{winner} has overwritten the files of {loser}.",
                [f"both install {overwrite.path}, and the one that is there is {winner}'s"],
                subject=loser,
                values=values,
            )


def _unmet(context: CheckContext, environment: Environment) -> Iterator[Finding]:
    # Triton's finding says what the lack of setuptools breaks.
    told = ["setuptools"] if any(_triton_without_setuptools(environment)) else []
    needs = [need for need in unmet_needs(environment) if need.name not in told]
    versions = Installed(environment).versions
    for owner in dict.fromkeys(need.owner.name for need in needs):
        own = [need for need in needs if need.owner.name == owner]
        states = [
            f"{need}, but {other.version} is installed" if (other := environment.package(need.name))
            else f"{need}, which is not installed"
            for need in own
        ]  # fmt: skip
        if torch := next((str(need.requirement.specifier) for need in own if need.name == "torch"), ""):
            values = fix_values.another_torch(context, environment, torch)
        else:
            wanted = [need.wanted for need in own]
            values = fix_values.install(listed(wanted), wanted)
        # Most such pairs work. JAX checks this one itself, and refuses to start.
        is_fatal = owner == "jax" and any(need.name == "jaxlib" for need in own)
        severity: Severity = "error" if is_fatal else "warning"
        if any(_is_for_another_torch(environment, need) for need in own):
            severity = Use(environment).severity(owner)
        newer = [need.name for need in own if not is_fatal and need.is_exceeded_by(versions.get(need.name))]
        evidence = [*states[1:6], *(f"someone may have upgraded {name} on purpose" for name in newer[:1])]
        yield Finding(severity, f"{states[0]}.", evidence, owner, values=values, may_be_intended=bool(newer))


def _triton_without_setuptools(environment: Environment) -> Iterator[Finding]:
    triton = environment.package("triton")
    if triton and numbers(triton.version) < (3, 3) and not environment.package("setuptools"):
        yield Finding(
            "warning",
            f"Triton {triton.version} imports setuptools, which is not installed, so torch.compile will fail.",
            ["its metadata does not ask for it"],
            subject="triton",
            values=fix_values.install("setuptools", ["setuptools"]),
        )


def _clashing_dlls(environment: Environment) -> Iterator[Finding]:
    for twin in environment.linking.twins if environment.linking else ():
        package = environment.package(twin.package)
        if package is None or (not twin.lacks and "KMP_DUPLICATE_LIB_OK" in environment.variables):
            continue
        evidence = [f"{twin.package} has {short(twin.path)}", f"{twin.other} has {short(twin.other_path)}"]
        if twin.lacks:
            evidence.append(f"the second lacks {listed(twin.lacks)}, which {short(twin.needed_by)} needs")
            when = "" if twin.is_certain else f" if {twin.other} is imported first"
            summary = f"{package} gets {twin.other}'s {twin.name} instead of its own{when}, and cannot load."
            fix = f"Use releases of {twin.package} and {twin.other} that bring the same version, or two environments."
        else:
            summary = (
                f"{twin.package} and {twin.other} each bring {twin.name}. "
                "A program that loads both may stop with OMP: Error #15."
            )
            fix = f"Rename {twin.path}, so that {twin.other}'s copy serves both. Import {twin.other} first."
        severity = Use(environment).severity(twin.package) if twin.is_certain else "warning"
        yield Finding(severity, summary, evidence, twin.package, values={"dll": twin.name, "dll_fix": fix})


def _triton_for_another_torch(environment: Environment) -> Iterator[Finding]:
    triton, torch = environment.package("triton-windows"), environment.package("torch")
    pin = torch and re.search(r"(?m)^(?:pytorch-)?triton ?\(?[=~]=(\d+\.\d+)", "\n".join(torch.requires))
    # triton-windows begins with 3.1, which also serves the torch that pins 3.0.
    if not (triton and pin and numbers(pin[1]) >= (3, 0)):
        return
    own = "3.1" if pin[1] == "3.0" else pin[1]
    if not triton.version.startswith((f"{own}.", f"{pin[1]}.")):
        wanted = f"triton-windows=={own}.*"
        yield Finding(
            "warning",
            f"{torch} goes with Triton {own}, but {triton} is installed. torch.compile may fail.",
            [f"torch's metadata asks for Triton {pin[1]}, and installers follow that only on Linux"],
            triton.name,
            values=fix_values.install(wanted, [wanted]),
        )


def _is_for_another_torch(environment: Environment, need: Need) -> bool:
    """Such an extension can find all its functions in torch's DLLs, and still crash."""
    torch = environment.package("torch")
    if not (environment.is_windows and need.name == "torch" and torch):
        return False
    pins = (numbers(each.version)[:2] for each in need.requirement.specifier if each.operator == "==")
    is_bound = any(
        load.binds_torch and not load.is_optional for load in environment.loads_of(need.owner.name)
    )
    return is_bound and any(pin != numbers(torch.version)[:2] for pin in pins)


CAUSE = Cause(__doc__, check_environment=check_environment, judge_failure=judge_failure)
