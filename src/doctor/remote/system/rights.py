"""Keeps root from running what another user could have changed."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable

from doctor.remote.runtime.facts import Any, list_folder, read_text
from doctor.remote.system import native

NOBODY = 65534


def user_for(paths: Iterable[str], also: int = 0) -> int | None:
    """Who should run code from these paths; None for this process's own user.

    For root, that is the one other user who can change them (or `also`), and nobody if several can.
    """
    if native.user_id() != 0:
        return None
    users = (writers(paths) | {also}) - {0}
    if not users:
        return None
    return users.pop() if len(users) == 1 else NOBODY


def writers(paths: Iterable[str]) -> set[int]:
    """The users who can change what these paths lead to. NOBODY stands for a group, or for everyone."""
    seen: dict[str, set[int]] = {}
    for path in paths:
        _visit(os.path.abspath(path), seen, is_goal=True)
    return set().union(*seen.values())


def startup_paths(python: str, sites: Iterable[str], variables: dict[str, str]) -> list[str]:
    """What a Python may take code from while it starts."""
    prefix = os.path.dirname(os.path.dirname(python))
    folders = list(sites)
    for name in ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "LD_LIBRARY_PATH", "LD_PRELOAD"):
        folders += filter(None, variables.get(name, "").split(":"))
    paths = [python, os.path.join(prefix, "pyvenv.cfg"), *folders]
    for folder in folders:
        for name in list_folder(folder):
            path = os.path.join(folder, name)
            if name.endswith(".pth"):
                lines = (read_text(path) or "").splitlines()
                added = [line for line in lines if line.strip() and not line.startswith(("import", "#"))]
                paths += [path, *(os.path.join(folder, line.strip()) for line in added)]
            elif name.startswith(("sitecustomize", "usercustomize", "_", "__editable__")):
                paths.append(path)
    return paths


def popen_arguments(user: int | None) -> dict[str, Any]:
    return {} if user is None else {"preexec_fn": _Identity(user).assume}


def become(user: int, also_group: int) -> None:
    identity = _Identity(user)
    # Group 0 may write to parts of the system.
    identity.groups += [also_group] if also_group else []
    identity.assume()


def home_of(user: int) -> str:
    return _Identity(user).home


class _Identity:
    """Looked up before a fork, because the look-up is not safe after one."""

    def __init__(self, user: int) -> None:
        import pwd

        self.user, self.group, self.home = user, user, "/nonexistent"
        self.groups: list[int] = []
        try:
            entry = pwd.getpwuid(user)
        except KeyError:
            return
        self.group, self.home = entry.pw_gid, entry.pw_dir
        self.groups = os.getgrouplist(entry.pw_name, entry.pw_gid)

    def assume(self) -> None:
        os.setgroups(self.groups)
        os.setgid(self.group)
        os.setuid(self.user)


def _visit(path: str, seen: dict[str, set[int]], is_goal: bool) -> None:
    if path in seen and not is_goal:
        return
    first_visit = path not in seen
    users = seen.setdefault(path, set())
    parent = os.path.dirname(path)
    if parent != path:
        _visit(parent, seen, is_goal=False)
    try:
        status = os.lstat(path)
    except OSError:
        return
    users.add(status.st_uid)
    if stat.S_ISLNK(status.st_mode):
        if first_visit:
            target = os.path.join(os.path.realpath(parent), os.readlink(path))
            _visit(os.path.normpath(target), seen, is_goal)
        return
    # In a sticky folder such as /tmp, others can add entries but not replace the one that leads onward.
    if status.st_mode & stat.S_ISVTX and not is_goal:
        return
    is_of_a_group = status.st_mode & stat.S_IWGRP and status.st_gid != 0 and status.st_uid == 0
    if is_of_a_group or status.st_mode & stat.S_IWOTH:
        users.add(NOBODY)
