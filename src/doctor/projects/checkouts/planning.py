"""Plans the install of a checkout's dated set into an environment of this machine."""

import re
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from urllib.parse import unquote

from doctor.diagnose.engine import diagnose
from doctor.knowledge.torch_builds import COMPANIONS, FOLLOWS_TORCH, builds
from doctor.model.errors import DoctorError, TransportError
from doctor.model.resolution import Resolution
from doctor.model.snapshot.environment import Environment, Torch
from doctor.model.snapshot.machine import Snapshot
from doctor.model.steps import InstallProject, InstallSources
from doctor.model.text import counted, listed
from doctor.projects.checkouts.checkout import Checkout
from doctor.projects.checkouts.dated import DatedSet, Present
from doctor.projects.checkouts.staging import Staging
from doctor.projects.files.declared import Install, Position, Source
from doctor.projects.files.requirements import RequirementsReader, inside
from doctor.projects.files.texts import Files
from doctor.projects.resolving import Pin, with_variants
from doctor.remote.runtime.secrets import redact
from doctor.repair.agent_client import AgentClient
from doctor.repair.building.errors import BuildError
from doctor.repair.building.prebuilt import prebuilt_wheels
from doctor.repair.building.sources import SourcePackage, Tree, releases
from doctor.repair.change import Change, NotApplicableError, StepContext
from doctor.repair.wheels import origins
from doctor.repair.wheels.installing import change_of
from doctor.repair.wheels.resolving import RUNTIME_WHEELS, Request, name_in, orphans, parsed_version
from doctor.stack.building import makers_row, why_unsupported
from doctor.stack.requirements import Installed
from doctor.stack.vendor_builds import is_condas


def plan(step_context: StepContext, step: InstallProject) -> Change:
    environment = step_context.environment
    if not step_context.transport.is_local or environment.is_windows or environment.project:
        raise NotApplicableError("A project is installed only into an environment of this Linux machine.")
    checkout = Checkout(step.files, datetime.fromisoformat(step.day), environment.machine)
    wished = Install.of(step.more, checkout.wished) if step.more else checkout.wished
    is_own = checkout.folder in Path(environment.prefix).resolve().parents
    keeps_versions = bool(step.more) or not (is_own or step.moves)
    present = _present(step_context, wished, step.replaces_stack, keeps_versions)
    dated = DatedSet.at(step_context, wished, present, checkout.day_on)
    dated.as_written()
    dated.suit_the_gpu()
    change = change_for(step_context, dated, checkout)
    assert change.resolution
    moved = change.resolution.install
    if step.moves and step.moves not in moved:
        raise NotApplicableError(f"{step.moves} would stay as it is.")
    for source in filter(None, map(checkout.source_of, step.more)):
        change.disruptive = f"It comes from the index, and {source.where} takes it from {source.address}."
    if step.moves and not change.disruptive:
        others = sum(1 for name in moved if environment.package(name) and name != step.moves)
        if built := [pin.name for pin in dated.pins.values() if not pin.url and pin.name in moved]:
            change.disruptive = f"It builds {listed(built)} from source."
        elif _to_build(wished.sources, Installed(environment)):
            change.disruptive = "It builds packages from their source."
        elif others and not is_own:
            change.disruptive = f"It also replaces {counted(others, 'other package')} in {environment.name}."
    return change


def plan_sources(step_context: StepContext, step: InstallSources) -> Change:
    if not step_context.transport.is_local or step_context.environment.project:
        raise NotApplicableError("doctor builds only on the machine that it runs on. Run it there.")
    return change_for(step_context, set_for(step_context, step), None)


def set_for(step_context: StepContext, step: InstallSources) -> DatedSet:
    """The newest of what was asked for, with the torch that is installed if that suits the GPU."""
    environment, names = step_context.environment, set(map(name_in, step.requirements))
    wished = with_variants(step.requirements, step.variants)
    for address in step.addresses:
        RequirementsReader(Files(), wished, inside(Path())).add(address, Position(Path(address), 0))
    present = _present(step_context, wished, "torch" in names, keeps_versions=True)
    if "torch" not in names | present.fixed.keys() and (environment.torch or any(map(makers_row, names))):
        wished.lines += Install.of(["torch"]).lines
    dated = DatedSet.at(step_context, wished, present)
    dated.may_relax, dated.variants = False, step.variants
    for pin in dated.as_written().values():
        if why := why_unsupported(pin.name, step_context.context.gpus):
            raise DoctorError(why)
        if pin.name in names and not (pin.url or releases(step_context, SourcePackage(pin.name))):
            where = f"Python {environment.python_version} on {environment.machine}"
            raise DoctorError(f"{pin.name} has no wheel for {where}, and no source.")
    dated.suit_the_gpu()
    return dated


def plan_lines(step_context: StepContext, dated: DatedSet) -> list[str]:
    """For an environment that holds none of it."""
    pins = list(dated.pins.values())
    lines = [f"Install {pin.name} {pin.version}" for pin in pins if pin.url]
    return lines + _build_lines(step_context, dated, pins, dated.install.sources)


