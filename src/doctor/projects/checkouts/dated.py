"""Everything as of a project's date, except the GPU stack, which is the nearest that suits the GPU."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Self

from doctor.knowledge.cuda import numbers
from doctor.knowledge.torch_builds import COMPANIONS, FOLLOWS_TORCH, Build, builds
from doctor.model.errors import DoctorError
from doctor.model.resolution import Variant
from doctor.model.snapshot.environment import Environment, Package
from doctor.projects.files.declared import Index, Install, Line
from doctor.projects.files.texts import Files
from doctor.projects.resolving import Pin, Resolver, resolver_for
from doctor.repair.building.sources import Tree
from doctor.repair.change import StepContext
from doctor.repair.search.releases import Releases
from doctor.repair.wheels import fetch
from doctor.repair.wheels.installing import public
from doctor.repair.wheels.resolving import RUNTIME_WHEELS, uv_settings
from doctor.repair.wheels.torch_requests import variant_of
from doctor.stack.fix_values import hardware_of
from doctor.stack.torch_choice import Hardware, choices, unsuited, why_none

DayOn = Callable[[Resolver], datetime | None]
# By then the packages that follow torch have a release for it.
_FOLLOWED_WITHIN = timedelta(days=45)
_MOST_RELAXED = 40
_MOST_BUILDS = 8
_CONTRADICTED = "Another of its requirements contradicts this one."
# PyPI's builds before the table's first: the last release that each holds for, and the newest GPU that it runs on.
# Source: the -gencode flags in torch/include/ATen/cuda/CUDAConfig.h of torch 1.12.1 and 2.0.1.
_EARLY_BUILDS = (((1, 12), 75), ((2, 0), 89))


@dataclass
class Present:
    """What an environment holds that a new set has to live with."""

    # The versions to keep where nothing speaks against them, and what the packages that stay require.
    versions: dict[str, str] = field(default_factory=dict)
    needs: list[str] = field(default_factory=list)
    # These stay as they are, and are not looked up.
    fixed: dict[str, str] = field(default_factory=dict)


class DatedSet:
    # False where the person has named the packages, and none of their pins may give way.
    may_relax = True

    def __init__(
        self, wished: Install, day: datetime | None, resolver: Resolver, hardware: Hardware, present: Present
    ):
        """Without a day, as on an index that gives no dates, the newest releases are taken."""
        self.resolver, self.pins = resolver, dict[str, Pin]()
        self._releases = Releases(resolver.step_context)
        # Each pin of the author's that gives way, by package, with the reason.
        self.reasons: dict[str, str] = {}
        self.variants: list[Variant] = []
        files = Files(resolver.cpu)
        lines = [line for line in wished.lines if files.applies(line.requirement.marker, resolver.python)]
        self._wished = wished = replace(wished, lines=lines)
        self._day, self._hardware, self._present = day, hardware, present
        self.install = install = replace(wished, lock=None, settings=dict(wished.settings))
        install.lines = [line for line in wished.lines if line.name not in present.fixed]
        install.constraints = [*wished.constraints, *Install.of(present.needs).lines]
        install.preferred = _preferring(wished.preferred, present.versions)
        excluded = wished.settings.get("exclude-dependencies", [])
        install.settings["exclude-dependencies"] = [*excluded, *present.fixed]
        if day:
            install.settings.setdefault("exclude-newer", day.isoformat())
            self._lift([*present.versions, *(line.name for line in wished.preferred)])

    @classmethod
    def at(
        cls, place: StepContext, wished: Install, present: Present, day_on: DayOn = lambda _: None
    ) -> Self:
        """For an environment that exists."""
        resolver = resolver_for(place.context, place.environment, place.progress)
        return cls(wished, day_on(resolver), resolver, hardware_of(place.context, place.environment), present)

    def as_written(self) -> dict[str, Pin]:
        """With the author's own GPU stack."""
        if self._wished.lock and not (self._present.versions or self._present.fixed):
            self.pins = self.resolver.resolve(self._wished)
            # The build of a release is chosen for this machine.
            if all(pin.version == public(pin.version) or pin.source for pin in self.pins.values()):
                return self.pins
        return self._resolve()

    def suit_the_gpu(self) -> None:
        """After `as_written`."""
        fixed, torch = self._present.fixed.get("torch"), self.pins.get("torch")
        if fixed:
            if followers := [name for name in FOLLOWS_TORCH if name in self.pins]:
                build = next((each for each in builds() if each.version == public(fixed)), None)
                self._move(
                    build or Build(public(fixed), "", "", "pypi"), followers, f"torch {fixed} is installed."
                )
        elif torch and (why := self._why_unsuited(torch)):
            self._replace_torch(torch, why)
        if self.may_relax:
            self._prefer_wheels()

    def add(self, requirements: Iterable[str]) -> None:
        """Keeps the versions that are chosen, wherever it can."""
        self.install.lines = [*self.install.lines, *Install.of(requirements).lines]
        self._resolve()

    def given_way(self) -> Iterator[str]:
        versions = {name: pin.version for name, pin in self.pins.items()} | self._present.fixed
        for line in {each.name: each for each in (*self._wished.constraints, *self._wished.lines)}.values():
            version, why = versions.get(line.name), self.reasons.get(line.name)
            why = why or ("It is installed already, and stays." if line.name in self._present.fixed else None)
            if why and line.number and not (version and line.requirement.specifier.contains(version, True)):
                outcome = f"gives way to {version}" if version else "is left out"
                yield f"{line.written.partition(';')[0].strip()} ({line.where}) {outcome}. {why}"
            elif why and line.name == "torch":
                yield f"torch {version} is used. {why}"
        if "torch" in self.reasons and all(line.name != "torch" for line in self._wished.lines):
            yield f"torch {versions['torch']} is used. {self.reasons['torch']}"

    def _why_unsuited(self, torch: Pin) -> str | None:
        version, _, channel = torch.version.partition("+")
        key = (version, self.resolver.cpu, channel or "pypi")
        if same := next((b for b in builds() if (b.version, b.machine, b.channel) == key), None):
            suits = same in self._suitable(version)
            return None if suits else unsuited(same, self._hardware, self.resolver.python)
        if not torch.url:
            return f"torch {version} has no wheel for Python {self.resolver.python} on {self.resolver.cpu}."
        if numbers(version) > numbers(builds()[-1].version):
            return None
        newest = next((gpu for last, gpu in _EARLY_BUILDS if numbers(version)[:2] <= last), 0)
        newest = newest if self.resolver.cpu == "x86_64" and channel != "cpu" else 0
        lacking = [f"{name} (sm_{gpu})" for name, gpu in self._hardware.gpus.items() if gpu > newest]
        if lacking:
            return f"torch {torch.version} has no kernels for the {lacking[0]}."
        folders = (Path(each.location) for each in self._wished.sources if each.kind == "folder")
        to_build = next((each for each in folders if self._hardware.gpus and Tree(each).builds_cuda), None)
        if to_build and not any(Path("/usr/local").glob("cuda-11*/bin/nvcc")):
            return f"{to_build.name} has CUDA code to build, and doctor can fetch no toolkit for torch {version}."
        return None

    def _suitable(self, version: str) -> list[Build]:
        """The same release first. Then PyPI's, which are what extensions are built against, the nearest first."""
        found = [choice.build for choice in choices(self._blank(version), self._hardware)]
        return sorted(found, key=lambda build: (build.version != version, not build.on_pypi))

    def _blank(self, torch: str) -> Environment:
        return Environment(
            "", "", self.resolver.python, machine=self.resolver.cpu, packages=[Package("torch", torch)]
        )

    def _replace_torch(self, torch: Pin, why: str) -> None:
        version, errors = public(torch.version), list[DoctorError]()
        index = fetch.settings_for(self.resolver.step_context).torch_index
        for build in self._suitable(version):
            if len(errors) < _MOST_BUILDS and (index or build.on_pypi):
                before = self.install, self.pins, dict(self.reasons)
                self.install = replace(self.install, settings=dict(self.install.settings))
                followers = COMPANIONS if build.version == version else FOLLOWS_TORCH
                try:
                    self._move(build, [name for name in followers if name in self.pins], why, index)
                    return
                except (fetch.UnresolvableError, fetch.IndexUnreachableError) as error:
                    (self.install, self.pins, self.reasons), self.variants = before, []
                    index = None if isinstance(error, fetch.IndexUnreachableError) else index
                    errors.append(error)
        reason = str(errors[-1]) if errors else why_none(self._blank(version), self._hardware)
        raise DoctorError(f"{why} No other torch can take its place. {reason or ''}".strip())

    def _move(self, build: Build, followers: list[str], why: str, index: str | None = None) -> None:
        """Resolves the stack alone, keeping each dated version that it allows, and then the rest around it."""
        install, companions = self.install, dict(build.companions)
        if not self.may_relax:
            pinned = {line.name for line in install.lines if line.requirement.specifier}
            followers = [name for name in followers if name not in pinned]
        wanted = [f"{name}=={companions[name]}" if name in companions else name for name in followers]
        if "torch" not in self._present.fixed:
            wanted.append(f"torch=={build.full_version}")
        if not build.on_pypi and index:
            variant = variant_of(build, [name for name in followers if name in COMPANIONS], index)
            self.variants, sources = [variant], uv_settings([variant], variant.packages)["sources"]
            install.settings["sources"] = install.settings.get("sources", {}) | sources
            install.indexes = [*install.indexes, Index("explicit", variant.url, variant.name)]
            wanted += variant.packages & {"triton"}
        stack = Install.of(wanted, install)
        dated = {
            name: pin.version for name, pin in self.pins.items() if pin.version and name not in followers
        }
        stack.preferred = _preferring([], dated | self._present.versions)
        if self._day and (release := self._releases.newest(f"torch=={build.version}")) and release.uploaded:
            stack.settings["exclude-newer"] = max(self._day, release.uploaded + _FOLLOWED_WITHIN).isoformat()
        pins = self.resolver.resolve(stack)
        moved = {name: pin.version for name, pin in pins.items() if pin.version != dated.get(name)}
        for name in (*moved, *(each for each in self.pins if re.match(RUNTIME_WHEELS, each))):
            self.reasons[name] = why if name == "torch" else f"It has to go with torch {build.version}."
        # Only torch requires NVIDIA's wheels, and an override would drop the extras that it asks for.
        install.lines = [line for line in install.lines if not re.match(RUNTIME_WHEELS, line.name)]
        install.lines += [line for line in stack.lines if line.name in install.settings.get("sources", {})]
        self._override({n: new for n, new in moved.items() if new and not n.startswith(("nvidia-", "cuda-"))})
        self._lift(pins)
        self.pins = {name: pin for name, pin in self.pins.items() if name not in self.reasons} | pins
        self._resolve()

    def _prefer_wheels(self) -> None:
        """A release that had wheels only for older Pythons seldom builds for this one."""
        newer = {}
        for pin in (each for each in self.pins.values() if not (each.url or each.source) and each.version):
            older = (replace(self.resolver, python=each) for each in ("3.8", "3.10", "3.7"))
            release = self._releases.oldest(f"{pin.name}>{pin.version}")
            if release and any(each.has_wheel(pin.requirement, self.install) for each in older):
                newer[pin.name] = str(release.version)
                self.reasons[pin.name] = f"{pin.version} has no wheel for Python {self.resolver.python}."
        if newer:
            self._override(newer)
            self._lift(newer)
            self._resolve()

    def _resolve(self) -> dict[str, Pin]:
        chosen = {name: public(pin.version) for name, pin in self.pins.items() if pin.version}
        for _ in range(_MOST_RELAXED):
            preferred = _preferring(self.install.preferred, chosen)
            try:
                self.pins = self.resolver.resolve(replace(self.install, preferred=preferred))
                return self.pins
            except fetch.UnresolvableError as error:
                if not (self.may_relax and self._relax(" ".join(error.details.split()))):
                    raise
        raise DoctorError(f"More than {_MOST_RELAXED} of its requirements cannot be met.")

    def _relax(self, said: str) -> bool:
        """Gives up the least that may make it resolve. False where nothing is left to give up."""
        install = self.install
        lifted = install.settings.get("exclude-newer-package", {})
        if too_new := set(re.findall(r"`([\w.-]+)` was filtered by `exclude-newer`", said)) - lifted.keys():
            self._lift(too_new)
            return True
        for line in (each for each in install.lines if each.name not in install.settings.get("sources", {})):
            if f" {line.name} was not found in the package registry" in said:
                self.reasons[line.name] = "The index has no such package."
                install.lines = [each for each in install.lines if each.name != line.name]
                return True
            if line.requirement.specifier and f"there is no version of {line.name}=" in said:
                return self._unpin(line, "The index has no such release.")
        pinned = [each for each in install.lines if each.requirement.specifier]
        needs = dict(re.findall(r"([\w.-]+)(?:[=<>~!]\S*)? depends? on ([\w.-]+)", said))
        blamed = [each for each in pinned if each.name in needs]
        for line in blamed:
            if line.name in FOLLOWS_TORCH and needs[line.name] == "torch":
                return self._unpin(line, "It does not go with the project's torch.")
        # pip once installed requirements that contradict each other, and took the line that names the package.
        overridden = {line.name for line in install.overrides}
        for line in reversed(pinned):
            if line.name not in overridden and re.search(rf"(?:depends on|and) {line.name}[=<>~!]", said):
                self.reasons[line.name] = _CONTRADICTED
                install.overrides = [*install.overrides, line]
                install.constraints = [each for each in install.constraints if each.name != line.name]
                return True
        # Two pins need different versions of a third package.
        others = [line for line in blamed if line.name != "torch"]
        return len(others) > 1 and self._unpin(others[-1], _CONTRADICTED)

    def _unpin(self, line: Line, why: str) -> bool:
        self.reasons[line.name] = why
        install, unpinned = self.install, Install.of([line.name]).lines
        install.lines = [each for each in install.lines if each.name != line.name] + unpinned
        install.overrides = [each for each in install.overrides if each.name != line.name]
        return True

    def _override(self, versions: dict[str, str]) -> None:
        install = self.install
        install.overrides = _preferring(install.overrides, versions)
        install.constraints = [line for line in install.constraints if line.name not in versions]

    def _lift(self, names: Iterable[str]) -> None:
        """These may be of any date."""
        if self._day:
            lifted = self.install.settings.get("exclude-newer-package", {})
            self.install.settings["exclude-newer-package"] = lifted | dict.fromkeys(names, False)


def _preferring(lines: list[Line], versions: dict[str, str]) -> list[Line]:
    """These lines, with those versions in place of their own."""
    exact = Install.of(f"{name}=={version}" for name, version in versions.items()).lines
    return [*(line for line in lines if line.name not in versions), *exact]
