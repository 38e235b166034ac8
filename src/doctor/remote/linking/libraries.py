"""Finds each package's shared libraries and reads which GPUs they were built for."""

from __future__ import annotations

import os
import re
from collections import namedtuple
from collections.abc import Iterable
from functools import lru_cache

from doctor.remote.formats import binaries
from doctor.remote.formats.cuda_names import is_module, is_nvidias
from doctor.remote.linking import conda
from doctor.remote.runtime.facts import Facts, list_folder, read_text
from doctor.remote.system import native
from doctor.remote.system.packages import module_folder

_LIBRARY_END = re.compile(f'{native.LIBRARY}"?,'.encode())
_INIT_END = re.compile(rb"/__init__\.py,")
_LIBRARY_NAME = re.compile(f"{native.LIBRARY}$")
_MOST_FOLDERS_WALKED = 3000
_NOT_WALKED = ("__pycache__", "include", "tests")
_TORCH_CORE = ("/libtorch_cpu.so", "torch_cpu.dll")
# From the folder that holds the environment: ComfyUI with a venv, its portable form, and the web UIs.
_PLUGIN_FOLDERS = ("custom_nodes", "ComfyUI/custom_nodes", "extensions")

# What a RECORD lists: libraries, and the folders that have an __init__.py.
Recorded = namedtuple("Recorded", "libraries folders")
_paths: dict[tuple[str, str], list[str]] = {}


def collect(facts: Facts) -> Facts:
    for package in facts["packages"]:
        if not is_runtime(package):
            package["libraries"] = described(package["location"], files_of(package))
            package.update(_how_built(package) if files_of(package) else {})
    return {}


def plugins(facts: Facts) -> Facts:
    """The compiled code of the plug-ins beside an environment. No package lists it."""
    found = []
    for parent in (f"{os.path.dirname(facts['prefix'])}/{name}" for name in _PLUGIN_FOLDERS):
        for name in list_folder(parent):
            if not (name.endswith(".disabled") or name.startswith(".")):
                own = (path for path in _walk(f"{parent}/{name}") if "-packages" not in path)
                if libraries := described(parent, list(map(native.slashed, own))):
                    found.append({"name": name, "version": "", "location": parent, "libraries": libraries})
    return {"plugins": found}


def _how_built(package: Facts) -> Facts:
    record = os.path.join(package["location"], package["record"])
    if "-linux_" not in (read_text(f"{record}/WHEEL", 1024) or ""):
        return {}
    if package["libraries"]:
        return {"is_built_here": True}
    listed = re.search(r"(?m)^(.*\.cu),", read_text(f"{record}/RECORD") or "")
    source = listed[1] if listed else _cuda_setup(package.get("origin", ""))
    return {"is_built_here": True, "cuda_source": source}


def _cuda_setup(origin: str) -> str | None:
    """The setup.py of the folder that a package was installed from, if that can build CUDA code."""
    if not origin.startswith("file://"):
        return None
    # Slow to import, and seldom needed.
    from urllib.parse import unquote

    setup = unquote(origin[len("file://") :].replace("#subdirectory=", "/")) + "/setup.py"
    return setup if "CUDAExtension" in (read_text(setup, 2**18) or "") else None


def described(location: str, paths: list[str]) -> list[Facts]:
    """NVIDIA's own libraries hold tens of thousands of kernels, so only those that a package loads are read."""
    prefix = location + "/"
    found = (
        binaries.read(path).facts(path[len(prefix) :] if path.startswith(prefix) else path)
        for path in paths
        if not is_nvidias(path)
    )
    return [library for library in found if library]


def is_runtime(package: Facts) -> bool:
    """Whether it is a wheel of NVIDIA's that only holds libraries for others to load."""
    return package["name"].startswith("nvidia-") and not any(map(is_module, files_of(package)))


def files_of(package: Facts) -> list[str]:
    key = package["location"], package["record"]
    if key not in _paths:
        paths = (os.path.join(key[0], path) for path in _library_paths(package))
        _paths[key] = list(dict.fromkeys(map(native.slashed, paths)))
    return _paths[key]


def recorded(package: Facts) -> Recorded | None:
    return _recorded(os.path.join(package["location"], package["record"], "RECORD"))


def _library_paths(package: Facts) -> list[str]:
    location = package["location"]
    if package["record"].startswith(conda.RECORDS):
        return conda.libraries(location, package["record"])
    record = recorded(package)
    paths = list(record.libraries) if record else []
    if package["installer"] == "conda":
        # Its RECORD dates from the build, before conda moved some of the files.
        paths = [path for path in paths if os.path.exists(os.path.join(location, path))]
        paths += conda.libraries_for(package["name"])
    # These keep their libraries outside what RECORD lists, if they have a RECORD at all.
    if package["editable"] or package["installer"] == "conda" or record is None:
        for module in _top_level_modules(package):
            folder = module_folder(module)
            paths += _walk(folder) if folder else []
    if package["name"] == "torch" and not any(path.endswith(_TORCH_CORE) for path in paths):
        paths += _torch_outside_its_package(location)
    return paths


@lru_cache(maxsize=None)
def _recorded(record: str) -> Recorded | None:
    try:
        with open(record, "rb", buffering=0) as file:
            data = file.read()
    except OSError:
        return None

    def paths(ends: Iterable[int]) -> list[str]:
        lines = b"\n".join(data[data.rfind(b"\n", 0, end) + 1 : end].strip(b'"') for end in ends)
        return native.slashed(os.fsdecode(lines)).split("\n") if lines else []

    return Recorded(
        paths(found.end() - 1 for found in _LIBRARY_END.finditer(data)),
        paths(found.start() for found in _INIT_END.finditer(data)),
    )


def modules_of(package: Facts) -> list[str]:
    """The names that import it, the one with the most in it first."""
    record = recorded(package)
    if record is None or package["editable"]:
        return _top_level_modules(package)
    paths = (path for path in (*record.folders, *record.libraries) if ".libs/" not in path)
    tops = [path.partition("/")[0].partition(".")[0] for path in paths]
    own = package["name"].replace("-", "_")
    names = [name for name in dict.fromkeys(tops) if name.isidentifier() and name not in ("tests", "test")]
    return sorted(names, key=lambda name: (name.lower() != own, -tops.count(name)))


def _top_level_modules(package: Facts) -> list[str]:
    listed = read_text(os.path.join(package["location"], package["record"], "top_level.txt"))
    return [name for name in (listed or package["name"].replace("-", "_")).split() if name.isidentifier()]


def _walk(top: str) -> list[str]:
    paths = []
    for _, (folder, subfolders, names) in zip(range(_MOST_FOLDERS_WALKED), os.walk(top)):
        subfolders[:] = sorted(name for name in subfolders if name not in _NOT_WALKED and name[0] != ".")
        paths += [os.path.join(folder, name) for name in sorted(names) if _LIBRARY_NAME.search(name)]
    return paths


def _torch_outside_its_package(location: str) -> list[str]:
    """Linux distributions and conda keep libtorch in the prefix's own lib folder."""
    lib = os.path.dirname(os.path.dirname(location))
    folders = (lib, os.path.join(lib, f"{native.machine()}-linux-gnu"))
    return [f"{top}/{name}" for top in folders for name in list_folder(top) if name.startswith("libtorch_c")]
