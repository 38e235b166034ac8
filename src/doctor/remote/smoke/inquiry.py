"""Answers, in the environment's own Python, what lies behind the name that a failure lacked.

Only installed packages and Python's own library are imported. The person's files are read, and never run.
"""

from __future__ import annotations

import contextlib
import os
import pkgutil
import sys
from typing import Iterable

from doctor.remote.runtime import bootstrap, secrets
from doctor.remote.runtime.facts import Facts
from doctor.remote.smoke import locating, question, swallowed
from doctor.remote.smoke.spelling import is_slip_for


def run(inputs: Facts) -> Facts:
    asked = inputs["asked"]
    # An import may crash or hang, and what the files show must not be lost with it.
    bootstrap.reply(found := locating.from_files(asked))
    own_folder = os.path.abspath(asked["folder"]) if asked["folder"] else ""
    sys.path[:] = filter(locating.is_installed, sys.path)
    os.chdir(inputs["scratch"] or ".")
    if asked["swallower"]:
        return {"swallowed": secrets.redact(swallowed.failed_import(asked["swallower"], own_folder))}
    wanted = asked["question"]
    if not wanted:
        return {}
    if asked["module"] and not found["installed"]:
        tops = pkgutil.iter_modules([*filter(None, [own_folder]), *sys.path])
        return {"meant": _meant(asked["module"].partition(".")[0], (module.name for module in tops))}
    answers: Facts = {}
    # What cannot be asked stays unknown.
    with contextlib.suppress(Exception, SystemExit):
        answers["is_there"] = question.is_there(wanted)
        name, others = question.alternatives(wanted)
        answers["meant"] = _meant(name, others)
    return answers


def _meant(name: str, others: Iterable[str]) -> str:
    return next((other for other in sorted(set(others)) if is_slip_for(name, other)), "")
