"""One file per cause. Its name is the cause's id, and its `CAUSE` holds the cause's page and all its checks.

Checks are pure: they print nothing and run nothing. How a cause shows in a log is in failures/records/.
"""

import pkgutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from doctor.model.errors import UsageError
from doctor.model.structs import Frozen
from doctor.model.text import did_you_mean

if TYPE_CHECKING:
    from doctor.model.findings import Finding, Observation
    from doctor.model.raised import Raised
    from doctor.model.snapshot.container import Container
    from doctor.model.snapshot.environment import Environment
    from doctor.model.snapshot.pod import Pod
    from doctor.stack.context import CheckContext
    from doctor.tracebacks.blame import Blame
    from doctor.tracebacks.inquiry import Inquiry
    from doctor.tracebacks.missing_names import Lack


def _no_check(*_: object) -> tuple[()]:
    return ()


class Cause(Frozen):
    # The file's docstring: what it is, what to do, and what `--fix` does.
    page: str
    # The causes that it is the root of, when both are found.
    explains: tuple[str, ...] = ()
    # In a scan it is their root only in its own package.
    harms_one_package: bool = False
    # A scan cannot rule it out.
    needs_a_run: bool = False
    # `--gpu` leaves it unjudged in a log.
    is_about_hardware: bool = False
    # For a host or the inside of a container, for a Python environment, and from what an engine or Kubernetes says.
    check_machine: "Callable[[CheckContext], Iterable[Observation]]" = _no_check
    check_environment: "Callable[[CheckContext, Environment], Iterable[Observation]]" = _no_check
    check_container: "Callable[[CheckContext, Container], Iterable[Observation]]" = _no_check
    check_pod: "Callable[[CheckContext, Pod], Iterable[Observation]]" = _no_check
    # The findings of all causes, changed where this one bears on others.
    review: "Callable[[Environment, list[Finding]], list[Finding]] | None" = None
    # Its finding on a traceback: by itself, where it ends between two packages, and once Python has been asked.
    judge_traceback: "Callable[[list[Raised], Lack | None, Mapping[str, str]], Finding | None] | None" = None
    judge_failure: "Callable[[Blame, Environment | None], Finding | None] | None" = None
    judge_answers: "Callable[[Inquiry], tuple[Finding, Blame | None] | None] | None" = None
    # What it means in the log of a machine that was scanned.
    judge_logged: "Callable[[CheckContext, Finding], Observation] | None" = None
    # Whether a setting of the environment still leads to what only a log has shown.
    is_set_up_for: "Callable[[Environment], bool] | None" = None
    # From the file's name.
    id: str = ""

    @property
    def title(self) -> str:
        return self.page.partition("\n")[0]


@cache
def all_causes() -> dict[str, Cause]:
    names = {module.name.replace("_", "-"): module.name for module in pkgutil.iter_modules(__path__)}
    causes = {key: import_module(f"{__name__}.{name}").CAUSE for key, name in names.items()}
    return {key: replace(cause, id=key, page=cause.page.strip()) for key, cause in causes.items()}


def cause_named(name: str) -> Cause:
    if name not in all_causes():
        raise UsageError(
            f"Unknown cause {name!r}. {did_you_mean(name, all_causes())}`doctor causes` lists them."
        )
    return all_causes()[name]
