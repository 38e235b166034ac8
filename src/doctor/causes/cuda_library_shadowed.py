"""Another copy of a CUDA library is loaded instead of the one that the package came with.

`LD_LIBRARY_PATH` comes before a wheel's own folders. When it names a system toolkit or an old cuDNN, the program
gets a mix of versions, and one library does not find a symbol in another.

It shows as "undefined symbol: __nvJitLinkComplete_12_4", as an undefined `nccl` or `cudnn` symbol, or as
"cuDNN version incompatibility".

Run the program once with `env -u LD_LIBRARY_PATH`. If that works, take the toolkit's folder out of the variable
where it is set. torch's wheels do not need that variable.
"""

from collections.abc import Iterator
from typing import Any

from doctor.causes import Cause
from doctor.knowledge.cuda import numbers
from doctor.model.findings import Finding, Observation, RuledOut
from doctor.model.snapshot.environment import Environment
from doctor.model.snapshot.linking import Load, ShadowedLibrary
from doctor.stack import link_faults
from doctor.stack.context import CheckContext
from doctor.stack.link_faults import lacking, short


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    blamed = set()
    for fault in link_faults.faults(environment, "cuda-library-shadowed"):
        blamed.add(fault.package.name)
        evidence = []
        for problem in fault.problems:
            evidence.append(f"{_route(problem.via)} leads to {problem.found}")
            evidence.append(f"that copy lacks {lacking(problem)}, which {short(problem.needed_by)} needs")
            if problem.own:
                evidence.append(f"the environment's own is {short(problem.own)}")
        values = _fix_values(fault.load, [(p.found or "", p.via or "", p.own) for p in fault.problems])
        summary = f"{fault.package.name} loads the wrong copy of {fault.problems[0].name}, and fails."
        yield fault.finding(summary, evidence, values)
    for load in environment.loads:
        if load.shadows and load.package not in blamed:
            blamed.add(load.package)
            yield _linking_all_the_same(environment, load)


def _route(via: str | None) -> str:
    return "the system's library path" if via == "system" else via or "the loader"


def _linking_all_the_same(environment: Environment, load: Load) -> Observation:
    risky = [shadow for shadow in load.shadows if _is_risky(environment, shadow)]
    if not risky:
        return RuledOut(
            f"{_route(load.shadows[0].via)} gives {load.package} {load.shadows[0].found}",
            "It has every symbol that is needed, and is not known to be older than the wheel's.",
            load.package,
        )
    return Finding(
        "warning",
        f"{load.package} loads another copy of {risky[0].name}, not its own. Some operations may fail.",
        [f"{_route(s.via)} leads to {s.found}, before {short(s.own)}" for s in risky],
        subject=load.package,
        values=_fix_values(load, [(shadow.found, shadow.via, shadow.own) for shadow in risky]),
    )


def _is_risky(environment: Environment, shadow: ShadowedLibrary) -> bool:
    owner = environment.package(shadow.owner)
    found, own = numbers(shadow.version or ""), numbers(owner.version if owner else "")
    # The parts of cuDNN insist on one version.
    if shadow.name.startswith("libcudnn_"):
        return found[:3] != own[:3]
    return shadow.version is not None and shadow.owner != "torch" and found[:2] < own[:2]


def _fix_values(load: Load, copies: list[tuple[str, str, str | None]]) -> dict[str, Any]:
    """Each copy is the file that loads, what leads to it, and the environment's own."""
    found, via, _ = copies[0]
    values: dict[str, Any] = {}
    if via.startswith("LD_"):
        values = {"variable": via, "entry": found if via == "LD_PRELOAD" else found.rpartition("/")[0]}
    # What LD_PRELOAD names is loaded before any Python runs.
    if all(own and via != "LD_PRELOAD" for _, via, own in copies):
        own_copies = [own for _, _, own in copies if own] + [shadow.own for shadow in load.shadows]
        module = link_faults.module_of(load)
        values |= {"preload": list(dict.fromkeys(own_copies)), "module": module, "package": load.package}
    return values


CAUSE = Cause(__doc__, check_environment=check_environment)
