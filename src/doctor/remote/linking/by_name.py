"""Libraries that are loaded by name at run time, and NVIDIA's own libraries among all that load."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from doctor.remote.formats import binaries
from doctor.remote.formats.cuda_names import is_nvidias, stem, unix_name
from doctor.remote.runtime.facts import Facts, list_folder

# No model runs without these. Others, such as NCCL and CUPTI, serve single features, and are only tried.
_ALWAYS_USED = ("libcudart", "libcublas", "libcudnn")
_CUDNN_PARTS = ("libcudnn_graph", "libcudnn_ops", "libcudnn_cnn", "libcudnn_ops_infer", "libcudnn_cnn_infer")
_JUDGED = ("libcublas", "libcudnn_ops", "libcudnn_ops_infer", "libnvrtc")


def opened_by(path: str) -> list[list[str]]:
    """For each library that GPU code loads by name, the names of which one must load."""
    binary = binaries.read(path)
    linked = {stem(name) for name in binary.needed}
    if not binary.kernels or "libcublas" in linked:
        return []
    names = binaries.named_libraries(path)
    wanted = (each for each in _ALWAYS_USED if each not in linked)
    groups = ([name for name in names[::-1] if stem(name) == each] for each in wanted)
    return [group for group in groups if group]


def cudnn_parts(path: str, name: str) -> list[str]:
    """cuDNN's front library opens the rest of it by name. `name` is the one that the loader knows it by."""
    major = re.match(r"libcudnn(?:-[0-9a-f]{8})*\.so\.(\d+)", unix_name(name))
    if not major:
        return []
    named = set(map(stem, binaries.named_libraries(path)))
    parts = [part for part in _CUDNN_PARTS if part in named]
    return [f"{part}.so.{major[1]}" if ".so" in name else f"{part[3:]}64_{major[1]}.dll" for part in parts]


def runtimes(paths: Iterable[str], owners: dict[str, str]) -> list[Facts]:
    """`owners` gives the package that lists a file."""
    found: list[Facts] = []
    for path in dict.fromkeys(paths):
        name = stem(path) if is_nvidias(path) else ""
        if name == "libnvrtc":
            found.append({"name": "NVRTC", "path": path, "release": _nvrtc_release(path)})
        elif name in _JUDGED:
            binary = binaries.read(path)
            title = "cuBLAS" if name == "libcublas" else "cuDNN"
            found.append({"name": title, "path": path, "kernels": binary.kernels, "ptx": binary.ptx})
    return [dict(runtime, owner=owners.get(runtime["path"])) for runtime in found]


def _nvrtc_release(path: str) -> str | None:
    """From its own file's name, or from that of the one library of built-in functions beside it."""
    if path.endswith(".dll"):
        names = list_folder(os.path.dirname(path))
        beside = (re.match(r"nvrtc-builtins64_(\d\d)(\d)\.", name) for name in names)
        return next((f"{found[1]}.{found[2]}" for found in beside if found), None)
    real = os.path.realpath(path)
    major = re.search(r"\.so\.(\d+)(\.\d+(?=\.))?", real)
    if major is None or major[2]:
        return major and major[1] + major[2]
    builtins = re.compile(rf"libnvrtc-builtins(?:-\w+)?\.so\.({major[1]}\.\d+)")
    releases = {found[1] for found in map(builtins.match, list_folder(os.path.dirname(real))) if found}
    return releases.pop() if len(releases) == 1 else None
