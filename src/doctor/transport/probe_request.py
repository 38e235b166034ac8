"""What the probe is asked. This imports little, so that the probe can start before the rest of doctor has loaded."""

from collections.abc import Sequence
from typing import Any

from doctor.knowledge.frameworks import for_the_probe
from doctor.model.options import Selection

PROBE_ENTRY = "doctor.remote.probe.machine:main"


def request_for(
    pythons: Sequence[str], seconds: float, programs: Sequence[str] = (), **more: Any
) -> dict[str, Any]:
    named = {"pythons": list(pythons), "programs": list(programs)}
    return {**named, "seconds": seconds, "table": for_the_probe(), **more}


def host_request(selection: Selection, asks_engine: bool) -> dict[str, Any]:
    if selection.pythons_are_inside:
        return request_for((), selection.seconds, discover=False)
    asks_engine = asks_engine and not selection.names_a_place
    return request_for(selection.pythons, selection.seconds, selection.programs, ask_engine=asks_engine)
