"""The compatibility tree. Textual's own tree cannot wrap a row."""

from collections.abc import Container

from rich.text import Text
from textual import events
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from doctor.report.node import Node
from doctor.report.tree_rows import Row, open_at_first, rows
from doctor.tui.words import row_text, short_path

Key = tuple[str, str, str]


class CompatibilityTree(ScrollView, can_focus=True):
    COMPONENT_CLASSES = {"tree--cursor"}
    BINDINGS = [
        ("down,j", "move(1)"),
        ("up,k", "move(-1)"),
        ("pagedown", "move(10)"),
        ("pageup", "move(-10)"),
        ("end", "move(1000000)"),
        ("home", "move(-1000000)"),
        ("right", "unfold"),
        ("left", "fold"),
        ("enter,space", "switch"),
    ]

    class Moved(Message):
        pass

    def __init__(self) -> None:
        super().__init__(id="tree", classes="pane")
        self.border_title = "What needs what"
        self.selected: Node | None = None
        self.rows: list[Row] = []
        self._roots: list[Node] = []
        self._parents: dict[Node, Node] = {}
        self._open: set[Node] = set()
        self._filter = ""
        self._filtered: Container[Node] = ()
        self._laid_out_for = 0
        # Once the person has moved or folded, new answers no longer change that.
        self._chosen: Key | None = None
        self._kept_open: dict[Key, bool] = {}

    def show(self, roots: list[Node]) -> None:
        self._roots = roots
        self._rebuild()

    def narrow(self, words: str) -> None:
        self._filter = words.casefold().strip()
        self._rebuild()

    def go_to(self, target_id: str | None = None, subject: str = "") -> None:
        """To the line with that subject's finding, or else its own line. By default, to the first error."""
        nodes = (node for root in self._roots for node in root.walk() if node.target.id == target_id)
        marked = (node.key for node in nodes if any(each.subject == subject for each in node.findings))
        self._chosen = next(marked, (target_id, subject, "")) if target_id else None
        self._kept_open.clear()
        self._rebuild()

    def stay(self) -> None:
        """Keeps the cursor on its line when the first error is no longer there."""
        self._chosen = self.selected.key if self.selected else None

    def on_resize(self) -> None:
        if self._laid_out_for != self.size.width:
            self._lay_out()
        self._reveal()

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset and (index := offset.y + self.scroll_offset.y) < len(self.rows):
            if self.rows[index].node is self.selected:
                self.action_switch()
            else:
                self._select(self.rows[index].node)

    def action_move(self, lines: int) -> None:
        nodes = [row.node for row in self.rows if row.label]
        if self.selected in nodes:
            self._select(nodes[max(0, min(nodes.index(self.selected) + lines, len(nodes) - 1))])

    def action_switch(self) -> None:
        if (node := self.selected) and node.children:
            self._open ^= {node}
            self._chosen, self._kept_open[node.key] = node.key, node in self._open
            self._lay_out()

    def action_unfold(self) -> None:
        if self.selected and self.selected.children and self.selected not in self._open:
            self.action_switch()
        else:
            self.action_move(1)

    def action_fold(self) -> None:
        if self.selected and self.selected.children and self.selected in self._open:
            self.action_switch()
        elif self.selected in self._parents:
            self._select(self._parents[self.selected])

    def render_line(self, y: int) -> Strip:
        width, style = self.size.width, self.rich_style
        if (index := y + self.scroll_offset.y) >= len(self.rows):
            return Strip.blank(width, style)
        text = Text(style=style) + row_text(row := self.rows[index])
        text.truncate(width, pad=True)
        if row.node is self.selected:
            text.stylize(self.get_component_rich_style("tree--cursor", partial=True), len(row.guide))
        return Strip(text.render(self.app.console)).apply_style(style)

    def _select(self, node: Node) -> None:
        self.selected, self._chosen = node, node.key
        self._reveal()
        self.refresh()
        self.post_message(self.Moved())

    def _reveal(self) -> None:
        if own := [index for index, row in enumerate(self.rows) if row.node is self.selected]:
            # With one more row on each side, to show that the tree goes on.
            self.scroll_to_region(Region(0, own[0] - 1, 1, len(own) + 2), animate=False, immediate=True)

    def _rebuild(self) -> None:
        nodes = [node for root in self._roots for node in root.walk()]
        self._parents = {child: node for node in nodes for child in node.children}
        matching = list(filter(self._matches, nodes))
        chosen = next((node for node in matching if node.key == self._chosen), None)
        self.selected = chosen or _gravest(matching)
        usual = open_at_first(self._roots)
        self._open = {node for node in nodes if self._kept_open.get(node.key, node in usual)}
        leading = matching if self._filter else [self.selected] if self.selected else []
        above = {each for node in leading for each in self._above(node)}
        self._open |= above
        self._filtered = above | {each for node in leading for each in node.walk()}
        self._lay_out()
        self.call_after_refresh(self._reveal)

    def _lay_out(self) -> None:
        def shown(nodes: list[Node]) -> list[Node]:
            return [node for node in nodes if not self._filter or node in self._filtered]

        def under(node: Node) -> list[Node]:
            return shown(node.children) if node in self._open else []

        def label_of(node: Node, room: int) -> str:
            is_folded = node.children and node not in self._open
            return short_path(node.label, room - 2) + (" ▸" if is_folded else "")

        self._laid_out_for = self.size.width
        # The last column is the scroll bar's.
        width = max(self.size.width - 1, 40)
        self.rows = list(rows(shown(self._roots), under, width, label_of=label_of))
        self.virtual_size = Size(0, len(self.rows))
        self.refresh(layout=True)

    def _above(self, node: Node) -> list[Node]:
        return [self._parents[node], *self._above(self._parents[node])] if node in self._parents else []

    def _matches(self, node: Node) -> bool:
        words = [node.label, node.reason, node.own_status, *(finding.cause for finding in node.findings)]
        return self._filter in " ".join(words).casefold()


def _gravest(nodes: list[Node]) -> Node | None:
    """The line with the first root cause, else the first that is not healthy, else the first."""
    for node in (node for node in nodes if node.findings):
        if node.target.errors and any(finding is node.target.errors[0] for finding in node.findings):
            return node
    troubled = (n for status in ("error", "unknown", "warning") for n in nodes if n.own_status == status)
    return next(troubled, nodes[0] if nodes else None)
