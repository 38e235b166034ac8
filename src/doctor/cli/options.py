"""Turns parsed flags, and the config file under them, into what the rest of doctor takes.

The model and the checks are imported only once the probe has started.
"""

from __future__ import annotations

import signal
from argparse import Namespace
from contextlib import nullcontext
from typing import TYPE_CHECKING

from doctor.api import config
from doctor.api.flags import kind_of_hosts, place_flags
from doctor.api.head_start import probe_started
from doctor.knowledge.gpus import named_gpus
from doctor.model.errors import UsageError
from doctor.model.options import FixOptions, Selection

if TYPE_CHECKING:
    from doctor.diagnose.diagnosis import Report
    from doctor.model.snapshot.machine import Snapshot
    from doctor.stack.context import Assumptions


def selection(options: Namespace) -> Selection:
    settings, named = _settings(options), options.named_places
    host_flags = {flag.kind: named[flag.kind] for flag in place_flags(of_hosts=True)}
    host_kind = kind_of_hosts(host_flags)
    if options.hosts_files and host_kind != "ssh":
        raise UsageError(f"--hosts-file names SSH hosts, and does not go with --{host_kind}.")
    return Selection(
        pythons=options.pythons,
        programs=options.programs,
        inner={kind: names for kind, names in named.items() if kind not in host_flags},
        host_flags=host_flags,
        snapshots=options.snapshots,
        seconds=options.timeout or settings.timeout,
        hosts=[*named[host_kind], *options.listed_hosts],
        host_kind=host_kind,
        gpus=None if getattr(options, "command", None) in ("undo", "history") else named_gpus(options.gpu),
        python_version=options.python_version,
        as_of=options.as_of,
        groups=settings.hosts,
        fanout=options.fanout or settings.fanout,
    )


def assumptions(options: Namespace) -> Assumptions:
    from doctor.causes import cause_named
    from doctor.stack.context import Assumptions

    flagged = {cause_named(name).id: "--ignore" for name in options.ignore}
    settings = _settings(options)
    ignored = flagged | settings.ignore
    words = options.words if options.words and options.dry_run and not options.fix else []
    if (options.model or words) and "workload" not in options:
        from doctor.api.models import workload_of

        options.workload = workload_of(options.model, words)
    workload = getattr(options, "workload", None)
    return Assumptions(
        options.gpu, options.driver, ignored, workload, strict=options.strict, records=settings.failures
    )


def fix_options(options: Namespace) -> FixOptions:
    # Being told to stop takes the same way out as Ctrl+C, which rolls back.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return FixOptions(options.yes, options.dry_run, options.only, options.smoke_command, options.include_busy)


def scanned(options: Namespace) -> Snapshot:
    with probe_started(chosen := selection(options)):
        from doctor.api.scanning import scan
        from doctor.cli.hosts import counting_hosts

        with counting_hosts(chosen, options.progress == "json") as on_machine:
            return scan(chosen, on_machine)


def scanned_report(options: Namespace) -> Report:
    chosen = selection(options)
    # Reading a model may take longer than the probe is given.
    with nullcontext() if options.model or options.words else probe_started(chosen):
        from doctor.api.scanning import scan_report
        from doctor.cli.hosts import counting_hosts

        assumed = assumptions(options)
        with counting_hosts(chosen, options.progress == "json") as on_machine:
            return scan_report(chosen, assumed, on_machine)


def _settings(options: Namespace) -> config.Config:
    """The files are read once, since one of them may be a pipe."""
    if not hasattr(options, "settings"):
        options.settings = config.load(options.config)
        options.listed_hosts = [host for path in options.hosts_files for host in config.read_hosts_file(path)]
    settings: config.Config = options.settings
    return settings
