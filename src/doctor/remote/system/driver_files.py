"""How the driver was installed, and where its files are. `root` is where /etc, /usr and /dev are."""

from __future__ import annotations

import os
import re
import stat

from doctor.remote.runtime.facts import Facts, list_folder, read_text

_REPOSITORY_FOLDERS = ("/etc/apt/sources.list.d", "/etc/yum.repos.d", "/etc/zypp/repos.d")
_DEVICE = r"nvidia(?:ctl|-uvm|\d+)|nvmap"
# Where GKE, Container-Optimized OS, Apptainer and NixOS put the driver's libraries.
_LIBRARY_FOLDERS = (
    "/usr/local/nvidia/lib64", "/var/lib/nvidia/lib64", "/.singularity.d/libs", "/run/opengl-driver/lib",
)  # fmt: skip
# The first that is there decides. A vGPU guest's driver comes from a runfile too.
_INSTALLERS = (
    ("gpu-operator", "/run/nvidia/driver/usr"),
    ("vgpu", "/usr/bin/nvidia-gridd"),
    ("runfile", "/usr/bin/nvidia-uninstall"),
)


def installation(root: str) -> Facts:
    lists = (f"{root}{top}/{name}" for top in _REPOSITORY_FOLDERS for name in list_folder(root + top))
    texts = (read_text(path, 2**16) or "" for path in lists if path.endswith((".list", ".sources", ".repo")))
    owners = (
        re.fullmatch(r"(libnvidia-compute[\w.-]*?|libcuda1[\w.-]*?)(?::\w+)?\.list", name)
        for name in list_folder(f"{root}/var/lib/dpkg/info")
        if name.startswith(("libnvidia-compute", "libcuda1"))
    )
    return {
        "installer": next((name for name, path in _INSTALLERS if os.path.exists(root + path)), None),
        "has_repository": any(re.search(r"(?m)^[^#\n]*/compute/cuda/repos/", text) for text in texts),
        "libcuda_packages": sorted({found[1] for found in owners if found}),
    }


def library_folder(root: str) -> str | None:
    """One that holds the driver's libcuda, and that the loader does not search by itself."""
    return next((each for each in _LIBRARY_FOLDERS if os.path.exists(f"{root}{each}/libcuda.so.1")), None)


def devices(root: str) -> Facts:
    names = [name for name in list_folder(f"{root}/dev") if re.fullmatch(_DEVICE, name)]
    # The kernel's answer takes a job's device cgroup into account.
    closed = [name for name in names if not os.access(f"{root}/dev/{name}", os.R_OK | os.W_OK)]
    shared = [f"/dev/{name}" for name in closed if not name[-1].isdigit()]
    return {
        "forbidden_devices": shared,
        "forbidden_gpus": len(closed) - len(shared),
        "device_group": _group_with_access(root + shared[0]) if shared else None,
    }


def _group_with_access(path: str) -> str | None:
    """Where joining it is what stands between this user and the device."""
    import grp

    try:
        status = os.stat(path)
        is_shut_out = status.st_mode & stat.S_IWGRP and not status.st_mode & stat.S_IWOTH
        return grp.getgrgid(status.st_gid).gr_name if is_shut_out else None
    except (OSError, KeyError):
        return None
