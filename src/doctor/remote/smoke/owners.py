"""Finds in the RECORDs whose files, module and class a traceback shows. Nothing is imported."""

from __future__ import annotations

import os
import re

from doctor.remote.runtime.facts import Facts, read_text
from doctor.remote.system.packages import normalized

_LARGEST_FILE = 2**24
_MODULE_ENDINGS = ("/__init__.py,", ".py,", ".cpython-", ".cp3", ".abi3.", ".so,", ".pyd,")
# Folders that careless wheels install beside the package.
_STRAYS = r"_.*|tests?|testing|docs?|examples?|benchmarks?|scripts|tools|utils|build|setup|demos?|configs?"


def main(request: Facts) -> Facts:
    """`packages` are (name, location, record) in the order of sys.path."""
    listings = {
        name: (location, listing(location, record)) for name, location, record in request["packages"][::-1]
    }
    files = {}
    for path in request["files"]:
        holders = [name for name, (_, text) in listings.items() if f"\n{path}," in text]
        holders = holders or _holders(listings, os.path.splitext(path)[0].split("/"))[0]
        if holders:
            files[path] = holders[0]
    sources = [
        read_text(os.path.join(listings[name][0], path), _LARGEST_FILE) or "" for path, name in files.items()
    ]
    holders, is_listed = (
        _holders(listings, request["module"].split(".")) if request["module"] else ([], False)
    )
    own = [read_text(path, _LARGEST_FILE) or "" for path in request["own_files"]]
    definers = _definers(listings, request, [*[""] * len(own), *files.values()], [*own, *sources])
    return {
        "files": files,
        "module": holders[0] if holders else None,
        "is_listed": is_listed,
        "definers": list(definers),
        "bases": definers,
        "is_mentioned": any(re.search(rf"\b{re.escape(request['name'])}\b", text) for text in sources),
    }


def main_modules(name: str, listed: str) -> list[str]:
    """What a package's users import. Where none of several has its name, there is no telling which is meant."""
    tops = dict.fromkeys(re.findall(r"(?m)^(\w+)(?:/__init__\.py|\.py|\.[\w.-]*(?:so|pyd)),", listed))
    own = [top for top in tops if not re.fullmatch(_STRAYS, top)]
    return [top for top in own if normalized(top) == name] or (own if len(own) == 1 else [])


def listing(location: str, record: str) -> str:
    """A package's files, each at the start of a line and with a comma after it."""
    folder = os.path.join(location, record)
    tops = (read_text(os.path.join(folder, "top_level.txt")) or "").split()
    listed = read_text(os.path.join(folder, "RECORD"), _LARGEST_FILE)
    return "\n" + (listed or "".join(f"{top}/__init__.py,\n" for top in tops))


def _holders(listings: dict[str, tuple[str, str]], parts: list[str]) -> tuple[list[str], bool]:
    """A folder with no __init__.py, such as google/, is shared, and belongs to nobody."""
    for length in range(len(parts), 0, -1):
        stem = "\n" + "/".join(parts[:length])
        forms = [stem + ending for ending in _MODULE_ENDINGS]
        found = [
            name
            for name, (_, text) in listings.items()
            if stem in text and any(map(text.__contains__, forms))
        ]
        if found:
            return found, length == len(parts)
    return [], False


def _definers(
    listings: dict[str, tuple[str, str]], request: Facts, involved: list[str], sources: list[str]
) -> dict[str, list[str]]:
    """The packages that define the class or function, each with the class's bases. The nearest come first."""
    holder, function = request["holder"], request["function"]
    if not (holder or function):
        return {}
    definition = f"class {holder}" if holder else f"def {function}"
    pattern = re.compile(rf"(?m)^[ \t]*{re.escape(definition)}(?::|\(([^)]*))")
    near: list[str] = []
    for name, text in reversed(list(zip(involved, sources))):
        imported = dict.fromkeys(re.findall(r"(?m)^[ \t]*(?:from|import) (\w[\w.]*)", text))
        if not name and pattern.search(text):
            # The person's own file defines it.
            return {}
        near += [name, *(owner for each in imported for owner in _holders(listings, each.split(".")[:2])[0])]
    found = {}
    for name in filter(None, dict.fromkeys(near)):
        location, listed = listings[name]
        paths = re.findall(r"(?m)^([^,\n]+\.pyi?),", listed)
        texts = (read_text(os.path.join(location, path), _LARGEST_FILE) or "" for path in paths)
        defined = next(filter(None, (pattern.search(text) for text in texts if definition in text)), None)
        if defined:
            found[name] = re.findall(r"(\w+)\s*(?:,|$)", defined[1] or "") if holder else []
        if len(found) == 2:
            break
    return found
