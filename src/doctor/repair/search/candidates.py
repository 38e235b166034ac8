"""What to try, smallest change first. torch, the CUDA wheels and the application move last."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from doctor.knowledge.packages import known
from doctor.knowledge.torch_builds import COMPANIONS
from doctor.model.errors import DoctorError
from doctor.model.snapshot import remembered
from doctor.model.steps import Search
from doctor.repair.change import StepContext
from doctor.repair.scratch import scratch_folder
from doctor.repair.search.releases import Releases
from doctor.repair.wheels import fetch
from doctor.repair.wheels.origins import from_elsewhere, not_looked_up
from doctor.repair.wheels.resolving import Request, parsed_version
from doctor.repair.wheels.torch_requests import for_choice
from doctor.stack.fix_values import hardware_of
from doctor.stack.requirements import Installed
from doctor.stack.torch_choice import Choice, choices

_SERIES_WITHOUT_DATES = 100
_SERIES_BEFORE_THE_DATE = 3
_MOVES_WITH_TORCH = ("torch", "torchvision", "torchaudio", "triton", "pytorch-triton")


@dataclass(frozen=True)
class Candidate:
    name: str
    request: Request
    # None where the resolver chooses it.
    version: Version | None = None
    torch: Choice | None = None


@dataclass
class Ladder:
    """Candidates that differ in one package's version, the nearest to the installed one first."""

    rungs: list[Candidate] = field(default_factory=list)
    # The one that is most likely to work.
    first: int = 0
    # Whether they get older, so that one nearer is worth looking for after one has worked.
    descends: bool = False
    # Whether the first is of the caller's time. A check passes long after the behaviour has changed, so it is best.
    is_dated: bool = False
    # Where it holds only the dated one so far: gives all, which takes a look-up for each.
    whole: "Callable[[], Ladder] | None" = None


