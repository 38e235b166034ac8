"""Gets a Python of one version: one on this machine, else uv's, else conda-forge's."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from doctor.model.errors import DoctorError
from doctor.remote.system import rights
from doctor.repair.building.toolchain import from_conda_forge
from doctor.repair.change import StepContext
from doctor.repair.scratch import scratch_folder
from doctor.repair.wheels import fetch

_SECONDS = 1800


def make_environment(step_context: StepContext, version: str, prefix: Path) -> None:
    python = _python(step_context, version, rights.user_for([str(prefix.parent)]) is not None)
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


def _python(step_context: StepContext, version: str, is_for_another: bool) -> Path:
    """As root, doctor runs it as the project's owner, who cannot enter root's home."""

    def is_usable(path: Path) -> bool:
        above = (folder for folder in path.resolve().parents if folder.is_dir())
        return not is_for_another or all(folder.stat().st_mode & stat.S_IXOTH for folder in above)

    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "doctor")
    own = (data if is_usable(data) else Path("/usr/local/share/doctor")) / f"python-{version}"
    # uv sees only the version that pyenv has made current.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv", "versions")
    found = [_of_uv(version), *sorted(pyenv.glob(f"{version}.*/bin/python")), own / "bin/python"]
    if python := next((path for path in found if path and path.is_file() and is_usable(path)), None):
        return python
    if not is_for_another:
        step_context.progress.step(f"Downloading Python {version}")
        with suppress(DoctorError):
            _uv("python", "install", "--no-bin", version, downloads=True)
        if python := _of_uv(version):
            return python
    return from_conda_forge(step_context, own.name, [f"python {version}.*"], own) / "bin/python"


def _of_uv(version: str) -> Path | None:
    with suppress(DoctorError):
        return Path(_uv("python", "find", "--system", "--no-project", version).strip())
    return None


def _uv(*arguments: str, downloads: bool = False) -> str:
    """In an empty folder, where no project's settings apply."""
    with scratch_folder() as folder:
        return fetch.in_project(Path(folder), arguments, _SECONDS, downloads)
