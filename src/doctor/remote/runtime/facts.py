"""Lets each collector fail alone."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable

# Importing typing would cost a fifth of a small probe's time, so annotations take these two names from here.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any as Any
    from typing import Dict

    Facts = Dict[str, Any]
else:
    Any, Facts = object, dict


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        # Windows' long paths begin with a mark that people never write.
        path = str(error.filename or "").replace("\\\\?\\", "")
        return f"{error.strerror}: {path}" if path else error.strerror
    return str(error) or type(error).__name__


def unknown(fact: str, why: str, subject: str = "", needed: bool = True) -> Facts:
    return {"fact": fact, "why": why, "subject": subject, "needed": needed}


def collect(facts: Facts, collectors: Iterable[tuple[str, Callable[[Facts], Facts]]]) -> Facts:
    """Runs collectors in order. Each sees the facts so far, and returns more."""
    facts.setdefault("unknowns", [])
    for fact, collector in collectors:
        try:
            facts.update(collector(facts))
        except Exception as error:
            facts["unknowns"].append(unknown(fact, describe(error)))
    return facts


def read_text(path: str, limit: int = 2**22) -> str | None:
    """None for a file that is not there or not readable."""
    try:
        with open(path, "rb") as file:
            return file.read(limit).decode("utf-8", "replace")
    except OSError:
        return None


def list_folder(path: str) -> list[str]:
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []


def files_under(folder: str) -> list[str]:
    return [os.path.join(top, name) for top, _, names in os.walk(folder) for name in names]
