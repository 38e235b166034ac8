"""`%load_ext doctor`: explains a cell that fails, and says when a restart is due."""

import re
import sys
import traceback

from IPython.core.interactiveshell import ExecutionResult, InteractiveShell
from IPython.display import publish_display_data

from doctor.api import kernel
from doctor.api.cells import after_an_error, after_an_install
from doctor.model.findings import Finding
from doctor.model.text import printable
from doctor.report.as_html import STYLE, as_html
from doctor.report.explanation import finding_text
from doctor.report.style import Style


class _Watcher:
    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self._warned: set[str] = set()
        self._sites: list[int] = []

    def after_cell(self, result: ExecutionResult | None) -> None:
        if result is None:
            return
        try:
            _show(self._findings(result))
        except KeyboardInterrupt:
            return
        except Exception as error:
            # A second traceback would bury the person's own.
            said = f"doctor could not look at this cell. {type(error).__name__}: {error}"
            print(printable(said), file=sys.stderr)

    def _findings(self, result: ExecutionResult) -> list[Finding]:
        code, error = (result.info and result.info.raw_cell) or "", result.error_in_exec
        found: list[Finding] = []
        if isinstance(error, Exception):
            found = after_an_error(self._traceback(error), result.execution_count or 0)
        sites = [site.stat().st_mtime_ns for site in kernel.sites()]
        if sites != self._sites or "pip" in code:
            self._sites = sites
            said = self._warned | {each.summary for each in found}
            found += [each for each in after_an_install(code) if each.summary not in said]
            self._warned |= {each.summary for each in found}
        return found

    def _traceback(self, error: Exception) -> str:
        """As Python prints it, whatever `%xmode` is, without IPython's own frame and with each cell's name."""
        frames = error.__traceback__.tb_next if error.__traceback__ else None
        text = "".join(traceback.format_exception(type(error), error, frames))

        def named(file: re.Match[str]) -> str:
            # %time and %timeit compile the cell under names of their own.
            is_a_cell = file[1].startswith(("<timed ", "<magic-")) or self._shell.compile.format_code_name(
                file[1]
            )
            return 'File "<ipython-input-0>"' if is_a_cell else file[0]

        return re.sub(r'File "([^"\n]+)"', named, text)


def _show(findings: list[Finding]) -> None:
    if not findings:
        return

    def text(style: Style) -> str:
        return "\n".join(finding_text(finding, style, " (from doctor)") for finding in findings)

    forms = {"text/plain": text(Style()), "text/html": as_html(text(STYLE))}
    publish_display_data(forms)  # type: ignore[no-untyped-call]


_watchers: dict[InteractiveShell, _Watcher] = {}


def load_ipython_extension(shell: InteractiveShell) -> None:
    _watchers[shell] = _Watcher(shell)
    shell.events.register("post_run_cell", _watchers[shell].after_cell)


def unload_ipython_extension(shell: InteractiveShell) -> None:
    shell.events.unregister("post_run_cell", _watchers.pop(shell).after_cell)
