"""Installs the nearest torch build that suits the machine, with its Triton and companions."""

import math
import time
from contextlib import suppress
from dataclasses import replace

from doctor.knowledge.torch_builds import Build, builds
from doctor.model.errors import DoctorError, TransportError
from doctor.model.resolution import Resolution
from doctor.model.steps import ReplaceTorch
from doctor.model.text import listed
from doctor.remote.runtime.secrets import redact
from doctor.repair.building import rebuilding
from doctor.repair.change import Change, NotApplicableError, StepContext
from doctor.repair.search.releases import Releases
from doctor.repair.wheels import fetch
from doctor.repair.wheels.installing import plan_install
from doctor.repair.wheels.resolving import Request
from doctor.repair.wheels.torch_requests import for_choice
from doctor.repair.wheels.variants import add_own_variant
from doctor.stack.fix_values import hardware_of
from doctor.stack.torch_choice import Choice, among, choices

_MOST_TRIES = 5
# Finding that out takes seconds, and one run may ask for several builds in several environments.
_unreachable_since: dict[str, float] = {}
_RETRY_SECONDS = 120


def replace_torch(step_context: StepContext, step: ReplaceTorch) -> Change:
    index = fetch.settings_for(step_context).torch_index
    failures, is_forced = list[str](), step.among == "overriding"
    for choice in _candidates(step_context, step):
        if len(failures) == _MOST_TRIES:
            break
        if not choice.build.on_pypi and _is_out_of_reach(index):
            continue
        try:
            request = for_choice(
                step_context.environment, replace(choice, pins=[]) if is_forced else choice, index
            )
            request.overridden = {pin.owner.name for pin in choice.pins if is_forced}
            for name in choice.rebuilt:
                add_own_variant(step_context, request, name, choice.build.cuda)
            change = _with_rebuilds(step_context, request, choice)
        except (NotApplicableError, TransportError):
            raise
        except fetch.IndexUnreachableError as error:
            if choice.build.on_pypi or index is None or redact(index) not in str(error):
                raise
            _unreachable_since[index] = time.monotonic()
        except DoctorError as error:
            failures.append(f"{choice.build}: {error}")
        else:
            if index and _is_out_of_reach(index):
                change.notes.append(f"{_out_of_reach(index)}, so this uses PyPI's build.")
            return change
    if _is_out_of_reach(index):
        failures.append(f"{_out_of_reach(index)}.")
    raise NotApplicableError(failures[0] if failures else "No such build suits this machine.")


def _with_rebuilds(step_context: StepContext, request: Request, choice: Choice) -> Change:
    """Extensions from source are built against the new torch before anything is replaced."""
    sources, lines = [], []
    for package in filter(None, map(step_context.environment.package, choice.stranded)):
        with suppress(NotApplicableError):
            sources.append(rebuilding.source_for(step_context, package))
            lines.append(rebuilding.plan_line(sources[-1], package))
    names = [source.name for source in sources]
    request.remove -= set(names)

    def build(prefix: str, resolution: Resolution) -> None:
        try:
            placements = rebuilding.rebuilt(step_context, prefix, sources, resolution, change.notes)
            change.stage_last = lambda _: placements
        except TransportError:
            raise
        except DoctorError as error:
            advice = f"To replace torch without {listed(names)}, uninstall that first."
            raise DoctorError(f"Nothing was changed. {advice} {error}") from None

    change = plan_install(step_context, request, build=build)
    change.lines += lines
    change.gives_up = [name for name in choice.stranded if name not in names]
    change.notes += [f"Build {name} again for the new torch." for name in change.gives_up]
    reasons = [f"{pin}." for pin in choice.pins]
    if change.gives_up:
        reasons.append(f"It breaks {listed(change.gives_up)}, compiled for the present torch.")
    if names:
        reasons.append(f"It builds {listed(names)} again from source.")
    change.disruptive = " ".join(filter(None, [*reasons, change.disruptive])) or None
    return change


def _candidates(step_context: StepContext, step: ReplaceTorch) -> list[Choice]:
    environment = step_context.environment
    unlisted = _newest(step_context) if step.among == "unlisted" else []
    found = choices(environment, hardware_of(step_context.context, environment), unlisted, step.versions)
    if step.among == "overriding":
        return [choice for choice in found if choice.pins]
    return [choice for choice in found if choice.build in unlisted] if unlisted else among(step.among, found)


def _newest(step_context: StepContext) -> list[Build]:
    """Nothing is known of its kernels until it has been fetched and inspected."""
    found = Releases(step_context).newest(f"torch>{builds()[-1].version}")
    present = step_context.environment.package("torch")
    if not found or (present and present.version == str(found.version)):
        raise NotApplicableError("The index has no newer torch for this Python.")
    return [Build(str(found.version), step_context.environment.machine, "", "pypi")]


def _is_out_of_reach(index: str | None) -> bool:
    return index is None or time.monotonic() < _unreachable_since.get(index, -math.inf) + _RETRY_SECONDS


def _out_of_reach(index: str | None) -> str:
    if index is None:
        return "Your pip or uv settings turn off all indexes, including PyTorch's"
    return f"PyTorch's index ({redact(index)}) cannot be reached"
