"""Lays wheels out as a site folder, with as little of them as a verdict needs.

A library is fetched whole where it is small or its package matters. Of a larger one the first kernels are read. Any
other stands there as an outline. Text files are fetched when the probe opens them.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from doctor.knowledge import cuda
from doctor.knowledge.frameworks import rows
from doctor.knowledge.packages import known
from doctor.projects.wheels import outlines, samples
from doctor.projects.wheels.wheel import Wheel
from doctor.remote.formats.cuda_names import is_module, is_nvidias, links_torch, stem
from doctor.remote.formats.dynamic import SharedObject
from doctor.remote.formats.elf import ElfError

# Compressed sizes.
_TINY = 2**16
_FOR_AN_EXTENSION = 3 * 2**20
_FOR_WHAT_MATTERS = 80 * 2**20
_LARGEST_TEXT = 2**22
GPU_WORDS = re.compile(r"(?i)cuda|cudnn|cublas|\bcu1\d|gpu|nvidia|nvrtc|nccl|tensorrt")
_LINKED_BY_TORCH = {
    f"lib{name}" for name in ("cudart", "cublas", "cublasLt", "cudnn", "cufft", "curand", "cusparse", "nccl")
}
# By then every maintained package had been built for NumPy 2.
_NUMPY_2_YEAR = 2025


@dataclass
class Laid:
    """What is missing of one wheel."""

    outlines: set[str] = field(default_factory=set)
    # It may hold GPU code or a fault, and none of its libraries was read.
    is_unread: bool = False
    # A library that it needs was too large to be read whole.
    is_partial: bool = False
    is_sampled: bool = False


class Layout:
    def __init__(self, site: Path, cpu: str, wheels: dict[str, Wheel]) -> None:
        self._site, self._cpu, self._wheels = site, cpu, wheels
        self.laid = {name: Laid() for name in wheels}
        self._owners = {path.partition("/")[0]: wheel for wheel in wheels.values() for path in wheel.files}
        self._listed: set[str] = set()
        # For each library of each wheel: the file that stands for it.
        self._files: dict[str, dict[str, Path]] = {name: {} for name in wheels}
        source = wheels["torch"].head("torch/version.py", 2**14) if "torch" in wheels else b""
        self._cuda = b"".join(re.findall(rb"(?m)^cuda\b.*= *['\"](\d+\.\d+)", source)[:1]).decode()

    def choose(self, wheel: Wheel, matters: bool) -> None:
        """Fetches its libraries. Each wheel can have a thread of its own."""
        laid = self.laid[wheel.name] = Laid()
        files = self._files[wheel.name] = {}
        own = [path for path in wheel.libraries if not is_nvidias(path)]
        # cuDNN's front library names the parts that it opens.
        for path in wheel.libraries:
            if stem(path) == "libcudnn" and wheel.cost(path) < 4 * _TINY:
                files[path] = wheel.extracted(path)
        if wheel.name == "torch":
            self._torch(wheel, own)
        elif own and known(wheel.name).role != "compiler" and self._is_of_interest(wheel, own, matters):
            if matters or known(wheel.name).use == "always":
                self._fetch(wheel, own, _FOR_AN_EXTENSION if pins_torch(wheel) else _FOR_WHAT_MATTERS)
            elif not wheel.name.startswith("nvidia-") or any(map(is_module, own)):
                laid.is_unread = True
                # The probe then finds out whether anything imports it.
                largest = max(own, key=wheel.cost)
                files[largest] = self._outline(wheel, largest, ["libcuda.so.1"])
        files |= {path: self._outline(wheel, path) for path in wheel.libraries if path not in files}

    def place(self, wheel: Wheel) -> None:
        """As an installer would, over what is there."""
        modules = [path for path in wheel.files if path.endswith("/__init__.py") and path.count("/") <= 2]
        self._touch(modules)
        for path, source in self._files[wheel.name].items():
            self._put(path, source)
        record = self._site / wheel.record
        record.mkdir(exist_ok=True)
        (record / "METADATA").write_bytes(wheel.metadata + b"\n\n")
        listed = (f"{path},,{wheel.info(path).file_size}\n" for path in (*modules, *wheel.libraries))
        (record / "RECORD").write_text("".join(listed), "utf-8")

    def supply(self, path: str) -> None:
        """The probe is about to open this file or folder."""
        wheel = self._owners.get(path.partition("/")[0])
        if wheel is None or path.startswith(wheel.record) or path in wheel.libraries:
            return
        if wheel.name not in self._listed:
            self._listed.add(wheel.name)
            self._touch([each for each in wheel.files if each.endswith(".py") and each.count("/") <= 4])
        if path in wheel.files and wheel.info(path).file_size <= _LARGEST_TEXT:
            self._put(path, wheel.extracted(path))

    def _is_of_interest(self, wheel: Wheel, own: list[str], matters: bool) -> bool:
        needs = [line for line in wheel.requires if "extra" not in line]
        words = " ".join([wheel.name, wheel.pin.version, *own, *needs])
        if wheel.name in rows() or GPU_WORDS.search(words) or "torch" in words:
            return True
        numpy, uploaded = self._wheels.get("numpy"), wheel.pin.uploaded
        is_old = uploaded is None or uploaded.year < _NUMPY_2_YEAR
        has_numpy_2 = numpy and cuda.numbers(numpy.pin.version) >= (2,)
        if has_numpy_2 and is_old and any(line.startswith("numpy") for line in needs):
            return True
        largest = max(own, key=wheel.cost)
        is_small = sum(map(wheel.cost, own)) <= _FOR_AN_EXTENSION
        return matters and wheel is not numpy and (is_small or samples.names_cuda(wheel, largest))

    def _fetch(self, wheel: Wheel, own: list[str], allowance: int) -> None:
        row, laid, files = known(wheel.name), self.laid[wheel.name], self._files[wheel.name]
        pattern = (row.loads or "").replace("{cuda}", self._cuda.partition(".")[0]).replace("{torch}", r"\d+")
        waiting = sorted((path for path in own if re.search(pattern, path)), key=wheel.cost)
        largest = max(waiting, key=wheel.cost, default=None)
        # Too much to read whole: only the library that is likeliest to hold the kernels is looked into.
        if not row.loads and sum(map(wheel.cost, waiting)) > allowance:
            waiting, laid.is_partial = [path for path in waiting if path == largest], True
        for path in waiting:
            if wheel.cost(path) <= allowance:
                allowance -= wheel.cost(path)
                files[path] = wheel.extracted(path)
                linked = tuple(_needed(files[path]))
                waiting += [p for p in own if p not in waiting and os.path.basename(p).startswith(linked)]
                continue
            laid.is_partial = True
            if path == largest or any(fnmatchcase(path, each) for each in row.essential):
                needed, gpu_code = samples.sample(wheel, path)
                needed += ["libtorch.so"] if pins_torch(wheel) and not links_torch(needed) else []
                # Where it looks for a library is written at its far end, and torch has loaded its own already.
                files[path] = self._outline(wheel, path, needed if links_torch(needed) else [], gpu_code)
                laid.is_sampled |= bool(gpu_code)
        for path in own:
            if any(fnmatchcase(path, each) for each in row.attention):
                files[path] = self._outline(wheel, path, [], samples.sample(wheel, path)[1])

    def _torch(self, wheel: Wheel, own: list[str]) -> None:
        """Its first kernels are for one GPU alone, and a header has the flags that all were compiled with."""
        files = self._files["torch"]
        flags = wheel.head("torch/include/ATen/cuda/CUDAConfig.h", 2**14).decode(errors="replace")
        ptx = (max(cuda.numbers(self._cuda)[0] - 4, 0), 0)
        gpu_code = outlines.gpu_code_for(
            re.findall(r"(?:sm|compute)_\w+", " ".join(re.findall(r"code=[^;]+", flags))), ptx
        )
        parts = [name for name in map(os.path.basename, own) if links_torch([name]) and "linalg" not in name]
        for path in own:
            if re.search(r"/_C\.|global_deps|caffe2_nvrtc", path) and wheel.cost(path) <= _TINY:
                files[path] = wheel.extracted(path)
            elif os.path.basename(path) in parts:
                is_essential = any(fnmatchcase(path, each) for each in known("torch").essential)
                needed = [name for name in parts if "global_deps" not in name] if "python" in path else []
                needed += self._linked_by_torch(wheel) if is_essential else []
                files[path] = self._outline(wheel, path, needed, gpu_code if is_essential else b"")

    def _linked_by_torch(self, torch: Wheel) -> list[str]:
        """NVIDIA's wheels have the CUDA in their names, and from CUDA 13 on most no longer do."""
        major = cuda.numbers(self._cuda)[0]
        name = re.compile(rf"nvidia-.*-cu{major}" + (r"|nvidia-(?!.*-cu\d+$).*" if major >= 13 else ""))
        wheels = [torch, *(wheel for wheel in self._wheels.values() if name.fullmatch(wheel.name))]
        return [
            f"../../{path}" for wheel in wheels for path in wheel.libraries if stem(path) in _LINKED_BY_TORCH
        ]

    def _outline(self, wheel: Wheel, path: str, needed: Sequence[str] = (), gpu_code: bytes = b"") -> Path:
        file = wheel.own_file(path, "-outline")
        file.unlink(missing_ok=True)
        outlines.write(file, os.path.basename(path), self._cpu, needed, gpu_code, wheel.info(path).file_size)
        self.laid[wheel.name].outlines.add(str(self._site / path))
        return file

    def _put(self, path: str, source: Path) -> None:
        target = self._site / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        target.hardlink_to(source)

    def _touch(self, paths: list[str]) -> None:
        for folder in set(map(os.path.dirname, paths)):
            os.makedirs(self._site / folder, exist_ok=True)
        for path in paths:
            os.close(os.open(f"{self._site}/{path}", os.O_CREAT | os.O_RDONLY, 0o600))


def pins_torch(wheel: Wheel) -> bool:
    return any(re.match(r"torch *\(?==", line) and "extra" not in line for line in wheel.requires)


def _needed(file: Path) -> list[str]:
    try:
        return SharedObject(str(file)).needed
    except ElfError:
        return []
