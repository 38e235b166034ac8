"""Provides nvcc, gcc and Python's headers for a build, and puts doctor's flags in front of the compilers."""

import json
import os
import re
import shlex
import sys
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from doctor.knowledge import arch_list, table
from doctor.knowledge.cuda import numbers
from doctor.model.errors import DoctorError
from doctor.model.snapshot.environment import Environment
from doctor.model.text import byte_size, major_minor
from doctor.repair.change import StepContext
from doctor.repair.scratch import scratch_folder
from doctor.stack import toolkits
from doctor.stack.context import described
from doctor.transport.payload import script

# The oldest that compiles the C++20 of torch's headers.
_OLDEST_GCC = 11


@dataclass
class Changes:
    """What a build does differently after a failure."""

    standard: int = 0
    flags: list[str] = field(default_factory=list)
    nvcc_flags: list[str] = field(default_factory=list)
    own_compiler: bool = False


def cache_folder(name: str) -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "doctor")
    folder = Path(os.environ.get("DOCTOR_CACHE_DIR") or usual, name).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def from_conda_forge(
    step_context: StepContext, name: str, specs: list[str], folder: Path, leave_out: Collection[str] = ()
) -> Path:
    """Fills the folder, unless it is there. It appears whole or not at all."""
    if not folder.is_dir():
        from doctor.repair import conda_forge

        packages = conda_forge.resolve(step_context, specs, leave_out)
        size = byte_size(sum(package.size or 0 for package in packages))
        step_context.progress.step(f"Downloading {name} from conda-forge ({size})")
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with scratch_folder(str(folder.parent)) as scratch:
                conda_forge.unpack(step_context, packages, f"{scratch}/{name}", str(folder))
                os.rename(f"{scratch}/{name}", folder)
        except OSError as error:
            # Another doctor may have been faster.
            if not folder.is_dir():
                raise DoctorError(f"{folder} could not be made: {error.strerror}.") from None
    return folder


