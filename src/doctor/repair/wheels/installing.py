"""Plans and stages a swap of packages, for the steps that install."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from doctor.diagnose.engine import diagnose
from doctor.knowledge.packages import known
from doctor.model.errors import DoctorError
from doctor.model.findings import Finding
from doctor.model.options import DEFAULT_SECONDS
from doctor.model.resolution import Resolution
from doctor.model.snapshot.environment import Environment, Package
from doctor.model.snapshot.machine import Machine, Snapshot
from doctor.model.text import counted, listed
from doctor.repair.agent_client import AgentClient
from doctor.repair.change import Change, NotApplicableError, Placements, StepContext, UnsuitableError
from doctor.repair.wheels import fetch, origins
from doctor.repair.wheels.precautions import Precautions, refuse_other_copies
from doctor.repair.wheels.resolving import Request, resolve
from doctor.stack.requirements import Installed
from doctor.transport.probing import probe

_RESOLVE_SECONDS = 600
# What a wheel shows of itself wherever it lies. Whether its libraries are found shows only once it is in place.
_INSPECTED = (
    "missing-kernels", "cpu-only-build", "driver-too-old", "wrong-vendor-build", "wrong-platform", "abi-mismatch",
)  # fmt: skip


class AlreadyInstalledError(NotApplicableError):
    pass


def plan_install(
    step_context: StepContext,
    request: Request,
    is_asked_for: bool = False,
    build: Callable[[str, Resolution], None] = lambda *_: None,
) -> Change:
    """`is_asked_for`: the person has named these packages, so another version of them needs no consent.

    `build` may add packages to the staging folder, once the wheels are in it.
    """
    environment = step_context.environment
    if re.search(r"/python3\.\d+t/", environment.site):
        raise NotApplicableError("doctor cannot choose wheels for a free-threaded Python.")
    refuse_other_copies(environment, request.moving, Installed(environment).reachable(*request.moving))
    try:
        resolution, elsewhere = resolved(step_context, request, is_asked_for)
    except fetch.UnresolvableError:
        # Without the other packages' requirements, the error names the one that is in the way.
        with suppress(fetch.UnresolvableError):
            resolved(step_context, replace(request, ignores_others=True), is_asked_for)
        raise

    def fetched(agent: AgentClient) -> str | None:
        if not resolution.install:
            return None
        step_context.progress.step(f"Downloading {counted(len(resolution.install), 'package')}")
        unpack = partial(
            fetch.unpack, step_context, pins=resolution.pins, variants=resolution.variants, flag="--prefix"
        )
        build(prefix := fetch.staged(step_context, agent, unpack), resolution)
        return prefix

    return change_of(step_context, resolution, elsewhere, fetched, is_asked_for)


def change_of(
    step_context: StepContext,
    resolution: Resolution,
    elsewhere: dict[str, str],
    fetched: Callable[[AgentClient], str | None],
    is_asked_for: bool,
    is_inspected: bool = True,
) -> Change:
    """`fetched` stages the packages and gives their folder. Where it builds some, it brings `resolution` up to date."""
    environment = step_context.environment
    if not resolution.install and not resolution.remove:
        raise AlreadyInstalledError("Those versions are already installed.")
    refuse_other_copies(environment, [*resolution.install, *resolution.remove])
    if environment.project:
        return Change(described(environment, resolution), resolution=resolution)
    precautions = Precautions(step_context, resolution)

    def outgoing() -> list[Package]:
        names = {*resolution.install, *resolution.remove}
        return [
            each for each in environment.packages if each.location == environment.site and each.name in names
        ]

    precautions.refuse_the_impossible(outgoing())
    applications = [
        f"{package.name} from {package.version} to {resolution.install[package.name]}"
        for package in outgoing()
        if known(package.name).role == "application"
        and not is_asked_for
        and public(resolution.install.get(package.name, package.version)) != public(package.version)
    ]
    disruptions = [f"It changes {listed(applications)}."] if applications else []
    for name, origin in elsewhere.items():
        verb = "replaces" if name in resolution.install else "removes"
        disruptions.append(f"It {verb} {environment.package(name)}, which came from {origin}.")
    disruptions += precautions.disruptions()

    def stage(agent: AgentClient) -> Placements:
        precautions.check_space()
        prefix = fetched(agent)
        records = [package.record for package in outgoing()]
        swap = agent.call(
            "packages:swap", prefix=prefix, site=environment.site, outgoing=records, python=environment.python
        )
        if swap["site"] and is_inspected:
            _inspect(step_context, swap["site"], resolution)
        placements: Placements = swap["placements"]
        return placements

    size = sum(resolution.sizes.values()) if resolution.sizes.keys() >= resolution.install.keys() else None
    change = Change(described(environment, resolution), stage, download_bytes=size, resolution=resolution)
    change.disruptive, change.reverts = " ".join(disruptions) or None, precautions.notes()
    return change


def resolved(
    step_context: StepContext, request: Request, is_asked_for: bool = False
) -> tuple[Resolution, dict[str, str]]:
    """With where each package that it replaces or removes came from, unless that is the index."""
    uv_pip = partial(fetch.run_uv, step_context, seconds=_RESOLVE_SECONDS)
    while True:
        resolution = resolve(step_context.environment, request, uv_pip)
        elsewhere = origins.from_elsewhere(step_context, [*resolution.install, *resolution.remove], request)
        if not (dragged := (elsewhere.keys() & resolution.install.keys()) - request.moving - request.held):
            break
        request = replace(request, held=request.held | dragged)
    unasked = {
        name: each for name, each in elsewhere.items() if not (is_asked_for and name in request.moving)
    }
    origins.refuse_strangers(step_context.environment, unasked, resolution)
    resolution.sizes = fetch.sizes(step_context, resolution)
    return resolution, elsewhere


def public(version: str) -> str:
    """Without its variant, such as +cu129."""
    return version.partition("+")[0]


def described(environment: Environment, resolution: Resolution) -> list[str]:
    lines = []
    for name in sorted(
        resolution.install, key=lambda name: (name != "torch", name.startswith("nvidia-"), name)
    ):
        version, present = resolution.install[name], environment.package(name)
        if present is None:
            lines.append(f"Install {name} {version}")
        elif present.version == version:
            lines.append(f"Install {name} {version} again")
        else:
            lines.append(f"Replace {name} {present.version} with {version}")
    return lines + [f"Remove {name}" for name in resolution.remove]


def previewed(step_context: StepContext, staged_site: str, without: list[str]) -> Machine:
    """With the environment as it would be: with what is staged, and without its own copies of those packages."""
    machine = probe(
        step_context.transport,
        step_context.context.machine,
        [step_context.environment.python],
        DEFAULT_SECONDS,
        environment={"preview": {"first": staged_site, "without": without}},
    )
    if why := machine.unreachable or machine.environments[0].unreadable:
        raise DoctorError(f"What was downloaded could not be inspected: {why}")
    return machine


def _inspect(step_context: StepContext, staged_site: str, resolution: Resolution) -> None:
    """Scans the environment as it would be, and raises if what was fetched is wrong for it."""
    step_context.progress.step("Inspecting what was downloaded")
    context, environment = step_context.context, step_context.environment
    without = [*resolution.install, *resolution.remove, *resolution.rebuilt_in_place]
    machine = previewed(step_context, staged_site, without)

    def judged(snapshot: Snapshot) -> tuple[list[Finding], list[str]]:
        target = diagnose(snapshot, context.assumed).target(context.machine.id_of(environment))
        assert target
        unread = [
            f"{u.fact}: {u.why}" for u in target.unknowns if u.needed and u.subject in resolution.install
        ]
        return [finding for finding in target.errors if finding.cause in _INSPECTED], unread

    hosts = [] if context.host is context.machine else [context.host]
    known_before = {finding.key for finding in judged(Snapshot([*hosts, context.machine]))[0]}
    errors, unread = judged(Snapshot([*hosts, machine]))
    faults = [f.summary for f in errors if f.subject in resolution.install or f.key not in known_before]
    if faults or unread:
        raise UnsuitableError(
            f"The downloaded packages would not work here, so nothing was replaced: {[*faults, *unread][0]}"
        )
