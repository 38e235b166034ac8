"""What setup.py and setup.cfg declare. setup.py is parsed, and never run."""

import ast
import configparser
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from doctor.model.errors import UsageError
from doctor.projects.files.declared import TORCH_STACK, Position, Unread
from doctor.projects.files.texts import Files, joined

# A requirement with its position, a requirements file, or what could not be read.
Entry = tuple[str, Position] | Path | Unread
_REQUIREMENT = re.compile(r"([A-Za-z][\w.-]*)(?:\[[\w,. -]*\])? *(?:[=<>~!]=?[ \d=].*|[@;].*)?")


@dataclass
class Setup:
    name: str | None = None
    pythons: str = ""
    # The key is an extra, and empty for the package's own dependencies.
    entries: dict[str, list[Entry]] = field(default_factory=dict)


def read(files: Files, folder: Path) -> Setup:
    setup = Setup()
    if (folder / "setup.cfg").is_file():
        _read_cfg(files, folder / "setup.cfg", setup)
    if (folder / "setup.py").is_file():
        try:
            _Script(files, folder / "setup.py").read(setup)
        except SyntaxError as error:
            setup.entries[""] = [
                Unread(folder / "setup.py", error.lineno or 1, f"It does not parse: {error.msg}.")
            ]
    return setup


def _read_cfg(files: Files, path: Path, setup: Setup) -> None:
    parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#",))
    try:
        parser.read_string(files.text(path))
    except configparser.Error as error:
        raise UsageError(f"{path} is not valid: {type(error).__name__}.") from None
    setup.name = parser.get("metadata", "name", fallback=None)
    setup.pythons = parser.get("options", "python_requires", fallback="")
    lists = {"": parser.get("options", "install_requires", fallback="")}
    if parser.has_section("options.extras_require"):
        lists |= parser.items("options.extras_require")
    for extra, text in lists.items():
        if text.strip().startswith("file:"):
            setup.entries[extra] = [joined(path.parent, name.strip()) for name in text.strip()[5:].split(",")]
        else:
            keys = ("extras_require", extra) if extra else ("install_requires",)
            lines = filter(None, map(str.strip, text.split("\n" if "\n" in text else ";")))
            setup.entries[extra] = [(line, files.find(path, *keys, value=line)) for line in lines]


def _bindings(node: ast.With | ast.For) -> list[tuple[ast.expr | None, ast.expr]]:
    if isinstance(node, ast.For):
        return [(node.target, node.iter)]
    return [(item.optional_vars, item.context_expr) for item in node.items]


