"""Repairs places one after another. In a fleet, a fix reaches a host only if it worked on all hosts before it."""

from collections.abc import Sequence

from doctor.advice.recipes import all_recipes
from doctor.api.busy import BusyHosts
from doctor.api.choosing import choose, connect, narrowed, places_of
from doctor.causes import all_causes
from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.diagnose.engine import diagnose
from doctor.model.errors import DoctorError, TransportError, UsageError
from doctor.model.findings import Finding, Unknown
from doctor.model.options import DEFAULT_SECONDS, FixOptions, Selection
from doctor.model.results import Applied, Outcome, new_rollout
from doctor.model.snapshot.machine import Snapshot
from doctor.model.text import did_you_mean
from doctor.progress import Progress
from doctor.repair.place import Lasting, Place, Plan
from doctor.repair.runner import repair
from doctor.transport.probing import probe


def fix(report: Report, selection: Selection, options: FixOptions, progress: Progress) -> Report:
    """The report afterwards, on the chosen places and their hosts."""
    known = [*all_causes(), *(recipe.id for recipe in all_recipes())]
    for name in options.only:
        if name not in known:
            raise UsageError(
                f"--only {name!r} is neither a fix nor a cause. {did_you_mean(name, known)}".strip()
            )
    chosen = choose(report, selection, "doctor --fix", lambda target: bool(_due([target], options)))
    return fix_targets(report, chosen, selection, options, progress)


def fix_targets(
    report: Report, chosen: list[Diagnosis], selection: Selection, options: FixOptions, progress: Progress
) -> Report:
    """What was not tried on a host is in its `applied` as skipped, with the reason."""
    queue = places_of(chosen, selection)
    result = narrowed(report, [*chosen, *(place.own_targets(report)[0] for _, place in queue)])
    if report.is_fleet:
        for _, place in queue:
            place.own_targets(result)[0].applied = []
        queue = [(target, place) for target, place in queue if _due(place.own_targets(result), options)]
    failed_on, busy, rollout = None, BusyHosts(report, selection), new_rollout()
    for number, (target, place) in enumerate(queue, 1):
        progress.checkpoint()
        place.rollout = rollout
        if not report.is_fleet and (why := _why_skipped(place, result, options, progress, busy)):
            _note(place, result, options, "skipped", why)
        elif not report.is_fleet:
            result = result.updated(repair(place, result, options, progress, make_last))
        elif failed_on:
            _note(place, result, options, "skipped", f"Not tried, because a fix failed on {failed_on}.")
        else:
            progress.step(f"{target.host_id} ({number} of {len(queue)})")
            result = result.updated(_fix_in_fleet(place, result, options, progress, busy))
            if not options.dry_run and _has_failed(place.own_targets(result)):
                failed_on = target.host_id
    return result


def make_last(target: Diagnosis, plan: Plan) -> Lasting | None:
    if not any(change.resolution for change in plan.changes):
        return None
    from doctor.projects.project_edits import lasting_change

    return lasting_change(target, plan)


def require_consent(plan: Plan, options: FixOptions, progress: Progress) -> None:
    """For an install, which has no other recipe to go on with."""
    if plan.disruptions and not options.yes and progress.objection(plan.proposed()):
        raise DoctorError(" ".join([*plan.disruptions, progress.refused_without("--yes")]))


def _fix_in_fleet(
    place: Place, report: Report, options: FixOptions, progress: Progress, busy: BusyHosts
) -> Report:
    if not options.dry_run:
        try:
            # Its turn may come an hour after the scan, and a fix on another host may have cured a shared environment.
            report = diagnose(_as_it_is_now(place), report.assumed)
        except DoctorError as error:
            _note(place, report, options, "skipped", str(error))
            return report
    report = report.with_ancestors(place.own_targets(report))
    if not _due(place.own_targets(report), options):
        _note(place, report, options, "skipped", "")
    elif why := _why_skipped(place, report, options, progress, busy):
        _note(place, report, options, "skipped", why)
    else:
        try:
            return repair(place, report, options, progress)
        except DoctorError as error:
            _note(place, report, options, "failed", str(error))
            place.own_targets(report)[0].unknowns.append(Unknown("How the fix ended", str(error)))
    return report


def _why_skipped(
    place: Place, report: Report, options: FixOptions, progress: Progress, busy: BusyHosts
) -> str:
    targets = place.own_targets(report)
    why = _due(targets, options) and not options.include_busy and busy.why(report, targets)
    return f"{why} {progress.refused_without('--include-busy')}" if why else ""


def _as_it_is_now(place: Place) -> Snapshot:
    host, *inner = place.scan().machines
    if inner and inner[0].parent:
        # A container's scan keeps what was known of its host, whose GPUs may have been taken since.
        host = probe(connect(host), host, (), DEFAULT_SECONDS, discover=False)
    if host.unreachable:
        raise TransportError(host.unreachable)
    return Snapshot([host, *inner])


def _due(targets: Sequence[Diagnosis], options: FixOptions) -> list[Finding]:
    only = set(options.only)
    return [
        finding
        for target in targets
        for finding in (target.findings if only else target.errors)
        if not only or only & {finding.cause, *(offer.id for offer in finding.fixes)}
    ]


def _note(place: Place, report: Report, options: FixOptions, outcome: Outcome, why: str) -> None:
    targets = place.own_targets(report)
    targets[0].applied = [
        Applied(offer.id, finding.cause, outcome, offer.summary, offer.safety, detail=why)
        for finding in _due(targets, options)
        for offer in ([offer for offer in finding.fixes if offer.id in options.only] or finding.fixes)[:1]
    ]


def _has_failed(targets: Sequence[Diagnosis]) -> bool:
    """A recipe that did not hold is no failure where the next one did."""
    applied = targets[0].applied or []
    left = {finding.cause for target in targets for finding in target.findings}
    left -= {entry.cause for entry in applied if entry.outcome == "worked-around"}
    return any(entry.outcome in ("failed", "rolled-back") and entry.cause in left for entry in applied)
