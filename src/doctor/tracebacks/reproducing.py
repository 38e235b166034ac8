"""How a failure can be shown again, and what a search for its cure may change."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from doctor.knowledge import skews, table
from doctor.knowledge.cuda import numbers
from doctor.knowledge.modules import module_named, repository_of
from doctor.knowledge.torch_builds import COMPANIONS
from doctor.model.checks import Check, Question
from doctor.model.codec import encode
from doctor.model.snapshot.environment import Environment
from doctor.model.text import listed
from doctor.stack.requirements import Installed
from doctor.tracebacks.blame import Blame, Owners
from doctor.tracebacks.declared import Declared
from doctor.tracebacks.missing_names import importing, module_of
from doctor.tracebacks.pythons import python_side


def with_version(name: str, environment: Environment | None) -> str:
    package = environment.package(name) if environment else None
    return f"{name} {package.version}" if package else name


def checks_for(blame: Blame, owners: Owners) -> Iterator[Check]:
    """What may show the failure without the person's program, the most thorough first."""
    modules, question = importing(blame.lack.raised), question_for(blame, owners)
    for module in dict.fromkeys([*modules[:1], *modules[-1:]]):
        yield Check(module="statement", subject=f"import {module}", question=question)
    if question:
        yield Check.asking(question)


def question_for(blame: Blame, owners: Owners) -> Question | None:
    """None where the failure does not say what would have to be different."""
    lack, message = blame.lack, blame.lack.raised.said
    if lack.kind == "unnamed" or blame.is_about_python:
        return None
    if lack.kind in ("module", "import"):
        module = lack.module or importing(lack.raised)[-1]
        return Question("module", module, module)
    own = [
        f for f in lack.raised.frames if blame.caller and owners.files.get(f.in_site or "") == blame.caller
    ]
    classes = [lack.holder, *owners.bases.get(blame.provider, [])] if lack.holder else []
    question = Question("name", lack.what, lack.module, lack.name, blame.provider, classes, lack.function)
    if own:
        last = own[-1]
        question = replace(
            question, caller=blame.caller, caller_module=module_of(last), caller_function=last.function
        )
    if lack.kind != "argument":
        return replace(question, kind=lack.kind)
    if given := re.search(r"but (\d+) (?:were|was) given", message):
        return replace(question, kind="positional", name=given[1])
    if " missing " in message:
        return replace(question, kind="optional")
    return replace(question, kind="keyword") if "unexpected keyword" in message else None


def fix_values(
    blame: Blame, environment: Environment, check: Check, declared: Declared | None, is_plugins: bool
) -> dict[str, Any]:
    """For the recipes of a failure that `check` has shown."""
    values = bridge_values(blame.lack.module, blame.lack.name) | _python_values(blame, environment)
    if declared:
        holder = declared.holder_of(blame.lack.module) if blame.is_missing else None
        # All that the program's own file requires and that is absent is installed in one go.
        if blame.is_missing and (is_plugins or holder) and (absent := declared.absent()):
            values |= {
                "absent": listed(absent),
                "absent_requirements": absent,
                "requirements_file": declared.path,
            }
        package = holder.name if holder else blame.provider
        if declared.day and package and not is_plugins:
            checkout = declared.path.rpartition("/")[0]
            values |= {"checkout": checkout, "checkout_day": declared.day, "dated_package": package}
    return values | _search_values(blame, environment, check, declared)


def bridge_values(module: str, name: str) -> dict[str, Any]:
    """For the recipe that provides a module, or a name in one, which has only moved."""
    row = table("bridges").get(module)
    if not row or (row.get("is_there") and name not in row["names"]):
        return {}
    return {"moved_module": module, "moved_in": row["package"], "moved_names": row["names"]}


def _python_values(blame: Blame, environment: Environment) -> dict[str, Any]:
    """For the recipe that changes an environment's Python."""
    side = python_side(blame.lack.raised, blame.lack.module, True) if blame.is_about_python else None
    minor = numbers(environment.python_version)[1]
    if side not in ("old", "new"):
        return {}
    other = max(12, minor + 1) if side == "old" else min(10, minor - 1)
    return {"other_python": f"3.{other}", "python_is_too_new": side == "new"}


def _search_values(
    blame: Blame, environment: Environment, check: Check, declared: Declared | None
) -> dict[str, Any]:
    lack = blame.lack
    named = _named_requirements(blame, environment, declared) if blame.is_missing else []
    if blame.is_missing and not named:
        return {}
    candidates = (
        [blame.unmet.wanted] if blame.unmet else named or _known_versions(blame, environment, declared)
    )
    values = pair_values(blame.caller, blame.provider, lack.what, candidates, check)
    if named:
        values["sought"] = f"a release of {Requirement(named[0]).name} with the module {lack.module}"
    elif not blame.caller:
        what = "suits this Python" if blame.is_about_python else f"has {lack.what}"
        values["sought"] = f"a release of {blame.provider} that {what}"
    if lack.kind == "module":
        values["missing_module"] = lack.module
    if declared:
        values["kept_pins"] = [need.wanted for need in declared.met()]
        values["caller_day"] = "" if blame.caller else declared.day
    if _python_values(blame, environment).get("python_is_too_new"):
        # Python 3.9 came out in October 2020, and one has followed each year. Packages have caught up a year later.
        values["caller_day"] = f"{2012 + numbers(environment.python_version)[1]}-10-01T00:00:00+00:00"
    return values


def pair_values(
    caller: str, provider: str, missing: str, candidates: list[str], check: Check
) -> dict[str, Any]:
    """For the recipes that search."""
    return {
        "sought": f"versions of {caller} and {provider} that work together",
        "caller": caller,
        "provider": provider,
        "missing": missing,
        "missing_module": "",
        "candidates": candidates,
        "caller_day": "",
        "kept_pins": [],
        "check": encode(check),
    }


def _known_versions(blame: Blame, environment: Environment, declared: Declared | None) -> list[str]:
    """For code that has no date: the version that its requirements name, and the last one that had the name."""
    if blame.caller:
        return []
    version = Installed(environment).versions.get(blame.provider)
    if blame.is_about_python:
        return [f"{blame.provider}>{(version or '0').partition('+')[0]}"]
    needs = declared.needs if declared else []
    found = [need.wanted for need in needs if need.name == blame.provider and not need.met_by(version)]
    known = skews.break_of(blame.lack.module, blame.lack.name) or skews.break_of("", blame.lack.name)
    is_free = known and known.provider == blame.provider and known.provider not in COMPANIONS
    is_free = is_free and not (declared and declared.day)
    return [*found, f"{known.provider}<{known.gone_in}"] if known and is_free else found


def _named_requirements(blame: Blame, environment: Environment, declared: Declared | None) -> list[str]:
    """What may hold a missing module: only what the program's requirements, installed metadata or the table name."""
    installed, top = Installed(environment), blame.lack.top
    row, own = module_named(blame.lack.module), declared and declared.holder_of(blame.lack.module)
    if (row and row.is_built) or repository_of(top) or (declared and declared.has_address_for(top)):
        return []
    name = row.package if row else canonicalize_name(top)
    owners = dict.fromkeys(
        filter(installed.packages.get, [blame.caller, *blame.involved, *installed.packages])
    )
    found = [
        need.wanted for owner in owners for need in installed.needs_with_extras(owner) if need.name == name
    ]
    found = [row.package + row.versions] if row and (row.versions or not found) else found[:1]
    # The package may have quite another name than its module.
    found += [need.wanted for need in installed.needs(blame.caller) if need.name not in installed.packages]
    return list(dict.fromkeys([own.wanted, *found] if own else found))
