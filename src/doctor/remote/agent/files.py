"""File operations that leave either the old state or the new one, wherever they are cut off."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
from collections.abc import Iterable

from doctor.remote.journal.journal import JournalError
from doctor.remote.system import native


def move(source: str, destination: str) -> None:
    """Never edits a file in place: an environment's files are often hard links into a cache."""
    os.makedirs(os.path.dirname(destination), exist_ok=True)
    try:
        os.rename(source, destination)
        return
    except OSError as error:
        # Another file system, or a folder from a container image's lower layer.
        if error.errno != errno.EXDEV:
            raise
    partial = partial_name(destination)
    remove(partial)
    if is_folder(source):
        shutil.copytree(source, partial, symlinks=True)
    else:
        shutil.copy2(source, partial, follow_symlinks=False)
    status = os.lstat(source)
    native.give_to(partial, status.st_uid, status.st_gid)
    os.rename(partial, destination)
    remove(source)


def refuse_if_held(paths: Iterable[str]) -> None:
    if why := why_held(paths):
        raise JournalError(why)


def why_held(paths: Iterable[str]) -> str | None:
    """Where the system cannot replace a file that is in use."""
    holders = native.holders(paths)
    if not holders:
        return None
    return (
        f"{native.shown(next(iter(holders.values())))} is in use by {' and '.join(holders)}, and Windows cannot "
        "replace a file that is in use. Close that, and try again."
    )


def remove(path: str) -> None:
    if is_folder(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.remove(path)


def write_durably(path: str, data: bytes) -> None:
    partial = partial_name(path)
    try:
        with open(partial, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        remove(partial)


def partial_name(path: str) -> str:
    return path + ".doctor-partial"


def is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def missing_parents(path: str) -> list[str]:
    parent = os.path.dirname(path)
    return [] if os.path.lexists(parent) else [parent, *missing_parents(parent)]


def remove_if_empty(folder: str) -> bool:
    with contextlib.suppress(OSError):
        os.rmdir(folder)
        return True
    return False


def nearest_existing(path: str) -> str:
    return path if os.path.exists(path) else nearest_existing(os.path.dirname(path))
