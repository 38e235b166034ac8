"""What the app says about a line of the tree, a plan and a result."""

from rich.text import Text

from doctor.diagnose.diagnosis import Diagnosis
from doctor.model.errors import DoctorError
from doctor.model.findings import Finding
from doctor.model.results import Applied, StageResult
from doctor.model.text import counted, printable
from doctor.report.as_text import OUTCOME_STATUS, PROOFS, STAGE_STATUS, download_size
from doctor.report.node import Node
from doctor.report.tree import suspected
from doctor.tui.words import COLOURS, Page, mark, plain

_SAFETY = {
    "safe": ("green", "It changes only this environment, and it can be undone."),
    "disruptive": ("yellow", "It can be undone."),
    "manual": ("magenta", ""),
}
_MOST_LISTED = 12


def detail_page(node: Node) -> Page:
    page = Page()
    for index, finding in enumerate(node.findings):
        page.gap()
        _finding(page, finding, numbered=index == 0)
    if not node.findings:
        page.item(mark(node.mark_status, node.is_consequence), node.reason, "bold")
        inside = list(node.walk())[1:]
        _listed(page, "Problems under it", [inner for inner in inside if inner.own_status != "ok"])
        _listed(page, "It needs" if node.subject else "It holds", node.children)
    # What misleads is worth most beside the real cause.
    own = [item for item in node.target.ruled_out if item.subject == node.subject and not node.part]
    if ruled_out := suspected(node.target) if node.findings or not node.subject else own:
        page.heading("Ruled out")
    for item in ruled_out:
        page.item("-", Text.assemble(plain(f"{item.text.rstrip('.')}. "), plain(item.why, "dim")))
    if unknowns := [u for u in node.unknowns if str(u) != node.reason]:
        page.heading("Not known")
    for unknown in unknowns:
        page.item(mark("unknown"), f"{unknown.fact}: {unknown.why}")
    if not node.subject:
        _smoke(page, node.target)
    return page


def add_plans(page: Page, entries: list[Applied], target: Diagnosis | None = None) -> None:
    """First what will change, the download and the risk; then each change; last what cannot be applied."""
    plans = [entry for entry in entries if entry.outcome == "planned"]
    for entry in plans:
        count = f" ({counted(len(entry.packages), 'package')})" if entry.packages else ""
        page.item("Change  ", Text.assemble(plain(entry.summary, "bold"), count))
    if target and (target.environment or target.parent or not plans):
        page.item("In      ", target.name if target.kind == "project" else place_name(target))
    if plans:
        page.item("Download", download_size(plans))
        safety = "disruptive" if any(entry.safety == "disruptive" for entry in plans) else "safe"
        why = " ".join([*(entry.detail for entry in plans if entry.detail), _SAFETY[safety][1]])
        page.item("Risk    ", Text.assemble((safety, f"bold {_SAFETY[safety][0]}"), ". ", plain(why)))
        page.gap()
    for entry in plans:
        for change in entry.changes:
            _change(page, change, target.name if target else "")
        _notes(page, entry)
    for entry in (entry for entry in entries if entry not in plans):
        page.gap()
        verb = "To do by hand" if entry.safety == "manual" else "Cannot be applied"
        page.item(mark(OUTCOME_STATUS[entry.outcome]), f"{verb}: {entry.summary}")
        page.line(entry.detail, "dim", 2)
        _notes(page, entry)


