"""Runs every check on a snapshot, and puts root causes first."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from doctor.advice.recipes import offers_for
from doctor.causes import Cause, all_causes
from doctor.diagnose import containers, projects
from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.diagnose.interruptions import interruption_in
from doctor.diagnose.machine_log import log_findings, merge_log_findings
from doctor.model.findings import Finding, Observation, RuledOut, Unknown
from doctor.model.snapshot.environment import Environment
from doctor.model.snapshot.machine import Snapshot
from doctor.stack import workarounds
from doctor.stack.context import Assumptions, CheckContext


def diagnose(snapshot: Snapshot, assumed: Assumptions | None = None) -> Report:
    report = Report([], assumed or Assumptions())
    for machine in snapshot.machines:
        context = CheckContext(machine, snapshot.host_of(machine), report.assumed)
        logged = log_findings(context)
        errors = (found.cause for found in logged if isinstance(found, Finding) and found.severity == "error")
        context = replace(context, logged_errors=frozenset(errors))
        own = _machine(context)
        environments = (workarounds.as_started(each, machine.container) for each in machine.environments)
        inside = [
            _environment(judged.for_environment(each), each)
            for each in (*environments, *machine.programs)
            if (judged := projects.context_for(context, each))
        ]
        host = report.target(machine.parent) if machine.parent else None
        record(own, merge_log_findings(context, logged, [own, *inside], host), report.assumed)
        containers.complete(context, own, inside)
        for target in (own, *inside):
            target.note_interruption(interruption_in(context, target.environment))
        report.targets += [own, *inside]
    return report


def record(diagnosis: Diagnosis, observations: Iterable[Observation], assumed: Assumptions) -> None:
    """Adds what a check or a log showed. Each finding must name its cause."""
    for observation in observations:
        if isinstance(observation, Unknown):
            diagnosis.unknowns.append(observation)
        elif isinstance(observation, RuledOut):
            diagnosis.ruled_out.append(observation)
        elif observation.cause in assumed.ignored:
            why = f"Ignored: {assumed.ignored[observation.cause]}"
            ignored = RuledOut(observation.summary, why, observation.subject, is_ignored=True)
            diagnosis.ruled_out.append(ignored)
        else:
            fixes = observation.fixes or offers_for(observation)
            diagnosis.findings.append(replace(observation, fixes=fixes))
    diagnosis.findings = _roots_first(diagnosis.findings)


def _machine(context: CheckContext) -> Diagnosis:
    machine = context.machine
    diagnosis = Diagnosis(machine.id, machine.kind, machine.name, machine.parent, context=context)
    if machine.unreachable:
        diagnosis.unknowns.append(Unknown(f"The state of {machine.name}", machine.unreachable))
    else:
        facts = [each for each in machine.unknowns if context.judges_hardware or each.subject != "driver"]
        record(diagnosis, [*facts, *_checked(lambda cause: cause.check_machine(context))], context.assumed)
        if context.judges_host and diagnosis.status in ("ok", "warning"):
            diagnosis.unknowns += _unexplained_driver_trouble(context)
    if container := machine.container:
        record(diagnosis, _checked(lambda cause: cause.check_container(context, container)), context.assumed)
    if pod := machine.pod:
        record(diagnosis, _checked(lambda cause: cause.check_pod(context, pod)), context.assumed)
    return diagnosis


def _unexplained_driver_trouble(context: CheckContext) -> Iterator[Unknown]:
    """A driver that fails in a way that no cause knows must not pass for a healthy one."""
    driver = context.machine.driver
    for gpu in driver.gpus:
        if gpu.capability is None and gpu.error is None:
            yield Unknown(f"The compute capability of {gpu.name}", "The driver did not give it.", "driver")
        elif gpu.error is not None and not driver.forbidden_gpus:
            yield Unknown(f"The state of {gpu.name}", f"NVML gives error {gpu.error} for it.", "driver")
    if not driver.libcuda.works and (context.has_gpu or driver.module_version):
        answer = driver.libcuda.message or f"error {driver.libcuda.status}"
        yield Unknown("Whether CUDA can use the GPU", f"libcuda: {answer}", "driver")


def _environment(context: CheckContext, environment: Environment) -> Diagnosis:
    machine = context.machine
    kind = environment.kind if environment.is_program or environment.project else "environment"
    diagnosis = Diagnosis(machine.id_of(environment), kind, environment.name, machine.id)
    diagnosis.context, diagnosis.environment = context, environment
    if environment.project:
        diagnosis.id += f":{environment.machine}"
    if environment.unreadable:
        diagnosis.unknowns.append(Unknown(f"The state of this {kind}", environment.unreadable))
        return diagnosis
    observations = [*environment.unknowns, *_checked(lambda c: c.check_environment(context, environment))]
    if context.has_gpu and not context.gpus:
        observations.append(Unknown("Whether it suits the GPU", "The driver does not say which GPU this is."))
    findings = [found for found in observations if isinstance(found, Finding)]
    for cause in all_causes().values():
        if cause.review and cause.id not in context.assumed.ignored:
            findings = cause.review(environment, findings)
    findings = workarounds.considered(environment, findings, context.assumed.ignored)
    damaged = {package.name for package in environment.packages if package.gone}
    others = [each for each in observations if not isinstance(each, Finding) and each.subject not in damaged]
    judged = [*others, *(_with_reversal(environment, finding) for finding in findings)]
    if environment.project:
        record(diagnosis, projects.reviewed(context, environment, judged), context.assumed)
        diagnosis.findings = [projects.with_fixes_for_files(each, environment) for each in diagnosis.findings]
    else:
        record(diagnosis, judged, context.assumed)
    if environment.is_program:
        # Only an environment has a journal.
        diagnosis.findings = [
            replace(f, fixes=[offer for offer in f.fixes if offer.safety == "manual"])
            for f in diagnosis.findings
        ]
    return diagnosis


def _with_reversal(environment: Environment, finding: Finding) -> Finding:
    for each in reversed(environment.reverted):
        if each.cause == finding.cause:
            return finding.with_evidence(f"run {each.run} fixed this, and {each.gone} is gone again")
    return finding


def _checked(check: Callable[[Cause], Iterable[Observation]]) -> Iterator[Observation]:
    for cause in all_causes().values():
        try:
            observations = list(check(cause))
        except Exception as error:
            # Facts that one check cannot make sense of must not take the other checks down.
            observations = [Unknown(f"Whether {cause.id} applies", f"The check failed: {error!r}")]
        for observation in observations:
            yield replace(observation, cause=cause.id) if isinstance(observation, Finding) else observation


def _roots_first(findings: list[Finding]) -> list[Finding]:
    """A consequence names its root, and does not repeat a fix that an earlier finding offers."""

    def explains(root: Finding, other: Finding) -> bool:
        as_grave = root.severity == "error" or other.severity == "warning"
        cause = all_causes()[root.cause]
        reaches = root.subject == other.subject or not cause.harms_one_package
        return as_grave and not root.origin and reaches and other.cause in cause.explains

    def root_of(finding: Finding) -> str | None:
        roots = (root.cause for root in findings if explains(root, finding) and not explains(finding, root))
        return finding.caused_by or next(roots, None)

    linked = [replace(finding, caused_by=root_of(finding)) for finding in findings]
    ordered: list[Finding] = []
    for finding in sorted(
        linked, key=lambda f: (f.severity != "error", bool(f.origin), bool(f.caused_by), f.subject != "torch")
    ):
        offered = [(o.id, o.steps) for earlier in ordered for o in earlier.fixes] if finding.caused_by else []
        ordered.append(replace(finding, fixes=[o for o in finding.fixes if (o.id, o.steps) not in offered]))
    return ordered
