"""Searches for the versions with which a check passes, and turns them into an ordinary fix."""

from collections.abc import Generator
from dataclasses import replace
from functools import partial

from doctor.model.errors import DoctorError, TransportError
from doctor.model.findings import Offer
from doctor.model.resolution import Resolution
from doctor.model.steps import Install, ReplaceTorch, Search, Step, Tell
from doctor.model.text import command_line, counted, listed, shortened
from doctor.repair.change import Change, NotApplicableError, StepContext
from doctor.repair.search.bisect import TryResult, climb
from doctor.repair.search.candidates import Candidate, Candidates
from doctor.repair.search.trial import Trial, trial_of
from doctor.repair.wheels import fetch
from doctor.repair.wheels.installing import described, resolved
from doctor.repair.wheels.origins import not_looked_up
from doctor.repair.wheels.precautions import refuse_other_copies
from doctor.repair.wheels.resolving import BrokenRequirementError

MOST_TRIES = 12
_OUTCOMES = {
    TryResult.SAME_FAILURE: "The check fails in the same way",
    TryResult.OTHER_FAILURE: "The check fails in another way",
    TryResult.GETS_FURTHER: "This fault is gone, and a second one shows",
    TryResult.WORKS: "The check passes",
}


def search(step_context: StepContext, step: Search) -> Change:
    refuse_other_copies(step_context.environment, filter(None, [step.caller, step.provider]))
    found = _Search(step_context, step)
    lines = [f"Run {step.check} with other versions beside the environment, at most {MOST_TRIES} times"]
    return Change(lines, download_bytes=None, search=found.run, preview=found.first_try, check=step.check)


class _Search:
    def __init__(self, step_context: StepContext, step: Search) -> None:
        self._step_context, self._step = step_context, step
        self._candidates = Candidates(step_context, step)
        self._tried: dict[tuple[str, ...], TryResult] = {}
        self._resolved: dict[int, tuple[Resolution, set[str]]] = {}
        self._notes: list[str] = []
        self._obstacles = self._candidates.obstacles

    def run(self, offer: Offer) -> Generator[Offer, None, None]:
        """The best fix first. It goes on where the runner has not kept one, and raises when there is no more."""
        at, check = self._step_context, self._step.check
        if at.finding.check is None:
            at.progress.step(f"Seeing whether {check} fails")
            if at.interpreter.run(check).status != "failed":
                raise NotApplicableError(f"No other version was tried, because {check} does not fail here.")
        offered: list[list[str]] = []
        with trial_of(at, self._step) as trial:
            for ladder in self._candidates.ladders():
                for winner in climb(ladder, partial(self._attempt, trial), self._has_tries):
                    if (pins := self._resolved[id(winner)][0].pins) not in offered:
                        offered.append(pins)
                        yield self._as_fix(offer, winner)
                if not self._has_tries():
                    break
        tries = "1 try" if len(self._tried) == 1 else f"{len(self._tried)} tries"
        after = f"No {'other ' if offered else ''}version worked in {tries}"
        raise DoctorError(
            f"{after if self._tried else 'There was no version to try'}, and nothing was changed.",
            [*self._notes, *self._obstacles.values()],
        )

    def first_try(self) -> list[str]:
        """What would move if the first try passed. Nothing is run."""
        for ladder in self._candidates.ladders():
            ladder = ladder.whole() if ladder.whole else ladder
            for resolution in filter(None, map(self._resolution, ladder.rungs[ladder.first :: -1])):
                return ["If the first try passes:", *described(self._step_context.environment, resolution)]
        return ["There is no version to try", *self._obstacles.values()]

    def _has_tries(self) -> bool:
        return len(self._tried) < MOST_TRIES

    def _attempt(self, trial: Trial, candidate: Candidate) -> TryResult:
        progress, resolution = self._step_context.progress, self._resolution(candidate)
        key = tuple(resolution.pins) if resolution else ()
        if resolution is None or self._tried.get(key, TryResult.WORKS) < TryResult.GETS_FURTHER:
            return TryResult.IMPOSSIBLE
        if key not in self._tried:
            title = _title(candidate, resolution)
            progress.step(f"Try {len(self._tried) + 1} of at most {MOST_TRIES}: {title}")
            self._tried[key], how = trial.judge(resolution)
            outcome = _OUTCOMES[self._tried[key]]
            outcome += f": {shortened(how, 200)}" if self._tried[key] == TryResult.OTHER_FAILURE else "."
            progress.output(outcome)
            self._notes.append(f"Tried {title}. {outcome}")
        return self._tried[key]

    def _resolution(self, candidate: Candidate) -> Resolution | None:
        """None where no set of wheels holds the candidate."""
        self._step_context.progress.checkpoint()
        try:
            resolution, _ = self._resolved[id(candidate)] = self._resolve(candidate)
        except DoctorError as error:
            # PyTorch's own index is often out of reach where PyPI is not.
            is_fatal = isinstance(error, fetch.IndexUnreachableError) and not candidate.request.variants
            if is_fatal or isinstance(error, TransportError):
                raise
            wanted = next(line for line in candidate.request.requirements if line.startswith(candidate.name))
            self._obstacles.setdefault(
                candidate.name, f"Could not try {wanted}: {shortened(str(error), 300)}"
            )
            return None
        return resolution if candidate.name in resolution.install else None

    def _resolve(self, candidate: Candidate) -> tuple[Resolution, set[str]]:
        """With the packages that move. Those whose requirements would break move too, as far as they must."""
        request = replace(candidate.request, limits=self._step.keeps)
        while True:
            try:
                resolution, elsewhere = resolved(self._step_context, request)
            except BrokenRequirementError as error:
                others = error.owners - request.moving
                if not others or others & self._candidates.held(candidate.name):
                    raise
                requirements = [*request.requirements, *sorted(others)]
                request = replace(request, requirements=requirements, moving=request.moving | others)
                continue
            for name, origin in elsewhere.items():
                raise NotApplicableError(not_looked_up(self._step_context.environment, name, origin))
            return resolution, request.moving

    def _as_fix(self, offer: Offer, winner: Candidate) -> Offer:
        resolution, moving = self._resolved[id(winner)]
        install: Step = Install(resolution.pins, [], [])
        if winner.torch:
            build = winner.torch.build
            install = ReplaceTorch("pypi" if build.on_pypi else "variants", f"=={build.full_version}")
        kept = sorted(moving & resolution.install.keys(), key=lambda name: name != winner.name)
        pins = [f"{name}=={resolution.install[name]}" for name in kept]
        told = Tell([*self._notes, f"To keep it, add to your requirements: {command_line(pins)}"])
        summary = f"Install {listed(f'{name} {resolution.install[name]}' for name in kept)}."
        return replace(offer, summary=summary, steps=[install, told])


def _title(candidate: Candidate, resolution: Resolution) -> str:
    others = len(resolution.install) - 1
    more = f", with {counted(others, 'other package')}" if others else ""
    return f"{candidate.name} {resolution.install[candidate.name]}{more}"
