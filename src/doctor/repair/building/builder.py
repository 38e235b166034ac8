"""Gets a wheel of a source package: a prebuilt one, one that is kept from an earlier build, or a new one."""

import errno
import hashlib
import json
import os
import shutil
import tempfile
import time
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import metadata
from itertools import islice
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename

from doctor.model.errors import DoctorError
from doctor.model.snapshot.environment import Environment
from doctor.model.text import duration, major_minor
from doctor.repair.building.compiling import Build
from doctor.repair.building.errors import DISK_IS_FULL, BuildError
from doctor.repair.building.inspecting import Inspector
from doctor.repair.building.prebuilt import prebuilt_wheels
from doctor.repair.building.sources import SourcePackage, Tree, download
from doctor.repair.building.toolchain import cache_folder
from doctor.repair.change import Placements, StepContext
from doctor.repair.scratch import scratch_folder
from doctor.repair.wheels import fetch
from doctor.repair.wheels.installing import previewed
from doctor.stack.building import makers_row, why_unsupported

_MOST_PREBUILT = 3


class Builder:
    def __init__(self, step_context: StepContext, prefix: str, leaving: Collection[str] = ()) -> None:
        """`prefix` is the staging folder, which may hold a new torch. `leaving` are packages that will be removed."""
        self._step_context, self._prefix, self._leaving = step_context, prefix, leaving
        python = major_minor(step_context.environment.python_version)
        own = Path(prefix, f"lib/python{python}/site-packages")
        # uv names the folder for the Python that it is given, which for a swap of wheels is doctor's.
        self._site = next(Path(prefix).glob("lib/python*/site-packages"), own)
        self._installer = step_context.environment.python if self._site == own else ""
        # What the report should say of how each package was got.
        self.notes: list[str] = []
        # The libraries that belong in a source's own folder.
        self.placements: Placements = {}
        # The staged versions, and the environment with them.
        self._preview: tuple[dict[str, str], Environment] = ({}, step_context.environment)

    def staged(self) -> dict[str, Path]:
        """The dist-info folder of each package in the staging folder."""
        found = self._site.glob("*.dist-info")
        return {canonicalize_name(metadata.PathDistribution(info).name): info for info in found}

    def versions(self) -> dict[str, str]:
        return {name: metadata.PathDistribution(info).version for name, info in self.staged().items()}

    @contextmanager
    def scratch(self, source: SourcePackage) -> Iterator[Path]:
        """Not in /tmp, which is often small and in memory."""
        try:
            with scratch_folder(str(cache_folder("builds"))) as folder:
                yield Path(folder)
        except OSError as error:
            why = DISK_IS_FULL if error.errno in (errno.ENOSPC, errno.EDQUOT) else f"{error}."
            if error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR):
                why += " DOCTOR_CACHE_DIR names another folder to build in."
            raise BuildError(source, why) from None

    def prebuilt(self, source: SourcePackage, scratch: Path) -> Path | None:
        if why := why_unsupported(source.name, self._step_context.context.gpus):
            raise DoctorError(why)
        if source.location or not (makers_row(source.name) or os.environ.get("DOCTOR_WHEEL_INDEX")):
            return None
        inspector = Inspector(self._step_context, self._site, self._displaced(), scratch, is_prebuilt=True)
        found = prebuilt_wheels(self._step_context, source, self._environment(), self.notes)
        for address in islice(found, _MOST_PREBUILT):
            self._step_context.progress.step(f"Downloading a prebuilt wheel of {source.name}")
            try:
                fault = inspector.fault(wheel := download(self._step_context, source, address, scratch))
            except (DoctorError, zipfile.BadZipFile) as error:
                fault = f"{str(error).rstrip('.')}."
            if not fault:
                self.notes.append(f"{source.name} is the prebuilt {wheel.name}.")
                return wheel
            self.notes.append(f"A prebuilt wheel of {source.name} was passed over. {fault}")
        return None

    def built(self, source: SourcePackage, tree: Tree, scratch: Path) -> Path:
        if os.geteuid() == 0 and os.stat(self._prefix).st_uid != 0:
            raise DoctorError(
                "doctor does not build as root for another user. Run it as the environment's owner."
            )
        build = Build(self._step_context, self._environment(), source, tree, scratch, str(self._site))
        needs_kernels = build.with_cuda and tree.builds_cuda
        inspector = Inspector(self._step_context, self._site, self._displaced(), scratch, needs_kernels)
        if tree.builds_cuda and not self._step_context.context.gpus:
            self.notes.append(f"There is no GPU, so {source} has no CUDA code. Name a GPU with --gpu.")
        if kept := self._kept(build):
            for wheel in kept.glob("*.whl"):
                if zipfile.is_zipfile(wheel) and not inspector.fault(wheel):
                    self.notes.append(f"{source} was not built again, since {wheel} is kept.")
                    return wheel
        began = time.monotonic()
        build.add_usual_tools()
        with self.in_place(source, tree):
            wheel = build.wheel(inspector.fault)
        self.notes.append(
            f"{source} was built in {duration(time.monotonic() - began)}. The log is {build.log}"
        )
        # A setup.py may have written a file such as version.py into a folder that stays.
        if kept := kept if tree.folder.is_relative_to(scratch) else self._kept(build):
            kept.mkdir(exist_ok=True)
            return wheel.replace(kept / wheel.name)
        return wheel

    @contextmanager
    def in_place(self, source: SourcePackage, tree: Tree | None) -> Iterator[None]:
        """An editable build writes libraries into its folder. They are staged instead, so that undo takes them away."""
        if not (source.is_editable and tree):
            yield
            return
        staging, before = Path(tempfile.mkdtemp(dir=self._prefix)), tree.libraries()
        old = {
            path: shutil.copy2(path, staging / f"old-{n}", follow_symlinks=False)
            for n, path in enumerate(before)
        }
        try:
            yield
        finally:
            now = tree.libraries()
            new = [path for path in now if now[path] != before.get(path)]
            staged = {str(path): str(shutil.move(path, staging / f"new-{n}")) for n, path in enumerate(new)}
            for path in (path for path in old if not os.path.lexists(path)):
                shutil.move(old[path], path)
        self.placements |= staged

    def unpack(self, wheel: Path, tree: Tree | None = None) -> None:
        """Into the staging folder. It records the source as its origin, for a later rebuild."""
        flags = ["--quiet", "--no-deps", "--no-cache", "--no-compile-bytecode", f"--prefix={self._prefix}"]
        installing = replace(self._step_context, builder=self._installer)
        fetch.run_uv(installing, ["install", *flags, "--", str(wheel)], fetch.DOWNLOAD_SECONDS)
        info = self.staged()[parse_wheel_filename(wheel.name)[0]]
        rows = [row for row in (info / "RECORD").read_text().splitlines() if "/direct_url.json," not in row]
        (info / "direct_url.json").unlink()
        if tree and tree.origin:
            (info / "direct_url.json").write_text(json.dumps(tree.origin))
            rows.append(f"{info.name}/direct_url.json,,")
        (info / "RECORD").write_text("\n".join(rows) + "\n")

    def _kept(self, build: Build) -> Path | None:
        """The folder for the wheel of this source, torch and targets."""
        if build.source.is_editable or not (digest := build.tree.digest()):
            return None
        environment, numpy = build.environment, build.environment.package("numpy")
        key = [
            digest,
            environment.torch and (environment.torch.version, environment.torch.cuda),
            build.toolchain.arches,
            numpy and numpy.version.partition(".")[0],
            environment.python_version.split(".")[:2],
            environment.machine,
            self._step_context.context.machine.platform.glibc,
        ]
        return cache_folder("wheels") / hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24]

    def _displaced(self) -> list[str]:
        return [*self.staged(), *self._leaving]

    def _environment(self) -> Environment:
        """As it will be once all that is staged is in place."""
        if (versions := self.versions()) != self._preview[0]:
            machine = previewed(self._step_context, str(self._site), self._displaced())
            self._preview = versions, machine.environments[0]
        return self._preview[1]
