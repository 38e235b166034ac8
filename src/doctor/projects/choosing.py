"""Chooses the builds of some packages that suit the GPUs and the driver, by reading each candidate's wheels.

The newest release comes first. Its other CUDA variants come before any older release.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from packaging.requirements import Requirement

from doctor.diagnose.diagnosis import Diagnosis
from doctor.diagnose.engine import diagnose
from doctor.knowledge import table
from doctor.knowledge.cuda import numbers
from doctor.knowledge.packages import known
from doctor.knowledge.torch_builds import COMPANIONS, Build, builds
from doctor.model.errors import DoctorError
from doctor.model.findings import Finding
from doctor.model.resolution import Variant
from doctor.model.snapshot.environment import Environment
from doctor.model.snapshot.machine import Snapshot
from doctor.model.snapshot.project import Project
from doctor.projects.files.declared import Install
from doctor.projects.judging import add_unread
from doctor.projects.resolving import Pin, Resolver, with_variants
from doctor.projects.wheels.reading import Reader
from doctor.remote.runtime.secrets import redact
from doctor.repair.wheels import fetch
from doctor.repair.wheels.installing import public
from doctor.repair.wheels.resolving import name_in
from doctor.repair.wheels.torch_requests import variant_of
from doctor.repair.wheels.variants import own_variant
from doctor.stack.context import CheckContext
from doctor.stack.fix_values import hardware_of
from doctor.stack.requirements import Installed
from doctor.stack.torch_choice import choices, unsuited, why_none

_MOST_RELEASES = 12
_CHANGE_THE_BUILD = {"replace-torch", "search", "match-torch", "mineru-pipeline"}
# A release is tried against what comes out this soon after it.
_SETTLED = timedelta(days=14)


@dataclass
class Candidate:
    requirements: list[str]
    variants: list[Variant]
    pins: dict[str, Pin]
    # As it would be once installed.
    judged: Diagnosis


@dataclass
class Chooser:
    specs: list[str]
    context: CheckContext
    # Where it would go, with what is there now.
    environment: Environment
    resolver: Resolver
    reader: Reader
    # Why each candidate was passed over, newest first.
    rejected: list[str] = field(default_factory=list)
    _is_torch_index_down: bool = False

    @property
    def _asked(self) -> list[str]:
        return list(map(name_in, self.specs))

    def candidates(self) -> Iterator[Candidate]:
        """Raises DoctorError where the specs cannot be resolved at all."""
        newest = self._resolve([])
        blank = replace(self.environment, packages=[], torch=None, linking=None)
        hardware = hardware_of(self.context, blank)
        suitable = [choice.build for choice in choices(blank, hardware)]
        if "torch" not in newest or numbers(newest["torch"].version) > numbers(builds()[-1].version):
            yield from self._judged(newest, [], [])
        if "torch" not in newest:
            return
        if not suitable:
            self.rejected.append(why_none(blank, hardware) or "")
        for pins in self._releases(newest, suitable):
            version = public(pins["torch"].version)
            same = [build for build in suitable if build.version == version]
            if not any(build.on_pypi for build in same):
                self.rejected.append(f"{self._title(pins)}: {self._why_not_from_pypi(version)}")
            for build in same:
                try:
                    yield from self._judged(pins, [], []) if build.on_pypi else self._as_variant(pins, build)
                except DoctorError as error:
                    self.rejected.append(f"{self._title(pins)} for CUDA {build.cuda}: {error}")

    def _releases(self, newest: dict[str, Pin], suitable: list[Build]) -> Iterator[dict[str, Pin]]:
        """With the torch that is installed; the newest; and then with each older torch that has a suitable build."""
        present = self.environment.package("torch")
        kept = public(present.version) if present and "torch" not in self._asked else None
        if any(build.version == kept for build in suitable) and kept != newest["torch"].version:
            with contextlib.suppress(fetch.UnresolvableError):
                if self._is_same_kind(pins := self._resolve([f"torch=={kept}"]), newest):
                    yield pins
        pins = newest
        for _ in range(_MOST_RELEASES):
            yield pins
            older = [b.version for b in suitable if numbers(b.version) < numbers(pins["torch"].version)]
            try:
                pins = self._resolve([f"torch<={max(older, key=numbers)}"]) if older else {}
            except fetch.UnresolvableError:
                return
            if not self._is_same_kind(pins, newest):
                return

    def _is_same_kind(self, pins: dict[str, Pin], newest: dict[str, Pin]) -> bool:
        """uv meets any limit on torch with some ancient release, or with one that has no wheel."""
        if "torch" not in pins or any(
            newest[name].url and not pins[name].url for name in self._asked if name in newest
        ):
            return False
        dates = [
            pins[name].uploaded for name in self._asked if name in pins and known(name).role == "application"
        ]
        torch = pins["torch"].uploaded
        return all(date is None or torch is None or date > torch - _SETTLED for date in dates)

    def _as_variant(self, pins: dict[str, Pin], build: Build) -> Iterator[Candidate]:
        index = fetch.settings_for(self.resolver.step_context).torch_index
        if index is None or self._is_torch_index_down:
            return
        companions = [name for name in COMPANIONS if name in pins]
        variants = [variant_of(build, companions, index)]
        wanted = [f"torch=={build.full_version}", *(variants[0].packages - {"torch", *companions})]
        wanted += [f"{name}=={public(pins[name].version)}" for name in companions]
        on_pypi = next((b.cuda for b in builds() if b.on_pypi and b[:2] == build[:2]), "")
        for name in pins.keys() & table("variants")["index"].keys():
            if numbers(on_pypi)[0] != numbers(build.cuda)[0]:
                variant, version = own_variant(
                    self.resolver.step_context, name, pins[name].version, build.cuda
                )
                variants.append(variant)
                wanted.append(f"{name}=={version}")
        wanted += [
            f"{name}=={pins[name].version}"
            for name in self._asked
            if name not in map(name_in, wanted) and name in pins and pins[name].url
        ]
        try:
            resolved = self._resolve(wanted, variants)
        except fetch.IndexUnreachableError as error:
            self._is_torch_index_down = redact(index) in str(error)
            if self._is_torch_index_down:
                raise DoctorError(f"PyTorch's index ({redact(index)}) cannot be reached.") from None
            raise
        yield from self._judged(resolved, wanted, variants)

    def _judged(
        self, pins: dict[str, Pin], wanted: list[str], variants: list[Variant]
    ) -> Iterator[Candidate]:
        self.resolver.progress.step(f"Reading the wheels of {self._title(pins)}")
        python, cpu = self.resolver.python, self.resolver.cpu
        blank = Environment(self.environment.name, "python", python, "project", cpu, site="/site-packages")
        environment = self.reader.environment(pins.values(), blank, Project(""))
        add_unread(environment, pins)
        assert environment.project
        # Where the first kernels lack the GPU, it is not worth gigabytes to find out more.
        environment.project.sampled = []
        host = replace(self.context.host, environments=[environment], programs=[])
        judged = diagnose(Snapshot([host]), self.context.assumed).targets[-1]
        if faults := [finding for finding in judged.errors if not _is_curable(finding)]:
            self.rejected.append(f"{self._title(pins)}: {faults[0].summary}")
            return
        named = [*map(Requirement, self.specs), *(Requirement(name_in(each)) for each in ("torch", *wanted))]
        chosen = {name_in(str(each)): each for each in reversed(named)}
        requirements = [
            f"{name}{'[' + ','.join(sorted(each.extras)) + ']' if each.extras else ''}=={pins[name].version}"
            for name, each in sorted(chosen.items(), key=lambda pair: named.index(pair[1]))
            if name in pins and pins[name].url
        ]
        yield Candidate([*requirements, *self._limits(pins, environment)], variants, pins, judged)

    def _limits(self, pins: dict[str, Pin], environment: Environment) -> list[str]:
        """An old application was never run with the major versions that came after it, such as transformers 5."""
        names = [n for n in self._asked if n in pins and pins[n].url and known(n).role == "application"]
        specs = [f"{name}=={public(pins[name].version)}" for name in names]
        try:
            # A variant's own index gives no dates.
            dated = self.resolver.resolve(Install.of(specs, no_deps=True)) if specs else {}
            day = max((pin.uploaded for pin in dated.values() if pin.uploaded), default=None)
            if day is None or day + _SETTLED > datetime.now(UTC):
                return []
            limit = Install(settings={"exclude-newer": (day + _SETTLED).isoformat()})
            then = self.resolver.resolve(Install.of(specs, limit))
        except DoctorError:
            return []
        direct = dict.fromkeys(need.name for need in Installed(environment).needs_of(names))
        majors = {name: numbers(then[name].version)[0] for name in direct if name in then and name in pins}
        newer = (name for name, major in majors.items() if major < min(numbers(pins[name].version)[0], 1000))
        return [f"{name}<{majors[name] + 1}" for name in newer if not self.environment.package(name)]

    def _resolve(self, more: list[str], variants: list[Variant] | None = None) -> dict[str, Pin]:
        install = with_variants([*self.specs, *more], variants or [])
        # An older release with a wheel is better than one that has to be built.
        install.settings["no-build-package"] = self._asked
        return self.resolver.resolve(install)

    def _title(self, pins: dict[str, Pin]) -> str:
        names = dict.fromkeys([*self._asked, "torch"])
        first, *others = [f"{name} {pins[name].version}".strip() for name in names if name in pins] or ["it"]
        return first + (f" with {', '.join(others)}" if others else "")

    def _why_not_from_pypi(self, version: str) -> str:
        cpu = self.resolver.cpu
        build = next((b for b in builds() if b.on_pypi and (b.version, b.machine) == (version, cpu)), None)
        if build is None:
            return f"PyPI has no CUDA build of that torch for {cpu}."
        return unsuited(build, hardware_of(self.context, self.environment), self.resolver.python)


def _is_curable(finding: Finding) -> bool:
    """By a fix that keeps the torch that was chosen, such as a newer ptxas."""
    offers = (each for each in finding.fixes if each.safety != "manual" and each.id != "newer-package")
    return any(_CHANGE_THE_BUILD.isdisjoint(step.kind() for step in offer.steps) for offer in offers)
