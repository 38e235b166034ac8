"""Reads a wheel before it is installed: whether it has kernels for the GPUs, and finds its symbols in this torch."""

import shutil
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import parse_wheel_filename

from doctor.knowledge import packages
from doctor.repair.change import StepContext
from doctor.repair.wheels.installing import previewed
from doctor.stack.context import described
from doctor.stack.link_faults import lacking


@dataclass
class Inspector:
    step_context: StepContext
    # The staged packages, which may hold a new torch, and the installed ones that they displace.
    staged_site: Path
    displaced: list[str]
    scratch: Path
    needs_kernels: bool = True
    # Another's build may also want libraries that are not here.
    is_prebuilt: bool = False

    def fault(self, wheel: Path, in_place: Collection[Path] = ()) -> str | None:
        """`in_place` are the libraries that an editable build has left in its folder."""
        name, site = parse_wheel_filename(wheel.name)[0], self.scratch / "inspected"
        shutil.rmtree(site, ignore_errors=True)
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
            files = archive.namelist()
        for record in site.glob("*.dist-info/RECORD"):
            record.write_text(record.read_text() + "".join(f"{path},,\n" for path in in_place))
        for entry in self.staged_site.glob("*"):
            if not (site / entry.name).exists():
                (site / entry.name).symlink_to(entry)
        environment = previewed(self.step_context, str(site), [*self.displaced, name]).environments[0]
        package, linking = environment.package(name), environment.linking
        if not (package and linking):
            return "The wheel cannot be read."
        for problem in (each for load in environment.loads_of(name) for each in load.problems):
            if problem.kind == "torch-symbols":
                return (
                    f"The wheel needs symbols that {environment.package('torch')} lacks: {lacking(problem)}."
                )
            if self.is_prebuilt:
                return f"The wheel needs a {problem.name} that is not here."
        if not packages.kernel_libraries(package):
            # A package that brings its CUDA source and no library compiles it on first use.
            has_source = any(each.endswith(".cu") or each.startswith("__editable__") for each in files)
            has_library = in_place or any(each.endswith(".so") for each in files)
            lacks_kernels = self.needs_kernels and (has_library or not has_source)
            return "The wheel has no GPU code." if lacks_kernels else None
        gpus = self.step_context.context.gpus_to_suit
        failing = [gpu for gpu in gpus if not packages.package_support(package, gpu.capability)]
        return f"The wheel has no kernels for {described(failing)}." if failing else None
