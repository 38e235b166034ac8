"""Tries a candidate beside the environment, in a folder that Python looks in first."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from doctor.model.checks import Check
from doctor.model.errors import DoctorError
from doctor.model.resolution import Resolution
from doctor.model.steps import Search
from doctor.repair.change import StepContext
from doctor.repair.search.bisect import TryResult
from doctor.repair.wheels import fetch
from doctor.repair.wheels.precautions import Precautions
from doctor.smoke.failures import Failure, read_failure
from doctor.transport.payload import Conversation

_TRANSFER_SECONDS = 1800


@contextmanager
def trial_of(step_context: StepContext, step: Search) -> Iterator["Trial"]:
    """Leaving the block, or losing the connection, removes the folder."""
    request = {"site": step_context.environment.site}
    with Conversation(step_context.transport, "doctor.remote.smoke.overlay:main", request) as keeper:
        try:
            yield Trial(step_context, step, keeper)
        finally:
            with suppress(DoctorError):
                keeper.wait_for_end(_TRANSFER_SECONDS)


class Trial:
    def __init__(self, step_context: StepContext, step: Search, keeper: Conversation) -> None:
        self._step_context, self._step, self._python = step_context, step, step_context.interpreter
        self._keeper = keeper
        self._folder = str(self._reply()["folder"])

    def judge(self, resolution: Resolution) -> tuple[TryResult, str]:
        """With how it failed. Only a check that succeeds is a pass."""
        check = self._step.check
        self._fill(resolution)
        result = self._python.run(check, self._folder)
        if result.status == "passed":
            return TryResult.WORKS, ""
        if check.is_question:
            return (
                TryResult.SAME_FAILURE if result.status == "failed" else TryResult.OTHER_FAILURE,
                result.detail,
            )
        failure = read_failure(result.output or result.detail, self._python)
        # A stage that is skipped has got as far as the GPU, which is not here.
        verdict = TryResult.GETS_FURTHER
        if result.status != "skipped":
            verdict = self._of_failure(failure, set(resolution.install))
        if verdict == TryResult.GETS_FURTHER and not self._is_fault_gone():
            verdict = TryResult.OTHER_FAILURE
        return verdict, failure.reading.last_error.line if failure.reading.last_error else result.detail

    def _is_fault_gone(self) -> bool:
        """Whether the fault's own question fails on what is installed, and passes with the candidate."""
        question = self._step.check.question
        if question is None or self._python.run(Check.asking(question), self._folder).status != "passed":
            return False
        return self._python.run(Check.asking(question)).status == "failed"

    def _of_failure(self, failure: Failure, moved: set[str]) -> TryResult:
        reading, owners, blamed = failure.reading, failure.owners, failure.blame
        if reading.lack and reading.lack.what == self._step.missing:
            return TryResult.SAME_FAILURE
        if not reading.traceback:
            return TryResult.OTHER_FAILURE
        if blamed:
            involved = {blamed.caller, blamed.provider}
        elif reading.lack is None and reading.last_error and reading.last_error.unrelated:
            involved = set()
        else:
            paths = (frame.path for raised in reading.traceback for frame in raised.frames)
            involved = set(moved) if any(path.startswith(self._folder) for path in paths) else set()
            involved |= {owners.module or "", *owners.definers} if owners else set()
        # The failure lies in packages that the environment does not have yet.
        is_unclear = reading.lack is not None and owners is None
        return TryResult.OTHER_FAILURE if involved & moved or is_unclear else TryResult.GETS_FURTHER

    def _fill(self, resolution: Resolution) -> None:
        step_context = self._step_context
        Precautions(step_context, resolution).check_space()
        self._order("clear")
        if step_context.transport.is_local:
            fetch.unpack(step_context, self._folder, resolution.pins, resolution.variants)
        else:
            with fetch.folder_for_sending(step_context) as folder:
                fetch.unpack(step_context, folder, resolution.pins, resolution.variants)
                self._order("unpack", folder)
        self._order("complete")

    def _order(self, what: str, folder: str = "") -> None:
        self._keeper.send(json.dumps({"do": what}).encode() + b"\n", _TRANSFER_SECONDS)
        if folder:
            self._keeper.send_folder(folder, _TRANSFER_SECONDS)
        self._reply()

    def _reply(self) -> dict[str, Any]:
        reply = self._keeper.receive(_TRANSFER_SECONDS)
        if not isinstance(reply, dict) or "error" in reply:
            why = reply["error"] if isinstance(reply, dict) else "The reply is damaged."
            raise DoctorError(f"The temporary folder for other versions cannot be used: {why}")
        return reply
