"""Lists, undoes and dismisses runs of fixes."""

from collections.abc import Iterable
from dataclasses import dataclass

from doctor.api.busy import BusyHosts
from doctor.api.choosing import choose, place_of, places_of
from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.model.errors import DoctorError, UsageError
from doctor.model.options import Selection
from doctor.model.results import LEFTOVERS, PastRun
from doctor.repair.place import Place

History = list[tuple[Diagnosis, list[PastRun]]]


@dataclass
class Undone:
    target: Diagnosis
    # None when there was nothing to undo, or on an error.
    run: PastRun | None = None
    error: DoctorError | None = None


def has_runs(target: Diagnosis) -> bool:
    container = target.context.machine.container if target.context else None
    journalled = target.environment or (container.service if container else None)
    return bool(journalled and journalled.has_runs_to_undo)


def history(targets: Iterable[Diagnosis], selection: Selection) -> History:
    """The runs that can be undone in each place, oldest first."""
    return [(target, place.history()) for target, place in places_of(targets, selection)]


def undo(report: Report, selection: Selection, run: str | None, include_busy: bool = False) -> list[Undone]:
    chosen = [each for each in choose(report, selection, "doctor undo", has_runs) if each.kind != "program"]
    chosen = list({each.id: each for each in [*chosen, *_unreachable(report, selection, chosen)]}.values())
    if report.is_fleet:
        results = _undo_in_fleet(report, chosen, selection, run, include_busy)
    else:
        busy = None if include_busy else BusyHosts(report, selection)
        results = [
            (has_runs(target) and _refused(target, report, busy)) or undo_in(target, selection, run)
            for target in chosen
        ]
    if run and not any(result.run or result.error for result in results):
        raise UsageError(f"There is no run {run!r} to undo. `doctor history` lists the runs.")
    return results


def undo_in(target: Diagnosis, selection: Selection, run: str | None) -> Undone:
    try:
        return Undone(target, _place(target, selection).undo(run))
    except DoctorError as error:
        return Undone(target, error=error)


def free(report: Report, selection: Selection, run: str | None) -> tuple[History, bool]:
    """What was freed, and whether every place could be reached. Like `undo`, it acts on one place unless told."""

    def holds_space(target: Diagnosis) -> bool:
        environment = target.environment
        return bool(environment and (environment.has_runs_to_undo or environment.staged_bytes))

    chosen = choose(report, selection, f"doctor history --free {run or ''}".strip(), holds_space)
    freed = [(target, place.free(run)) for target, place in places_of(chosen, selection)]
    if run not in (None, LEFTOVERS, *(past.run for _, runs in freed for past in runs)):
        raise UsageError(f"There is no run {run!r} with backups. `doctor history` lists the runs.")
    unread = (target for target in chosen if target.kind != "program" and not place_of(target, selection))
    return freed, not (any(unread) or _unreachable(report, selection, chosen))


def _unreachable(report: Report, selection: Selection, chosen: list[Diagnosis]) -> list[Diagnosis]:
    """The machines that may hold the run. On a host where the place that is meant is known, no other is meant."""
    known = {
        target.host_id
        for target in chosen
        if any(map(has_runs, [target, *report.children_of(target)]))
        or (target.environment and target.environment.active)
    }
    return [
        target
        for target in report.targets
        if target.context
        and target.context.machine.unreachable
        and (selection.names_a_place or target.host_id not in known)
    ]


def _undo_in_fleet(
    report: Report, chosen: list[Diagnosis], selection: Selection, run: str | None, include_busy: bool
) -> list[Undone]:
    """Undoes the named run on each host, or else what the last `--fix` did and any interrupted run."""
    runs: History = []
    unread: list[Undone] = []
    for target in chosen:
        try:
            runs.append((target, _place(target, selection).history()))
        except DoctorError as error:
            unread.append(Undone(target, error=error))
    # A job's nodes share their environment, and Slurm's jobs are asked whether they use it.
    is_ssh = selection.host_kind == "ssh"
    if unread and is_ssh and run is None:
        return unread + _held_back(runs, unread)
    last = max((_rollout(past) for _, own in runs for past in own[-1:]), default="")

    def is_due(past: PastRun) -> bool:
        return past.run == run if run else _rollout(past) == last or past.state != "applied"

    busy, hosts = BusyHosts(report, selection) if is_ssh and not include_busy else None, report.by_host()
    results = []
    for target, own in runs:
        due = [past.run for past in reversed(own) if is_due(past)]
        if due and (refused := _refused(target, hosts[target.host_id], busy)):
            results.append(refused)
            continue
        # Hosts may share an environment. Naming its runs keeps each host from undoing more.
        done = [undo_in(target, selection, name) for name in due]
        results += [each for each in done if each.run or each.error] or [Undone(target)]
    return results + unread


def _refused(target: Diagnosis, report: Report, busy: BusyHosts | None) -> Undone | None:
    why = busy and busy.why(report, [target])
    return Undone(target, error=DoctorError(f"{why} To undo it anyway, add --include-busy.")) if why else None


def _rollout(past: PastRun) -> str:
    """A run that names no rollout is one of its own."""
    return past.rollout or past.started


def _place(target: Diagnosis, selection: Selection) -> Place:
    if (place := place_of(target, selection)) is None:
        raise DoctorError(target.unknowns[0].why)
    return place


def _held_back(runs: History, unread: list[Undone]) -> list[Undone]:
    """A host that cannot be read may be the only one that the last `--fix` changed."""
    from doctor.transport.host_ranges import fold

    names = fold(sorted({each.target.host_id for each in unread}))
    error = DoctorError(f"The last fix may have been on {names} only. To go on, leave {names} out of --ssh.")
    return [Undone(target, error=error if own else None) for target, own in runs]
