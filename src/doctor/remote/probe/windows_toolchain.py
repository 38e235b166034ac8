"""CUDA toolkits, C compilers and Python's headers on Windows, as triton-windows and torch look for them."""

from __future__ import annotations

import os
import sys

from doctor.remote.probe.toolchain import toolkits
from doctor.remote.runtime.facts import Facts, list_folder
from doctor.remote.system.interpreters import which
from doctor.remote.system.packages import find, module_folder


def collect(facts: Facts) -> Facts:
    prefixes = (sys.exec_prefix, sys.base_exec_prefix, os.path.dirname(sys.executable))
    # A module is linked with this library. An embedded Python has neither it nor the headers.
    needed = ("include/Python.h", "libs/python{}{}.lib".format(*sys.version_info))
    has_headers = all(any(os.path.isfile(f"{top}/{file}") for top in prefixes) for file in needed)
    usual = f"{os.environ.get('PROGRAMFILES')}/NVIDIA GPU Computing Toolkit/CUDA"
    homes = (f"{usual}/{name}" for name in list_folder(usual))
    found = toolkits([(home, "other") for home in homes if which(f"{home}/bin/nvcc", "")], _toolkit)
    return {"toolkits": found, "compilers": _compilers(facts), "has_python_headers": has_headers}


def _toolkit(home: str) -> Facts:
    return {
        "has_programs": os.path.isdir(f"{home}/bin"),
        "has_headers": os.path.isfile(f"{home}/include/cuda_runtime.h"),
        "links_runtime": any(os.path.isfile(f"{home}/{lib}/cudart.lib") for lib in ("lib/x64", "lib")),
    }


def _compilers(facts: Facts) -> list[Facts]:
    search_path = os.environ.get("PATH", "")
    triton = module_folder("triton") if find(facts, "triton-windows") else None
    commands = {name: os.environ.get(name) for name in ("CC", "CXX")}
    commands["tcc"] = triton and f"{triton}/runtime/tcc/tcc"
    commands.update((name, name) for name in ("cl", "gcc", "clang"))
    paths = {name: which(command, search_path) for name, command in commands.items() if command}
    paths["cl"] = paths["cl"] or _in_visual_studio()
    return [{"name": name, "path": path} for name, path in paths.items() if path]


def _in_visual_studio() -> str | None:
    for top in filter(None, map(os.environ.get, ("PROGRAMFILES", "PROGRAMFILES(X86)"))):
        folders = [f"{top}/Microsoft Visual Studio"]
        # The year, the edition and the toolset's version.
        for below in ("", "/VC/Tools/MSVC", "/bin/Hostx64/x64/cl.exe"):
            folders = [f"{each}/{name}{below}" for each in folders for name in list_folder(each)]
        for path in filter(os.path.isfile, folders):
            return path
    return None
