"""Finds the packages that a change of others may break, and whether each of them can be imported."""

from collections.abc import Collection
from typing import Any

from doctor.smoke.asking import Interpreter
from doctor.stack.requirements import Installed

_SECONDS = 3600


def affected_by(changed: Collection[str], interpreter: Interpreter) -> set[str]:
    """The changed packages, and all that require or import one of them, directly or not."""
    installed = Installed(interpreter.environment)

    def with_dependents(names: Collection[str]) -> set[str]:
        found, waiting = set(names), list(names)
        for name in waiting:
            new = installed.requirers.get(name, set()) - found
            waiting += new
            found |= new
        return found

    declared = with_dependents(changed)
    request = _packages(interpreter, installed.packages) | {"changed": list(changed), "known": list(declared)}
    undeclared = interpreter.call("importable:users", list[str], _SECONDS, **request)
    return (declared | with_dependents(undeclared)) & installed.packages.keys()


def import_errors(
    names: Collection[str], interpreter: Interpreter, imported: Collection[str]
) -> dict[str, str]:
    """The error of each package that has a module, or an empty text. The `imported` modules are known to work."""
    request = _packages(interpreter, names) | {"imported": list(imported)}
    return interpreter.call("importable:main", dict[str, str], _SECONDS, **request)


def _packages(interpreter: Interpreter, names: Collection[str]) -> dict[str, Any]:
    installed = Installed(interpreter.environment).packages
    packages = [installed[name] for name in sorted(installed) if name in names]
    return {
        "packages": [(package.name, package.location, package.record) for package in packages],
        "editable": [package.name for package in packages if package.editable],
    }
