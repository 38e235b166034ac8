"""What is different about an environment that is not installed: its system is unknown, and some of it is unread."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from doctor.knowledge import table
from doctor.knowledge.gpus import TURING, cpu_beside, model_named
from doctor.model.findings import Finding, Observation, Offer, Unknown
from doctor.model.project_files import kind_of
from doctor.model.snapshot.environment import Environment
from doctor.model.text import command_line, listed
from doctor.stack import link_faults
from doctor.stack.context import CheckContext

# What the system could supply, or lack.
_OF_THE_SYSTEM = ("system-library", "cuda-library-missing", "toolkit-missing", "host-compiler")


def context_for(context: CheckContext, environment: Environment) -> CheckContext | None:
    """Where a project was resolved for several CPUs, each has its own GPUs. None if it has none of these."""
    same = (each for each in context.machine.environments if each.project and each.name == environment.name)
    cpus = {each.machine for each in same}
    if not (environment.project and context.assumed.gpu and len(cpus) > 1):
        return context
    own = [gpu for gpu in context.assumed.gpus if cpu_beside(gpu) == environment.machine]
    return replace(context, assumed=replace(context.assumed, gpu=",".join(own))) if own else None


def reviewed(
    context: CheckContext, environment: Environment, found: Iterable[Observation]
) -> Iterator[Observation]:
    project = environment.project
    assert project
    is_elsewhere = not project.is_here or bool(context.assumed.gpu)
    for each in (*_other_cpu(context, environment), *found, *_old_gpus(context, environment)):
        if not isinstance(each, Finding):
            yield each
        elif is_elsewhere and each.cause in _OF_THE_SYSTEM and not _is_in_a_wheel(environment, each):
            why = f"The project does not say what that holds. Without more than its wheels: {each.summary}"
            # A library such as libGL says nothing about the GPU.
            is_needed = each.severity == "error" and each.cause != "system-library"
            yield Unknown(f"Whether the system suits {each.subject}", why, each.subject, is_needed)
        elif each.cause == "missing-kernels" and each.subject in project.sampled:
            why = f"Only its first kernels were read, and none of those runs there: {each.evidence[0]}."
            fact = f"Whether {each.subject} has kernels for the {listed(each.gpus)}"
            yield Unknown(fact, why, each.subject, each.severity == "error")
        else:
            origin = project.origins.get("torch" if each.subject == "NVRTC" else each.subject)
            if each.cause == "cpu-only-build" and each.subject != "torch" and each.severity == "error":
                each = each.mitigated("the project asks for this build, and may mean it to run on the CPU")
            yield each.with_evidence(origin) if origin else each


def _is_in_a_wheel(environment: Environment, finding: Finding) -> bool:
    """The library is there and cannot be found, which no system would change."""
    faults = link_faults.faults(environment, finding.cause)
    return any(f.package.name == finding.subject and all(p.own for p in f.problems) for f in faults)


def _other_cpu(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    project, cpu = environment.project, environment.machine
    assert project
    others = [gpu for gpu in context.assumed.gpus if cpu_beside(gpu) != cpu]
    gpus = [model_named(gpu).name for gpu in others]
    if others and "" in project.origins:
        summary = (
            f"The image is {cpu}, and a machine with the {listed(gpus, 'or')} is {cpu_beside(others[0])}."
        )
        platform = "arm64" if cpu == "x86_64" else "amd64"
        values = {"host_machine": cpu_beside(others[0]), "image_platform": platform}
        yield Finding("error", summary, gpus=gpus, values=values, cause="wrong-platform")
    elif others:
        why = f"It was resolved for {cpu}. Scan it again with --gpu {others[0]}."
        yield Unknown(f"Which wheels it gets on {cpu_beside(others[0])}", why)
    for name, other in project.foreign.items():
        yield Finding(
            "error" if name in ("torch", "triton") else "warning",
            f"{environment.package(name)} has wheels for {other}, and none for {cpu}.",
            ["an installer would build it from its source, if it has one"],
            name,
            [gpu.name for gpu in context.gpus],
            cause="wrong-platform",
        )


def _old_gpus(context: CheckContext, environment: Environment) -> Iterator[Unknown]:
    """cuDNN's kernels are too large to read. Its versions tell only which ones are sure to have the old GPUs'."""
    old = [gpu for gpu in context.gpus if gpu.capability < TURING]
    sure = SpecifierSet(table("libraries")["cuda"]["libcudnn"]["before_turing"])
    for package in environment.packages:
        if old and package.name.startswith("nvidia-cudnn-cu") and package.version not in sure:
            why = f"They were not read, and only releases {sure} are known to have them."
            yield Unknown(f"Whether cuDNN {package.version} has kernels for the {old[0]}", why, package.name)


def with_fixes_for_files(finding: Finding, environment: Environment) -> Finding:
    """Other packages mean an edit of the person's files. Any other fix has to wait for the install."""

    def adapted(offer: Offer) -> Offer:
        if offer.safety == "manual":
            return offer
        if all(step.replaces_packages for step in offer.steps):
            return replace(offer, safety="disruptive")
        return replace(offer, summary=f"After the install, with `doctor --fix`: {offer.summary}")

    assert environment.project
    fixes, file = list(map(adapted, finding.fixes)), environment.project.file
    changes_packages = any(step.replaces_packages for fix in fixes for step in fix.steps)
    if finding.severity == "error" and changes_packages and kind_of(file.rpartition("/")[2]) != "dockerfile":
        flags = ["-r"] if environment.name == file else []
        command = command_line(["doctor", "install", *flags, environment.name])
        summary = "Install it as of its date, with builds that suit the GPU. Its files stay as they are."
        fixes.insert(0, Offer("install-project", "manual", summary, instructions=[command]))
    return replace(finding, fixes=fixes)
