"""Keeps the secrets among a container's or a pod's variables out of everything that is shown or saved."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from doctor.model.results import StageResult
from doctor.progress import Progress
from doctor.remote.runtime.secrets import REDACTED, redact, secrets_in, values_in
from doctor.remote.system.variables import matters

_SHORTEST_SECRET = 4
_SHORTEST_UNMARKED_SECRET = 8


class Secrets:
    def __init__(
        self, variables: Mapping[str, str], of_image: Mapping[str, str], command: Sequence[str] = ()
    ) -> None:
        # A name need not give a secret away, so any long value that the person passed in may be one.
        possible = {
            value: f"${name}"
            for name, value in variables.items()
            if len(value) >= _SHORTEST_UNMARKED_SECRET
            and of_image.get(name) != value
            and not matters(name)
            and not value.startswith("/")
        }
        in_command = dict.fromkeys(secrets_in(" ".join(command)), REDACTED)
        self._values = possible | in_command | values_in(variables)

    def hide(self, text: str) -> str:
        return redact(text, self._values, _SHORTEST_SECRET)


class RedactedProgress(Progress):
    """For a smoke test: the app shows each stage's output as soon as the stage ends."""

    def __init__(self, progress: Progress, hide: Callable[[str], str]) -> None:
        self._progress, self._hide = progress, hide

    def step(self, text: str) -> None:
        self._progress.step(self._hide(text))

    def stage_begins(self, name: str) -> None:
        self._progress.stage_begins(name)

    def stage(self, result: StageResult) -> None:
        self._progress.stage(without_secrets(result, self._hide))

    def checkpoint(self) -> None:
        self._progress.checkpoint()


def without_secrets(stage: StageResult, hide: Callable[[str], str]) -> StageResult:
    findings = [
        replace(f, summary=hide(f.summary), evidence=[*map(hide, f.evidence)], line=f.line and hide(f.line))
        for f in stage.findings
    ]
    return replace(stage, detail=hide(stage.detail), output=hide(stage.output), findings=findings)
