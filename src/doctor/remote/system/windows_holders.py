"""Which processes keep files from being replaced: by having loaded them, or by having them open."""

# mypy: disable-error-code="attr-defined"

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterable

from doctor.remote.runtime.facts import Any
from doctor.remote.system.windows_api import Handle, dll, shown, whole

# PROCESS_QUERY_INFORMATION with PROCESS_VM_READ, and PROCESS_QUERY_LIMITED_INFORMATION.
_TO_READ, _TO_NAME = 0x0410, 0x1000
_DELETE, _WRITE, _SHARE_ALL, _OPEN_EXISTING, _SHARING_VIOLATION = 0x10000, 0x40000000, 7, 3, 32
_ALL_MODULES = 3
_COMPILED = (".dll", ".pyd", ".exe")
_LONGEST_PATH = 2**15
_MOST_ITEMS = 2**13
# RM_PROCESS_INFO begins with the process id.
_RM_PROCESS_WORDS = 167


def holders(paths: Iterable[str]) -> dict[str, str]:
    """For each process, as words for a person, one of these files that it holds.

    Windows lets a loaded DLL be renamed, but not deleted, so the change could not be undone while it runs.
    """
    files = {os.path.normcase(whole(path)): path for path in paths}
    # Only a file that is running refuses to be opened for writing, so most changes need no look at any process.
    running = {key for key in files if key.endswith(_COMPILED) and _is_shut(key, _WRITE)}
    found: dict[str, str] = {}
    if running:
        for pid in _process_ids():
            for module in running.intersection(_modules(pid)):
                found.setdefault(described(pid), files[module])
    if found:
        return found
    for key in files:
        if _is_shut(key, _DELETE):
            names = [described(pid) for pid in _openers(shown(key))] or ["another program"]
            return dict.fromkeys(names, files[key])
    return {}


def described(pid: int) -> str:
    return f"{name_of(pid) or 'a program'} (process {pid})"


def name_of(pid: int) -> str:
    kernel, name = dll("kernel32"), ctypes.create_unicode_buffer(_LONGEST_PATH)
    process = kernel.OpenProcess(_TO_NAME, False, pid)
    if process:
        kernel.QueryFullProcessImageNameW(process, 0, name, ctypes.byref(ctypes.c_uint32(_LONGEST_PATH)))
        kernel.CloseHandle(process)
    return os.path.basename(name.value)


def _is_shut(path: str, access: int) -> bool:
    kernel = dll("kernel32")
    file = kernel.CreateFileW(path, ctypes.c_uint32(access), _SHARE_ALL, None, _OPEN_EXISTING, 0, None)
    if file:
        kernel.CloseHandle(file)
    return not file and ctypes.get_last_error() == _SHARING_VIOLATION


def _process_ids() -> list[int]:
    ids, size = (ctypes.c_uint32 * _MOST_ITEMS)(), ctypes.c_uint32()
    dll("kernel32").K32EnumProcesses(ids, ctypes.sizeof(ids), ctypes.byref(size))
    return sorted(ids[: size.value // 4])


def _modules(pid: int) -> list[str]:
    kernel = dll("kernel32")
    process = kernel.OpenProcess(_TO_READ, False, pid)
    if not process:
        return []
    modules, size = (Handle * _MOST_ITEMS)(), ctypes.c_uint32()
    name, paths = ctypes.create_unicode_buffer(_LONGEST_PATH), []
    kernel.K32EnumProcessModulesEx(process, modules, ctypes.sizeof(modules), ctypes.byref(size), _ALL_MODULES)
    for module in modules[: size.value // ctypes.sizeof(Handle)]:
        if kernel.K32GetModuleFileNameExW(process, Handle(module), name, _LONGEST_PATH - 1):
            paths.append(os.path.normcase(whole(name.value)))
    kernel.CloseHandle(process)
    return paths


def _openers(path: str) -> list[int]:
    """As the Restart Manager knows them."""
    manager, session = dll("rstrtmgr"), ctypes.c_uint32()
    if manager.RmStartSession(ctypes.byref(session), 0, ctypes.create_unicode_buffer(64)):
        return []
    needed, count, reasons = ctypes.c_uint32(), ctypes.c_uint32(64), ctypes.c_uint32()
    rows: Any = (ctypes.c_uint32 * _RM_PROCESS_WORDS * count.value)()
    failed = manager.RmRegisterResources(
        session, 1, (ctypes.c_wchar_p * 1)(path), 0, None, 0, None
    ) or manager.RmGetList(session, ctypes.byref(needed), ctypes.byref(count), rows, ctypes.byref(reasons))
    manager.RmEndSession(session)
    return [] if failed else [row[0] for row in rows[: count.value] if row[0]]
