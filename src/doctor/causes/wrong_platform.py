"""A wheel, program or image was built for another CPU architecture.

Grace, GB10 and Jetson machines are `aarch64` (`arm64`); most others are `x86_64` (`amd64`). Compiled
code for one does not run on the other, and many GPU wheels and images exist only for `x86_64`.

It shows as "exec format error", as "not a supported wheel on this platform", or as Docker's warning that
the image's platform does not match the host's.

Compare `uname -m` with the wheel's file name or the image's platform. Use a build for this machine, or
build from source on it.
"""

from collections.abc import Iterator

from doctor.causes import Cause
from doctor.knowledge.gpus import cpu_beside, model_named
from doctor.knowledge.packages import known_packages
from doctor.model.findings import Finding, Observation
from doctor.model.snapshot.container import Container
from doctor.model.snapshot.environment import Environment
from doctor.model.text import counted, listed
from doctor.stack import fix_values, link_faults
from doctor.stack.context import CheckContext
from doctor.stack.link_faults import lacking

_DOCKERS = {"x86_64": "amd64", "aarch64": "arm64"}


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    foreign = environment.linking.foreign if environment.linking else {}
    vital = [name for name in foreign if name in known_packages() or name.startswith(("nvidia-", "numpy"))]
    if foreign:
        first = sorted(foreign, key=lambda name: (name != "torch", name not in vital, name))
        others = f" and {counted(len(first) - 1, 'other package')} are" if len(first) > 1 else " is"
        values = fix_values.install(f"the wheels for {environment.machine}", reinstall=first)
        yield Finding(
            "error" if vital else "warning",
            f"{first[0]}{others} built for {foreign[first[0]]}, and this Python for {environment.machine}.",
            [f"the libraries of {name} are for {foreign[name]}" for name in first[:5]],
            subject=first[0],
            values=fix_values.another_torch(context, environment) if "torch" in foreign else values,
        )
        return
    for fault in link_faults.faults(environment, "wrong-platform"):
        problem = fault.problems[0]
        summary = f"The only {problem.name} that {fault.package.name} finds is built for {lacking(problem)}."
        evidence = [f"{problem.found} is for {lacking(problem)}, and this Python for {environment.machine}"]
        yield fault.finding(summary, evidence, {})


def check_container(context: CheckContext, container: Container) -> Iterator[Observation]:
    built_for, here = container.image_machine, container.engine.machine
    wanted = {cpu_beside(name) for name in context.assumed.gpus}
    if built_for and here and built_for != here and built_for not in wanted:
        summary = f"The image is built for {built_for}, and this host is {here}."
        evidence = [
            f"{container.image} is a {built_for} image",
            "the driver's libraries do not load under emulation",
        ]
        values = {"host_machine": here, "image_platform": _DOCKERS.get(here, here)}
        yield Finding("error", summary, evidence, values=values)
    elif built_for and (others := [n for n in context.assumed.gpus if cpu_beside(n) != built_for]):
        # Images of one name are often built for both, so the other may be sound.
        gpus, cpu = [model_named(name).name for name in others], cpu_beside(others[0])
        yield Finding(
            "warning",
            f"This image is {built_for}. A machine with the {listed(gpus, 'or')} needs an {_DOCKERS[cpu]} image.",
            [f"the {_DOCKERS[cpu]} image holds other wheels, so scan that one too"],
            gpus=gpus,
            values={"host_machine": cpu, "image_platform": _DOCKERS[cpu]},
        )


CAUSE = Cause(
    __doc__,
    explains=("cpu-only-build", "missing-kernels", "ptxas-too-old", "cuda-library-missing", "abi-mismatch"),
    check_container=check_container,
    check_environment=check_environment,
)
