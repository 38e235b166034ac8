"""Every key of the main screen, most useful first, and the footer that shows as many as fit."""

from typing import NamedTuple

from rich.style import Style
from rich.text import Text
from textual.widgets import Static


class Key(NamedTuple):
    key: str
    name: str
    meaning: str
    # The function in this package that it starts, as `module.name`, or else an action of the app.
    flow: str
    # It uses a place, or changes what a place is judged against, so no other such flow may run.
    is_exclusive: bool = False

    @property
    def action(self) -> str:
        return f"start({self.flow!r}, {self.is_exclusive})" if "." in self.flow else self.flow


KEYS = [
    Key("f", "Fix", "Preview and fix the selected error", "repairs.fix_selected", True),
    Key("i", "Install", "Install a project or packages, or build one", "installing.install", True),
    Key("x", "Run", "Run your command, and find out why it fails", "running.run_command", True),
    Key("o", "Log", "Find the cause in a log. You can also paste a log", "view_actions.open_log"),
    Key("u", "Undo", "Undo the last fix or install", "repairs.undo_last", True),
    Key("w", "What if", "Simulate another GPU", "view_actions.what_if_gpu", True),
    Key("m", "Matrix", "Show which library runs on which GPU", "view_actions.matrix"),
    Key("s", "Smoke", "Run the smoke test", "repairs.smoke", True),
    Key("F", "Fix all", "Preview and fix every error", "repairs.fix_all", True),
    Key("p", "Project", "Check a project without installing it", "view_actions.open_project", True),
    Key("M", "Model", "Check whether a model fits, and with which flags", "view_actions.model", True),
    Key("D", "Diff", "Compare with another place, or with when it last worked", "view_actions.diff"),
    Key("h", "History", "List the changes that can be undone", "repairs.show_history", True),
    Key("c", "Cause", "Read about the selected cause, or choose any cause", "view_actions.cause"),
    Key("/", "Filter", "Filter the tree", "filter"),
    Key("r", "Scan again", "Scan everything again", "view_actions.scan_again"),
    Key("e", "Export", "Save or copy a report for a bug tracker", "view_actions.export"),
    Key("S", "Snapshot", "Save the facts, to diagnose them on another machine", "view_actions.save_snapshot"),
    Key("a", "Add host", "Scan hosts over SSH", "hosts.add"),
    Key("v", "Fleet", "Show the hosts, grouped by finding", "hosts.show_fleet"),
    Key("g", "GPUs", "Show each GPU's memory and processes", "view_actions.gpus"),
    Key("d", "Driver", "Simulate another driver", "view_actions.what_if_driver", True),
    Key("?", "Help", "Show the keys", "view_actions.show_keys"),
    Key("q", "Quit", "Quit. Ctrl+C also quits", "quit"),
]
_TALL = 36


class KeyBar(Static):
    """Help and Quit are always there. A tall terminal gets a second row."""

    auto_links = False

    def on_mount(self) -> None:
        self.draw()

    def draw(self) -> None:
        width, height = self.app.size
        items = [self._item(key) for key in KEYS]
        last, lines = Text().join(items[-2:]), [Text()]
        for item in items[:-2]:
            is_last_line = len(lines) == (2 if height >= _TALL else 1)
            if len(lines[-1]) + len(item) + (len(last) if is_last_line else 0) <= width:
                lines[-1] += item
            elif is_last_line:
                break
            else:
                lines.append(item)
        if len(lines[-1]) + len(last) > width:
            lines.append(Text())
        self.update(Text("\n").join(lines) + last)

    def _item(self, key: Key) -> Text:
        item = Text.assemble((f" {key.key}", "bold yellow"), f" {key.name} ")
        item.stylize(Style(meta={"@click": f"app.{key.action}"}))
        return item
