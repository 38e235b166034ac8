"""Runs the small computation that the table has for a framework other than torch, and checks its result."""

from __future__ import annotations

import os

from doctor.remote.runtime.facts import Facts

_EXPECTED = [[7, 10], [15, 22]]


def run(inputs: Facts) -> Facts:
    name = inputs["subject"]
    computation = inputs["computations"][name]
    why_cpu = computation["why_cpu"]
    # These take most of a GPU's memory unless told not to.
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", TF_FORCE_GPU_ALLOW_GROWTH="true")
    if why_cpu:
        os.environ.update(CUDA_VISIBLE_DEVICES="", JAX_PLATFORMS="cpu")
    names: Facts = {"gpu": not why_cpu}
    exec(compile(computation["source"], f"<doctor's test of {name}>", "exec"), names)
    if [[round(value, 1) for value in row] for row in names["result"]] != _EXPECTED:
        raise ArithmeticError(f"{name} computed {names['result']}, not {_EXPECTED}")
    why_cpu = why_cpu or "this release cannot be asked for more"
    where = "the GPU" if names["gpu"] else f"the CPU only: {why_cpu}"
    return {"status": "passed", "detail": f"{name} on {where}", "on_gpu": names["gpu"]}
