"""What `doctor diff` prints."""

import re
from collections import Counter
from typing import Any

from doctor.diagnose.diagnosis import Report
from doctor.model.codec import encode
from doctor.model.differences import Comparison, Difference
from doctor.model.findings import Status
from doctor.model.text import counted, listed
from doctor.report.as_markdown import escaped, fenced
from doctor.report.as_text import Writer
from doctor.report.redaction import redactor
from doctor.report.style import Style

_MOST_SHOWN = 15
_ON_A_HOST = r"(?!container:|image:)([^\s/\\:]{2,}):"


def comparison_verdict(comparison: Comparison) -> tuple[Status, str]:
    count, sides = len(comparison.differences), f"between {comparison.a} and {comparison.b}"
    if not count:
        return "ok", f"Nothing differs {sides}."
    mattering = sum(bool(each.reason) for each in comparison.differences)
    return "warning", f"{counted(count, 'difference')} {sides}; {mattering} can matter."


def split(comparison: Comparison) -> tuple[list[Difference], list[Difference]]:
    """Those to show, and those to fold."""
    differences = comparison.differences
    count = min(_MOST_SHOWN, sum(bool(each.reason) for each in differences) or len(differences))
    return differences[:count], differences[count:]


def comparison_text(comparison: Comparison, style: Style, unfolded: bool = False) -> str:
    writer = Writer(style)
    shown, rest = (comparison.differences, []) if unfolded else split(comparison)
    for each in shown:
        writer.line(str(each), role="bold" if each.reason else None)
        if each.reason:
            writer.line(each.reason, 4)
    if rest:
        counts = Counter(sorted(each.kind for each in rest))
        kinds = listed(f"{kind} {count}" for kind, count in counts.items())
        writer.line(f"Not shown: {kinds}. To see them, add --all.", role="dim")
    writer.blank()
    writer.marked(*comparison_verdict(comparison))
    return writer.text()


def comparison_json(comparison: Comparison) -> dict[str, Any]:
    differences = [encode(each) | {"matters": bool(each.reason)} for each in comparison.differences]
    summary = comparison_verdict(comparison)[1]
    return {"a": comparison.a, "b": comparison.b, "summary": summary, "differences": differences}


def comparison_markdown(comparison: Comparison) -> str:
    on_hosts = (re.match(_ON_A_HOST, side) for side in (comparison.a, comparison.b))
    redact = redactor(Report([]), [match[1] for match in on_hosts if match])
    heading = escaped(redact(comparison_verdict(comparison)[1]))
    return f"**{heading}**\n\n{fenced(redact(comparison_text(comparison, Style(), unfolded=True)))}\n"
