"""Whether the folders that hold compiled kernels and models can be used. Nothing is written to find out."""

from __future__ import annotations

import os

from doctor.remote.runtime.facts import Facts, list_folder


def collect(facts: Facts) -> Facts:
    variable, home = os.environ.get, os.path.expanduser("~")
    shared = variable("XDG_CACHE_HOME") or os.path.join(home, ".cache")
    hub = os.path.join(variable("HF_HOME") or os.path.join(shared, "huggingface"), "hub")
    defaults = (
        ("triton", "TRITON_CACHE_DIR", os.path.join(variable("TRITON_HOME") or home, ".triton", "cache")),
        ("vllm", "VLLM_CACHE_ROOT", os.path.join(shared, "vllm")),
        ("flashinfer-python", "FLASHINFER_WORKSPACE_BASE", os.path.join(home, ".cache", "flashinfer")),
        ("huggingface-hub", "HF_HUB_CACHE", hub),
    )
    installed = {package["name"] for package in facts["packages"]}
    caches = []
    for package, name, default in defaults:
        if package in installed:
            path = os.path.abspath(os.path.expanduser(variable(name) or default))
            caches.append({"package": package, "variable": name, "path": path, **_state(path)})
    return {"caches": caches}


def _state(path: str) -> Facts:
    nearest = path
    while not os.path.exists(nearest) and os.path.dirname(nearest) != nearest:
        nearest = os.path.dirname(nearest)
    state: Facts = {"is_empty": not list_folder(path), "fault": None}
    if not os.path.isdir(nearest):
        state["fault"] = "file"
    elif not os.access(nearest, os.W_OK | os.X_OK):
        state["fault"] = "denied"
    elif hasattr(os, "statvfs"):
        disk = os.statvfs(nearest)
        if disk.f_blocks and not (disk.f_bavail if os.geteuid() else disk.f_bfree):
            state["fault"] = "full"
        elif disk.f_flag & getattr(os, "ST_NOEXEC", 0):
            state["fault"] = "noexec"
    # Root runs another user's Python as nobody, whose rights say nothing of the application's.
    is_stand_in = hasattr(os, "geteuid") and os.geteuid() == 65534
    return {} if is_stand_in else state
