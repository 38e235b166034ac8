"""A quick digest of what could make one container of an image differ from another, so that one probe serves many."""

from __future__ import annotations

import os
import zlib
from collections.abc import Mapping

from doctor.remote.runtime.facts import Facts, list_folder
from doctor.remote.system import interpreters, processes
from doctor.remote.system.variables import reportable

_DRIVER_SECONDS = 10


def main(request: Facts) -> Facts:
    """Request: `paths`, the files and folders that another container's facts were read from."""
    applications = processes.applications()
    digest = digest_of(applications, request["paths"], _driver_status())
    return {"digest": digest, "processes": [app.pid for app in applications]}


def replica(request: Facts) -> Facts:
    """The probe's `facts` of a pod. If its digest is that in `like`, those of its node's driver alone."""
    from doctor.remote.probe import machine

    applications = processes.applications()
    digest = digest_of(applications, request["pythons"], None, "NVIDIA_VISIBLE_DEVICES")
    if digest == request.get("like"):
        request.update(pythons=[], programs=[], discover=False)
    return {"facts": machine.main(request), "digest": digest, "processes": [app.pid for app in applications]}


def digest_of(
    applications: list[processes.Application], paths: list[str], more: object, own: str = ""
) -> str:
    """`own` is a variable that may differ."""

    def shared(variables: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in reportable(variables).items() if name != own}

    pythons = [*interpreters.on_path(), *interpreters.in_usual_places()]
    pythons += [app.python for app in applications]
    sites = {folder for python in pythons for folder in interpreters.site_folders(python)}
    variables = shared(os.environ)
    searched = [part for name in ("PATH", "LD_LIBRARY_PATH") for part in variables.get(name, "").split(":")]
    hooks = [f"{site}/{name}" for site in sites for name in list_folder(site) if name.endswith(".pth")]
    seen = [
        sorted(set(pythons)),
        [(app.python, app.user, shared(app.variables)) for app in applications],
        [_state(path) for path in sorted({*paths, *sites, *searched, *hooks, "/etc/ld.so.cache"})],
        variables,
        more,
    ]
    data = ascii(seen).encode()
    return f"{len(data)}:{zlib.crc32(data)}"


def _state(path: str) -> object:
    if os.path.isdir(path):
        return [name for name in list_folder(path) if name != "__pycache__"]
    try:
        status = os.stat(path)
    except OSError:
        return None
    # NVIDIA's hook writes the loader's cache again in each container.
    return status.st_size, path.endswith("ld.so.cache") or status.st_mtime_ns


def _driver_status() -> object:
    """A container can lose its GPU while the others keep theirs. If this hangs or crashes, the full probe follows."""
    import ctypes
    import signal

    signal.alarm(_DRIVER_SECONDS)
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    count = ctypes.c_uint()
    return nvml.nvmlInit_v2() or (nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)), count.value)
