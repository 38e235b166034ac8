"""Which of a package's libraries use CUDA, and which of those it cannot do without.

Packages also carry libraries that they only try, so one that cannot load is not always a fault. The one that
counts is the one that leads to the most GPU code. Libraries whose names differ only in numbers are alternatives,
as for each FFmpeg or each CUDA release, and one of them must load.
"""

from __future__ import annotations

import os
import re

from doctor.remote.formats import binaries
from doctor.remote.formats.cuda_names import (
    OTHER_GPU_INTERFACES,
    is_module,
    is_nvidias,
    links_torch,
    unix_name,
)
from doctor.remote.runtime.facts import Facts, read_text

MOST_TRIED = 12


class Entries:
    def __init__(self, paths: list[str]) -> None:
        self._own = {path: binaries.read(path) for path in paths if not is_nvidias(path)}
        self._by_name = {name: path for path in self._own for name in _names(path)}
        self._users = {path for path, binary in self._own.items() if _uses_cuda(binary)}
        self._extensions = {path for path, binary in self._own.items() if links_torch(binary.needed)}

    @property
    def interface(self) -> str | None:
        """`cuda`, `other` for a build that reaches GPUs another way, or `none`. None where its files do not tell."""
        if self._users:
            return "cuda"
        if not self._own or any(binary.error for binary in self._own.values()):
            return None
        needed = (name for binary in self._own.values() for name in binary.needed)
        return "other" if any(unix_name(name).startswith(OTHER_GPU_INTERFACES) for name in needed) else "none"

    def closure(self, path: str) -> list[str]:
        """It, and the package's libraries that it links."""
        found = [path]
        for each in found:
            linked = (self._by_name.get(name) for name in binaries.read(each).needed)
            found += [other for other in dict.fromkeys(linked) if other and other not in found]
        return found

    def links_torch(self, path: str) -> bool:
        return bool(self._extensions.intersection(self.closure(path)))

    def has_kernels(self, path: str) -> bool:
        return any(binaries.read(each).kernels for each in self.closure(path))

    def groups(self) -> list[list[str]]:
        """Each set of alternatives that uses CUDA or torch and that no other library links. The main one is first."""
        wanted = self._users | self._extensions
        if not wanted:
            return []
        linked = {self._by_name.get(name) for binary in self._own.values() for name in binary.needed}
        groups: dict[str, list[str]] = {}
        weights: dict[str, tuple[int, bool, int]] = {}
        for path in self._own:
            closure = self.closure(path) if path not in linked or is_module(path) else []
            if wanted.intersection(closure):
                key = re.sub(r"\d+", "0", path)
                groups.setdefault(key, []).append(path)
                files = [self._own[each] for each in closure]
                code = sum(sum(binary.kernels.values()) for binary in files)
                weight = code, is_module(path), sum(binary.size for binary in files)
                weights[key] = max(weight, weights.get(key, weight))
        return [_newest_first(groups[key]) for key in sorted(groups, key=weights.__getitem__, reverse=True)]

    def listed(self, pattern: str) -> list[str]:
        search = re.compile(f"(?:^|/){pattern}").search
        return _newest_first([path for path in self._own if search(path)])


def listed_names(package: Facts, opens: Facts) -> tuple[str | None, list[str]]:
    """A framework's major version of CUDA, and the libraries that its row says it looks for."""
    if "any" in opens or not opens:
        return None, opens.get("any", [])
    # Their extras name the wheels that they were built against. Before it had any, TensorFlow said so in a file.
    built = read_text(f"{package['location']}/{package['name']}/python/platform/build_info.py") or ""
    said = "\n".join([package["name"], *package["requires"], built])
    runtime = re.search(r"(?:^\S+-cuda|nvidia.cuda.runtime(?:.cu|[ (]*[>=~]=)|'cuda_version', ')(\d\d)", said)
    cudnn = re.search(r"(?:nvidia.cudnn\S* ?\(?(?:<[\d.]+,)?[>=~]=|'cudnn_version', ')(\d+)", said)
    major = runtime[1] if runtime else None
    names = opens.get(major or "", [])
    return major, names + ([f"libcudnn.so.{cudnn[1]}"] if cudnn and len(names) > 1 else [])


def _uses_cuda(binary: binaries.Binary) -> bool:
    links_cuda = (is_nvidias(name) or name in ("libcuda.so.1", "nvcuda.dll") for name in binary.needed)
    return bool(binary.kernels) or any(links_cuda)


def _names(path: str) -> list[str]:
    """`libx.so.1.2` is also asked for as `libx.so.1` and `libx.so`."""
    names = [os.path.normcase(os.path.basename(path))]
    while ".so." in names[-1]:
        names.append(names[-1].rpartition(".")[0])
    return names


def _newest_first(paths: list[str]) -> list[str]:
    return sorted(paths, key=lambda path: list(map(int, re.findall(r"\d+", path))), reverse=True)[:MOST_TRIED]
