"""Installs the builds that suit a machine, in one run with the fixes that they need; or says which they are."""

import platform
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, filterfalse

from packaging.requirements import InvalidRequirement, Requirement

from doctor.advice.installing import pip_arguments
from doctor.api.choosing import narrowed, place_of, why_unread
from doctor.api.fixing import make_last, require_consent
from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.knowledge.gpus import cpu_beside
from doctor.model.errors import DoctorError, TransportError, UsageError
from doctor.model.findings import Finding, Offer
from doctor.model.options import FixOptions, Selection
from doctor.model.results import Applied
from doctor.model.snapshot.environment import Environment
from doctor.model.steps import InstallBuilds, InstallSources, Step
from doctor.model.text import command_line, listed
from doctor.progress import Progress
from doctor.projects.checkouts.planning import plan_lines, set_for
from doctor.projects.choosing import Candidate, Chooser
from doctor.projects.pythons import PYTHONS
from doctor.projects.resolving import USUAL_GLIBC, Resolver
from doctor.projects.wheels.reading import Reader
from doctor.remote.runtime.secrets import redact
from doctor.repair.change import Change, NotApplicableError, StepContext
from doctor.repair.place import Place, Plan
from doctor.repair.runner import repair
from doctor.repair.scratch import scratch_folder
from doctor.repair.wheels.client import Client
from doctor.repair.wheels.fetch import UnresolvableError
from doctor.repair.wheels.installing import AlreadyInstalledError
from doctor.stack.context import described
from doctor.stack.requirements import from_an_index
from doctor.transport.local import LocalTransport

_ID = "install"


def install(
    specs: Sequence[str], report: Report, selection: Selection, options: FixOptions, progress: Progress
) -> Report:
    """Raises DoctorError, with each candidate's reason, where no build suits."""
    target = _where(report, selection, options.dry_run)
    if platform.system() != "Linux" or (target.environment and target.environment.is_windows):
        raise UsageError("`doctor install` needs Linux. Install with uv or pip, and then run `doctor --fix`.")
    with scratch_folder() as folder:
        installation = _Installation(_checked(specs), target, options, progress, folder)
        try:
            if options.dry_run:
                is_there = target.environment and not selection.snapshots
                return installation.described(report, place_of(target, selection) if is_there else None)
            place = place_of(target, selection)
            assert place
            return installation.carried_out(place, narrowed(report, [target]))
        except UnresolvableError as error:
            raise UsageError(f"{listed(specs)} cannot be resolved. {error}") from None


