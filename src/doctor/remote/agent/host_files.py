"""Files on a container's host: a person's Compose file, and the journal of an image or a service."""

from __future__ import annotations

import contextlib
import fcntl
import os
import sys

from doctor.remote.agent import files
from doctor.remote.runtime import bootstrap
from doctor.remote.runtime.facts import Facts, describe


def main(request: Facts) -> Facts:
    """Request: `call`, a function of this module, and its `arguments`."""
    try:
        return {"value": globals()[request["call"]](**request["arguments"])}
    except OSError as error:
        return {"error": describe(error)}


def write(path: str, text: str) -> None:
    """A file that is there keeps its mode, its owner and the links to it. A new one is for its owner alone."""
    path = os.path.realpath(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    old = os.stat(path) if os.path.exists(path) else None
    if old and not os.access(path, os.W_OK):
        raise PermissionError(13, "Permission denied", path)
    os.umask(0o077)
    files.write_durably(path, text.encode())
    if old:
        os.chmod(path, old.st_mode)
        with contextlib.suppress(PermissionError):
            os.chown(path, old.st_uid, old.st_gid)


remove = files.remove


def hold(folder: str, top: str) -> None:
    """Locks the folder until standard input ends. If nothing was put in it, it goes again, up to `top`."""
    os.makedirs(folder, exist_ok=True)
    ignore = os.path.join(folder, ".gitignore")
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise OSError("Another doctor is changing it. Wait for that one to finish") from None
    # The journal holds copies of the Compose file, with any secrets that are in it.
    files.write_durably(ignore, b"*\n")
    bootstrap.reply({"value": None})
    sys.stdin.buffer.read()
    if os.listdir(folder) == [".gitignore"]:
        os.remove(ignore)
    while folder.startswith(top) and files.remove_if_empty(folder):
        folder = os.path.dirname(folder)
