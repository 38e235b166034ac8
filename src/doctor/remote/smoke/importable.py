"""Imports whole packages, to see which of them a change of other packages has broken."""

from __future__ import annotations

import faulthandler
import os
import re
import sys
from importlib import import_module

from doctor.remote.runtime import bootstrap, secrets
from doctor.remote.runtime.facts import Facts, read_text
from doctor.remote.smoke import excuses, launcher, owners

_LARGEST_FILE = 2**22
SECONDS_EACH = 180


def users(request: Facts) -> list[str]:
    """The packages whose code imports one of those `changed`, whether or not they require it. Nothing is run."""
    listings = {
        name: (site, owners.listing(site, record)) for name, site, record in request["packages"][::-1]
    }
    tops = {name.replace("-", "_") for name in request["changed"]}
    for name in listings.keys() & request["changed"]:
        tops.update(owners.main_modules(name, listings[name][1]))
    statement = re.compile(rf"(?:import|from) (?:{'|'.join(map(re.escape, tops))})\b")
    found = []
    for name in listings.keys() - request["known"]:
        site, listing = listings[name]
        paths = re.findall(r"(?m)^([^,\n]+\.py),", listing)
        # An editable package lists none of its files.
        is_unlisted = not paths or any("__editable__" in path for path in paths)
        texts = (read_text(os.path.join(site, path), _LARGEST_FILE) or "" for path in paths)
        # Looking for a word is many times faster than the pattern.
        texts = (text for text in texts if any(f" {top}" in text for top in tops))
        if (is_unlisted and name in request["editable"]) or any(map(statement.search, texts)):
            found.append(name)
    return found


def main(request: Facts) -> dict[str, str]:
    """For each of the `packages` that has a module: why it cannot be imported, or an empty text."""
    waiting = [
        [name, module]
        for name, site, record in request["packages"]
        for module in owners.main_modules(name, owners.listing(site, record))
        or ([name.replace("-", "_")] if name in request["editable"] else [])
    ]
    errors = {name: "" for name, _ in waiting}
    # A check has just imported these.
    waiting = [[name, module] for name, module in waiting if module not in request["imported"]]
    with launcher.prepared(request, SECONDS_EACH * len(waiting)) as (launch, inputs):
        while waiting:
            stage = {"module": "importable", "inputs": {**inputs, "waiting": waiting}}
            outcome = launch.call(launcher.STAGE_ENTRY, stage, SECONDS_EACH * len(waiting))
            said = [reply["error"] for reply in outcome.replies if "error" in reply]
            # What failed after others were imported gets a new process: setuptools, for one, fails after pip.
            for (name, _), error in zip(waiting, said or [f"Python {outcome.failure}"]):
                errors[name] = errors[name] or secrets.redact(error)[:300]
            del waiting[: len(said) or 1]
    return errors


def run(inputs: Facts) -> Facts:
    # An import must find none of the person's files, and write nothing beside them.
    sys.path[:] = filter(None, sys.path)
    os.chdir(inputs["scratch"] or ".")
    for index, (_, module) in enumerate(inputs["waiting"]):
        faulthandler.dump_traceback_later(SECONDS_EACH, exit=True, file=2)
        try:
            import_module(module)
            error = ""
        except (Exception, SystemExit) as raised:
            is_excused = inputs["why_cpu"] and excuses.lacks_a_gpu(raised)
            error = "" if is_excused else launcher.gist(raised)
        if error and index:
            break
        bootstrap.reply({"error": error})
    faulthandler.cancel_dump_traceback_later()
    return {}