class Toolchain:
    def __init__(self, step_context: StepContext, environment: Environment, with_cuda: bool) -> None:
        """`environment` is as it will be once all that is staged is in place."""
        self._step_context, self._environment = step_context, environment
        gpus, torch = step_context.context.gpus_to_suit, environment.torch
        self.capabilities = sorted({gpu.capability for gpu in gpus}) if with_cuda else []
        self.arches, self.release, self._home = "", "", ""
        # Why there is no nvcc. A package that compiles its CUDA code at run time is built without.
        self.lacks = ""
        if with_cuda and torch and torch.cuda:
            found = toolkits.toolkit_fix(step_context.context, environment)
            self.arches = arch_list.repaired("", self.capabilities, torch) or ""
            self.release = found.get("toolkit_found") or found.get("toolkit_release", "")
            self._home = found.get("toolkit_home", "")
            if not (self.arches and self.release):
                self.lacks = (
                    f"No toolkit of torch's CUDA {torch.cuda} for {described(gpus)} is on this machine, "
                    "and doctor can fetch only CUDA 12 and later. Install a torch for CUDA 12."
                )
        elif with_cuda:
            self.lacks = "torch is a build without CUDA. Run `doctor --fix` first."
        if self.lacks:
            self.capabilities = []

    def variables(self, folder: Path, changes: Changes) -> dict[str, str]:
        """Lays out a CUDA_HOME in `folder`, whose `bin` holds the compilers."""
        (programs := folder / "bin").mkdir(parents=True)
        home = Path(self._home or self._fetched_toolkit()) if self.capabilities else None
        gcc, gxx = self._compilers(changes.own_compiler)
        compilers = {"cc": gcc, "gcc": gcc, "c++": gxx, "g++": gxx}
        includes = [str(Path(__file__).parent)]
        variables = {"CC": f"{programs}/gcc", "CXX": f"{programs}/g++"}
        environment = self._environment
        lacks_gcc = environment.python_headers_need_system_gcc and not toolkits.compiler(environment, "gcc")
        if environment.has_python_headers is False or lacks_gcc:
            python = major_minor(environment.python_version)
            fetched = self._fetched(f"python-{python}", [f"python {python}.* *_cpython"])
            changes = replace(
                changes, flags=[*changes.flags, "-isystem", f"{fetched}/include/python{python}"]
            )
        if home:
            compilers["nvcc"] = f"{home}/bin/nvcc"
            self._link(home, folder)
            includes.append(f"{folder}/include/cccl")
            variables |= dict.fromkeys(("CUDA_HOME", "CUDA_PATH"), str(folder)) | {
                "CUDACXX": f"{programs}/nvcc",
                "LIBRARY_PATH": _before("LIBRARY_PATH", f"{folder}/lib64", f"{folder}/lib64/stubs"),
                "TORCH_CUDA_ARCH_LIST": self.arches,
                "FORCE_CUDA": "1",
            }
        targets = [
            f"-gencode=arch=compute_{major}{minor},code={kind}_{major}{minor}"
            for major, minor, ptx in re.findall(r"(\d+)\.(\d)(\+PTX)?", self.arches)
            for kind in (("sm", "compute") if ptx else ("sm",))
        ]
        settings = json.dumps(vars(changes) | {"targets": targets, "host_compiler": gxx})
        for name, real in compilers.items():
            command = shlex.join([sys.executable, *script("compiler"), settings, real])
            (programs / name).unlink(missing_ok=True)
            (programs / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (programs / name).chmod(0o755)
        return variables | {"CPATH": _before("CPATH", *includes)}

    def _compilers(self, is_own: bool) -> tuple[str, str]:
        environment = self._environment
        gcc, gxx = toolkits.compiler(environment, "gcc"), toolkits.compiler(environment, "g++")
        chosen = toolkits.compiler(environment, "CC"), toolkits.compiler(environment, "CXX")
        if chosen[0] and chosen[1] and chosen[0].version:
            gcc, gxx = chosen
        newest = table("toolkits")["newest_gcc"].get(self.release, 99)
        if gcc and gxx and not is_own and _OLDEST_GCC <= numbers(gcc.version or "")[0] <= newest:
            return gcc.path, gxx.path
        folder = self._fetched("gcc", table("toolkits")["compiler_packages"])
        return f"{folder}/bin/gcc", f"{folder}/bin/g++"

    def _fetched_toolkit(self) -> Path:
        specs = [f"cuda-version {self.release}.*", *table("toolkits")["packages"]]
        return self._fetched(f"cuda-{self.release}", specs)

    def _fetched(self, name: str, specs: list[str]) -> Path:
        """From conda-forge, once for all environments."""
        folder = cache_folder("tools") / f"{name}-{self._environment.machine}"
        return from_conda_forge(self._step_context, name, specs, folder, table("toolkits")["borrowed"])

    def _link(self, home: Path, folder: Path) -> None:
        """What the toolkit lacks comes from NVIDIA's wheels, which have libcublas.so.12 and no libcublas.so."""
        sites = dict.fromkeys(
            each.location for each in self._environment.packages if each.name.startswith("nvidia-")
        )
        roots = [*home.glob(f"targets/*{self._environment.machine.replace('aarch64', 'sbsa')}*")] or [home]
        # A distribution's toolkit lies where the compiler looks by itself.
        roots = [] if home == Path("/usr") else roots
        roots += [root for site in sites for root in sorted(Path(site).glob("nvidia/*"))]
        links = [
            (f"bin/{path.name}", path) for path in home.glob("bin/*") if re.match("cu|nv|ptxas", path.name)
        ]
        for root in roots:
            links += [(f"include/{path.name}", path) for path in root.glob("include/*")]
            links += [
                (f"lib64/{re.sub(r'(?<=[.]so)[.0-9]+$', '', path.name)}", path)
                for path in root.glob("lib*/*")
            ]
        for name, path in links:
            (folder / name).parent.mkdir(exist_ok=True)
            if path.exists() and not (folder / name).exists():
                (folder / name).symlink_to(path)


def _before(variable: str, *folders: str) -> str:
    return os.pathsep.join(filter(None, [*folders, os.environ.get(variable)]))
