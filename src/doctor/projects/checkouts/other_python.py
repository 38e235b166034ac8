"""Gives a venv another Python, with the same packages. The old Python's packages stay where they are, for an undo."""

import os
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from doctor.model.resolution import Resolution
from doctor.model.steps import ChangePython
from doctor.model.text import listed
from doctor.projects.checkouts.dated import DatedSet, Present
from doctor.projects.checkouts.interpreters import make_environment
from doctor.projects.checkouts.staging import Staging
from doctor.projects.files.declared import Install
from doctor.projects.resolving import resolver_for
from doctor.repair.agent_client import AgentClient
from doctor.repair.building.sources import SourcePackage
from doctor.repair.change import Change, NotApplicableError, Placements, StepContext
from doctor.repair.search.releases import Releases
from doctor.repair.wheels import origins
from doctor.repair.wheels.installing import described
from doctor.repair.wheels.precautions import Precautions
from doctor.stack.requirements import Installed


def plan(step_context: StepContext, step: ChangePython) -> Change:
    old, installed = step_context.environment, Installed(step_context.environment)
    is_plain = old.kind == "venv" and all(package.location == old.site for package in old.packages)
    if not (is_plain and step_context.transport.is_local) or old.is_windows:
        raise NotApplicableError("doctor changes the Python only of a venv on this Linux machine.")
    private = [*origins.from_elsewhere(step_context, installed.packages)]
    private += [package.name for package in old.packages if package.editable]
    private += [name for name, version in installed.versions.items() if "+" in version]
    if private:
        raise NotApplicableError(f"{listed(private[:3])} cannot be installed again from the index.")
    new = replace(
        old, python_version=step.version, site=f"{old.prefix}/lib/python{step.version}/site-packages"
    )
    if os.path.lexists(new.site):
        raise NotApplicableError(f"{new.site} is there already.")
    dated = _same_packages(replace(step_context, environment=new), installed, step)
    versions = {name: pin.version for name, pin in dated.pins.items()}
    moved = {name: version for name, version in versions.items() if version != installed.versions.get(name)}
    resolution = Resolution(versions, [], sizes={name: pin.size or 1 for name, pin in dated.pins.items()})
    precautions = Precautions(step_context, resolution)

    def stage(agent: AgentClient) -> Placements:
        precautions.check_space()
        blank = Path(agent.call("staging:new_folder"), "venv")
        make_environment(step_context, step.version, blank)
        building = replace(step_context, environment=replace(new, python=str(blank / "bin/python")))
        staging = Staging(building, dated, str(agent.call("staging:new_folder")), list(installed.packages))
        staging.unpack([pin.requirement for pin in dated.pins.values() if pin.url])
        for pin in (pin for pin in dated.pins.values() if not pin.url):
            staging.build(
                SourcePackage(pin.name, "", pin.version, f"=={pin.version}"), pin.requirement, lambda: None
            )
        swap = agent.call(
            "packages:swap", prefix=staging.prefix, site=new.site, outgoing=[], python=old.python
        )
        placements: Placements = swap["placements"]
        placements |= {
            str(link): None for link in Path(old.prefix).glob("bin/python3.*") if link.is_symlink()
        }
        own = (blank / "pyvenv.cfg", *blank.glob("bin/python*"))
        return placements | {f"{old.prefix}/{path.relative_to(blank)}": str(path) for path in own}

    lines = [
        f"Replace Python {old.python_version} with {step.version}",
        *described(old, Resolution(moved, [])),
    ]
    why = " ".join(["It installs every package again, for another Python.", *precautions.disruptions()])
    return Change(lines, stage, [], sum(resolution.sizes.values()), why, resolution=resolution)


def _same_packages(step_context: StepContext, installed: Installed, step: ChangePython) -> DatedSet:
    """What a package for an older Python requires goes back to its time too, as far as there are wheels."""
    wished = Install.of(installed.packages)
    wished.constraints = Install.of([f"{step.package}=={installed.versions[step.package]}"]).lines
    kept = dict(installed.versions)
    if step.is_older:
        resolver = resolver_for(step_context.context, step_context.environment, step_context.progress)
        own = resolver.resolve(replace(wished, lines=wished.constraints, no_deps=True))[step.package]
        releases, day = Releases(resolver.step_context), own.uploaded or datetime.now(UTC)
        for name in installed.reachable(step.package, avoiding=["torch"]) - {step.package, "torch"}:
            if release := releases.newest(name, day) or releases.oldest(name):
                kept[name] = str(release.version)
    dated = DatedSet.at(step_context, wished, Present(kept))
    dated.as_written()
    dated.suit_the_gpu()
    return dated