def add_result(page: Page, target: Diagnosis) -> None:
    for entry in target.applied or ():
        is_installed = entry.outcome == "fixed" and entry.cause.startswith("install")
        outcome = "Done" if is_installed else entry.outcome.replace("-", " ").capitalize()
        page.item(mark(OUTCOME_STATUS[entry.outcome]), f"{outcome}: {entry.summary}", "bold")
        if entry.proof and not is_installed:
            page.line(f"Proved by {PROOFS[entry.proof]}.", indent=2)
        if entry.detail:
            page.line(entry.detail, indent=2)
        _notes(page, entry)
    if target.start and target.start.commands:
        page.heading("To start it, press x, or run:")
        page.lines(target.start.commands, "cyan", 2)
    if target.start and target.start.doubts:
        page.heading("Some parts of the project also use these names, which are not installed")
        page.line(", ".join(target.start.doubts), indent=2)
    _smoke(page, target)
    if changes := [change for entry in target.applied or () if entry.run for change in entry.changes]:
        page.heading("What changed")
    for change in changes:
        _change(page, change, target.name)


def add_error(page: Page, error: Exception) -> None:
    if isinstance(error, DoctorError):
        page.item(mark("error"), str(error))
        page.lines(error.notes, indent=2)
    else:
        page.item(mark("error"), f"Unexpected {error!r}")


def place_name(target: Diagnosis) -> str:
    return target.id.removeprefix("localhost:")


def has_changed(targets: list[Diagnosis]) -> bool:
    """Whether there is now a run to undo."""
    return any(entry.run for target in targets for entry in target.applied or ())


def _smoke(page: Page, target: Diagnosis) -> None:
    if target.smoke:
        page.heading("Smoke test")
    for stage in target.smoke or ():
        add_stage(page, stage)


def add_stage(page: Page, stage: StageResult) -> None:
    page.item(mark(STAGE_STATUS[stage.status]), f"{stage.stage} {stage.status}: {stage.detail}")
    for finding in stage.findings:
        page.line(f"{finding.cause}: {finding.summary}", indent=2)
    if not stage.findings:
        said = [printable(line)[:300] for line in stage.output.splitlines() if line.strip(" ^~")]
        page.lines(said[-4:], "dim", 2)


def _change(page: Page, line: str, folder: str) -> None:
    """A line of a diff, or a sentence, in which the environment's own folder is left out."""
    if line.startswith(("+", "-", " ", "@@")):
        page.line(line, {"+": "green", "-": "red"}.get(line[0], "dim"), 4)
    else:
        page.item("-", line.replace(f"{folder}/", "…/") if folder.count("/") > 1 else line, indent=2)


def _notes(page: Page, entry: Applied) -> None:
    page.lines("\n".join(entry.notes).splitlines(), indent=2)


def _finding(page: Page, finding: Finding, numbered: bool) -> None:
    """The fixes come before the evidence, so that a small terminal shows them."""
    follows = f", a result of {finding.caused_by}" if finding.caused_by else ""
    title = f"{finding.severity}: {finding.cause}{follows}"
    page.item(mark(finding.severity), title, f"bold {COLOURS[finding.severity]}")
    page.line(finding.summary, indent=2)
    page.heading("Fixes, smallest first" if len(finding.fixes) > 1 else "Fix")
    for number, offer in enumerate(finding.fixes, 1):
        text = Text.assemble(plain(offer.summary), " ", (f"({offer.safety})", _SAFETY[offer.safety][0]))
        page.item(Text(str(number), "bold") if numbered else "-", text)
        if offer.instructions and offer.safety != "manual" and finding.line_number:
            page.line("By hand:", "dim", 2)
        page.lines(offer.instructions, "cyan", 4)
    if not finding.fixes and finding.caused_by:
        page.line(f"Fix {finding.caused_by} first. Press f to preview that.")
    elif not finding.fixes:
        page.line("There is no automatic fix. Press c to read what to do.")
    if finding.evidence:
        page.heading("Evidence")
    for evidence in finding.evidence:
        page.item("-", evidence)


def _listed(page: Page, title: str, nodes: list[Node]) -> None:
    if nodes:
        page.heading(title)
    for node in nodes[:_MOST_LISTED]:
        page.item(mark(node.mark_status, node.is_consequence), f"{node.label}: {node.reason}")
    if len(nodes) > _MOST_LISTED:
        page.line(f"and {len(nodes) - _MOST_LISTED} more", "dim", 2)
