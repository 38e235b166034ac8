"""What a key means, given the selected line. Each function raises DoctorError with why there is nothing."""

from doctor.api.busy import BusyHosts
from doctor.api.flags import kind_of_hosts
from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.model.errors import DoctorError
from doctor.model.findings import Finding
from doctor.model.options import Selection
from doctor.model.text import typed_words
from doctor.report.node import Node
from doctor.tui.background import in_background
from doctor.tui.shell import Shell


def finding_at(node: Node | None) -> Finding | None:
    """The line's own finding; else, under a package, the first error or the first warning."""
    if node and node.findings:
        return node.findings[0]
    below = [f for inner in node.walk() for f in inner.findings] if node and node.subject else []
    return min(below, key=lambda f: (f.severity != "error", bool(f.caused_by)), default=None)


def finding_to_fix(report: Report, node: Node | None) -> tuple[Diagnosis, Finding]:
    """The line's finding, or its root; else the first error near it, or anywhere; else the first warning near it."""
    if node and (own := finding_at(node)):
        roots = (f for f in node.target.findings if f.cause == own.caused_by and not own.fixes)
        return node.target, next(roots, own)
    near = places_near(report, node)
    found = [
        *((target, finding) for target in [*near, *report.targets] for finding in target.errors),
        *((target, finding) for target in near for finding in target.findings),
    ]
    if not found:
        raise DoctorError("There is nothing to fix.")
    return found[0]


def in_a_place(report: Report, target: Diagnosis, finding: Finding) -> tuple[Diagnosis, Finding]:
    """A log's cause is repaired where the scan shows it too."""
    if target.kind != "log":
        return target, finding
    same = [(t, f) for t in report.targets if t.context for f in t.findings if f.cause == finding.cause]
    if not same:
        raise DoctorError(
            f"The scan did not find {finding.cause}. If the log is from another host, press a to add that host."
        )
    if len({other.id for other, _ in same}) > 1:
        raise DoctorError(f"Several places have {finding.cause}. Select one in the tree.")
    return same[0]


def places_near(report: Report, node: Node | None) -> list[Diagnosis]:
    """The selected line's target, and the targets inside it."""
    inside = {inner.target.id for inner in node.walk()} if node else set()
    return [target for target in report.targets if target.id in inside]


def environment(report: Report, node: Node | None) -> Diagnosis:
    for targets in (places_near(report, node), report.targets):
        found = [target for target in targets if target.environment]
        meant = found if len(found) == 1 else [target for target in found if target.errors]
        if len(meant) == 1:
            return meant[0]
        if found:
            raise DoctorError("Select an environment in the tree first.")
    raise DoctorError("No environment with GPU packages was found.")


def environment_if_any(app: Shell) -> Diagnosis | None:
    """The installed environment that the selected line stands for."""
    try:
        target = environment(app.session.report, app.selected)
    except DoctorError:
        return None
    return target if target.kind == "environment" else None


def only(target: Diagnosis | None, scanned: Selection) -> Selection:
    """What names this environment alone; with None, this machine."""
    nothing = scanned._replace(pythons=(), programs=(), inner={}, hosts=())
    if not (target and target.context and target.environment):
        return nothing
    host, path = target.context.host.address.path, target.context.machine.address.path
    inner = {kind: [name] for kind, name in path[len(host) :]}
    flags = {kind: [name] for kind, name in host}
    kind = kind_of_hosts(flags)
    hosts = nothing._replace(hosts=flags.get(kind, ()), host_kind=kind, host_flags=flags)
    return hosts._replace(pythons=[target.environment.python], inner=inner)


def refuse_snapshot(scanned: Selection) -> None:
    if scanned.snapshots:
        raise DoctorError("A snapshot is only a record. Start doctor on the machine that it was taken on.")


async def busy_warning(app: Shell, report: Report, target: Diagnosis | None) -> str:
    """Empty where the command line would change the target without `--include-busy`."""
    if target is None:
        return ""
    hosts = BusyHosts(app.session.report, app.session.selection)
    why = await in_background(lambda: hosts.why(report, [target]))
    return f"{target.host_id} is busy. {why}" if why else ""


def words_of(typed: str) -> list[str]:
    try:
        return typed_words(typed)
    except ValueError as error:
        raise DoctorError(f"That line cannot be read: {error}.") from error


def on_all_nodes(report: Report, target: Diagnosis) -> list[Diagnosis]:
    """It first, and then the same environment on the other nodes of its job."""

    def job_of(each: Diagnosis) -> str | None:
        return each.context.machine.address.name("job") if each.context and each.environment else None

    others = (each for each in report.targets if each is not target and each.name == target.name)
    return [target, *(each for each in others if job_of(target) and job_of(each) == job_of(target))]


def places_with_errors(report: Report) -> list[Diagnosis]:
    def fixable(target: Diagnosis) -> bool:
        return any(offer.safety != "manual" for finding in target.errors for offer in finding.fixes)

    if found := [target for target in report.targets if target.context and fixable(target)]:
        return found
    if any(target.errors for target in report.targets):
        raise DoctorError("No error here has an automatic fix. Select one and press f for the steps.")
    raise DoctorError("There is no error to fix.")
