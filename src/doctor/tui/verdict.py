"""The lines above the tree: the verdict, what is only simulated, and the offer to install a project."""

import os
from typing import TYPE_CHECKING

from rich.text import Text
from textual.widgets import Static

if TYPE_CHECKING:
    from doctor.model.options import Selection
    from doctor.stack.context import Assumptions
    from doctor.tui.session import Session

_PROJECT_FILES = ("requirements.txt", "pyproject.toml", "setup.py", "environment.yml", "environment.yaml")


def project_file_here() -> str | None:
    return next(filter(os.path.isfile, _PROJECT_FILES), None)


class ProjectHint(Static):
    def show(self, selection: "Selection") -> None:
        file = project_file_here()
        self.display = bool(file) and not (selection.names_a_place or selection.hosts or selection.snapshots)
        offer = ("Press i to make it run.", "bold")
        self.update(Text.assemble(f"This folder is a project ({file}). ", offer))


class Verdict(Static):
    def show(self, session: "Session", fixing: bool) -> None:
        from doctor.report.verdict import verdict
        from doctor.tui.words import Page, mark, plain

        report, page = session.report, Page()
        status, sentence = verdict(report, choosing_a_gpu="press w", running="press s.")
        if report.is_fleet:
            from doctor.report.fleet import headline
            from doctor.report.fleet_summary import summarize

            sentence = f"{headline(summarize(report))}. Press v to see the fleet."
        if session.scans_running and status != "error" and not session.known.interim:
            # A clean bill of health has to wait for the last answer.
            status, sentence = "unknown", "Scanning…"
        text = plain(sentence, "bold")
        first = next((finding for target in report.targets for finding in target.errors), None)
        if any(target.is_blocked for target in report.targets):
            text = Text.assemble(text, " Or press u.")
        elif first and first.fixes and not fixing and not session.selections[0].snapshots:
            automatic = any(offer.safety != "manual" for offer in first.fixes)
            text = Text.assemble(text, " Press f to fix." if automatic else " Press f for the steps.")
        if session.scans_running and status == "error":
            text = Text.assemble(text, (" Still scanning…", "dim"))
        if session.notice:
            text = Text.assemble(text, " ", plain(session.notice))
        page.item(mark(status), text)
        self.set_classes(status)
        self.update(page)


class Assumed(Static):
    def show(self, assumed: "Assumptions") -> None:
        from doctor.knowledge.gpus import model_named

        parts = [f"the {model_named(gpu).name}" for gpu in assumed.gpus]
        parts += [f"driver {assumed.driver}"] if assumed.driver else []
        keys = " or ".join(key for key, used in (("w", assumed.gpu), ("d", assumed.driver)) if used)
        verb = "are" if len(parts) > 1 else "is"
        self.display = bool(parts)
        self.update(
            Text(f"WHAT IF: {' and '.join(parts)} {verb} only simulated. Press {keys} to change that.")
        )
