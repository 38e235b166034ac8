"""`native` on Windows."""

# mypy: disable-error-code="attr-defined"

from __future__ import annotations

import ctypes
import os
import re
import sys

from doctor.remote.runtime.facts import Any, Facts
from doctor.remote.system import windows_api, windows_holders, windows_processes, windows_pythons
from doctor.remote.system.windows_api import dll, system_folder

NAME = "Windows"
READ_FLAGS = os.O_RDONLY | os.O_BINARY
LIBRARY = r"\.(?:dll|pyd|DLL)"
STOP_SIGNALS = ("SIGTERM", "SIGBREAK", "SIGINT")
NVML, CUDA = "nvml.dll", "nvcuda.dll"

whole, shown, holders = windows_api.whole, windows_api.shown, windows_holders.holders
SCRIPTS, EXECUTABLE, PYTHONS = windows_pythons.SCRIPTS, windows_pythons.EXECUTABLE, windows_pythons.PYTHONS
prefix_of, root_of, sites_of = windows_pythons.prefix_of, windows_pythons.root_of, windows_pythons.sites_of
known_pythons, USUAL_PLACES = windows_pythons.known_pythons, windows_pythons.USUAL_PLACES
Group, Input, ready = windows_processes.Group, windows_processes.Input, windows_processes.ready
wait_until_unread = windows_processes.wait_until_unread

_FIRST_BUILD_OF_11 = 22000
_READ_ONLY_VOLUME = 0x80000
# DISPLAY_DEVICEW: its size, and where its DeviceID is.
_DISPLAY_SIZE, _DEVICE_ID_AT = 840, 328


def slashed(path: str) -> str:
    return shown(path).replace("\\", "/")


def read_at(descriptor: int, size: int, offset: int) -> bytes:
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.read(descriptor, size)


def lock(path: str) -> int | None:
    """The file exists only while it is open: Windows deletes it even when this process is killed."""
    import msvcrt

    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_TEMPORARY)
    except PermissionError:
        if is_locked(path):
            return None
        raise
    try:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    except PermissionError:
        os.close(descriptor)
        return None
    return descriptor


def unlock(path: str, descriptor: int) -> None:
    os.close(descriptor)


def is_locked(path: str) -> bool:
    """A file that is open for deleting cannot be opened in the ordinary way. After a power cut, it can."""
    try:
        os.close(os.open(path, os.O_RDONLY))
    except OSError as error:
        return isinstance(error, PermissionError) and os.path.lexists(path)
    return False


def is_read_only(path: str) -> bool:
    flags, disk = ctypes.c_uint32(), os.path.splitdrive(shown(path))[0] + "\\"
    dll("kernel32").GetVolumeInformationW(disk, None, 0, None, None, ctypes.byref(flags), None, 0)
    return bool(flags.value & _READ_ONLY_VOLUME)


def forbids_programs(folder: str) -> bool:
    return False


def give_to(path: str, user: int, group: int) -> None:
    """A file has the rights of the folder that it was made in."""


def temporary_folders(is_large: bool) -> list[str]:
    import tempfile

    return [tempfile.gettempdir()]


def shell_command(line: str) -> list[str]:
    powershell = os.path.join(system_folder(), "WindowsPowerShell", "v1.0", "powershell.exe")
    return [powershell, "-NoProfile", "-NonInteractive", "-Command", line]


def user_id() -> int:
    """Never root's: there is no other user to step down to."""
    return -1


def process_ids() -> list[int]:
    """None of them can be read through /proc."""
    return []


def process_state(pid: int) -> Facts:
    return {"name": windows_holders.name_of(pid)}


def machine() -> str:
    """Of this Python, which is what its wheels must suit. `platform.machine()` would start a WMI query."""
    return "aarch64" if "ARM64" in sys.version else "x86_64" if sys.maxsize > 2**32 else "i686"


def platform(root: str) -> Facts:
    version = sys.getwindowsversion()
    release = "11" if version.build >= _FIRST_BUILD_OF_11 else str(version.major)
    # MEMORYSTATUSEX begins with its size, and then the total.
    memory = (ctypes.c_uint64 * 8)(64)
    dll("kernel32").GlobalMemoryStatusEx(memory)
    name = f"Windows {release}" if version.product_type == 1 else "Windows Server"
    return {
        "system": NAME,
        "machine": machine(),
        "kernel": f"{version.major}.{version.minor}.{version.build}",
        "distribution": f"{name} (build {version.build})",
        "families": ["windows"],
        "release": release,
        "memory_bytes": memory[1] or None,
    }


def hardware(kernel_release: str, root: str, run_tool: Any) -> Facts:
    """A card with no driver of its own is listed too, under Microsoft's basic one."""
    cards, device = set(), ctypes.create_string_buffer(_DISPLAY_SIZE)
    for index in range(64):
        ctypes.c_uint32.from_buffer(device).value = _DISPLAY_SIZE
        if not dll("user32").EnumDisplayDevicesW(None, index, device, 0):
            break
        cards.add(ctypes.wstring_at(ctypes.addressof(device) + _DEVICE_ID_AT).upper())
    found = (re.match(r"PCI\\(VEN_10DE&DEV_(\w{4}))", card) for card in sorted(cards))
    return {"pci_gpus": [{"address": each[1], "device_id": f"0x{each[2].lower()}"} for each in found if each]}


def load_library(name: str) -> tuple[Any, Facts]:
    """Drivers before 2019 keep NVML beside nvidia-smi."""
    older = os.path.join(os.environ.get("PROGRAMFILES", ""), "NVIDIA Corporation", "NVSMI")
    paths = (os.path.join(folder, name) for folder in (system_folder(), older))
    path = next(filter(os.path.isfile, paths), None)
    if path is None:
        return None, {"absent": True, "message": f"{name} is not in {system_folder()}"}
    try:
        return ctypes.CDLL(path), {"path": path, "version": None}
    except OSError as error:
        return None, {"path": path, "message": str(error)}
