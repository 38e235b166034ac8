"""Probes an Apptainer image, which also sees the person's home and the site's file systems."""

from __future__ import annotations

import os

from doctor.remote.probe import machine
from doctor.remote.runtime.facts import Facts
from doctor.remote.system import interpreters, sharing


def main(request: Facts) -> Facts:
    """With nothing named, the environments of the image itself."""
    mounts = sorted({point for point, _ in sharing.mounts() if _is_bound(point)})

    def is_own(python: str) -> bool:
        return not any(python.startswith(f"{point}/") for point in mounts)

    if not (request["pythons"] or request["programs"]):
        found = filter(is_own, [*interpreters.on_path(), *interpreters.in_usual_places()])
        own = [python for python in found if interpreters.holds_gpu_packages(python, request["table"])]
        request.update(pythons=own, discover=False)
    facts = machine.main(request)
    for environment in facts.get("environments", ()):
        # The image's VIRTUAL_ENV is not the environment that the person has activated.
        environment["active"] = False
    return {**facts, "mounts": mounts}


def _is_bound(point: str) -> bool:
    """Without overlays, Apptainer binds each of the image's own top folders too, from one file system."""
    if point == "/" or point.startswith(("/proc", "/sys", "/dev")) or not os.path.isdir(point):
        return False
    try:
        return os.stat(point).st_dev != os.stat("/.singularity.d/env").st_dev or os.access(point, os.W_OK)
    except OSError:
        return False