def _build_lines(
    step_context: StepContext, dated: DatedSet, pins: list[Pin], sources: list[Source]
) -> list[str]:
    """How each package without a wheel on the index would be got."""
    environment, torch, lines = step_context.environment, dated.pins.get("torch"), list[str]()
    version, _, channel = (torch.version if torch else "").partition("+")
    if cuda := next(
        (b.cuda for b in builds() if (b.version, b.channel) == (version, channel or "pypi")), None
    ):
        environment = replace(environment, torch=Torch(version, cuda))
    for pin in (each for each in pins if not each.url):
        wheel = next(prebuilt_wheels(step_context, _of_pin(dated, pin), environment, lines), None)
        lines.append(
            f"Take {pin.name} from {redact(wheel)}" if wheel else f"Build {pin.name} {pin.version}".strip()
        )
    return lines + [f"Build {source.name or source.address}" for source in sources]


def change_for(step_context: StepContext, dated: DatedSet, project: Checkout | None) -> Change:
    """A part of a project that does not build is left out. Anything else that does not stops the install."""
    environment, installed = step_context.environment, Installed(step_context.environment)
    sources = _to_build(dated.install.sources, installed)
    taken = {each.name for each in sources}

    def is_new(pin: Pin) -> bool:
        there = installed.versions.get(pin.name)
        return there is None or bool(pin.version and parsed_version(there) != parsed_version(pin.version))

    def new_pins() -> list[Pin]:
        return [pin for pin in dated.pins.values() if pin.name not in taken and is_new(pin)]

    resolution = Resolution(
        {pin.name: pin.version or "from its source" for pin in new_pins()}, [], dated.variants
    )
    resolution.sizes = {pin.name: pin.size or 1 for pin in new_pins() if pin.size or not pin.url}
    if "torch" in resolution.install:
        resolution.remove = sorted(orphans(installed, Request([], {"torch"}), dict.fromkeys(dated.pins, "")))
    resolution.install |= {each.name or each.address: "from its source" for each in sources}
    resolution.sizes |= {each.name or each.address: 1 for each in sources}
    elsewhere = origins.from_elsewhere(
        step_context, [name for name in resolution.install if name not in taken]
    )
    origins.refuse_strangers(environment, elsewhere, resolution)

    def stage(agent: AgentClient) -> str:
        staging = Staging(step_context, dated, str(agent.call("staging:new_folder")), resolution.remove)
        done: set[str] = set()
        waiting = list(sources)

        def unpack() -> None:
            wheels = [pin.requirement for pin in new_pins() if pin.url and pin.requirement not in done]
            done.update(wheels)
            staging.unpack(wheels)

        def bring_torch() -> None:
            if not (environment.torch or "torch" in dated.pins):
                dated.add(["torch"])
                dated.suit_the_gpu()
                unpack()

        def build(source: SourcePackage, requirement: str, title: str = "") -> list[str]:
            try:
                if source.location and not (":" in source.location or _is_there(Path(source.location))):
                    raise DoctorError(
                        f"{source.location} is missing or empty. "
                        "For a submodule, run: git submodule update --init --recursive"
                    )
                return staging.build(source, requirement, bring_torch)
            except DoctorError as error:
                if not project or _is_all(project, source.location) or isinstance(error, TransportError):
                    raise
                why = error.why if isinstance(error, BuildError) else error
                change.notes.append(f"{title or source} was not installed. {why}")
                return []

        # A built package may require more, which may have to be built too.
        while (pins := [pin for pin in new_pins() if pin.requirement not in done]) or waiting:
            unpack()
            done.update(pin.requirement for pin in pins)
            needs = [
                need for pin in pins if not pin.url for need in build(_of_pin(dated, pin), pin.requirement)
            ]
            for source in waiting:
                requirement = source.location if source.kind == "folder" else source.requirement
                needs += build(
                    _of_source(source, environment, project), requirement, source.name or source.address
                )
            waiting = []
            taken.update(staging.builder.versions().keys() - dated.pins.keys())
            # What has given way to the GPU stack stays out, though the project's own package asks for it again.
            settled = {*dated.pins, *dated.reasons, *taken, *installed.versions}
            if new := [each for each in needs if name_in(each) not in settled]:
                dated.add(new)
                if any(name_in(each) in COMPANIONS for each in new):
                    dated.suit_the_gpu()
        if not staging.builder.versions():
            raise DoctorError(change.notes[-1])
        change.notes += [note for note in dict.fromkeys(staging.builder.notes) if note not in change.lines]
        resolution.install, change.stage_last = (
            staging.builder.versions(),
            lambda _: staging.builder.placements,
        )
        return staging.prefix

    # What is wrong with the set for this GPU is repaired afterwards, in the same run.
    change = change_of(step_context, resolution, elsewhere, stage, is_asked_for=True, is_inspected=False)
    change.lines[:0] = [*dated.given_way(), *_build_lines(step_context, dated, new_pins(), sources)]
    versions = {name: dated.pins[name].version for name in resolution.install if name in dated.pins}
    breaks = [
        f"It breaks a requirement that is met now: {need}."
        for need in installed.broken_by(versions)
        if need.name not in dated.reasons or need.owner.name not in dated.pins
    ]
    change.disruptive = " ".join(filter(None, [change.disruptive, *breaks[:1]])) or None
    return change


