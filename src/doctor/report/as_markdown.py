"""The report as Markdown for a bug tracker, with private names removed."""

import html
import re

from doctor import __version__
from doctor.diagnose.diagnosis import Report
from doctor.model.text import printable
from doctor.report.as_text import report_text
from doctor.report.environment_facts import environment_facts
from doctor.report.redaction import redactor
from doctor.report.style import Style
from doctor.report.verdict import verdict

_NOT_THE_CAUSE = "The environment is not the cause, as far as doctor can tell: it found no error there."


def report_markdown(report: Report, body: str | None = None, verdict_line: str | None = None) -> str:
    """`body` is the text form, where a command has its own. In a code block, nothing scanned can act as markup."""
    redact = redactor(report)
    readable = [t for t in report.targets if t.environment and not t.environment.unreadable]
    environments = [target for target in readable if target.kind == "environment"]
    # A scan alone cannot see a version skew.
    has_run = any(stage.status == "passed" for target in environments for stage in target.smoke or ())
    is_clear = has_run and all(
        not t.findings if t.kind == "log" else t.status in ("ok", "warning") for t in report.targets
    )
    parts = [
        f"### doctor {__version__}",
        f"**{escaped(redact(verdict_line or verdict(report)[1]))}**",
        _NOT_THE_CAUSE if is_clear else "",
        fenced(redact(body or report_text(report, Style()))),
    ]
    for target in environments:
        parts.append(folded(f"Environment {redact(target.name)}", fenced(redact(environment_facts(target)))))
    return "\n\n".join(filter(None, parts)) + "\n"


def fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}{fence}"


def folded(title: str, body: str) -> str:
    return f"<details>\n<summary>{html.escape(printable(title))}</summary>\n\n{body}\n\n</details>"


def escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~#@&$!])", r"\\\1", printable(text))
