"""Adds to a report what only a bug report needs."""

import contextlib

from doctor.api.choosing import place_of
from doctor.diagnose.diagnosis import Report
from doctor.model.errors import DoctorError
from doctor.model.options import Selection
from doctor.stack import toolkits
from doctor.transport import payload

_SECONDS = 45


def add_details(report: Report, selection: Selection) -> None:
    """What cannot be reached, such as a snapshot's machine, goes without."""
    for target in [] if report.is_fleet else report.targets:
        environment = target.environment
        if not (environment and environment.python) or environment.unreadable:
            continue
        toolkit = toolkits.in_use(environment)
        request = {"python": environment.python, "nvcc": toolkit and toolkit.nvcc}
        with contextlib.suppress(DoctorError):
            if place := place_of(target, selection):
                with place.reach() as transport:
                    reply = payload.call(transport, "doctor.remote.probe.details:main", request, _SECONDS)
                target.details = {str(k): str(v) for k, v in reply.items()} if isinstance(reply, dict) else {}
