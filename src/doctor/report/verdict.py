"""The report in one sentence."""

from collections import Counter

from doctor.advice.other_makers import pointer
from doctor.diagnose.diagnosis import Report
from doctor.knowledge.packages import gpu_packages
from doctor.model.errors import ExitCode
from doctor.model.findings import Status
from doctor.model.text import command_line, counted, listed
from doctor.stack.context import described
from doctor.stack.fit import fit_of


def verdict(report: Report, choosing_a_gpu: str = "use --gpu NAME", running: str = "") -> tuple[Status, str]:
    """`running` is how to run the smoke test, where that is not the command."""
    status, sentence = _of_findings(report, choosing_a_gpu, running)
    if report.assumed.strict and status in ("ok", "warning") and report.exit_code != ExitCode.OK:
        is_failed = report.exit_code == ExitCode.ERROR
        why = "a warning fails the check" if is_failed else "there is no verdict if nothing was judged"
        return "error" if is_failed else "unknown", f"With --strict, {why}. {sentence}"
    if status in ("ok", "warning"):
        findings = (finding for target in report.targets for finding in target.findings)
        others = [each.summary for each in findings if each.cause == "wrong-platform" and each.gpus]
        sentence = " ".join([*others[:1], *_fitting(report), sentence])
    elif status == "error":
        sentence = " ".join([sentence, *(_reverted(report) or since_it_worked(report))])
    interruptions = [target.interruption for target in report.targets if target.interruption]
    if blocking := next((interruption for interruption in interruptions if interruption.blocks), None):
        # What a scan finds in a half-changed environment says little.
        return "error" if status == "error" else "unknown", str(blocking)
    if interruptions:
        left = interruptions[0]
        sentence = f"{left.summary} {sentence} To delete the downloads: {left.command}"
        return "warning" if status == "ok" else status, sentence
    if command := make_it_last(report):
        sentence = f"{sentence.rstrip('.')}. The next install would undo the fix. To make it last: {command}"
    return status, sentence


def make_it_last(report: Report) -> str | None:
    entries = (entry for target in report.targets for entry in target.applied or ())
    return next((entry.make_it_last for entry in entries if entry.run and entry.make_it_last), None)


def _reverted(report: Report) -> list[str]:
    return [
        f"Run {each.run} had fixed this, and something has since replaced {each.gone}."
        for target in report.targets
        if target.environment
        for each in target.environment.reverted
        if any(finding.cause == each.cause for finding in target.errors)
    ][-1:]


def since_it_worked(report: Report) -> list[str]:
    return [str(target.last_worked) for target in report.targets if target.last_worked][:1]


def _fitting(report: Report) -> list[str]:
    hosts = [target for target in report.targets if target.kind == "host"]
    fit = fit_of(hosts[0].context) if len(hosts) == 1 and hosts[0].context else None
    is_too_large = any(finding.key == ("gpu-memory", "model") for host in hosts for finding in host.findings)
    if is_too_large or not (fit and fit.is_whole and fit.best):
        return []
    how = f"with {command_line(fit.flags())}" if fit.flags() else "by the size of its weights"
    how = "with the flags of this command" if fit.serving.engine else how
    return [f"By an estimate, {fit.checkpoint.name} fits {how}."]


def _of_findings(report: Report, choosing_a_gpu: str, running: str) -> tuple[Status, str]:
    scanned = {finding.cause for target in report.targets if target.context for finding in target.errors}
    errors = [
        finding
        for target in report.targets
        for index, finding in enumerate(target.errors)
        # A consequence is no further error, nor is a log's line about what the scan shows too.
        if not (index and finding.caused_by) and (target.context or finding.cause not in scanned)
    ]
    if errors:
        verb = "is" if len(errors) == 2 else "are"
        more = f" There {verb} {counted(len(errors) - 1, 'more error')}." if len(errors) > 1 else ""
        return "error", errors[0].summary + more
    stages = [stage for target in report.targets for stage in target.smoke or ()]
    if failed := next((stage for stage in stages if stage.status == "failed"), None):
        return "error", f"The scan found no error, but the smoke stage `{failed.stage}` failed."
    if unknown := next((u for target in report.targets for u in target.unknowns if u.needed), None):
        return "unknown", f"No verdict. {unknown}"
    was_fixed = any(target.was_fixed for target in report.targets)
    if stages and all(stage.status == "skipped" for stage in stages) and not was_fixed:
        return "unknown", "No verdict. Every smoke stage was skipped."
    warnings = sum(len(target.findings) for target in report.targets)
    status: Status = "warning" if warnings else "ok"
    tail = f" There {'is' if warnings == 1 else 'are'} {counted(warnings, 'warning')}." if warnings else ""
    contexts = [target.context for target in report.targets if target.context]
    gpus = list(dict.fromkeys(gpu for context in contexts for gpu in context.gpus))
    outcomes = {each.outcome for t in report.targets if not t.environment for each in t.applied or ()}
    if "planned" in outcomes:
        return status, f"This is only the plan. To apply it, run the command without --dry-run.{tail}"
    if contexts and not gpus:
        if maker := next(filter(None, (each.machine.platform.other_maker for each in contexts)), None):
            return status, f"No error was found. {pointer(maker)}{tail}"
        hint = f"To simulate a GPU, {choosing_a_gpu}."
        return status, f"There is no NVIDIA GPU here, and no error. {hint}{tail}"
    places = [target for target in report.targets if target.environment]
    if contexts and not places:
        hint = "To check an environment, use --python PATH."
        return status, f"No error found, and no environment with GPU packages. {hint}{tail}"
    if places and not any(target.environment and gpu_packages(target.environment) for target in places):
        return status, f"There is no GPU software in {listed(target.name for target in places[:3])}.{tail}"
    tail += f" {basis(report, running)}" if places else ""
    named = listed(f"the {gpu.name} (simulated)" for gpu in gpus) if report.assumed.gpu else described(gpus)
    return status, (f"No error found for {named}." if gpus else "No error found.") + tail


def basis(report: Report, running: str = "") -> str:
    """What a verdict without errors rests on: what was read, and what was run."""
    places = [target for target in report.targets if target.environment]
    counts = Counter(t.kind for t in places if t.environment for _ in gpu_packages(t.environment))
    packages = counts["environment"] + counts["project"]
    read = [counted(packages, "GPU package")] if packages else []
    read += [counted(counts["program"], "program")] if counts["program"] else []
    unjudged = sum(len(target.unknowns) for target in places)
    sentence = f"Read the files of {listed(read)}"
    sentence += f". {counted(unjudged, 'thing')} could not be judged. " if unjudged else ". "
    if passed := [stage for t in report.targets for stage in t.smoke or () if stage.status == "passed"]:
        where = "on the GPU too" if any(stage.on_gpu for stage in passed) else "none on a GPU"
        return f"{sentence}{counted(len(passed), 'smoke stage')} passed, {where}."
    environments = [target for target in places if target.kind == "environment"]
    if not environments:
        return f"{sentence}Nothing was run."
    flags = environments[0].arguments() if len(environments) == 1 else ["--python", "PATH"]
    return f"{sentence}Nothing was run. To run a test, {running or 'use: ' + command_line(['doctor', 'smoke', *flags])}"
