"""A scan from plain values, as a program asks for it, with the config file under them."""

import os
from collections.abc import Sequence
from dataclasses import replace

from doctor.api import config
from doctor.api.scanning import scan_report
from doctor.causes import cause_named
from doctor.diagnose.diagnosis import Report
from doctor.knowledge.gpus import named_gpus
from doctor.model.errors import ExitCode, UsageError
from doctor.model.options import Selection
from doctor.model.state import state_folder
from doctor.remote.runtime import secrets
from doctor.stack.context import Assumptions


class Request:
    """`inner` are places inside a host, by their flags' names: container, image, compose, project."""

    def __init__(
        self,
        python: str | None = None,
        gpu: str | None = None,
        driver: str | None = None,
        *,
        model: str | None = None,
        ssh: str | None = None,
        ignore: Sequence[str] = (),
        python_version: str | None = None,
        **inner: str | None,
    ) -> None:
        for name, value in {"python": python, "model": model, "ssh": ssh, **inner}.items():
            if value is not None and not value.strip():
                raise UsageError(f"The argument `{name}` is empty.")
        # A process that lives on may have been given a secret since its last request.
        secrets.known_values().update(secrets.values_in(os.environ))
        settings, hosts = config.load(), [ssh] if ssh else []
        self.selection = Selection(
            pythons=[python] if python else [],
            inner={kind: [name] for kind, name in inner.items() if name},
            hosts=hosts,
            host_flags={"ssh": hosts},
            groups=settings.hosts,
            gpus=named_gpus(gpu),
            python_version=python_version,
            seconds=settings.timeout,
            fanout=settings.fanout,
        )
        ignored = {cause_named(name).id: "the argument `ignore`" for name in ignore}
        self.assumed = Assumptions(gpu, driver, ignored | settings.ignore, records=settings.failures)
        if model:
            from doctor.api.models import workload_of

            self.assumed = replace(self.assumed, workload=workload_of(model))

    def scan(self) -> Report:
        return scan_report(self.selection, self.assumed)


def with_last_worked(report: Report) -> Report:
    """Adds to each failing environment what has changed since it last worked."""
    if report.exit_code == ExitCode.ERROR and os.path.isdir(state_folder("worked")):
        from doctor.api.comparing import note_last_worked

        note_last_worked(report)
    return report
