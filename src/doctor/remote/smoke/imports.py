"""Imports the subject, or else torch and the GPU packages that go with it."""

from __future__ import annotations

from importlib import import_module

from doctor.remote.runtime.facts import Facts


def run(inputs: Facts) -> Facts:
    imported, left_out = [], []
    for name in [inputs["subject"]] if inputs["subject"] else inputs["modules"]:
        try:
            import_module(name)
            imported.append(name)
        except (ImportError, OSError) as error:
            # Some packages link the driver itself, which a machine without a GPU does not have.
            if not (inputs["why_cpu"] and "libcuda.so.1" in str(error)):
                raise
            left_out.append(name)
    note = f"{', '.join(left_out)} cannot be imported without a driver" if left_out else ""
    if not imported:
        return {"status": "skipped", "detail": note or "no GPU package is installed"}
    return {"status": "passed", "detail": ", ".join(imported) + (f" ({note})" if note else "")}
