"""The report as text for a terminal or a pipe."""

from collections.abc import Container, Iterator

from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.model.findings import Finding, Status
from doctor.model.results import Applied, StageResult, Start
from doctor.model.text import byte_size, command_line, printable
from doctor.report.fix_commands import doctor_command
from doctor.report.node import Node
from doctor.report.style import Style
from doctor.report.tree import forest, suspected
from doctor.report.tree_rows import open_at_first, rows
from doctor.report.verdict import make_it_last, verdict

STAGE_STATUS: dict[str, Status] = {"passed": "ok", "failed": "error", "skipped": "unknown"}
OUTCOME_STATUS: dict[str, Status] = {
    "planned": "warning",
    "fixed": "ok",
    "worked-around": "warning",
    "rolled-back": "error",
    "failed": "error",
    "skipped": "unknown",
}
PROOFS = {
    "gpu": "a run on the GPU",
    "compile": "compiling a kernel. Nothing ran on a GPU",
    "scan": "a new scan only",
}


def report_text(
    report: Report,
    style: Style,
    last_word: tuple[Status, str] | None = None,
    with_tree: bool = True,
    unfolded: bool = False,
) -> str:
    writer, roots = Writer(style), forest(report) if with_tree else []
    writer.tree(roots, unfolded)
    in_tree = {node.reason for root in roots for node in root.walk()}
    are_several = sum(bool(t.findings or t.applied or t.smoke) for t in report.targets) > 1
    for target in report.targets:
        writer.details(target, are_several, in_tree)
    if len(report.assumed.gpus) > 1:
        writer.side_by_side(report)
    for start in filter(None, (target.start for target in report.targets)):
        writer.start(start)
    writer.blank()
    status, sentence = last_word or verdict(report)
    if said := next((f for t in report.targets for f in t.errors if f.summary in sentence), None):
        sentence = sentence.replace(said.summary, f"The error is {said.cause}, as shown above.")
    command = next((t.interruption.command for t in report.targets if t.interruption), make_it_last(report))
    if command and style.width and sentence.endswith(command):
        writer.marked(status, sentence.removesuffix(command))
        writer.verbatim(command, 4)
    else:
        writer.marked(status, sentence)
    return writer.text()


