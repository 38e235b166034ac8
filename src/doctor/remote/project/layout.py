"""Runs an environment's probe on a site folder that doctor fills as it is read. Nothing in that folder is run."""

from __future__ import annotations

import os
import sys
import threading

from doctor.remote.probe import environment
from doctor.remote.runtime import bootstrap
from doctor.remote.runtime.facts import Any, Facts


def main(request: Facts) -> Facts:
    """Replies {"wants": path} before each file is opened, and goes on when a line comes back."""
    site, asked, turn = request["site"] + "/", set(), threading.Lock()

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("compile", "import") and str(arguments[1]).startswith(site):
            raise ImportError("A project's code is never run.")
        if (
            event in ("open", "os.listdir")
            and isinstance(arguments[0], str)
            and arguments[0].startswith(site)
        ):
            path = os.path.normpath(arguments[0])[len(site) :]
            if ".dist-info/" not in path and ".so" not in os.path.basename(path):
                with turn:
                    if path not in asked:
                        asked.add(path)
                        bootstrap.reply({"wants": path})
                        sys.stdin.buffer.readline()

    if request["variables"] is not None:
        os.environ.clear()
        os.environ.update(request["variables"])
    os.environ.pop("PYTHONPATH", None)
    sys.executable = request["program"] or sys.executable
    sys.addaudithook(on_event)
    sys.path.append(request["site"])
    return {"facts": environment.main({"table": request["table"]})}
