"""Unpacks a dated set beside an environment, and builds the packages that have no wheel."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.requirements import Requirement

from doctor.model.errors import DoctorError, TransportError
from doctor.model.text import counted
from doctor.projects.checkouts.dated import DatedSet
from doctor.projects.files.declared import Install
from doctor.projects.files.texts import linux
from doctor.projects.resolving import uv_pip
from doctor.repair.building.builder import Builder
from doctor.repair.building.errors import BuildError
from doctor.repair.building.sources import SourcePackage, fetch_source, left_as_it_was
from doctor.repair.change import StepContext
from doctor.repair.wheels import fetch
from doctor.stack import toolkits


class Staging:
    def __init__(
        self, step_context: StepContext, dated: DatedSet, prefix: str, leaving: Collection[str]
    ) -> None:
        self.step_context, self.dated, self.prefix = step_context, dated, prefix
        self.builder = Builder(step_context, prefix, leaving)

    def unpack(self, requirements: list[str]) -> None:
        if requirements:
            self.step_context.progress.step(f"Downloading {counted(len(requirements), 'package')}")
            self._install(requirements, ["--no-build", "-r", "pyproject.toml"])

    def build(self, source: SourcePackage, requirement: str, bring_torch: Callable[[], None]) -> list[str]:
        """Gives what the built package requires. `bring_torch` is called before a build that needs torch."""
        before = self.builder.versions()
        with self.builder.scratch(source) as scratch:
            if wheel := self.builder.prebuilt(source, scratch):
                self.builder.unpack(wheel)
            else:
                self._from_source(source, requirement, scratch, bring_torch)
        # A folder is given by its path alone, which may hold a bracket too.
        extras = Requirement(requirement).extras if re.match(r"[\w.-]+\[", requirement) else set()
        new = [name for name, version in self.builder.versions().items() if before.get(name) != version]
        return [line for name in new for line in self._needs(self.builder.staged()[name], extras)]

    def _from_source(
        self, source: SourcePackage, requirement: str, scratch: Path, bring_torch: Callable[[], None]
    ) -> None:
        """uv builds what does not need torch. It also fetches from some places that doctor cannot."""
        tree, unfetched, said = None, None, ""
        try:
            tree = fetch_source(self.step_context, source, scratch)
        except TransportError:
            raise
        except DoctorError as error:
            unfetched = error
        if not (tree and tree.extends_torch):
            self.step_context.progress.step(f"Building {source}")
            (scratch / "no-torch.txt").write_text("torch<0")
            flags = [f"--build-constraints={scratch}/no-torch.txt"]
            flags += ["--editable"] if source.is_editable else []
            try:
                with self.builder.in_place(source, tree), left_as_it_was(tree.folder if tree else scratch):
                    return self._install([], [*flags, requirement])
            except fetch.UnresolvableError as error:
                # The builder brings what uv does not: torch, undeclared tools, a compiler and Python's headers.
                said, environment = error.details, self.step_context.environment
                can_compile = environment.has_python_headers and toolkits.compiler(environment, "g++")
                if not re.search(r"torch<0|No module named", said) and (can_compile or not tree):
                    raise unfetched or BuildError(source, str(error)) from None
        if tree is None:
            raise unfetched or AssertionError
        if tree.extends_torch or re.search(r"torch<0|No module named 'torch", said):
            bring_torch()
        return self.builder.unpack(self.builder.built(source, tree, scratch), tree)

    def _needs(self, info: Path, extras: set[str]) -> Iterator[str]:
        markers = linux(self.dated.resolver.python, self.dated.resolver.cpu)
        cases = [markers | {"extra": each} for each in ("", *extras)]
        for need in map(Requirement, metadata.PathDistribution(info).requires or ()):
            if not need.marker or any(map(need.marker.evaluate, cases)):
                need.marker = None
                yield str(need)

    def _install(self, requirements: list[str], flags: list[str]) -> None:
        step_context = replace(self.step_context, builder=self.step_context.environment.python)
        arguments = ["install", "--no-deps", "--no-compile-bytecode", f"--prefix={self.prefix}", *flags]
        install = Install.of([], self.dated.install)
        install.settings.pop("exclude-dependencies", None)
        with TemporaryDirectory(prefix="doctor-") as folder:
            uv_pip(step_context, Path(folder), install, arguments, requirements)
