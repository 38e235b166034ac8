"""Says why a run cannot be undone any more, and what the person can do instead."""

from dataclasses import dataclass, replace

from doctor.model.errors import DoctorError
from doctor.model.snapshot.environment import Environment, Package
from doctor.model.text import command_line, listed
from doctor.stack.commands import pip_command, place_arguments
from doctor.stack.context import CheckContext
from doctor.stack.requirements import Installed

_MOST_NAMED = 6


@dataclass
class LaterChanges:
    """What remote/journal/later_changes.py found."""

    packages: dict[str, str]
    files: list[str]
    linked: dict[str, str]
    now: list[Package]
    restored: list[Package]
    of_run: list[str]
    since: list[str]


def refusal(
    context: CheckContext, environment: Environment, run: str, later: LaterChanges
) -> DoctorError | None:
    """None when undoing the run overwrites nothing and leaves nothing broken."""
    earlier = {package.name: package.version for package in later.restored}
    names = sorted(later.packages, key=lambda name: (name != "torch", name.startswith("nvidia-"), name))
    reasons = [f"{name} {later.packages[name]}" for name in names]
    reasons += [f"{path} has changed since the fix" for path in later.files]
    remove: list[str] = []
    install = [f"{name}=={earlier[name]}" for name in names if name in earlier]
    if not reasons:
        reasons, remove, install = _stranded(environment, later)
    if not reasons:
        return None
    more = [f"{len(reasons) - _MOST_NAMED} more"] if len(reasons) > _MOST_NAMED else []
    where = place_arguments(context, environment, assumed=False)
    notes = [
        "To keep the environment as it is, dismiss the run and free its space:",
        f"    {command_line(['doctor', 'history', '--free', run, *where])}",
    ]
    if remove or install:
        notes.append("Or, to go back:")
        if remove:
            notes.append(f"    {pip_command(environment, 'uninstall', *remove)}")
        if install:
            notes.append(f"    {pip_command(environment, 'install', '--no-deps', *install)}")
        notes.append(f"    {command_line(['doctor', 'undo', run, *where])}")
    return DoctorError(
        f"Run {run} cannot be undone, because {listed([*reasons[:_MOST_NAMED], *more])}. Nothing was changed.",
        notes,
    )


def _stranded(environment: Environment, later: LaterChanges) -> tuple[list[str], list[str], list[str]]:
    """The reasons, and the packages to uninstall and to install so that they go away."""
    now = {package.name: package.version for package in later.now}
    staying = [package for package in later.now if package.name not in later.of_run]
    after = Installed(replace(environment, packages=[*later.restored, *staying]))
    dependents = {
        name: f"{name} {now[name]} is built for the present {provider}"
        for name, provider in later.linked.items()
    }
    reasons, install = [], []
    for need in after.closure_needs(*after.packages):
        owner, then = need.owner.name, after.versions.get(need.name)
        if need.met_by(then):
            continue
        # In an interrupted run a package may be neither here nor there.
        if (
            owner in later.since
            and need.name in later.of_run
            and (need.name not in now or need.met_by(now[need.name]))
        ):
            undoing = f"put back {need.name} {then}" if then else f"remove {need.name}"
            dependents[owner] = f"{need}, and the undo would {undoing}"
        elif owner in later.of_run and need.name in later.since:
            reasons.append(f"{need}, and {need.name} {f'is now {then}' if then else 'was uninstalled'}")
            install.append(need.wanted)
    return [*dependents.values(), *dict.fromkeys(reasons)], list(dependents), list(dict.fromkeys(install))
