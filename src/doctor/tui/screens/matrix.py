"""The matrix: which library has code for which GPU, and which errors stop it."""

from rich.text import Text
from textual import on
from textual.widgets import DataTable, Static

from doctor.diagnose.diagnosis import Diagnosis
from doctor.knowledge.gpus import dotted, generations
from doctor.knowledge.kernels import Support
from doctor.model.findings import Finding
from doctor.report.matrix import Row, matrix
from doctor.tui.screens.dialogs import Dialog
from doctor.tui.words import plain, short_path

_CELLS: dict[Support | None, tuple[str, str, str]] = {
    Support.NATIVE: ("●", "green", "native code"),
    Support.PTX: ("PTX", "yellow", "only PTX, which the driver compiles at first use"),
    Support.NONE: ("·", "dim", "nothing"),
    None: ("?", "magenta", "not known"),
}
_VERDICTS = {Support.NONE: "an error", None: "not checked"}
_LEGEND = Text.assemble(
    ("●", "green"), " native  ", ("PTX", "yellow"), " compiled later  · none  ", ("✗", "bold red"),
    " error  ? not known  ( ) optional",
)  # fmt: skip


class _Grid(DataTable[Text]):
    BINDINGS = [("j", "cursor_down"), ("k", "cursor_up")]


class MatrixView(Dialog[None]):
    BINDINGS = [("m", "close")]

    def __init__(self, target: Diagnosis, errors: list[Finding]) -> None:
        assert target.context and target.environment
        self._matrix = matrix(target.context, target.environment, errors)
        self._assumed = bool(target.context.assumed.gpu)
        self._grid = _Grid(fixed_columns=1, header_height=3, cell_padding=0, cursor_foreground_priority="css")
        self._meaning = Static(id="meaning")
        super().__init__(
            f"GPU code in {short_path(target.name, 50)}", self._grid, self._meaning, Static(_LEGEND)
        )

    def on_mount(self) -> None:
        rows, capabilities, marked = self._matrix.rows, self._matrix.capabilities, self._matrix.marked
        if not rows[1:]:
            self._meaning.update("No package here holds compiled GPU code.")
            return
        # The box and the scroll bar take five cells, and no column is to be cut in half.
        room = self.app.size.width - 5
        wide = room >= 32 + 10 * len(capabilities)
        column = 10 if wide else 5
        first = min(room - column * min(len(capabilities), (room - 25) // column), 44)
        names = [_name(row, first - 1) for row in rows]
        self._grid.add_column(Text("\n\nLibrary"), width=first)
        for capability in capabilities:
            self._grid.add_column(self._header(capability, wide), width=column)
        for name, row in zip(names, rows, strict=True):
            self._grid.add_row(name, *(self._cell(row, capability) for capability in capabilities))
        lacking = [(r, c) for r, row in enumerate(rows) for c in marked if r and self._lacks(row, c)]
        start, capability = lacking[0] if lacking else (0, max(marked, default=capabilities[-1]))
        self.call_after_refresh(self._grid.move_cursor, row=start, column=capabilities.index(capability) + 1)

    @on(DataTable.CellHighlighted)
    def _explain(self, event: DataTable.CellHighlighted) -> None:
        row = self._matrix.rows[event.coordinate.row]
        capability = self._matrix.capabilities[max(event.coordinate.column, 1) - 1]
        own = self._matrix.marked.get(capability)
        gpu = f"the {own}{', simulated' if self._assumed else ''}" if own else _architecture(capability)
        level = row.support[capability]
        has = _VERDICTS.get(level, "no error") if row.is_verdict else _CELLS[level][2]
        headline = f"{row.package} {row.library}".strip() + f" on {dotted(capability)} ({gpu}): {has}."
        why = row.holds if own or event.coordinate.row else "To check this GPU fully, simulate it with w."
        self._meaning.update(Text.assemble(plain(headline, "bold"), " ", plain(why)))

    def _header(self, capability: int, wide: bool) -> Text:
        own = capability in self._matrix.marked
        top = ("what if" if self._assumed else "yours") if own else _architecture(capability)
        example = generations()[capability].example if capability in generations() else ""
        lines = [f"{'▼ ' if own else ''}{top}" if wide else ("▼" if own else ""), example, dotted(capability)]
        return Text("\n".join(lines), "bold cyan" if own else "", justify="center")

    def _lacks(self, row: Row, capability: int) -> bool:
        counts = row.is_verdict or (capability in self._matrix.marked and not row.optional)
        return counts and row.support[capability] == Support.NONE

    def _cell(self, row: Row, capability: int) -> Text:
        symbol = ("✗", "bold red") if self._lacks(row, capability) else _CELLS[row.support[capability]][:2]
        if capability in self._matrix.marked:
            return Text.assemble("[", symbol, "]", justify="center")
        return Text.assemble(symbol, justify="center")


def _architecture(capability: int) -> str:
    return generations()[capability].architecture if capability in generations() else "new"


def _name(row: Row, room: int) -> Text:
    name = plain(f"{row.package} {row.library}", "dim" if row.optional else "bold" if row.is_verdict else "")
    name.truncate(room - 2 * row.optional, overflow="ellipsis")
    return Text.assemble("(", name, ")") if row.optional else name
