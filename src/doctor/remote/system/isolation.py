"""Asks a driver library its questions in a child process, because a sick driver hangs or crashes its caller."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Mapping

from doctor.remote.runtime import bootstrap
from doctor.remote.runtime.facts import Any, Facts, unknown

_ATTEMPTS = 4


def interview(
    entry: str, library: str, seconds: float, variables: Mapping[str, str], user: int | None
) -> tuple[Facts, list[Facts]]:
    """The library's facts and unknowns. After a hang or a crash it is asked again, without the question at fault.

    Starting may take all the time: without persistence, the driver takes up to 3 s for each GPU.
    """
    # The child imports this module too, and starts nothing.
    from doctor.remote.system import children

    fatal: dict[str, str] = {}
    deadline = time.monotonic() + seconds
    left = seconds
    why = "ran out of time"
    for _ in range(_ATTEMPTS):
        python = [sys.executable, "-I", "-S"]
        outcome = children.call(python, entry, {"leave_out": list(fatal)}, left, variables, user, seconds / 3)
        last = (outcome.replies or [None])[-1]
        if isinstance(last, dict):
            return last, [unknown(fact, why, "driver", needed=False) for fact, why in fatal.items()]
        why = f"{library} {outcome.failure}."
        left = round(deadline - time.monotonic(), 1)
        if not isinstance(last, str) or left <= 0:
            break
        fatal[last] = why
    return {"message": why}, [unknown(f"What {library} reports", why, "driver")]


class Questions:
    """The child's side: names each question before asking it."""

    def __init__(self, request: Facts, expected: type[Exception]) -> None:
        self._leave_out = request["leave_out"]
        self._expected = expected
        self.errors: list[Exception] = []

    def ask(self, fact: str, question: Callable[..., Any], *arguments: Any) -> Any:
        """None when the library does not support the question, or did not survive it before."""
        if fact in self._leave_out:
            return None
        bootstrap.reply(fact)
        try:
            return question(*arguments)
        except UnicodeDecodeError as error:
            return error.object.decode("utf-8", "replace")
        except (self._expected, AttributeError) as error:
            self.errors.append(error)
            return None


def cuda_release(number: int | None) -> str | None:
    return f"{number // 1000}.{number % 1000 // 10}" if number else None
