"""Remembers the state in which a smoke test or a command has worked."""

import contextlib
import hashlib
import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from doctor.api.interpreter import python_of
from doctor.model.errors import DoctorError
from doctor.model.runs import ProcessExit
from doctor.model.state import command_key, state_folder
from doctor.remote.runtime.facts import read_text
from doctor.remote.system import interpreters
from doctor.remote.system.variables import matters

if TYPE_CHECKING:
    from doctor.diagnose.diagnosis import Diagnosis
    from doctor.model.options import Selection

# How many commands are spared a scan at one time.
_STAMPS = 8
_WINDOWS_DRIVER = "$WINDIR/System32/nvcuda.dll"


def remember(targets: "Sequence[Diagnosis]", words: Sequence[str] = ()) -> None:
    """Without `words`, it is the smoke test that has passed."""
    from doctor.model.snapshot import remembered

    for target in targets:
        if target.context and target.environment and not target.environment.unreadable:
            remembered.remember(target.context.host, target.context.machine, target.environment, words)


def note_failure(target: "Diagnosis", words: Sequence[str]) -> None:
    from doctor.model.snapshot import remembered

    if target.context and target.environment:
        remembered.note_failure(target.context.machine, target.environment, words)
        # Its next success must be seen, also where nothing has changed.
        with contextlib.suppress(OSError):
            os.remove(_stamp(target.environment.python, words)[0])


def remember_run(words: Sequence[str], ending: ProcessExit, selection: "Selection | None") -> None:
    """Without a `selection` it ran here, and a scan is spared while nothing has changed since the last one."""
    python = None if selection else python_of(words, "")
    # What was installed while it ran is not what it ran with.
    if python and max(_times(python), default=0) > time.time() - ending.seconds:
        return
    stamp = _stamp(python, words) if python else None
    if not (selection or stamp) or (stamp and stamp[1] in (read_text(stamp[0]) or "").split()):
        return
    from doctor.api.choosing import environment_in
    from doctor.api.scanning import scan_report
    from doctor.model.options import Selection
    from doctor.stack.context import Assumptions

    chosen = selection or Selection([str(python)], seconds=20)
    try:
        target = environment_in(scan_report(chosen, Assumptions()), chosen)
        remember([target] if target else [], words)
        if stamp:
            recent = [*(read_text(stamp[0]) or "").split(), stamp[1]][-_STAMPS:]
            with open(stamp[0], "w") as file:
                file.write("\n".join(recent))
    except (DoctorError, OSError):
        # The command has worked, whatever becomes of this.
        return


def _times(python: str) -> list[float]:
    paths = [*interpreters.site_folders(python), "/etc/ld.so.cache", os.path.expandvars(_WINDOWS_DRIVER)]
    return [os.path.getmtime(path) for path in paths if os.path.exists(path)]


def _stamp(python: str, words: Sequence[str]) -> tuple[str, str]:
    """The file that holds it, and a digest of the command and of what an install, an update or a new shell changes."""
    variables = sorted(item for item in os.environ.items() if matters(item[0]))
    system = os.uname() if hasattr(os, "uname") else None
    host, release = (system.nodename, system.release) if system else (os.environ.get("COMPUTERNAME"), "")
    state = [_times(python), variables, release, read_text("/proc/driver/nvidia/version"), command_key(words)]
    name, digest = (hashlib.sha256(ascii(each).encode()).hexdigest() for each in ((host, python), state))
    return os.path.join(state_folder("worked"), f"{name[:24]}.stamp"), digest
