"""Finds what the plug-ins that load now take from installed packages. None of their own code is run."""

from __future__ import annotations

import ast
import contextlib
import os
import sys
from typing import Iterator

from doctor.remote.runtime import secrets
from doctor.remote.runtime.facts import Facts, list_folder, read_text
from doctor.remote.smoke import locating

_NOT_LOADED = ("test", "tests", "examples", "docs", "node_modules", "venv", "site-packages")
_MOST_FOLDERS = 300


def run(inputs: Facts) -> Facts:
    """`failed` are the folders of those that did not load. The others lie beside them."""
    failed = [os.path.abspath(path) for path in inputs["asked"]["failed"]]
    parents = set(map(os.path.dirname, failed))
    beside = [os.path.join(parent, name) for parent in parents for name in list_folder(parent)]
    loading = sorted(path for path in beside if path not in failed and not path.endswith(".disabled"))
    sys.path[:] = filter(locating.is_installed, sys.path)
    os.chdir(inputs["scratch"] or ".")
    statements = dict.fromkeys(each for path in loading for file in _files(path) for each in _imports(file))
    texts = {
        os.path.basename(path): read_text(os.path.join(path, "requirements.txt"), 2**18) for path in loading
    }
    return {
        "imports": list(filter(_works, statements)),
        "requirements": {name: secrets.redact(text) for name, text in texts.items() if text},
    }


def _files(path: str) -> Iterator[str]:
    if path.endswith(".py"):
        yield path
    for _, (folder, subfolders, names) in zip(range(_MOST_FOLDERS), os.walk(path)):
        subfolders[:] = sorted(name for name in subfolders if name not in _NOT_LOADED and name[0] != ".")
        yield from (os.path.join(folder, name) for name in sorted(names) if name.endswith(".py"))


def _imports(file: str) -> Iterator[str]:
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.parse(read_text(file, 2**22) or "").body:
            if isinstance(node, ast.Import):
                yield from (f"import {each.name}" for each in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from (f"from {node.module} import {each.name}" for each in node.names)


def _works(statement: str) -> bool:
    if "-packages" not in locating.resolved(statement.split()[1].partition(".")[0], sys.path):
        return False
    try:
        exec(statement, {})
    except (Exception, SystemExit):
        return False
    return True
