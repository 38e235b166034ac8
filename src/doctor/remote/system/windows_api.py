"""Calls into Windows' own DLLs."""

# mypy: disable-error-code="attr-defined"

from __future__ import annotations

import ctypes
import os
from functools import lru_cache

from doctor.remote.runtime.facts import Any

Handle = ctypes.c_void_p
_GIVE_HANDLES = ("CreateFileW", "CreateJobObjectW", "OpenProcess")
# ENABLE_VIRTUAL_TERMINAL_PROCESSING.
_TERMINAL_CODES = 4
_INVALID_HANDLE = Handle(-1).value


@lru_cache(maxsize=None)
def dll(name: str) -> Any:
    library = ctypes.WinDLL(name, use_last_error=True)
    if name == "kernel32":
        for function in _GIVE_HANDLES:
            getattr(library, function).restype = Handle
            getattr(library, function).errcheck = _handle_or_none
    return library


def _handle_or_none(value: int | None, *_: object) -> Handle | None:
    return None if value in (None, _INVALID_HANDLE) else Handle(value)


def handle_of(descriptor: int) -> Handle:
    import msvcrt

    return Handle(msvcrt.get_osfhandle(descriptor))


def allow_colours(descriptor: int) -> bool:
    """False where it is no console."""
    kernel, handle, mode = dll("kernel32"), handle_of(descriptor), ctypes.c_uint32()
    is_console = kernel.GetConsoleMode(handle, ctypes.byref(mode))
    return bool(is_console and kernel.SetConsoleMode(handle, mode.value | _TERMINAL_CODES))


def system_folder() -> str:
    return os.path.join(os.environ.get("WINDIR") or os.environ.get("SYSTEMROOT") or "C:\\Windows", "System32")


def whole(path: str) -> str:
    """In the form that may be longer than 260 characters, whatever the system's settings."""
    path = os.path.abspath(shown(path))
    return f"\\\\?\\UNC{path[1:]}" if path.startswith("\\\\") else f"\\\\?\\{path}"


def shown(text: str) -> str:
    """With the paths in it as people write them."""
    return text.replace("\\\\?\\UNC\\", "\\\\").replace("\\\\?\\", "")
