"""Runs `doctor`: the installed command, or for a quick test a fork that does the same."""

import json
import os
import subprocess
import sys
from functools import cached_property
from pathlib import Path

from tests.support.forking import run_forked
from tests.support.schemas import validate

DOCTOR = str(Path(sys.executable).with_name("doctor"))
# Nothing listens on the discard port.
CLOSED_PORT = "http://127.0.0.1:9"
OFFLINE = {
    "UV_DEFAULT_INDEX": f"{CLOSED_PORT}/simple",
    "UV_NO_CACHE": "1",
    "UV_HTTP_RETRIES": "0",
    "PIP_FIND_LINKS": "",
}
# Set for each test that is not marked `real` or `slow`.
may_fork = False


class Result:
    def __init__(self, completed):
        self.code = completed.returncode
        self.out = completed.stdout.decode(errors="replace")
        self.err = completed.stderr.decode(errors="replace")

    def __repr__(self):
        return f"exit {self.code}\n{self.out[-6000:]}\n{self.err[-3000:]}"

    @cached_property
    def json(self):
        """Every report that a test reads is checked against the published schema."""
        document = json.loads(self.out)
        if "verdict" in document:
            validate(document, "report")
        return document

    def target(self, kind="environment"):
        """The only target of this kind in the JSON report."""
        (found,) = [target for target in self.json["targets"] if target["kind"] == kind]
        return found

    def causes(self, severity="error"):
        findings = (finding for target in self.json["targets"] for finding in target["findings"])
        return [finding["cause"] for finding in findings if finding["severity"] == severity]


def doctor(*arguments, variables=None, data=b"", cwd=None):
    """A variable of None is unset."""
    merged = {
        name: str(value) for name, value in {**os.environ, **(variables or {})}.items() if value is not None
    }
    command = [DOCTOR, *map(str, arguments)]
    # Python reads these as it starts.
    if may_fork and not any(
        name.startswith(("PYTHON", "LC_", "LANG", "LD_PRELOAD")) for name in variables or ()
    ):
        return Result(run_forked(command, merged, data, cwd, 300))
    return Result(subprocess.run(command, capture_output=True, env=merged, input=data, cwd=cwd, timeout=1500))
