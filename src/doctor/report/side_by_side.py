"""With several GPUs assumed: how each place fares on each of them alone."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from doctor.diagnose.diagnosis import Report
from doctor.diagnose.engine import diagnose
from doctor.knowledge.gpus import model_named
from doctor.model.findings import Status
from doctor.model.snapshot.machine import Snapshot
from doctor.model.text import printable
from doctor.report.style import Style


class Cell(NamedTuple):
    status: Status
    causes: list[str]

    @property
    def word(self) -> str:
        return self.causes[0] if self.causes else self.status


def by_gpu(report: Report) -> dict[str, dict[str, Cell]]:
    """By the id of each target that holds software or has a finding, and then by the GPU's name."""
    rows: dict[str, dict[str, Cell]] = {}
    machines = {t.context.machine.id: t.context.machine for t in report.targets if t.context}
    shown = {target.id for target in report.targets if target.environment or target.findings}
    for gpu in report.assumed.gpus:
        for target in diagnose(Snapshot(list(machines.values())), replace(report.assumed, gpu=gpu)).targets:
            if target.id in shown:
                causes = dict.fromkeys(finding.cause for finding in target.errors or target.findings)
                rows.setdefault(target.id, {})[model_named(gpu).name] = Cell(target.status, list(causes))
    return rows


def table_lines(report: Report, style: Style) -> Iterator[str]:
    """A row for each place, with a column for each GPU. A project has one row for all CPUs."""
    cells, gpus = by_gpu(report), [model_named(gpu).name for gpu in report.assumed.gpus]
    rows: dict[tuple[str | None, str], dict[str, Cell]] = {}
    for target in (target for target in report.targets if target.id in cells):
        rows.setdefault((target.parent, printable(target.name)), {}).update(cells[target.id])
    if not rows:
        return
    first = max(len(name) for _, name in rows)
    width = max(map(len, [*gpus, *(cell.word for row in rows.values() for cell in row.values())]))
    yield "  ".join([" " * first, *(gpu.ljust(width + 2) for gpu in gpus)]).rstrip()
    for (_, name), row in rows.items():
        shown = {gpu: f"{style.mark(cell.status)} {cell.word.ljust(width)}" for gpu, cell in row.items()}
        yield "  ".join([name.ljust(first), *(shown.get(gpu, " " * (width + 2)) for gpu in gpus)]).rstrip()
