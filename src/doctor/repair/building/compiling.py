"""Builds a wheel, and builds it again with other flags for as long as those cure its first error."""

import json
import os
import re
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import psutil

from doctor.knowledge import table
from doctor.knowledge.modules import distribution_of
from doctor.model.errors import DoctorError, UsageError
from doctor.model.snapshot.environment import Environment
from doctor.model.text import counted, shortened
from doctor.repair.building import errors
from doctor.repair.building.sources import SourcePackage, Tree, left_as_it_was
from doctor.repair.building.toolchain import Changes, Toolchain, cache_folder
from doctor.repair.building.watching import run_build
from doctor.repair.change import StepContext
from doctor.repair.wheels import fetch
from doctor.stack.building import makers_row
from doctor.stack.context import described
from doctor.transport.payload import script


@dataclass
class Build:
    step_context: StepContext
    # As it will be once the packages in `staged_site` are in place.
    environment: Environment
    source: SourcePackage
    tree: Tree
    scratch: Path
    staged_site: str

    def __post_init__(self) -> None:
        torch, gpus = self.environment.torch, self.step_context.context.gpus
        self.with_cuda = bool(self.tree.has_cuda and gpus and torch and not (torch.hip or torch.xpu))
        self.toolchain = Toolchain(self.step_context, self.environment, self.with_cuda)
        name = re.sub(r"[^\w.]+", "-", str(self.source))
        self.log = cache_folder("logs") / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}.log"

    def add_usual_tools(self) -> None:
        """Those that it declares, and those that a setup.py takes for granted."""
        declared = self.tree.build_requirements
        is_newer = any(re.match(r"setuptools[>=]=?(8[1-9]|9\d)", each) for each in declared)
        usual = [each for each in table("building")["tools"] if not (is_newer and "setuptools" in each)]
        self._add_tools([*usual, *declared])

    def wheel(self, fault_of: Callable[[Path, list[Path]], str | None]) -> Path:
        """`fault_of` judges the wheel, with the libraries that an editable build has left in its folder."""
        before = self.tree.libraries()
        self.step_context.progress.output(f"The log is {self.log}")
        try:
            with left_as_it_was(self.tree.folder), open(self.log, "ab", buffering=0) as log:
                wheel = self._until_it_builds(log)
            new = [path for path, stamp in self.tree.libraries().items() if before.get(path) != stamp]
            if fault := fault_of(wheel, new if self.source.is_editable else []):
                raise DoctorError(f"Its build ended without an error. {fault} {self.toolchain.lacks}")
        except UsageError:
            raise
        except DoctorError as error:
            raise errors.BuildError(
                self.source, f"{str(error).rstrip('. ')}. The log is {self.log}"
            ) from None
        return wheel

    def _add_tools(self, requirements: list[str]) -> None:
        # The extension has to be built against the very torch and NumPy that it will run with.
        present = self.scratch / "present.txt"
        present.write_text("torch\nnumpy" if self.environment.package("numpy") else "torch")
        arguments = ["install", "--quiet", f"--target={self.scratch}/tools", f"--excludes={present}"]
        fetch.run_uv(self.step_context, [*arguments, "--", *requirements], fetch.DOWNLOAD_SECONDS)

    def _until_it_builds(self, log: BinaryIO) -> Path:
        changes, jobs, tried = Changes(), self._jobs(), list[object]()
        # The releases that would not have needed what was tried.
        torch = ""
        progress, began = self.step_context.progress, time.monotonic()
        while (output := self._attempt(changes, jobs, log, began)) is not None:
            summary, row = errors.retry_for(error := errors.first_error(output))
            cure = {key: value for key, value in row.items() if key != "torch"}
            torch = row.get("torch", torch)
            if re.search(errors.NO_MEMORY, error) and jobs > 1:
                jobs //= 2
                progress.output(f"The compiler ran out of memory. Going on with {counted(jobs, 'job')}.")
                continue
            if (tool := self._missing_tool(error)) and tool not in tried:
                tried.append(tool)
                progress.output(f"Its build needs {tool}, and does not say so. Building again with {tool}.")
                self._add_tools([tool])
            elif cure and cure not in tried:
                tried.append(cure)
                for key, value in cure.items():
                    setattr(changes, key, getattr(changes, key) + value if isinstance(value, list) else value)
                progress.output(f"{summary} Building again with {_described(cure)}.")
            else:
                raise DoctorError(self._reason(error, summary, torch))
            shutil.rmtree(self.scratch / "build", ignore_errors=True)
        if not (wheel := next(self.scratch.glob("wheel/*.whl"), None)):
            raise DoctorError("Its build ended without an error, and made no wheel.")
        return wheel

    def _attempt(self, changes: Changes, jobs: int, log: BinaryIO, began: float) -> str | None:
        scratch, toolchain, system = self.scratch, self.toolchain, self.tree.build_system
        shutil.rmtree(scratch / "cuda", ignore_errors=True)
        for name in ("temp", "wheel"):
            (scratch / name).mkdir(exist_ok=True)
        # Objects in the source's own build folder may be for another torch.
        (scratch / "setup.cfg").write_text(f"[build]\nbuild_base = {str(scratch).replace('%', '%%')}/build\n")
        programs = [f"{scratch}/cuda/bin", f"{scratch}/tools/bin", os.path.dirname(self.environment.python)]
        variables = {
            **os.environ,
            **makers_row(self.source.name).get("variables", {}),
            **toolchain.variables(scratch / "cuda", changes),
            **dict.fromkeys(("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"), str(jobs)),
            "PATH": os.pathsep.join([*programs, os.environ.get("PATH", os.defpath)]),
            "PYTHONPATH": f"{scratch}/tools:{self.staged_site}",
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONUNBUFFERED": "1",
            "DIST_EXTRA_CONFIG": f"{scratch}/setup.cfg",
            "TMPDIR": f"{scratch}/temp",
            "LANGUAGE": "en",
        }
        request = {
            "backend": system.get("build-backend", "setuptools.build_meta:__legacy__"),
            "backend_path": [str(self.tree.folder / each) for each in system.get("backend-path", [])],
            "hook": "build_editable" if self.source.is_editable else "build_wheel",
            "output": f"{scratch}/wheel",
            "capabilities": toolchain.capabilities,
        }
        torch, gpus = self.environment.torch, self.step_context.context.gpus_to_suit
        title = f"Building {self.source}" + (f" against torch {torch.version}" if torch else "")
        if toolchain.capabilities:
            title += f" for {described(gpus)}, with CUDA {toolchain.release} and {counted(jobs, 'job')}"
        self.step_context.progress.step(title)
        log.write(f"== {title}: {json.dumps(vars(changes))}\n".encode())
        command = [self.environment.python, "-c", script("build_wheel")[-1], json.dumps(request)]
        return run_build(command, self.tree.folder, variables, log, self.step_context.progress, began)

    def _jobs(self) -> int:
        if (chosen := os.environ.get("MAX_JOBS", "")).isdecimal() and int(chosen):
            return int(chosen)
        limits = self.step_context.context.machine.limits
        memory = min(filter(None, [psutil.virtual_memory().available, limits.memory_bytes if limits else 0]))
        each = makers_row(self.source.name).get("job_memory", table("building")["job_memory"]) * 2**30
        return max(1, min(len(os.sched_getaffinity(0)), int(memory / each)))

    def _missing_tool(self, error: str) -> str | None:
        """Its name comes from the table of modules, or from the source's own requirements."""
        module = re.search(r"No module named '((\w+)[\w.]*)", error)
        if not module or module[2] == "torch":
            return None
        pattern = rf"""_requires?\s*=\s*\[[^]]*["']({module[2].replace("_", "[-_]")})["'<>=~!]"""
        named = re.search(pattern, self.tree.build_code)
        return distribution_of(module[1]) or (named[1] if named else None)

    def _reason(self, error: str, summary: str, torch: str) -> str:
        if re.search(errors.NO_SPACE, error):
            return errors.DISK_IS_FULL
        if re.search(errors.NO_MEMORY, error):
            return "The compiler ran out of memory. It had only one job. Close other programs, or add memory or swap."
        if self.toolchain.lacks and re.search("(?i)cuda|nvcc", error):
            return self.toolchain.lacks
        said = shortened(error.replace(f"{self.tree.folder}/", ""), 300).rstrip(".")
        offer = errors.older_torch(self.step_context.context, self.environment, torch) if torch else ""
        return f"{summary} Its first error is: {said}. {offer}".strip()


def _described(cure: dict[str, Any]) -> str:
    if "standard" in cure:
        return f"-std=c++{cure['standard']}"
    return " ".join(cure.get("flags", []) + cure.get("nvcc_flags", [])) or "gcc from conda-forge"