def _present(
    step_context: StepContext, wished: Install, replaces_stack: bool, keeps_versions: bool
) -> Present:
    environment, installed = step_context.environment, Installed(step_context.environment)
    versions = {name: version for name, version in installed.versions.items() if parsed_version(version)}
    asked = installed.reachable(
        *(line.name for line in wished.lines), *filter(None, (s.name for s in wished.sources))
    )
    fixed = {
        name for name, each in installed.packages.items() if each.editable or is_condas(each, environment)
    }
    stack = {"torch", *FOLLOWS_TORCH}
    # What came from elsewhere is never looked up by its name.
    fixed |= origins.from_elsewhere(step_context, versions).keys() - (stack if replaces_stack else set())
    of_the_gpu = {name for name in versions if name in stack or re.match(RUNTIME_WHEELS, name)}
    if not replaces_stack and _has_working_torch(step_context):
        fixed |= of_the_gpu
    others = fixed | (versions.keys() - of_the_gpu - (set() if keeps_versions else asked))
    met = (need for need in installed.needs_of(others) if need.met_by(versions.get(need.name)))
    needs = [need.wanted for need in met if need.requirement.specifier and need.name not in fixed | stack]
    kept = {name: versions[name] for name in others - fixed}
    return Present(kept, needs, {name: installed.versions[name] for name in fixed})


def _has_working_torch(step_context: StepContext) -> bool:
    context, environment = step_context.context, step_context.environment
    alone = Snapshot([replace(context.machine, environments=[environment])])
    errors = diagnose(alone, context.assumed).targets[-1].errors
    return bool(environment.torch) and not any(each.subject == "torch" and each.gpus for each in errors)


def _to_build(sources: list[Source], installed: Installed) -> list[Source]:
    return [each for each in sources if not _is_installed(each, installed) and _is_package(each)]


def _is_installed(source: Source, installed: Installed) -> bool:
    """An origin holds a commit, so a branch or a tag is fetched again."""
    revision = re.search(r"@([^/@#]+)(?:#|$)", source.location) if source.kind == "git" else None
    return any(
        replace(source, location=unquote(origin)).address == source.address
        and origin.partition("subdirectory=")[2]
        == source.location.partition("subdirectory=")[2].partition("&")[0]
        and not (revision and not source.number and f"@{revision[1]}" not in origin)
        for origin in (package.origin or "" for package in installed.packages.values())
    )


def _is_there(path: Path) -> bool:
    return path.is_absolute() and (path.is_file() or any(path.glob("*")))


def _is_package(source: Source) -> bool:
    """uv installs only the dependencies of a project that names no way to build it."""
    file = Path(source.location, "pyproject.toml")
    is_modern = source.kind == "folder" and file.is_file() and not file.with_name("setup.py").is_file()
    return not is_modern or "build-system" in file.read_text("utf-8", "replace")


def _of_pin(dated: DatedSet, pin: Pin) -> SourcePackage:
    """Where no version was meant, any release with a prebuilt wheel is better than a build."""
    versions = f"=={pin.version}" if pin.version else ""
    if not dated.may_relax:
        versions = ",".join(
            str(line.requirement.specifier) for line in dated.install.lines if line.name == pin.name
        )
    elif pin.name in FOLLOWS_TORCH and "torch" in dated.reasons:
        versions = ""
    own = (
        each.url for each in dated.install.indexes if each.kind in ("default", "extra") and not each.is_flat
    )
    return SourcePackage(pin.name, pin.source, pin.version, versions, indexes=tuple(own))


def _is_extension(project: Checkout, location: str) -> bool:
    """Whether this source is the project itself, and that is an extension of torch."""
    return location == str(project.code.folder) and Tree(project.code.folder).extends_torch


def _is_all(project: Checkout, location: str) -> bool:
    """Whether the project is nothing without this extension. One with scripts may well start without it."""
    has_script = any(not (entry.is_library or entry.is_command) for entry in project.code.entries)
    return _is_extension(project, location) and not has_script


def _of_source(source: Source, environment: Environment, project: Checkout | None) -> SourcePackage:
    """An editable build leaves its library in the folder. An extension needs that only to be run from there."""
    is_editable = source.is_editable and source.kind == "folder"
    if is_editable and project and _is_extension(project, source.location):
        is_inside = any(
            each.resolve().is_relative_to(project.folder) for each in (Path(), Path(environment.prefix))
        )
        is_editable = is_inside or not all(entry.is_library for entry in project.code.entries)
    return SourcePackage(source.name or "", source.location, is_editable=is_editable)