class _Installation:
    def __init__(
        self, specs: list[str], target: Diagnosis, options: FixOptions, progress: Progress, folder: str
    ) -> None:
        assert target.context
        self._target, self._options, self._progress = target, options, progress
        self._context = context = target.context
        if not context.gpus:
            raise UsageError("There is no NVIDIA GPU to choose builds for. Name one with --gpu.")
        cpus = set(map(cpu_beside, context.assumed.gpus)) if options.dry_run else set()
        if len(cpus) > 1:
            raise UsageError(
                "These GPUs sit beside different CPUs, so no one install suits them. Name one kind."
            )
        real = target.environment or Environment(
            ".venv", ".venv/bin/python", PYTHONS[0], state_folder=".venv/.doctor"
        )
        cpu = next(iter(cpus), real.machine or context.machine.platform.machine)
        self._real = real if cpu == real.machine else replace(real, machine=cpu, packages=[], torch=None)
        glibc = None if cpus and self._real is not real else context.machine.platform.glibc
        resolver = Resolver(real.python_version, cpu, glibc or USUAL_GLIBC, progress)
        self._specs, self._addresses = specs, list(filter(is_address, specs))
        self._sources = [spec for spec in specs if not (is_address(spec) or resolver.has_wheel(spec))]
        wheels = [spec for spec in specs if spec not in (*self._sources, *self._addresses)]
        self._chooser = Chooser(wheels, context, self._real, resolver, Reader(folder, Client(), progress))
        # Why builds that suit the GPUs could not be installed.
        self._obstacles: list[str] = []

    def described(self, report: Report, place: Place | None) -> Report:
        if (chosen := next(self._offers(), None)) is None:
            raise self._none_suits()
        offer, candidate = chosen
        builds = offer.steps[0]
        place = place if self._real is self._target.environment else None
        entry = Applied(_ID, _ID, "planned", offer.summary, changes=self._passed_over())
        if isinstance(builds, InstallSources):
            entry.notes, entry.download_bytes = ["A package that is built may require more."], None
            if place:
                self._add_moves(entry, place, offer)
            else:
                at = StepContext(
                    LocalTransport(), self._context, self._real, Finding("error", ""), self._progress
                )
                entry.changes += plan_lines(at, set_for(at, builds))
            self._target.applied = [entry]
            return report.with_ancestors([self._target])
        assert candidate and isinstance(builds, InstallBuilds)
        judged, wanted = candidate.judged, builds.requirements
        assert judged.environment and judged.environment.project
        entry.notes = [
            f"With {words[0]}: ".ljust(10)
            + command_line([*words, "install", *pip_arguments(wanted, builds.variants, words[0] == "uv")])
            for words in (["uv", "pip"], ["pip"])
        ]
        entry.notes += [f"After the install, `doctor --fix` repairs this: {f.summary}" for f in judged.errors]
        judged.findings = [
            f.mitigated("`doctor --fix` repairs it after the install") if f.severity == "error" else f
            for f in judged.findings
        ]
        entry.download_bytes, judged.applied = judged.environment.project.wheel_bytes, [entry]
        if place:
            self._add_moves(entry, place, offer)
        else:
            entry.changes += [f"Install {pin.name} {pin.version}" for pin in candidate.pins.values()]
        return Report([*report.with_ancestors([self._target]).targets[:1], judged], report.assumed)

    def _add_moves(self, entry: Applied, place: Place, offer: Offer) -> None:
        """Every package that would move in the environment as it is."""
        try:
            plan = self._plan(place, offer)
        except AlreadyInstalledError:
            entry.detail, entry.download_bytes = "Those builds are installed already.", 0
        except TransportError:
            raise
        except DoctorError as error:
            self._note_obstacle(error)
            raise self._none_suits() from None
        else:
            proposed = plan.proposed()
            entry.changes += proposed.changes
            entry.safety, entry.detail, entry.packages = proposed.safety, proposed.detail, proposed.packages

    def carried_out(self, place: Place, report: Report) -> Report:
        plans = self._plans(place)
        try:
            first = next(plans, None)
        except AlreadyInstalledError:
            self._progress.step("Those builds are installed already")
            return repair(place, report, self._options, self._progress, make_last)
        if first is None:
            raise self._none_suits()
        result = repair(place, report, self._options, self._progress, make_last, chain([first], plans))
        own = place.own_targets(result)[0]
        if not any(entry.run for entry in own.applied or ()):
            self._obstacles += [entry.detail for entry in own.applied or ()]
            raise self._none_suits()
        return result

    def _note_obstacle(self, error: DoctorError) -> None:
        is_hopeless = isinstance(error, UnresolvableError) and not self._chooser.specs
        if is_hopeless or isinstance(error, UsageError):
            raise error
        self._obstacles.append(str(error))

    def _plan(self, place: Place, offer: Offer) -> Plan:
        return place.plan(self._target, Finding("error", offer.summary, cause=_ID), offer, self._progress)

    def _plans(self, place: Place) -> Iterator[Plan]:
        for offer, _ in self._offers():
            self._progress.step(f"Planning: {offer.summary}")
            try:
                plan = self._plan(place, offer)
            except (NotApplicableError, TransportError):
                raise
            except DoctorError as error:
                self._note_obstacle(error)
                continue
            require_consent(plan, self._options, self._progress)
            plan.changes.append(Change([], notes=self._passed_over()))
            yield plan
            # A build that failed is not worth hours more with each older torch.
            if self._sources or self._addresses:
                return

    def _offers(self) -> Iterator[tuple[Offer, Candidate | None]]:
        for candidate in self._chooser.candidates() if self._chooser.specs else [None]:
            wheels, variants = (candidate.requirements, candidate.variants) if candidate else ([], [])
            titles = [each.replace("==", " ") for each in wheels if "==" in each]
            titles += [*self._sources, *map(redact, self._addresses)]
            step: Step = InstallSources([*wheels, *self._sources], variants, self._addresses)
            if candidate and not (self._sources or self._addresses):
                versions = {pin.name: pin.version for pin in candidate.pins.values() if pin.url}
                step = InstallBuilds(wheels, variants, versions)
            yield Offer(_ID, "safe", f"Install {listed(titles)}.", [step]), candidate

    def _passed_over(self) -> list[str]:
        reasons = [*self._chooser.rejected, *(f"a build that suits: {why}" for why in self._obstacles)]
        more = [f"{len(reasons) - 3} more were not chosen."] if len(reasons) > 3 else []
        return [*(f"Not {reason}" for reason in reasons[:3]), *more]

    def _none_suits(self) -> DoctorError:
        """The GPU is blamed only where no build got past it."""
        if reasons := list(dict.fromkeys(self._obstacles)):
            if self._sources or self._addresses:
                return DoctorError(f"Nothing was installed. {reasons[0]}")
            return DoctorError(f"{listed(self._specs)} cannot be installed. {reasons[0]}", reasons[1:])
        driver = f" with driver {self._context.driver_version}" if self._context.driver_version else ""
        message = f"No build of {listed(self._specs)} suits {described(self._context.gpus)}{driver}."
        return DoctorError(message, self._chooser.rejected)


def is_address(spec: str) -> bool:
    """Of a git repository or a source archive, with or without `NAME @` before it."""
    return bool(re.search(r"^(?:[\w.-]+(?:\[.*\])? *@ *)?git\+\w+://|\.(?:zip|tgz|tar\.\w+)(?:#.*)?$", spec))


def _checked(specs: Sequence[str]) -> list[str]:
    for spec in filterfalse(is_address, specs):
        try:
            Requirement(*from_an_index([spec]))
        except (InvalidRequirement, DoctorError):
            raise UsageError(
                f"{spec!r} is not a package, such as vllm or 'torch>=2.8'. For a file, use -r."
            ) from None
    return list(specs)


def _where(report: Report, selection: Selection, is_dry: bool) -> Diagnosis:
    """The environment that was named or is activated. A dry run can do with the host alone."""
    is_named = selection.names_a_place or selection.snapshots
    found = [target for target in report.targets if target.kind == "environment"]
    found = [target for target in found if is_named or (target.environment and target.environment.active)]
    if len(found) > 1 or report.is_fleet or selection.named("project"):
        raise UsageError("`doctor install` works on one environment. Name it with --python.")
    target = (found or report.targets)[0]
    if why := why_unread(target):
        raise TransportError(why)
    if target.is_blocked and not is_dry:
        raise DoctorError(str(target.interruption))
    if not (found or is_dry):
        raise UsageError(
            "No environment is activated. Make one with `uv venv`, or name one with --python PATH."
        )
    return target
