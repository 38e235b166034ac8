"""What makes replacing an environment's packages impossible, disruptive, or short-lived."""

import contextlib
import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field

import tomlkit

from doctor.knowledge.torch_builds import COMPANIONS
from doctor.model.codec import ShapeError, decode
from doctor.model.errors import DoctorError, TransportError
from doctor.model.resolution import Resolution
from doctor.model.snapshot.environment import Environment, Package
from doctor.model.text import byte_size, command_line, listed
from doctor.remote.agent.files import nearest_existing
from doctor.remote.runtime.secrets import redact
from doctor.repair.change import NotApplicableError, StepContext
from doctor.repair.wheels import fetch
from doctor.repair.wheels.resolving import uv_settings
from doctor.transport import payload

# torch 2.8 with its CUDA wheels is 3.7 GiB to download and 6.5 GiB unpacked.
_UNPACKED_PER_BYTE = 2
# PyTorch's index does not tell sizes.
_USUAL_WHEEL_BYTES = {"torch": 2**30, "triton": 2**28}
_SPARE_BYTES = 2**25


@dataclass
class Surroundings:
    free_bytes: int
    externally_managed: bool
    lock_tool: str | None = None
    lock: str | None = None
    # Why files cannot be replaced now.
    in_use: str | None = None
    # The processes that use the environment.
    users: list[int] = field(default_factory=list)


class Precautions:
    def __init__(self, step_context: StepContext, resolution: Resolution) -> None:
        self._step_context = step_context
        self._environment = environment = step_context.environment
        self._resolution = resolution
        request = {
            "prefix": environment.prefix,
            "site": environment.site,
            "has_own_python": environment.kind != "system",
            "in_container": step_context.context.machine.container is not None,
            "python": environment.python_version.rpartition(".")[0],
            "packages": [*resolution.install, *resolution.remove],
        }
        reply = payload.call(step_context.transport, "doctor.remote.agent.surroundings:main", request, 60)
        try:
            self._around = decode(Surroundings, reply, strict=True)
        except ShapeError as error:
            raise TransportError(f"{step_context.transport.name} gave a damaged reply: {error}.") from error

    def refuse_the_impossible(self, outgoing: list[Package]) -> None:
        environment = self._environment
        if self._around.in_use:
            raise NotApplicableError(self._around.in_use)
        if os.name == "nt" and not environment.is_windows:
            raise NotApplicableError(
                "From Windows, doctor cannot install packages for Linux. Run it inside WSL."
            )
        own_venv = f"Make an environment of your own: uv venv --python {environment.python}"
        for package in outgoing:
            if package.installer in ("debian", "rpm", "dnf", "apk") or not package.record.endswith(
                ".dist-info"
            ):
                raise NotApplicableError(
                    f"{package.name} was not installed from a wheel, so doctor leaves it alone. {own_venv}"
                )

    def disruptions(self) -> list[str]:
        environment, found = self._environment, []
        if self._around.externally_managed and environment.kind == "system":
            found.append("This Python is externally managed: the system's own programs use its packages.")
        own = os.getpid() if self._step_context.transport.is_local else None
        users = _users_on_windows(environment) if environment.is_windows else self._around.users
        pids = [pid for pid in users if pid != own]
        if pids := pids or list(filter(None, [environment.process])):
            some = listed(map(str, pids[:5]))
            subject = f"Process {some} is" if len(pids) == 1 else f"Processes {some} are"
            found.append(f"{subject} using this environment now, and may crash until restarted.")
        # Slurm's jobs are asked whether they use it.
        is_in_job = self._step_context.context.host.kind == "job"
        replaces = any(map(environment.package, [*self._resolution.install, *self._resolution.remove]))
        if environment.network_file_system and replaces and not is_in_job:
            found.append(
                f"This environment is on a network file system ({environment.network_file_system}). "
                "A program on another machine may be using it, and may crash until restarted."
            )
        return found

    def notes(self) -> list[str]:
        tool, resolution = self._around.lock_tool, self._resolution
        if tool is None:
            return []
        chief = [name for name in resolution.install if name in ("torch", *COMPANIONS)] or list(
            resolution.install
        )
        pins = [f"{name}=={resolution.install[name]}" for name in chief]
        add = ["pipenv", "install"] if tool == "Pipenv" else [tool.lower(), "add"]
        notes = [
            f"{tool} will put the old packages back from {self._around.lock} when it next syncs.",
            f"To keep this fix, run in the project: {command_line([*add, *pins])}",
        ]
        if resolution.variants and tool == "uv":
            settings = uv_settings(resolution.variants, resolution.install)
            notes += filter(None, redact(tomlkit.dumps({"tool": {"uv": settings}})).splitlines())
        if tool != "uv":
            for variant in resolution.variants:
                names = listed(sorted(variant.packages & resolution.install.keys()))
                notes.append(f"Add {redact(variant.url)} as an explicit source, and take {names} from it.")
        return notes

    def check_space(self) -> None:
        """What is displaced is only moved, so the room that counts is that for the new files."""
        sizes = self._resolution.sizes
        wheels = sum(
            sizes.get(name) or _USUAL_WHEEL_BYTES.get(name, 2**20) for name in self._resolution.install
        )
        needed = _UNPACKED_PER_BYTE * wheels + _SPARE_BYTES
        cache, site = nearest_existing(fetch.cache_folder(self._step_context)), self._environment.site
        places = {cache: shutil.disk_usage(cache).free}
        # On one file system, the environment's files are links to those in uv's cache.
        if (
            not self._step_context.transport.is_local
            or os.stat(cache).st_dev != os.stat(nearest_existing(site)).st_dev
        ):
            places[site] = self._around.free_bytes
        for place, free in places.items():
            is_fetched = (
                free < needed and place == cache and fetch.is_cached(self._step_context, self._resolution)
            )
            if free < (_SPARE_BYTES if is_fetched else needed):
                raise DoctorError(
                    f"The disk is too full. This takes about {byte_size(needed)} in {place}, "
                    f"where {byte_size(free)} is free. `doctor history` shows what old backups take."
                )


def _users_on_windows(environment: Environment) -> list[int]:
    """The processes that have loaded one of its libraries."""
    import psutil

    site = os.path.join(os.path.realpath(environment.site), "")
    pids = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if "python" in process.name() and any(m.path.startswith(site) for m in process.memory_maps()):
                pids.append(process.pid)
    return pids


def refuse_other_copies(
    environment: Environment, changing: Iterable[str], chosen_for: Iterable[str] = ()
) -> None:
    """A fix changes only packages that the environment itself imports, and is never chosen to suit another copy."""
    copies = {shadow.package: shadow.folder for shadow in environment.shadows}
    suited = {s.package: s.folder for s in environment.shadows if s.version != s.own_version}
    for package in environment.packages:
        if package.location in environment.outside_folders and package.location != environment.site:
            is_imported = environment.package(package.name) is package
            copies |= {package.name: package.location} if is_imported else {}
    found = [(name, copies[name]) for name in changing if name in copies]
    for name, folder in [*found, *((name, suited[name]) for name in sorted(chosen_for) if name in suited)]:
        raise NotApplicableError(
            f"Python imports {name} from {folder}, which is not part of {environment.name}. "
            "`doctor causes package-shadowed` says what to do."
        )
