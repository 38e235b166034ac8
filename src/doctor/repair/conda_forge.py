"""Fetches programs from conda-forge, on this machine, for the target's platform. It needs no conda."""

import asyncio
import os
from collections.abc import Callable, Collection, Coroutine
from pathlib import Path
from typing import Any, TypeVar

import rattler

from doctor.model.errors import DoctorError
from doctor.model.text import shortened
from doctor.repair.agent_client import AgentClient
from doctor.repair.change import Change, NotApplicableError, Placements, StepContext
from doctor.repair.wheels import fetch

_CHANNEL = "https://conda.anaconda.org/conda-forge"
_PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
_LOOKUP_SECONDS = 600
_DOWNLOAD_SECONDS = 4 * 3600

Result = TypeVar("Result")


def resolve(
    step_context: StepContext, specs: list[str], leave_out: Collection[str] = ()
) -> list[rattler.RepoDataRecord]:
    machine = step_context.environment.machine
    if machine not in _PLATFORMS:
        raise NotApplicableError(f"conda-forge has no CUDA toolkit for {machine}.")
    glibc = step_context.context.machine.platform.glibc or "2.17"
    virtual = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in {"__glibc": glibc, "__linux": "5.4", "__unix": "0"}.items()
    ]
    platforms: Any = [_PLATFORMS[machine], "noarch"]
    channel = os.environ.get("DOCTOR_CONDA_CHANNEL") or _CHANNEL
    solving = rattler.solve([channel], specs, platforms=platforms, virtual_packages=virtual)
    records = _wait(step_context, solving, _LOOKUP_SECONDS)
    return [record for record in records if record.name.normalized not in leave_out]


def change(
    step_context: StepContext,
    packages: list[rattler.RepoDataRecord],
    folder: str,
    lines: list[str],
    arrange: Callable[[Path], None] = lambda _: None,
) -> Change:
    """Puts the packages in `folder`, after `arrange` has had its turn. Their install scripts are not run."""

    def unpack_into(staged: str) -> None:
        unpack(step_context, packages, staged, folder)
        arrange(Path(staged))

    def stage(agent: AgentClient) -> Placements:
        step_context.progress.step(f"Downloading {len(packages)} packages from conda-forge")
        return {folder: fetch.staged(step_context, agent, unpack_into)}

    return Change(lines, stage, download_bytes=sum(package.size or 0 for package in packages))


def unpack(
    step_context: StepContext, packages: list[rattler.RepoDataRecord], staged: str, folder: str
) -> None:
    """Into `staged`, to work once that is moved to `folder`."""
    installing = rattler.install(
        packages, staged, execute_link_scripts=False, show_progress=False, alternative_target_prefix=folder
    )
    _wait(step_context, installing, _DOWNLOAD_SECONDS)
    # It is a tool, and no later scan should take it for a conda environment.
    os.rename(f"{staged}/conda-meta", f"{staged}/packages")


def _wait(step_context: StepContext, work: Coroutine[Any, Any, Result], seconds: float) -> Result:
    async def watched() -> Result:
        task = asyncio.ensure_future(asyncio.wait_for(work, seconds))
        while not (await asyncio.wait([task], timeout=0.2))[0]:
            step_context.progress.checkpoint()
        return task.result()

    try:
        return asyncio.run(watched())
    except Exception as error:
        # rattler's errors share no base class.
        reason = shortened(str(error), 400) or "it did not answer in time"
        raise DoctorError(
            f"The download from conda-forge failed: {reason}. DOCTOR_CONDA_CHANNEL names a mirror."
        ) from error
