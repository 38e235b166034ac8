"""When some files of a checkout were last changed."""

from __future__ import annotations

import os
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

from doctor.remote.system import native, rights

# A later change to the README says nothing about the versions that the code works with.
CODE = ("*.py", "*.txt", "*.toml", "*.lock", "*.cfg", "env*.y*ml")


def last_commit(folder: str, patterns: Sequence[str] = CODE) -> str:
    """Empty where there is none. rev-list runs no program that the repository names, and here fetches nothing."""
    command = ["git", "-C", folder, "rev-list", "-1", "--timestamp", "HEAD", "--", *patterns]
    with suppress(OSError, ValueError, IndexError, OverflowError, subprocess.SubprocessError):
        variables = {**os.environ, "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
        # git refuses root another user's repository, as in a container with a mounted clone.
        as_owner = {}
        if native.user_id() == 0 and (owner := os.stat(folder).st_uid):
            as_owner, variables["HOME"] = rights.popen_arguments(owner), rights.home_of(owner)
        output = subprocess.run(command, capture_output=True, timeout=30, env=variables, **as_owner).stdout
        return time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(int(output.split()[0])))
    return ""
