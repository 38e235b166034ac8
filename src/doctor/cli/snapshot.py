"""Saves the facts as JSON. `doctor --from FILE` diagnoses them anywhere, against any GPU."""

import os
import sys
from argparse import ArgumentParser, Namespace

from doctor.cli import options as given
from doctor.cli.output import show_lines
from doctor.model.errors import ExitCode
from doctor.model.snapshot import files
from doctor.model.text import counted, printable


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", default="-", help="the file (standard output)")


def run(options: Namespace) -> ExitCode:
    given.assumptions(options)
    snapshot = given.scanned(options)
    environments = [environment for machine in snapshot.machines for environment in machine.environments]
    gaps = [
        f"{machine.id}: {machine.unreachable}" if machine.address.host else machine.unreachable
        for machine in snapshot.machines
        if machine.unreachable
    ]
    gaps += [environment.unreadable for environment in environments if environment.unreadable]
    for gap in gaps:
        print(f"doctor: {printable(gap)}", file=sys.stderr)
    if options.output == "-" or _is_standard_output(options.output):
        sys.stdout.writelines(files.pieces_of(snapshot))
    else:
        files.save(snapshot, options.output)
        machines, count = len(snapshot.machines), len(environments)
        document = {"file": options.output, "machines": machines, "environments": count}
        held = f"{counted(machines, 'machine')} and {counted(count, 'environment')}"
        show_lines(options, document, [f"Saved {held} to {options.output}."])
    return ExitCode.NO_VERDICT if gaps else ExitCode.OK


def _is_standard_output(path: str) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(1))
    except OSError:
        return False
