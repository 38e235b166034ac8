"""The facts of the environment whose Python this is. Nothing of that environment's is imported."""

from __future__ import annotations

import gc
import os
import site
import sys

from doctor.remote.linking import conda, libraries, linking
from doctor.remote.probe import (
    applications,
    architectures,
    caches,
    integrity,
    required_by,
    torch_build,
    triton_ptxas,
)
from doctor.remote.runtime.facts import Facts, collect
from doctor.remote.system import children, native, packages, sharing
from doctor.remote.system.variables import reportable


def main(request: Facts) -> Facts:
    """With a `preview`, the environment as it would be: the folder `first` added, and `without` some packages."""
    # This process is short-lived, and makes no garbage worth collecting.
    gc.disable()
    preview, table = request.get("preview"), request["table"]
    if preview:
        sys.path.insert(0, preview["first"])

    def installed(facts: Facts) -> Facts:
        found = packages.collect(facts)["packages"]
        if preview:
            first, without = preview["first"], preview["without"]
            found = [each for each in found if each["location"] == first or each["name"] not in without]
        return {"packages": found}

    # ptxas and the compilers answer while the libraries are read.
    tools: list[children.Pending] = []

    def start_tools(facts: Facts) -> Facts:
        collectors = (triton_ptxas.collect, _toolchain)
        tools.extend(children.in_background(each, dict(facts)) for each in collectors)
        return {}

    return collect(
        {"packages": [], "variables": reportable(os.environ)},
        [
            ("The interpreter", _interpreter),
            ("The installed packages", installed),
            ("Where fixes go", _home_of_fixes),
            ("Which machines share it", sharing.collect),
            ("The tools", start_tools),
            ("Which copies of packages are imported", _shadows),
            ("conda's packages", lambda facts: conda.collect(facts, table)),
            ("The libraries' GPU targets", libraries.collect),
            ("The plug-ins' GPU targets", libraries.plugins),
            ("torch's build", torch_build.collect),
            ("Whether the libraries load", lambda facts: linking.collect(facts, table)),
            ("Whether the packages are whole", lambda facts: integrity.collect(facts, table)),
            ("Which packages need which", lambda facts: required_by.collect(facts, table)),
            ("Triton's ptxas", lambda _: tools[0]()),
            ("CUDA toolkits and compilers", lambda _: tools[1]()),
            ("How the applications choose their kernels", applications.collect),
            ("Whether the caches can be written", caches.collect),
            ("The architectures that they know", architectures.collect),
            ("The failures that packages describe", packages.failure_records),
        ],
    )


def _toolchain(facts: Facts) -> Facts:
    if sys.platform == "win32":
        from doctor.remote.probe import windows_toolchain as toolchain
    else:
        from doctor.remote.probe import toolchain
    return toolchain.collect(facts)


def _interpreter(_: Facts) -> Facts:
    is_conda = os.path.isdir(os.path.join(sys.prefix, "conda-meta"))
    kind = "venv" if sys.prefix != sys.base_prefix else "conda" if is_conda else "system"
    return {
        # Several system Pythons can share a prefix.
        "name": os.path.realpath(sys.executable) if kind == "system" else sys.prefix,
        "python": sys.executable,
        "python_version": ".".join(map(str, sys.version_info[:3])),
        "kind": kind,
        "machine": native.machine(),
        "system": native.NAME,
        "prefix": native.slashed(sys.prefix),
    }


def _home_of_fixes(facts: Facts) -> Facts:
    """The site folder that a fix writes to, and the .doctor folder at the root above it."""
    # On Windows the prefix itself is listed too.
    listed = [native.slashed(folder) for folder in site.getsitepackages() if folder != sys.prefix]
    sites, user_site = list(filter(os.path.isdir, listed)) or listed, native.slashed(site.USER_SITE or "")
    anchors = [p["location"] for p in facts["packages"] if p["name"] in ("torch", "triton", "jax", "vllm")]
    folder = sites[0] if facts["kind"] == "venv" else next((s for s in sites if s in anchors), sites[0])
    in_user_site = user_site in anchors or (facts["kind"] == "system" and not os.access(folder, os.W_OK))
    if site.ENABLE_USER_SITE and user_site and facts["kind"] != "venv" and in_user_site:
        folder = user_site
    state = native.slashed(os.path.join(native.root_of(folder), ".doctor"))
    if facts["kind"] == "system" or folder == user_site:
        state = "{}/python{}.{}".format(state, *sys.version_info)
    of_journal = journal_facts(native.whole(state)) if os.path.isdir(state) else {}
    return {"site": folder, "state_folder": state, **of_journal}


def _shadows(facts: Facts) -> Facts:
    if not (os.environ.get("PYTHONPATH") or site.USER_SITE in sys.path):
        return {}
    from doctor.remote.probe import shadows

    return shadows.collect(facts)


def journal_facts(state_folder: str) -> Facts:
    from doctor.remote.journal import journal, reverted

    states, overtaken, is_locked = {}, {}, journal.is_locked(state_folder)
    gone: list[Facts] = []
    for name in journal.run_names(state_folder):
        try:
            run = journal.read_run(state_folder, name)
            if run:
                states[name] = run.state
                gone += reverted.in_run(run)
            if run and run.is_interrupted and not is_locked:
                from doctor.remote.journal.later_changes import LaterChanges

                later = LaterChanges(run)
                overtaken[name] = [*later.packages, *map(native.shown, later.files)]
        except journal.JournalError:
            states[name] = "unreadable"
        except OSError:
            # Another user's backups, or files that a running doctor moves.
            continue
    staged_bytes = journal.size_of(os.path.join(state_folder, "staging"))
    return {
        "runs": states,
        "overtaken": overtaken,
        "staged_bytes": staged_bytes,
        "is_locked": is_locked,
        "reverted": gone,
    }
