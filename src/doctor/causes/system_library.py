"""A system library is missing, or older than a wheel needs.

Wheels expect the system to provide some libraries: glibc, libstdc++, OpenCV's `libGL`, SGLang's `libnuma`. Slim
images lack several, and an old distribution or a conda environment may have too old a version.

It shows on import as "libGL.so.1: cannot open shared object file" or "version `GLIBC_2.34' not found".

doctor puts a common library beside the environment, from conda-forge. For another, install the distribution's
package. glibc cannot be upgraded on its own: use a wheel built for an older one, a newer distribution, or a container.
"""

from collections.abc import Iterator
from typing import Any

from doctor.causes import Cause
from doctor.knowledge import table
from doctor.knowledge.cuda import numbers
from doctor.knowledge.libraries import install_commands
from doctor.model.findings import Finding, Observation, RuledOut, Unknown
from doctor.model.snapshot.environment import Environment
from doctor.model.snapshot.linking import LinkProblem
from doctor.model.text import listed
from doctor.stack import fix_values, link_faults
from doctor.stack.context import CheckContext
from doctor.stack.link_faults import Fault, lacking, short


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    for fault in link_faults.faults(environment, "system-library"):
        if not (missing := [problem for problem in fault.problems if problem.kind != "version"]):
            yield _too_old(context, environment, fault)
            continue
        found = _missing(context, fault, missing)
        # A dependency with a library for each release of FFmpeg, say, is installed in case there is one.
        if found.severity == "warning" and fault.load.alternatives > 1:
            why = f"No package needs it in order to start. To use it: {found.values['library_commands'][0]}"
            yield RuledOut(f"{fault.package} cannot load without {missing[0].name}", why, fault.package.name)
        else:
            yield found
    for load in environment.loads:
        for problem in load.problems:
            if problem.kind == "unreadable":
                yield Unknown(f"Whether {problem.found} loads", f"{lacking(problem)}.", load.package)


def _missing(context: CheckContext, fault: Fault, missing: list[LinkProblem]) -> Finding:
    package, libraries = fault.package, [problem.name for problem in missing]
    commands = install_commands(libraries, context.machine.platform.families)
    if package.name.startswith("opencv"):
        commands.append(f"If the program opens no window, you can install {package.name}-headless instead.")
    evidence = []
    for problem in missing:
        unusable = f"; {problem.found}: {lacking(problem)}" if problem.found else ""
        evidence.append(f"{short(problem.needed_by)} needs {problem.name}{unusable}")
    summary = f"{package} needs {listed(libraries)}, which this system lacks."
    values = {"system_library": listed(libraries), "library_commands": commands}
    if table("libraries")["conda"].keys() >= set(libraries):
        module = link_faults.module_of(fault.load)
        values |= {"libraries_of_conda": libraries, "module": module, "package": package.name}
    return fault.finding(summary, evidence + link_faults.alternatives(fault.load), values)


def _too_old(context: CheckContext, environment: Environment, fault: Fault) -> Finding:
    package, problem = fault.package, fault.problems[0]
    version = max(problem.lacks, key=lambda name: numbers(name.rpartition("_")[2]))
    values: dict[str, Any] = {"system_library": f"a {problem.name} with {version}"}
    if version.startswith("GLIBC_"):
        commands = ["glibc cannot be upgraded on its own. Use a newer distribution, or a container."]
        # A wheel that was copied here may exist in a build for this system too.
        if package.name == "torch":
            values |= fix_values.another_torch(context, environment)
        else:
            wanted = f"a build of {package.name} for this system"
            values |= fix_values.install(wanted, reinstall=[package.name])
    elif "/conda" in (problem.found or "") or environment.kind == "conda":
        commands = ["conda install -c conda-forge libstdcxx-ng libgcc-ng"]
    else:
        commands = install_commands([problem.name], context.machine.platform.families)
        commands.append("If that is the newest already, you need a newer distribution, or a container.")
    summary = f"{package} needs a newer {problem.name} than the one that loads."
    evidence = [f"{short(problem.needed_by)} needs {version}", f"{problem.found} does not have it"]
    return fault.finding(summary, evidence, values | {"library_commands": commands})


CAUSE = Cause(__doc__, check_environment=check_environment)
