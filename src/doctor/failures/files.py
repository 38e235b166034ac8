"""Reads and checks files of records. An unknown key, fact or placeholder is an error."""

import re
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import tomli
from packaging.requirements import Requirement

from doctor.failures.conditions import names_in, placeholders_in
from doctor.failures.facts import fact_names
from doctor.failures.record import SIGNS_OF_A_CAUSE, Fix, Kind, KnownFailure
from doctor.logscan.templates import fields_of
from doctor.model.codec import decode
from doctor.model.errors import UsageError
from doctor.model.instructions import KINDS

FOLDER = Path(__file__).with_name("records")


class RecordError(UsageError):
    pass


@dataclass(frozen=True)
class _File:
    cause: str = ""
    failure: list[dict[str, Any]] = field(default_factory=list)
    common_fix: list[Fix] = field(default_factory=list)
    fixes: dict[str, list[Fix]] = field(default_factory=dict)


@dataclass(frozen=True)
class _Shared:
    phrases: dict[str, list[str]]
    fixes: dict[str, list[Fix]]


@cache
def known_failures(*kinds: Kind) -> list[KnownFailure]:
    """doctor's own records, or those of some kinds. Of two that match a last error, the earlier counts."""
    if kinds:
        return [failure for failure in known_failures() if failure.kind in kinds]
    files = sorted(FOLDER.glob("*.toml"), key=lambda path: path.stem)
    return [failure for path in files for failure in records_in(path.read_text("utf-8"), path.name)]


def shared_fixes(name: str) -> list[Fix]:
    return list(_expanded(_shared().fixes[name], {}))


def records_in(text: str, name: str) -> list[KnownFailure]:
    """Raises RecordError for the first record that is broken."""
    records, faults = _read(text, name, lambda failure: failure)
    if faults:
        raise RecordError(faults[0])
    return records


def outside_records(text: str, origin: str, causes: Container[str]) -> tuple[list[KnownFailure], list[str]]:
    """The sound records of someone else's file, and a sentence on each of the others."""

    def checked(failure: KnownFailure) -> KnownFailure:
        if failure.cause not in causes:
            raise ValueError(f"`doctor causes` does not list the cause {failure.cause!r}")
        if failure.kind not in ("error", "warning"):
            raise ValueError("its kind must be error or warning")
        if not failure.summary.strip():
            raise ValueError("it has no summary")
        if not all(fix.summary and not fix.id for fix in (*failure.fix, *failure.common_fix)):
            raise ValueError("its fixes may hold only a summary and steps")
        outside = replace(failure, origin=origin)
        outside.compile()
        return outside

    return _read(text.removeprefix("\ufeff").replace("\xa0", " "), origin, checked)


def _read(
    text: str, name: str, checked: Callable[[KnownFailure], KnownFailure]
) -> tuple[list[KnownFailure], list[str]]:
    records: list[KnownFailure] = []
    faults: list[str] = []

    @contextmanager
    def noting(where: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, RecursionError) as error:
            faults.append(f"{where}: {error}.")

    with noting(name):
        file = decode(_File, tomli.loads(text), strict=True)
        common, read = list(_expanded(file.common_fix, file.fixes)), []
        for number, table in enumerate(file.failure, 1):
            with noting(f"{name}, record {table.get('id', number)}"):
                failure = decode(KnownFailure, {"cause": file.cause} | _spelled_out(table), strict=True)
                read.append(replace(failure, fix=list(_expanded(failure.fix, file.fixes)), common_fix=common))
        # Several records of a cause may match one log, and their fixes get the values of all.
        known = fact_names().union(*map(_values_of, read))
        _check(known, *_names_in_fixes(common))
        for failure in read:
            with noting(f"{name}, record {failure.id}"):
                _check_match(failure)
                _check(known, *_names_in_fixes(failure.fix))
                records.append(checked(failure))
    return records, faults


@cache
def _shared() -> _Shared:
    return decode(_Shared, tomli.loads(FOLDER.with_name("shared.toml").read_text("utf-8")), strict=True)


def _spelled_out(table: dict[str, Any]) -> dict[str, Any]:
    """`@name` becomes those shared phrases, and `raised` and `cuda_errors` become messages."""
    table = dict(table)
    for key in table.keys() & {"messages", "raised", "errors", "beside", "unless"}:
        items = decode(list[str], table[key])
        table[key] = [each for item in items for each in _phrases(item)]
    # In a note or a warning, the same phrase only announces a fallback.
    raised = ["{Error:|Exception:|FATAL:}~~" + phrase for phrase in table.pop("raised", [])]
    codes = decode(list[int], table.pop("cuda_errors", []))
    numbered = [form.replace("CODE", str(code)) for code in codes for form in _phrases("@cuda-error-code")]
    return table | {"messages": [*table.get("messages", []), *raised, *numbered]}


def _phrases(item: str) -> list[str]:
    if item.startswith("@") and item[1:] not in _shared().phrases:
        raise ValueError(f"no shared phrases are named {item[1:]}")
    return _shared().phrases[item[1:]] if item.startswith("@") else [item]


def _expanded(fixes: list[Fix], named: dict[str, list[Fix]]) -> Iterator[Fix]:
    for fix in fixes:
        if fix.use and fix.use not in named and fix.use not in _shared().fixes:
            raise ValueError(f"no fixes are named {fix.use}")
        for each in (named.get(fix.use) or shared_fixes(fix.use)) if fix.use else [fix]:
            when = " and ".join(f"({part})" for part in dict.fromkeys([fix.when, each.when]) if part)
            yield replace(each, when=when, order=each.order if fix.order == "first" else fix.order)


def _check_match(failure: KnownFailure) -> None:
    if bool(failure.messages) == bool(failure.errors):
        raise ValueError("it needs either `messages` or `errors`")
    if failure.kind in SIGNS_OF_A_CAUSE and not failure.cause:
        raise ValueError("it names no cause")
    _check(fact_names() | _values_of(failure), *names_in(failure.when), *placeholders_in(failure.summary))


def _values_of(failure: KnownFailure) -> set[str]:
    kept = (name for pattern in failure.keeps for name in re.findall(r"\(\?P<(\w+)>", pattern))
    return {*kept, *(name for message in failure.messages for name in fields_of(message))}


def _names_in_fixes(fixes: list[Fix]) -> Iterator[str]:
    for fix in fixes:
        if [bool(fix.summary), bool(fix.recipe), bool(fix.compute)].count(True) != 1:
            raise ValueError("a fix needs one of `summary`, `use`, `recipe` and `compute`")
        yield from names_in(fix.when)
        for step in fix.steps:
            if len(kinds := step.keys() - {"note", "when", "versions"}) != 1 or not kinds <= set(KINDS):
                raise ValueError(f"a step needs exactly one of the keys {', '.join(KINDS)}, and has {kinds}")
            if "=" not in step.get("export", "="):
                raise ValueError("`export` needs NAME=VALUE")
            if "versions" in step:
                Requirement(step["versions"])
            yield from names_in(step.get("when", ""))
        texts = [fix.summary, *fix.recipe.values(), *(text for step in fix.steps for text in step.values())]
        yield from placeholders_in("\n".join(texts))


def _check(known: frozenset[str], *names: str) -> None:
    if unknown := sorted(set(names) - known):
        raise ValueError(f"{unknown[0]} is not a known fact")