class _Script:
    def __init__(self, files: Files, path: Path) -> None:
        self._path = path
        with warnings.catch_warnings(action="ignore"):
            self._tree = ast.parse(files.text(path))
        # For each name: all that is assigned or added to it, and whether that happens only under a condition.
        self._values: dict[str, list[tuple[ast.AST, bool]]] = {}
        self._collect(self._tree, False)
        self._followed: set[ast.AST] = set()

    def read(self, setup: Setup) -> None:
        calls = [
            node
            for node in ast.walk(self._tree)
            if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "setup"
        ]
        if not calls:
            setup.entries[""] = [Unread(self._path, 1, "It has no call of setup() that doctor can read.")]
            return
        for keyword in calls[-1].keywords:
            given = {keyword.arg: [keyword.value]} if keyword.arg else self._items(keyword.value)
            if not given:
                setup.entries.setdefault("", []).append(self._unread(keyword))
            setup.name = self._text(given.get("name", [])) or setup.name
            setup.pythons = self._text(given.get("python_requires", [])) or setup.pythons
            for node in given.get("install_requires", []):
                setup.entries[""] = self._entries(node)
            for table in given.get("extras_require", []):
                for extra, nodes in self._items(table).items():
                    setup.entries[extra] = [entry for node in nodes for entry in self._entries(node)]

    def _collect(self, parent: ast.AST, is_conditional: bool) -> None:
        for node in ast.iter_child_nodes(parent):
            added: list[tuple[ast.expr, ast.expr]] = []
            match node:
                case ast.Assign(targets, value):
                    added = [(target, value) for target in targets]
                case ast.AugAssign(target, _, value) | ast.AnnAssign(target, _, ast.expr() as value):
                    added = [(target, value)]
                case ast.Call(ast.Attribute(target, "append" | "extend" | "insert" | "update"), [*_, value]):
                    added = [(target, value)]
                case ast.FunctionDef(name):
                    self._values[name] = [(node, False)]
            for target_node, value_node in added:
                if isinstance(target_node, ast.Subscript):
                    value_node = ast.Dict([target_node.slice], [value_node])
                    target_node = target_node.value
                self._values.setdefault(ast.unparse(target_node), []).append((value_node, is_conditional))
            is_branch = isinstance(node, ast.If) and "__name__" not in ast.unparse(node.test)
            self._collect(node, is_conditional or is_branch or isinstance(node, ast.ExceptHandler))

    def _text(self, nodes: list[ast.expr]) -> str:
        for node in nodes:
            values = [value for value, _ in self._values.get(ast.unparse(node), [(node, False)])]
            if isinstance(values[-1], ast.Constant) and isinstance(values[-1].value, str):
                return values[-1].value
        return ""

    def _items(self, node: ast.AST) -> dict[str, list[ast.expr]]:
        """The values of a dictionary, by their keys."""
        found: dict[str, list[ast.expr]] = {}
        for value, _ in self._values.get(node.id, []) if isinstance(node, ast.Name) else [(node, False)]:
            match value:
                case ast.Dict(keys, values):
                    pairs = [
                        (k.value, v) for k, v in zip(keys, values, strict=True) if isinstance(k, ast.Constant)
                    ]
                case ast.Call(ast.Name("dict"), _, keywords):
                    pairs = [(each.arg, each.value) for each in keywords]
                case _:
                    pairs = []
            for key, item in pairs:
                found.setdefault(str(key), []).append(item)
        return found

    def _entries(self, node: ast.AST) -> list[Entry]:
        self._followed = set()
        return list(self._evaluate(node))

    def _evaluate(self, node: ast.AST) -> Iterator[Entry]:
        if node in self._followed:
            return
        self._followed.add(node)
        match node:
            case ast.Constant(str(text)):
                for offset, line in enumerate(text.split("\n")):
                    if line := re.sub(r"(?:^|\s)#.*", "", line).strip():
                        column = 0 if offset else node.col_offset
                        yield line, Position(self._path, node.lineno + offset, column=column)
            case (
                ast.List(items)
                | ast.Tuple(items)
                | ast.Set(items)
                | ast.Call(ast.Name("list" | "sorted"), items)
            ):
                for item in items:
                    yield from self._evaluate(item)
            case ast.Starred(value) | ast.Call(
                ast.Attribute(ast.Constant() as value, "split" | "splitlines")
            ):
                yield from self._evaluate(value)
            case ast.BinOp(left, ast.Add(), right):
                yield from (*self._evaluate(left), *self._evaluate(right))
            case ast.Subscript(table, ast.Constant(str(key))) if found := self._looked_up(table, key):
                for item in found:
                    yield from self._evaluate(item)
            case ast.Name(name) if name in self._values:
                yield from self._assigned(node, self._values[name])
            case ast.IfExp(_, body, otherwise):
                yield from self._assigned(node, [(body, True), (otherwise, True)])
            case _:
                yield from (named := self._files_behind(node))
                yield from [] if named else [self._unread(node)]

    def _assigned(self, node: ast.AST, values: list[tuple[ast.AST, bool]]) -> Iterator[Entry]:
        """A list that is filled in a loop over a file stands for that file."""
        entries = [
            (entry, is_conditional) for value, is_conditional in values for entry in self._evaluate(value)
        ]
        if any(isinstance(entry, Unread) for entry, _ in entries) and (found := self._files_behind(node)):
            entries = [(entry, flag) for entry, flag in entries if isinstance(entry, tuple)]
            yield from found
        for entry, is_conditional in entries:
            if is_conditional and isinstance(entry, tuple):
                why = f"It requires {entry[0]} only under a condition that doctor cannot decide."
                yield Unread(self._path, entry[1].number, why, not entry[0].startswith(TORCH_STACK))
            else:
                yield entry

    def _looked_up(self, table: ast.AST, key: str) -> list[ast.expr]:
        """An item of a dictionary. One that is computed from a list of requirements has their names as its keys."""
        named: list[ast.expr] = [
            node
            for node in self._behind(table)
            if isinstance(node, ast.Constant) and (found := _REQUIREMENT.fullmatch(str(node.value)))
            if key in (found[1], found[0].partition("]")[0] + "]")
        ]
        return self._items(table).get(key) or named[:1]

    def _files_behind(self, node: ast.AST) -> list[Path]:
        """The requirements files that an expression reads: those nearest to it, among the names that it uses."""
        texts = [str(each.value) for each in self._behind(node) if isinstance(each, ast.Constant)]
        folders = [".", *(text for text in texts if re.fullmatch(r"[\w/-]{1,80}", text))]
        for name in (text for text in texts if re.fullmatch(r"[\w./-]{1,200}\.(?:txt|in)", text)):
            paths = (joined(self._path.parent / folder.strip("/"), name.lstrip("/")) for folder in folders)
            if found := next(filter(Path.is_file, paths), None):
                return [found]
        return []

    def _behind(self, node: ast.AST) -> list[ast.AST]:
        """All parts of an expression, and then those of the values, loops and open files that it names."""
        roots, parts = [node], []
        for root in roots:
            parts += (own := list(ast.walk(root)))
            for name in dict.fromkeys(each.id for each in own if isinstance(each, ast.Name)):
                bound = [value for value, _ in self._values.get(name, [])] + self._bound_around(name, root)
                roots += [value for value in bound if value not in roots]
        return parts

    def _bound_around(self, name: str, inner: ast.AST) -> list[ast.AST]:
        """What a `with` or a `for` around this node has given the name."""
        found: list[ast.AST] = []
        line = getattr(inner, "lineno", 0)
        for node in ast.walk(self._tree):
            if isinstance(node, ast.With | ast.For) and node.lineno <= line <= (node.end_lineno or 0):
                found += [value for target, value in _bindings(node) if getattr(target, "id", "") == name]
        return found

    def _unread(self, node: ast.AST) -> Unread:
        return Unread(
            self._path, getattr(node, "lineno", 1), "Only running it could tell all that it requires."
        )
