"""Runs one import statement."""

from __future__ import annotations

from doctor.remote.runtime.facts import Facts


def run(inputs: Facts) -> Facts:
    exec(compile(inputs["subject"], "<doctor>", "exec"), {})
    return {"status": "passed", "detail": inputs["subject"]}
