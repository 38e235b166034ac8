"""Plans the steps that install packages from an index."""

import contextlib

from doctor.knowledge import table
from doctor.model.steps import Install, InstallBuilds, MatchTorch
from doctor.repair.change import Change, StepContext
from doctor.repair.wheels import fetch
from doctor.repair.wheels.installing import plan_install
from doctor.repair.wheels.resolving import Request, name_in
from doctor.repair.wheels.torch_requests import for_installed_torch
from doctor.repair.wheels.variants import NoVariantError, add_own_variant
from doctor.stack.fix_values import torch_wanted_by


def install(step_context: StepContext, step: Install) -> Change:
    """Installs, reinstalls or removes packages, and keeps every requirement that is met now."""
    moving = {*map(name_in, step.requirements), *step.reinstall}
    request = Request([*step.requirements, *step.reinstall], moving, set(step.reinstall), set(step.remove))
    return plan_install(step_context, request)


def install_builds(step_context: StepContext, step: InstallBuilds) -> Change:
    """Installs the builds that `doctor install` has chosen, and keeps every requirement that is met now."""
    installed = {package.name for package in step_context.environment.packages}
    preferred = {name: version for name, version in step.versions.items() if name not in installed}
    moving = set(map(name_in, step.requirements))
    request = Request(step.requirements, moving, variants=step.variants, preferred=preferred)
    return plan_install(step_context, request, is_asked_for=True)


def match_torch(step_context: StepContext, step: MatchTorch) -> Change:
    """Installs the release of an extension that matches the installed torch."""
    environment = step_context.environment
    cuda = environment.torch.cuda if environment.torch else None
    # Where only the CUDA differs, the same release is better than another.
    if cuda and step.package in table("variants")["index"] and not torch_wanted_by(environment, step.package):
        with contextlib.suppress(NoVariantError):
            add_own_variant(step_context, request := Request([]), step.package, cuda)
            return plan_install(step_context, request)
    torch_index = fetch.settings_for(step_context).torch_index
    return plan_install(
        step_context, for_installed_torch(step_context.environment, step.package, torch_index)
    )
