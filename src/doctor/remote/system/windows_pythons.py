"""Where Windows keeps Pythons, and how one is laid out."""

# mypy: disable-error-code="attr-defined"

from __future__ import annotations

import os
import re
import winreg
from collections.abc import Iterator

from doctor.remote.runtime.facts import list_folder, read_text
from doctor.remote.system.windows_api import dll

SCRIPTS, EXECUTABLE = "Scripts", ".exe"
# A venv; and an installed, conda or embedded Python.
PYTHONS = ("Scripts\\python.exe", "python.exe")
_LOCAL = os.environ.get("LOCALAPPDATA", "~\\AppData\\Local")
_ROAMING = os.environ.get("APPDATA", "~\\AppData\\Roaming")
_FIXED_DISK = 3


def _disks() -> list[str]:
    roots = (f"{letter}:\\" for letter in "CDEFGH")
    return [root for root in roots if dll("kernel32").GetDriveTypeW(root) == _FIXED_DISK]


# Portable bundles, such as ComfyUI's, are unpacked near the top of a disk.
USUAL_PLACES = (
    ("~\\.conda\\envs", 1), ("~\\.virtualenvs", 1), ("~\\Envs", 1), ("~\\.pyenv\\pyenv-win\\versions", 1),
    (f"{_ROAMING}\\uv\\tools", 1), (f"{_ROAMING}\\uv\\python", 1), (f"{_ROAMING}\\uv\\data", 2),
    (f"{_ROAMING}\\mamba\\envs", 1), (f"{_LOCAL}\\pypoetry\\Cache\\virtualenvs", 1), (f"{_LOCAL}\\pipx", 3),
    (f"{_LOCAL}\\Programs\\Python", 1), (f"{_LOCAL}\\Python", 1), (".", 2), ("~", 3), ("~\\Downloads", 3),
    *((disk, 3) for disk in _disks()),
)  # fmt: skip


def prefix_of(python: str) -> str:
    folder = os.path.dirname(python)
    return os.path.dirname(folder) if os.path.basename(folder).lower() == "scripts" else folder


def root_of(site: str) -> str:
    """The user's own site folder has no Lib above it."""
    above = os.path.dirname(site)
    return os.path.dirname(above) if os.path.basename(above).lower() == "lib" else above


def sites_of(venv: str, base: str | None) -> list[str]:
    home = re.search(r"(?m)^home *= *(.*?)\r?$", read_text(f"{venv}\\pyvenv.cfg") or "") if venv else None
    top = base and (home[1] if home else prefix_of(base))
    versions = (re.fullmatch(r"python(3\d+)\.dll", name) for name in (list_folder(top) if top else ()))
    own = [f"{_ROAMING}\\Python\\Python{found[1]}\\site-packages" for found in versions if found]
    return [*(f"{prefix}\\Lib\\site-packages" for prefix in (venv, top) if prefix), *own]


def known_pythons() -> Iterator[str]:
    """Those on PATH, and those in the registry, which is where the py launcher finds them (PEP 514)."""
    for folder in filter(os.path.isabs, os.environ.get("PATH", "").replace('"', "").split(";")):
        # That python.exe opens the Microsoft Store.
        if os.path.basename(folder.rstrip("\\")).lower() not in ("windowsapps", "shims"):
            yield os.path.join(folder, "python.exe")
    for hive in (winreg.HKEY_CURRENT_USER, winreg.HKEY_LOCAL_MACHINE):
        for company in _subkeys(hive, "Software\\Python"):
            for key in (f"{tag}\\InstallPath" for tag in _subkeys(hive, company)):
                folder = _value(hive, key, "")
                yield _value(hive, key, "ExecutablePath") or (folder and f"{folder}\\python.exe")


def registry_values(path: str, name: str) -> list[str]:
    """One from each key under this one, of the current user."""
    hive = winreg.HKEY_CURRENT_USER
    return list(filter(None, (_value(hive, key, name) for key in _subkeys(hive, path))))


def _value(hive: int, path: str, name: str) -> str:
    try:
        with winreg.OpenKey(hive, path) as key:
            return str(winreg.QueryValueEx(key, name)[0])
    except OSError:
        return ""


def _subkeys(hive: int, path: str) -> list[str]:
    try:
        with winreg.OpenKey(hive, path) as key:
            return [f"{path}\\{winreg.EnumKey(key, index)}" for index in range(winreg.QueryInfoKey(key)[0])]
    except OSError:
        return []
