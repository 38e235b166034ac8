"""Plans to build an installed extension again, from the source that it came from."""

import os
import zipfile
from pathlib import Path

from packaging.utils import parse_wheel_filename

from doctor.model.errors import DoctorError
from doctor.model.resolution import Resolution
from doctor.model.snapshot.environment import Package
from doctor.model.text import duration
from doctor.remote.runtime.secrets import redact
from doctor.repair.building.builder import Builder
from doctor.repair.building.sources import SourcePackage, Tree, fetch_source
from doctor.repair.change import NotApplicableError, Placements, StepContext
from doctor.stack.building import makers_row, source_of

# nvcc on one file that includes torch's headers, and the same again for the C++ files and the link.
_SECONDS_PER_FILE = 120
_MOST_JOBS = 4


def source_for(step_context: StepContext, package: Package) -> SourcePackage:
    """Raises NotApplicableError where it cannot be built again."""
    environment, where = step_context.environment, source_of(package)
    if not step_context.transport.is_local or environment.is_windows or environment.project:
        raise NotApplicableError("doctor builds only on the Linux machine that it runs on. Run it there.")
    if where is None or (package.editable and not where.startswith("/")):
        raise NotApplicableError(f"{package} is not known to come from a source that can be built again.")
    if where.startswith(f"{package.name}=="):
        version = where.partition("==")[2]
        return SourcePackage(package.name, version=version, versions=f"=={version}")
    if where.startswith("/") and not os.path.exists(where):
        raise NotApplicableError(f"{package} was built from {where}, which is no longer there.")
    if where.startswith("/") and os.stat(where).st_uid not in (0, os.geteuid()):
        raise NotApplicableError(f"{package} was built from {where}, which belongs to another user.")
    return SourcePackage(package.name, where)


def plan_line(source: SourcePackage, package: Package) -> str:
    """With how long it may take, by the number of CUDA files that are compiled into it now."""
    files = sum(sum(library.kernels.values()) for library in package.libraries)
    jobs = min(len(os.sched_getaffinity(0)), _MOST_JOBS)
    seconds = _SECONDS_PER_FILE * (1 + -(-max(files, 1) // jobs))
    unless = ", unless its makers have a wheel" if makers_row(package.name) and not source.location else ""
    where = redact(source.location) or "its source on the index"
    return f"Build {package} again from {where}{unless}. That may take {duration(seconds)}"


def rebuilt(
    step_context: StepContext,
    prefix: str,
    sources: list[SourcePackage],
    resolution: Resolution,
    notes: list[str],
) -> Placements:
    """Builds into the staging folder `prefix`, and brings `resolution` up to date.

    An editable package stays installed, and only the libraries in its folder are replaced. It gives those.
    """
    builder, placements = Builder(step_context, prefix, resolution.remove), Placements()
    for source in sources:
        with builder.scratch(source) as scratch:
            tree = None
            if not (wheel := builder.prebuilt(source, scratch)):
                wheel = builder.built(source, tree := fetch_source(step_context, source, scratch), scratch)
            name, version, *_ = parse_wheel_filename(wheel.name)
            if name != source.name:
                raise DoctorError(f"{redact(source.location)} now holds {name}, and not {source.name}.")
            if any(each.name == name and each.editable for each in step_context.environment.packages):
                placements |= _in_its_folder(wheel, Path(source.location), f"{prefix}/{name}")
                resolution.rebuilt_in_place.append(name)
            else:
                builder.unpack(wheel, tree)
                resolution.install[name] = str(version)
    notes += builder.notes
    return placements


def _in_its_folder(wheel: Path, folder: Path, staging: str) -> Placements:
    """Each new library goes where the old ones lie, which may be under `src`."""
    old = Tree(folder).libraries()
    with zipfile.ZipFile(wheel) as archive:
        new = {name: archive.extract(name, staging) for name in archive.namelist() if name.endswith(".so")}
    roots = {str(path).removesuffix(name) for path in old for name in new if str(path).endswith(f"/{name}")}
    if len(roots) != 1:
        raise DoctorError(f"It is not clear where in {folder} the new libraries belong.")
    return {f"{root}{name}": staged for root in roots for name, staged in new.items()}
