"""Finds an import that a file has tried and done without, and whose name a later line has then used."""

from __future__ import annotations

import ast
import re
import sys
import traceback
from typing import Iterator

from doctor.remote.runtime.facts import Facts, read_text
from doctor.remote.smoke import locating


def failed_import(asked: Facts, own_folder: str) -> str:
    """The traceback of that import, made again. `used` is the name that was not defined, or the line that met None."""
    try:
        tree = ast.parse(read_text(asked["file"], 2**24) or "")
    except (SyntaxError, ValueError):
        return ""
    for name, module, statement in _optional_imports(tree):
        is_own = not asked["package"] and (not module or locating.resolved(module, [own_folder]))
        if is_own or not re.search(asked["use"].replace("NAME", re.escape(name)), asked["used"]):
            continue
        try:
            exec(
                compile(statement, "<doctor>", "exec"),
                {"__package__": asked["package"], "__name__": "doctor"},
            )
        except Exception:
            return f"{statement}\n{traceback.format_exc()}"
        finally:
            sys.stderr.flush()
    return ""


def _optional_imports(tree: ast.Module) -> Iterator[tuple[str, str, str]]:
    """For each import under a top-level `try` or `if`: its name, its absolute top module, and its statement."""
    for block in tree.body:
        is_for_types = isinstance(block, ast.If) and "TYPE_CHECKING" in ast.dump(block.test)
        if not isinstance(block, (ast.Try, ast.If)) or is_for_types:
            continue
        for node in (node for part in block.body for node in ast.walk(part)):
            if isinstance(node, ast.Import):
                for each in node.names:
                    top = each.name.partition(".")[0]
                    yield each.asname or top, top, f"import {each.name}"
            elif isinstance(node, ast.ImportFrom):
                source = "." * node.level + (node.module or "")
                top = source.partition(".")[0]
                for each in node.names:
                    yield each.asname or each.name, top, f"from {source} import {each.name}"
