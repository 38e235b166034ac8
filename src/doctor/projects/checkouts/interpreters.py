"""Gets a Python of one version: one on this machine, else uv's, else conda-forge's."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from doctor.model.errors import DoctorError
from doctor.repair.building.toolchain import from_conda_forge
from doctor.repair.change import StepContext
from doctor.repair.scratch import scratch_folder
from doctor.repair.wheels import fetch

_SECONDS = 1800


def make_environment(step_context: StepContext, version: str, prefix: Path) -> None:
    python = _find(version) or _from_uv(step_context, version) or _from_conda_forge(step_context, version)
    step_context.progress.step(f"Making {prefix} with {python}")
    try:
        prefix.mkdir()
    except OSError as error:
        raise DoctorError(f"{prefix} cannot be made: {error.strerror}.") from None
    try:
        _uv("venv", "--no-project", f"--python={python}", str(prefix))
    except BaseException:
        # Half an environment would stand in the way of the next try.
        shutil.rmtree(prefix, ignore_errors=True)
        raise


def _find(version: str) -> str | None:
    with suppress(DoctorError):
        return _uv("python", "find", "--system", "--no-project", version).strip()
    # uv sees only the version that pyenv has made current.
    versions = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv", "versions")
    found = (*sorted(versions.glob(f"{version}.*/bin/python")), _own_folder(version) / "bin/python")
    return next((str(path) for path in found if path.is_file()), None)


def _from_uv(step_context: StepContext, version: str) -> str | None:
    step_context.progress.step(f"Downloading Python {version}")
    with suppress(DoctorError):
        _uv("python", "install", "--no-bin", version, downloads=True)
    return _find(version)


def _from_conda_forge(step_context: StepContext, version: str) -> str:
    folder = _own_folder(version)
    return str(from_conda_forge(step_context, folder.name, [f"python {version}.*"], folder) / "bin/python")


def _own_folder(version: str) -> Path:
    data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
    return Path(data, "doctor", f"python-{version}")


def _uv(*arguments: str, downloads: bool = False) -> str:
    """In an empty folder, where no project's settings apply."""
    with scratch_folder() as folder:
        return fetch.in_project(Path(folder), arguments, _SECONDS, downloads)
