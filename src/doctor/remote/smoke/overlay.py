"""Keeps candidate packages in a temporary folder beside the environment, for as long as doctor is connected."""

from __future__ import annotations

import json
import os
import shutil
import sys
import tempfile

from doctor.remote.runtime import archives, bootstrap
from doctor.remote.runtime.facts import Facts, describe, list_folder
from doctor.remote.system import children, native

_LONGEST_SEARCH = 24 * 3600


def main(request: Facts) -> None:
    """Each line of input asks to `clear` the overlay, to `unpack` an archive into it, or to `complete` it."""
    parents = native.temporary_folders(is_large=True)
    parent = next((folder for folder in parents if os.access(folder, os.W_OK)), None)
    if parent is None:
        bootstrap.reply({"error": "No temporary folder can be written. TMPDIR names one."})
        return
    root = tempfile.mkdtemp(prefix="doctor-search-", dir=parent)
    children.end_with_caller(_LONGEST_SEARCH, lambda: shutil.rmtree(root, ignore_errors=True))
    overlay = os.path.join(root, "site-packages")
    try:
        # As root, the check runs as the environment's owner.
        os.umask(0o022)
        os.chmod(root, 0o755)
        bootstrap.reply({"folder": overlay})
        for line in sys.stdin.buffer:
            try:
                _do(json.loads(line), overlay, request["site"])
                bootstrap.reply({})
            except OSError as error:
                bootstrap.reply({"error": describe(error)})
    finally:
        shutil.rmtree(root, ignore_errors=True)


def _do(order: Facts, overlay: str, site: str) -> None:
    if order["do"] == "clear":
        shutil.rmtree(overlay, ignore_errors=True)
        os.mkdir(overlay)
    elif order["do"] == "unpack":
        archives.unpack(overlay)
    # On Windows, torch carries its own libraries, and a link takes an administrator.
    elif {"torch", "nvidia"} & set(list_folder(overlay)) and os.name == "posix":
        _link_missing(os.path.join(site, "nvidia"), os.path.join(overlay, "nvidia"))


def _link_missing(own: str, candidate: str) -> None:
    """torch finds NVIDIA's wheels only in the folder that it lies in itself."""
    os.makedirs(candidate, exist_ok=True)
    for name in list_folder(own):
        there, here = os.path.join(own, name), os.path.join(candidate, name)
        if not os.path.lexists(here):
            os.symlink(there, here)
        elif os.path.isdir(there):
            _link_missing(there, here)
