"""What one Python file uses of other modules. It is parsed, and never run."""

import ast
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

_LARGEST_FILE = 2**22
_BRANCHES = (ast.If, ast.IfExp, ast.BoolOp, ast.Try, ast.TryStar, ast.Match, ast.For, ast.While, ast.Lambda)


@dataclass(frozen=True)
class Use:
    # A relative one starts with dots.
    module: str
    # A name in the module, a name in that, and so on; and the keywords that the last is called with.
    names: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()
    # Whether the first name stands in an import statement.
    is_imported: bool = True
    where: str = field(default="", compare=False)

    @property
    def top(self) -> str:
        return self.module.partition(".")[0]

    def __str__(self) -> str:
        path = ".".join([self.module, *self.names])
        return f"{path}({', '.join(f'{each}=' for each in self.keywords)})" if self.keywords else path


@dataclass
class Uses:
    # Whenever the file is imported; when it is also the program; and only on some paths.
    on_import: list[Use] = field(default_factory=list)
    on_start: list[Use] = field(default_factory=list)
    sometimes: list[Use] = field(default_factory=list)
    # The names that it sets on other modules.
    patched: set[str] = field(default_factory=set)
    is_program: bool = False


def uses_in(path: Path, shown: str) -> Uses | None:
    """None for a file that doctor's own Python cannot parse."""
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            tree = ast.parse(file.read(_LARGEST_FILE))
        reader = _Reader(tree, shown)
        reader.read(tree, reader.uses.on_import)
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return reader.uses


class _Reader:
    def __init__(self, tree: ast.Module, shown: str) -> None:
        self.uses, self._shown = Uses(), shown
        self._bound: dict[str, Use] = {}
        self._functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
        future = (
            node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__"
        )
        self._reads_annotations = all(alias.name != "annotations" for node in future for alias in node.names)
        # A name that is ever given another value may stand for anything.
        self._reused = {
            node.arg if isinstance(node, ast.arg) else node.id if isinstance(node, ast.Name) else node.name
            for node in ast.walk(tree)
            if isinstance(node, ast.arg | ast.FunctionDef | ast.ClassDef)
            or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
        }

    def read(self, node: ast.AST, found: list[Use]) -> None:
        uses, where = self.uses, f"{self._shown}:{getattr(node, 'lineno', 1)}"
        match node:
            case ast.Import(aliases):
                for alias in aliases:
                    found.append(Use(alias.name, where=where))
                    top = alias.name.partition(".")[0]
                    bound = Use(alias.name if alias.asname else top, is_imported=False)
                    self._bind(alias.asname or top, bound, found)
            case ast.ImportFrom(module, aliases, level):
                for alias in aliases:
                    names = () if alias.name == "*" else (alias.name,)
                    found.append(Use("." * level + (module or ""), names, where=where))
                    self._bind(alias.asname or alias.name, found[-1], found)
            case ast.Attribute(_, name, ast.Store()):
                uses.patched.add(name)
            case ast.Attribute() if use := self._named(node):
                found.append(replace(use, where=where))
            case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()]), body) if found is uses.on_import:
                uses.is_program = True
                self._read_all(body, uses.on_start)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                types = [each.annotation for each in ast.walk(node.args) if isinstance(each, ast.arg)]
                self._read_all([*node.decorator_list, *node.args.defaults, *node.args.kw_defaults], found)
                self._read_all([*types, node.returns] if self._reads_annotations else [], found)
                self._read_all(node.body, uses.sometimes)
            case ast.AnnAssign(_, annotation, value):
                # In a function, Python does not evaluate it.
                is_read = self._reads_annotations and found is uses.on_import
                self._read_all([value, annotation if is_read else None], found)
            case ast.Call(function, arguments, keywords):
                given = tuple(each.arg for each in keywords if each.arg)
                if given and (use := self._named(function)):
                    found.append(replace(use, keywords=given, where=where))
                if found is uses.on_start and (own := self._functions.pop(getattr(function, "id", ""), None)):
                    self._read_all(own.body, found)
                self._read_all([function, *arguments, *keywords], found)
            case _:
                is_guarded = isinstance(node, ast.With) and "suppress" in ast.unparse(node.items[0])
                is_branch = is_guarded or isinstance(node, _BRANCHES)
                self._read_all(ast.iter_child_nodes(node), uses.sometimes if is_branch else found)

    def _read_all(self, nodes: Iterable[ast.AST | None], found: list[Use]) -> None:
        for node in filter(None, nodes):
            self.read(node, found)

    def _bind(self, name: str, use: Use, found: list[Use]) -> None:
        if self._bound.setdefault(name, use) != use or found is self.uses.sometimes:
            self._reused.add(name)

    def _named(self, node: ast.expr) -> Use | None:
        if isinstance(node, ast.Attribute) and (holder := self._named(node.value)):
            return replace(holder, names=(*holder.names, node.attr))
        return (
            self._bound.get(node.id) if isinstance(node, ast.Name) and node.id not in self._reused else None
        )
