"""Answers one question about a name. `failed` means no, and `skipped` that it could not be asked."""

from __future__ import annotations

import contextlib
import inspect
import pkgutil
import re
import sys
import traceback
from importlib import import_module, metadata
from typing import Any, Iterator

from doctor.remote.runtime.facts import Facts, read_text

_LARGEST_FILE = 2**24


def run(inputs: Facts) -> Facts:
    question = inputs["question"]
    try:
        is_gone = not (is_there(question) or _is_no_longer_used(question))
    except Exception as error:
        traceback.print_exc()
        return {"status": "skipped", "detail": f"{type(error).__name__}: {error}"}
    if not is_gone:
        return {"status": "passed", "detail": question["subject"]}
    return {"status": "failed", "detail": f"{question['subject']} is missing"}


def is_there(question: Facts) -> bool:
    return _ANSWERS[question["kind"]](question)


def alternatives(question: Facts) -> tuple[str, list[str]]:
    """The missing name, and those that are there in its place."""
    kind, name = question["kind"], question["name"]
    if kind == "module":
        parent, _, name = question["module"].rpartition(".")
        return name, [each.name for each in pkgutil.iter_modules(import_module(parent).__path__)]
    if kind == "name":
        return name, dir(import_module(question["module"]))
    if kind == "attribute":
        bases = [base for each in _defined(question) for base in each.__mro__]
        texts = "\n".join(map(_source, bases))
        return name, [each for base in bases for each in vars(base)] + re.findall(r"self\.(\w+)", texts)
    functions = (function for own in _callees(question) for function in own)
    return name, [each for function in functions for each in inspect.signature(function).parameters]


def _imports(question: Facts) -> bool:
    try:
        import_module(question["module"])
    except (Exception, SystemExit):
        traceback.print_exc()
    # A package around it may have failed afterwards, for another reason.
    return question["module"] in sys.modules


def _has_name(question: Facts) -> bool:
    return hasattr(__import__(question["module"], fromlist=[question["name"]]), question["name"])


def _has_attribute(question: Facts) -> bool:
    """No object is made, so an attribute of the instance is known by the line that sets it."""
    name = question["name"]
    sets = re.compile(rf"\bself\.{name}\b *(?::[^=\n]+)?=(?!=)")
    return any(
        name in vars(base) or name in vars(base).get("__annotations__", ()) or sets.search(_source(base))
        for each in _defined(question)
        for base in each.__mro__
    )


def _takes_keyword(question: Facts) -> bool:
    """`**kwargs` counts only where the code around it names the keyword."""
    name = question["name"]
    for functions in _callees(question):
        for function in functions:
            parameters = inspect.signature(function, follow_wrapped=False).parameters
            if name in parameters:
                return True
            if all(each.kind != each.VAR_KEYWORD for each in parameters.values()):
                break
            if re.search(rf"""["']{name}["']""", _source(sys.modules[function.__globals__["__name__"]])):
                return True
    return False


def _does_without(question: Facts) -> bool:
    found = (inspect.signature(each[0]).parameters.get(question["name"]) for each in _callees(question))
    return any(parameter is None or parameter.default is not parameter.empty for parameter in found)


def _takes_positional(question: Facts) -> bool:
    for functions in _callees(question):
        with contextlib.suppress(TypeError):
            inspect.signature(functions[0]).bind_partial(*range(int(question["name"])))
            return True
    return False


def _callees(question: Facts) -> Iterator[list[Any]]:
    """For each definition, the functions that a call passes through: decorators, and the methods of its bases."""
    name = question["function"]
    for each in _defined(question):
        own = [each]
        if question["classes"]:
            own = [vars(base)[name] for base in each.__mro__ if name in vars(base)]
        functions: list[Any] = []
        for function in own:
            function = getattr(function, "__func__", function)
            while inspect.isfunction(function) and len(functions) < 100:
                functions.append(function)
                function = getattr(function, "__wrapped__", None)
        if functions:
            yield functions


def _defined(question: Facts) -> list[Any]:
    """The provider's classes or functions of that name. Each release may have them in another module."""
    sources = _sources(question["provider"])
    for name in question["classes"] or [question["function"]]:
        definition = re.compile(rf"(?m)^(?:class|def|async def) {name}\b")
        modules = [module for module, text in sources.items() if name in text and definition.search(text)]
        if modules:
            return [getattr(import_module(module), name) for module in modules]
    raise LookupError(f"{question['provider']} does not define {question['subject']}")


def _is_no_longer_used(question: Facts) -> bool:
    """Whether the caller still has the function that failed, and nowhere holds the name any more."""
    if not question["caller"] or question["kind"] not in ("name", "attribute", "keyword"):
        return False
    sources = _sources(question["caller"])
    if f"def {question['caller_function']}(" not in sources.get(question["caller_module"], ""):
        return False
    used = re.compile(rf"\b{question['name']}\b")
    if any(used.search(text) for text in sources.values()):
        return False
    import_module(question["caller_module"])
    return True


def _sources(package: str) -> dict[str, str]:
    """The text of each of a package's modules. Importing a __main__ may run the program."""
    sources = {}
    for path in metadata.files(package) or ():
        if (found := re.fullmatch(r"([\w/]+?)(?:/__init__)?\.py", str(path))) and path.name != "__main__.py":
            sources[found[1].replace("/", ".")] = read_text(str(path.locate()), _LARGEST_FILE) or ""
    return sources


def _source(item: Any) -> str:
    try:
        return inspect.getsource(item)
    except (OSError, TypeError):
        return ""


_ANSWERS = {
    "module": _imports,
    "name": _has_name,
    "attribute": _has_attribute,
    "keyword": _takes_keyword,
    "optional": _does_without,
    "positional": _takes_positional,
}