class Writer:
    """Collects lines. Everything given to it is treated as scanned text."""

    def __init__(self, style: Style) -> None:
        self._style = style
        self._lines: list[str] = []

    def text(self) -> str:
        return "\n".join(self._lines).strip("\n") + "\n"

    def blank(self) -> None:
        self._lines.append("")

    def heading(self, text: str) -> None:
        self.blank()
        self.line(text, role="bold")

    def line(self, text: str, indent: int = 0, role: str | None = None) -> None:
        self._wrapped(indent, "", text, role)

    def verbatim(self, text: str, indent: int) -> None:
        """Never wrapped, so that it can be copied."""
        self._lines.append(" " * indent + printable(text))

    def marked(self, status: Status, text: str, indent: int = 0, role: str | None = "bold") -> None:
        self._wrapped(indent, f"{self._style.mark(status)} ", text, role)

    def tree(self, roots: list[Node], unfolded: bool = False) -> None:
        style, opened = self._style, open_at_first(roots)

        def shown_under(node: Node) -> list[Node]:
            # Nobody can unfold a text, so it names every environment.
            return node.children if unfolded or node in opened or not node.target.environment else []

        def reason_of(node: Node) -> str:
            return f"{node.findings[0].cause}, explained below" if node.quotes else node.reason

        laid_out = rows(roots, shown_under, style.width, style.unicode, reason_of=reason_of)
        for node, guide, label, reason in laid_out:
            name = label if node.subject else style.paint(label, "bold")
            start = f"{style.mark(node.mark_status, node.is_consequence)} {name}" if label else ""
            reason = style.paint(reason, "dim") if node.own_status == "ok" else reason
            self._lines.append(guide + start + reason)

    def start(self, start: Start) -> None:
        lock = [command_line(["pip", "install", "--no-deps", "-r", start.lock])] if start.lock else []
        for title, lines in (
            ("Some parts of the project also use these names, which are not installed:", start.doubts),
            ("To install the same versions elsewhere, with pip or uv pip:", lock),
            ("To start it:", start.commands),
        ):
            if lines:
                self.blank()
                self.line(title)
            for line in lines:
                self.verbatim(line, 4)

    def side_by_side(self, report: Report) -> None:
        from doctor.report.side_by_side import table_lines

        self._lines += ["", *table_lines(report, self._style)]

    def details(self, target: Diagnosis, named: bool, in_tree: Container[str] = ()) -> None:
        machine = target.context.machine if target.context and target.environment else None
        holder = f"{machine.name}:" if machine and machine.container else ""
        cpu = f" on {target.environment.machine}" if target.environment and target.environment.project else ""
        where = f" in {holder}{target.name}{cpu}" if named else ""
        for finding, is_consequence in _under_their_roots(target.findings):
            if is_consequence:
                self.marked(finding.severity, f"As a result ({finding.cause}): {finding.summary}", 2, None)
                self._fixes(finding, target, 2)
            else:
                self.blank()
                self.finding(finding, target, where)
        if ruled_out := suspected(target):
            self.heading("Ruled out")
            for item in ruled_out:
                self.line(f"- {item.text.rstrip('.')}. {item.why}", 2)
        for unknown in target.unknowns:
            if (sentence := str(unknown)) not in in_tree:
                self.marked("unknown", sentence, role=None)
        if target.applied is not None:
            is_install = any(entry.fix == "install" for entry in target.applied)
            self.heading(f"{'Install' if is_install else 'Fixes'}{where}")
            for entry in target.applied:
                self.applied(entry)
            if not target.applied:
                self.line("No fix applies." if target.errors else "Nothing to fix.", 2)
            if any(entry.run for entry in target.applied):
                self.verbatim(f"To undo it: doctor undo {command_line(target.arguments(assumed=False))}", 2)
        if target.smoke is not None:
            self.heading(f"Smoke test{where}")
            for stage in target.smoke:
                self.stage(stage, {finding.key for finding in target.findings if finding.line_number})

    def finding(
        self, finding: Finding, target: Diagnosis | None = None, where: str = "", indent: int = 0
    ) -> None:
        follows = f", follows from {finding.caused_by}" if finding.caused_by else ""
        self.marked(finding.severity, f"{finding.severity}: {finding.cause}{where}{follows}", indent)
        self.line(finding.summary, indent + 2)
        for evidence in finding.evidence:
            self.line(f"- {evidence}", indent + 4, "dim")
        self._fixes(finding, target, indent)
        if not finding.fixes:
            self.line(f"To read what to do, run: doctor causes {finding.cause}", indent + 2)

    def _fixes(self, finding: Finding, target: Diagnosis | None, indent: int) -> None:
        for index, offer in enumerate(finding.fixes):
            self.line(f"{'Or' if index else 'Fix'} ({offer.safety}): {offer.summary}", indent + 2)
            if offer.instructions and offer.safety != "manual" and finding.line_number:
                self.line("By hand:", indent + 4, "dim")
            for instruction in offer.instructions:
                self.verbatim(instruction, indent + 6)
            was_tried = target and any(entry.cause == finding.cause for entry in target.applied or ())
            if not was_tried and (command := doctor_command(finding, offer, target)):
                self.verbatim(command, indent + 6)

    def applied(self, entry: Applied) -> None:
        outcome = "done" if (entry.fix, entry.outcome) == ("install", "fixed") else entry.outcome
        self.marked(OUTCOME_STATUS[entry.outcome], f"{outcome}: {entry.summary} [{entry.fix}]", 2, None)
        for text in _applied_details(entry):
            # A line of a diff is not wrapped.
            (self.verbatim if text.startswith(" ") else self.line)(text, 6)
        for note in entry.notes:
            self.verbatim(note, 6)

    def stage(self, stage: StageResult, shown: set[tuple[str, str]]) -> None:
        self.marked(STAGE_STATUS[stage.status], f"{stage.stage} {stage.status}: {stage.detail}", 2, None)
        for finding in stage.findings:
            if finding.key not in shown:
                self.finding(finding, indent=6)
        if not stage.findings:
            for line in stage.output.splitlines()[-6:]:
                self.verbatim(printable(line)[:300], 6)

    def _wrapped(self, indent: int, mark: str, text: str, role: str | None) -> None:
        parts, used = [printable(text)], indent + 2
        if self._style.width and used + len(parts[0]) > self._style.width:
            import textwrap

            room = max(20, self._style.width - used)
            parts = textwrap.wrap(parts[0], room, break_long_words=False, break_on_hyphens=False)
        for index, part in enumerate(parts):
            start = " " * used if index else " " * indent + mark
            self._lines.append(start + (self._style.paint(part, role) if role else part))


def _under_their_roots(findings: list[Finding]) -> Iterator[tuple[Finding, bool]]:
    """Each with whether it stands under the one before it."""
    roots = {finding.cause: finding for finding in reversed(findings) if not finding.caused_by}
    for finding in findings:
        if finding.caused_by not in roots:
            yield finding, False
        if roots.get(finding.cause) is finding:
            yield from ((other, True) for other in findings if other.caused_by == finding.cause)


def download_size(entries: list[Applied]) -> str:
    sizes = [entry.download_bytes for entry in entries]
    total = sum(size or 0 for size in sizes)
    if None in sizes:
        return "size not known"
    if any(change.startswith("Build ") for entry in entries for change in entry.changes):
        # A source counts as one byte, since its size and its tools are known only once the build begins.
        return f"{byte_size(total)}, and what the build needs" if total > 1024 else "what the build needs"
    return byte_size(total) if total else "nothing"


def _applied_details(entry: Applied) -> Iterator[str]:
    yield from (change if change.startswith(" ") else f"- {change}" for change in entry.changes)
    if entry.changes and entry.outcome in ("planned", "skipped") and entry.download_bytes != 0:
        yield f"Download: {download_size([entry])}"
    if entry.detail:
        yield entry.detail
    if entry.proof:
        yield f"Proved by {PROOFS[entry.proof]}."