class Candidates:
    def __init__(self, step_context: StepContext, step: Search) -> None:
        self._step_context, self._step = step_context, step
        self._installed = Installed(step_context.environment)
        self._day = datetime.fromisoformat(step.day) if step.day else None
        # Why a package was not tried.
        self.obstacles: dict[str, str] = {}
        # A callback turns the calls round, and it is still the older package that was written for the other.
        is_callback = bool(step.caller) and step.provider not in self._installed.reachable(step.caller)
        is_callback = is_callback and step.caller in self._installed.reachable(step.provider)
        self._user, self._used = (step.provider, step.caller) if is_callback else (step.caller, step.provider)

    def ladders(self) -> Iterator[Ladder]:
        """Each is worked out only when those before it have failed."""
        for name, origin in self._elsewhere.items():
            self.obstacles[name] = not_looked_up(self._step_context.environment, name, origin)
        for ladder in self._ladders():
            if ladder.rungs and ladder.rungs[0].name not in self._elsewhere:
                yield ladder

    @cached_property
    def _elsewhere(self) -> dict[str, str]:
        return from_elsewhere(self._step_context, [self._user, self._used])

    @cached_property
    def _releases(self) -> Releases:
        return Releases(self._step_context, self._elsewhere)

    def _ladders(self) -> Iterator[Ladder]:
        yield from self._as_it_worked()
        for requirement in self._step.candidates:
            name = str(canonicalize_name(Requirement(requirement).name))
            if name != "torch" or not self._version("torch"):
                yield Ladder([Candidate(name, Request([requirement], {name}))])
        if not self._version(self._used):
            return
        ways: list[tuple[str, Callable[[], Ladder]]] = [
            (self._used, self._used_as_it_was),
            (self._used, self._newer_used),
            (self._user, self._newer_user),
            (self._user, self._older_user),
            (self._used, lambda: self._used_as_it_was(with_dependents=True)),
            (self._used, lambda: self._descending(self._used, None) if self._contemporary else Ladder()),
        ]
        for name, ladder in sorted(ways, key=lambda way: _is_heavy(way[0])):
            if self._version(name) and name not in (*_MOVES_WITH_TORCH, *self._elsewhere):
                yield ladder()
        if self._used in _MOVES_WITH_TORCH:
            yield from self._other_torches()

    def _as_it_worked(self) -> Iterator[Ladder]:
        """The versions of the two packages when a run last passed."""
        try:
            found = remembered.recall(self._step_context.context.machine, self._step_context.environment)
        except DoctorError:
            return
        then = Installed(found.snapshot.machines[-1].environments[0]).versions if found else {}
        for name in (self._used, self._user):
            version = parsed_version(then.get(name, ""))
            if version and version != self._version(name) and name not in _MOVES_WITH_TORCH:
                yield Ladder([Candidate(name, Request([f"{name}=={version}"], {name}), version)])

    def _version(self, name: str) -> Version | None:
        return parsed_version(self._installed.versions.get(name, ""))

    def _day_of(self, name: str) -> datetime | None:
        version = self._version(name)
        release = self._releases.newest(f"{name}=={version.public}") if version else None
        # What goes with a release is often uploaded a few hours after it.
        return release.uploaded + timedelta(days=1) if release and release.uploaded else None

    @cached_property
    def _contemporary(self) -> Version | None:
        """The used package as it was when its user came out, or its oldest wheel for this Python."""
        day = self._day or self._day_of(self._user)
        release = day and (self._releases.newest(self._used, day) or self._releases.oldest(self._used))
        return release.version if release else None

    def _used_as_it_was(self, with_dependents: bool = False) -> Ladder:
        present, then = self._version(self._used), self._contemporary
        assert present
        if then and then > present:
            return Ladder(self._rungs(self._used, [then], with_dependents))
        return self._descending(self._used, then, with_dependents)

    def _descending(self, name: str, then: Version | None, with_dependents: bool = False) -> Ladder:
        present = self._version(name)
        assert present
        then = then if then and then < Version(present.public) else None
        dated = self._rungs(name, [then], with_dependents) if then else []

        def whole() -> Ladder:
            most = _SERIES_BEFORE_THE_DATE if then else _SERIES_WITHOUT_DATES
            versions = {*self._releases.below(name, present, then, most), *filter(None, [then])}
            rungs = self._rungs(name, sorted(versions, reverse=True), with_dependents)
            reached = [n for n, rung in enumerate(rungs) if then and rung.version and rung.version >= then]
            return Ladder(rungs, max(reached, default=0), descends=True, is_dated=bool(then))

        return Ladder(dated, whole=whole) if dated else whole()

    def _rungs(self, name: str, versions: list[Version], with_dependents: bool) -> list[Candidate]:
        """Without dependents, only those that break nobody's requirement."""
        rungs = []
        for version in versions:
            others = {need.owner.name for need in self._installed.broken_by({name: str(version)})}
            if not others & self.held(name) and (with_dependents or not others):
                request = Request([f"{name}=={version}"], {name}, ignores_others=with_dependents)
                rungs.append(Candidate(name, request, version))
        return rungs

    def held(self, moving: str) -> set[str]:
        """What never makes way for another package."""
        return {self._user, self._used, *_MOVES_WITH_TORCH} - {moving}

    def _newer_used(self) -> Ladder:
        present, then = self._version(self._used), self._contemporary
        assert present
        if then and then < present:
            return Ladder()
        # An author who has a name before its release has it from the next one.
        days = [self._day + timedelta(days=n) for n in (30, 180)] if self._day else []
        soon = filter(None, (self._releases.newest(f"{self._used}>{present.public}", day) for day in days))
        limits = [*dict.fromkeys(f",<={each.version}" for each in soon), ""]
        requests = (Request([f"{self._used}>{present.public}{limit}"], {self._used}) for limit in limits)
        return Ladder([Candidate(self._used, request) for request in requests])

    @cached_property
    def _last_user_for_it(self) -> Version | None:
        """The user's last release from the time when the installed version of the used package was the newest."""
        present = self._version(self._used)
        assert present
        following = self._releases.oldest(f"{self._used}>={present.major}.{present.minor + 1}")
        release = following and following.uploaded and self._releases.newest(self._user, following.uploaded)
        return release.version if release else None

    def _newer_user(self) -> Ladder:
        present, used, then = self._version(self._user), self._version(self._used), self._last_user_for_it
        assert present and used
        kept = [] if used.local or self._used == "torch" else [f"{self._used}=={used}"]
        limits = ["", *([f",<={then}"] if then and then > present else [])]
        requests = (
            Request([f"{self._user}>{present.public}{limit}", *kept], {self._user}) for limit in limits
        )
        return Ladder([Candidate(self._user, request) for request in requests])

    def _older_user(self) -> Ladder:
        """For what is not there yet."""
        used, then = self._version(self._used), self._contemporary
        if then and used and then <= used:
            return Ladder()
        return self._descending(self._user, self._last_user_for_it)

    def _other_torches(self) -> Iterator[Ladder]:
        """Only builds that suit the GPU, and that disturb no other package."""
        environment, present = self._step_context.environment, self._version("torch")
        if present is None:
            return
        wanted = [Requirement(line) for line in self._step.candidates if Requirement(line).name == "torch"]
        hardware = hardware_of(self._step_context.context, environment)
        found = choices(environment, hardware, wanted=str(wanted[0].specifier) if wanted else "")
        best: dict[tuple[int, ...], Choice] = {}
        for choice in sorted(found, key=lambda c: (c.build.on_pypi, Version(c.build.version))):
            if not choice.affected:
                best[Version(choice.build.version).release[:2]] = choice
        index = fetch.settings_for(self._step_context).torch_index
        rungs = {
            series: Candidate(
                "torch", for_choice(environment, choice, index), Version(choice.build.version), choice
            )
            for series, choice in sorted(best.items())
        }
        older = [rung for series, rung in rungs.items() if series < present.release[:2]][::-1]
        newer = [rung for series, rung in rungs.items() if series > present.release[:2]]
        used, then = self._version(self._used), self._contemporary
        ways = [(older, True), (newer, False)]
        for ladder, descends in ways[::-1] if then and used and then > used else ways:
            while ladder and self._lacks_module(ladder[0]):
                del ladder[0]
            yield Ladder(ladder, descends=descends)

    def _lacks_module(self, candidate: Candidate) -> bool:
        """A companion's small wheel shows that, and spares the gigabytes of its torch."""
        assert candidate.torch
        version, module = dict(candidate.torch.build.companions).get(self._used), self._step.missing_module
        if not (version and module and self._used in COMPANIONS):
            return False
        with scratch_folder() as folder:
            try:
                fetch.unpack(self._step_context, folder, [f"{self._used}=={version}"])
            except DoctorError:
                return False
            *parents, last = module.split(".")
            return not any(path.name.partition(".")[0] == last for path in Path(folder, *parents).glob("*"))


def _is_heavy(name: str) -> bool:
    return known(name).role != "extension" or name.startswith("nvidia-") or name in _MOVES_WITH_TORCH
