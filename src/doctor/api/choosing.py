"""Which places `--fix`, `smoke` and `undo` act on. One host is a fleet of one."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.model.errors import AmbiguousError, UsageError
from doctor.model.options import Selection
from doctor.model.snapshot.machine import Machine
from doctor.model.text import command_line
from doctor.places.registry import provider_for, provider_of
from doctor.repair.place import Place
from doctor.transport.base import Transport
from doctor.transport.local import LocalTransport

Wanted = Callable[[Diagnosis], bool]
_ONE_OF = {"slurm": "--node", "job": "--node", "pod": "--pod", "pods": "--pod"}


def connect(host: Machine) -> Transport:
    return provider_of(host).connect(LocalTransport(), host)


def place_of(target: Diagnosis, selection: Selection) -> Place | None:
    """None for what cannot be repaired or smoke-tested: a host, a log, or an environment that does not run."""
    _refuse_snapshots(selection, "doctor")
    if (context := target.context) is None:
        return None
    if target.kind == "project":
        return provider_for("project").place(LocalTransport(), context, target.environment, selection.seconds)
    parent = LocalTransport() if context.machine is context.host else connect(context.host)
    return provider_of(context.machine).place(parent, context, target.environment, selection.seconds)


def places_of(targets: Iterable[Diagnosis], selection: Selection) -> list[tuple[Diagnosis, Place]]:
    """Each once, with the first target that it was named by."""
    found: dict[str, tuple[Diagnosis, Place]] = {}
    for target in targets:
        if place := place_of(target, selection):
            found.setdefault(place.id, (target, place))
    return list(found.values())


def choose(report: Report, selection: Selection, command: str, *wanted: Wanted) -> list[Diagnosis]:
    """On each host: what was named; else the activated environment; else the only one that is wanted, or at all.

    Each of `wanted` is tried in turn, until one chooses something on that host.
    """
    _refuse_snapshots(selection, command)
    chosen: list[Diagnosis] = []
    # The hosts on which each place, named by its flags inside the host, could be meant.
    unclear: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name, host in report.by_host().items():
        meant = next(filter(None, (_meant(host, selection, test) for test in wanted)), [])
        if len(meant) > 1 and not selection.names_a_place:
            outer = len(host.targets[0].arguments(assumed=False))
            for target in meant:
                unclear[tuple(target.arguments()[outer:])].append(name)
        chosen += meant
    if unclear:
        choices = ([*_on_hosts(selection, names), *flags] for flags, names in unclear.items())
        raise AmbiguousError([f"{command} {command_line(words)}" for words in choices])
    return chosen


def environment_in(report: Report, selection: Selection) -> Diagnosis | None:
    if not (selection.hosts or selection.names_a_place):
        return None
    chosen = choose(report, selection, "doctor run", lambda _: True)
    inside = [each for target in chosen for each in (target, *report.children_of(target)) if each.environment]
    if len(inside) > 1:
        one = _ONE_OF.get(selection.host_kind, "host")
        raise UsageError(f"`doctor run` runs in one environment. Name one {one}, and one --python.")
    return next((each for each in inside if each.environment and not each.environment.unreadable), None)


def why_unread(target: Diagnosis) -> str | None:
    if target.environment:
        return target.environment.unreadable
    return target.context.machine.unreachable if target.context else None


def narrowed(report: Report, chosen: list[Diagnosis]) -> Report:
    """Of each host, the chosen places; all of a host on which nothing was chosen."""
    ids, targets = {target.id for target in chosen}, []
    for host in report.by_host().values():
        places = [target for target in host.targets if ids & {target.id, target.parent}]
        targets += (host.with_ancestors(places) if places else host).targets
    return Report(targets, report.assumed)


def _refuse_snapshots(selection: Selection, command: str) -> None:
    if selection.snapshots:
        raise UsageError(f"A snapshot is only a record. Run `{command}` on the machine that it was taken on.")


def _on_hosts(selection: Selection, names: list[str]) -> list[str]:
    from doctor.transport.host_ranges import fold

    if selection.hosts and selection.host_kind != "ssh":
        return [f"--{kind}={value}" for kind, values in selection.host_flags.items() for value in values]
    return ["--ssh", fold(names)] if selection.hosts else []


def _meant(host: Report, selection: Selection, wanted: Wanted) -> list[Diagnosis]:
    candidates = _candidates(host)
    if selection.names_a_place:
        return candidates
    candidates = [target for target in candidates if target.kind != "program"]
    active = [target for target in candidates if target.environment and target.environment.active]
    meant = active or [t for t in candidates if any(map(wanted, [t, *host.children_of(t)]))]
    return meant or (candidates if len(candidates) == 1 else [])


def _candidates(report: Report) -> list[Diagnosis]:
    """The environments of hosts, and the containers. One container stands for all of its service."""
    found: dict[object, Diagnosis] = {}
    for target in report.targets:
        machine = target.context.machine if target.context else None
        if machine is None or machine.container is None:
            if target.environment:
                found[target.id] = target
        elif not target.environment:
            service = machine.container.service
            if machine.environments or target.errors or (service and service.runs) or machine.kind == "image":
                key = (machine.parent, service.project, service.name) if service else target.id
                found.setdefault(key, target)
    return list(found.values())
