"""Runs the smoke test: on the hosts of a fleet side by side, and in the places of one host in turn."""

from doctor.api.choosing import choose, narrowed, places_of
from doctor.api.remembering import remember
from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.diagnose.merging import adopt_shown
from doctor.model.errors import DoctorError, ExitCode, UsageError
from doctor.model.findings import Unknown
from doctor.model.options import Selection
from doctor.places.registry import provider_for
from doctor.progress import Progress
from doctor.transport.fan_out import fan_out

_FACT = "Whether the smoke test passes"
_NO_ENVIRONMENT = "No environment with GPU packages was found."


def smoke(report: Report, selection: Selection, command: str | None, progress: Progress) -> Report:
    chosen = choose(report, selection, "doctor smoke", lambda target: bool(target.errors), lambda _: True)
    if not (chosen or report.is_fleet) and report.exit_code == ExitCode.OK:
        raise UsageError(f"{_NO_ENVIRONMENT} Name one with --python PATH.")
    for own, *_ in (host.targets for host in report.by_host().values() if report.is_fleet):
        if own.status != "unknown" and all(target.host_id != own.id for target in chosen):
            own.unknowns.append(Unknown(_FACT, _NO_ENVIRONMENT))
    if any(target.kind == "project" for target in chosen):
        raise UsageError(
            "A project is not installed, so nothing of it can run. Name its environment with --python."
        )
    for program in (target for target in chosen if target.kind == "program"):
        program.unknowns.append(Unknown(_FACT, "A program has no smoke stages. Use: doctor run -- COMMAND"))
    return smoke_targets(report, chosen, selection, command, progress)


def smoke_targets(
    report: Report, chosen: list[Diagnosis], selection: Selection, command: str | None, progress: Progress
) -> Report:
    """In a fleet, `progress` hears only of each place as it ends, and from another thread."""

    class Quiet(Progress):
        def checkpoint(self) -> None:
            progress.checkpoint()

    def smoke_host(host: Report) -> None:
        for target, place in places_of((t for t in chosen if host.target(t.id)), selection):
            own = place.own_targets(host)[0]
            if not report.is_fleet:
                progress.step(f"Smoke test of {target.name}")
                own.smoke = place.smoke(host, command, progress)
                adopt_shown(place.own_targets(host), (f for stage in own.smoke for f in stage.findings))
                continue
            try:
                own.smoke = place.smoke(host, command, Quiet())
                adopt_shown(place.own_targets(host), (f for stage in own.smoke for f in stage.findings))
                outcome = ", ".join(f"{stage.stage} {stage.status}" for stage in own.smoke)
            except DoctorError as error:
                own.unknowns.append(Unknown(_FACT, outcome := str(error)))
            progress.step(f"{target.id}: {outcome}")

    fan_out(smoke_host, list(report.by_host().values()), selection.fanout)
    if selection.hosts:
        provider_for(selection.host_kind).smoke_together(chosen, selection.seconds, progress)
    for target in report.targets:
        inside = [target, *report.children_of(target)]
        has_passed = any(stage.status == "passed" for stage in target.smoke or ())
        if has_passed and all(each.status != "error" for each in inside):
            remember(inside)
    return narrowed(report, [*chosen, *(target for target in report.targets if target.smoke is not None)])
