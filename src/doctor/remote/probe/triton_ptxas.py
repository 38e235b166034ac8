"""Which ptxas Triton will run for which GPUs, read from Triton's own source."""

from __future__ import annotations

import os
import re
import sys

from doctor.remote.formats.elf import ElfError
from doctor.remote.linking.loader import Process
from doctor.remote.runtime.facts import Facts, describe, read_text
from doctor.remote.system import children, native
from doctor.remote.system.interpreters import which
from doctor.remote.system.packages import find, module_folder

_RELEASE = r"release (\d+\.\d+)"


def collect(facts: Facts) -> Facts:
    package = find(facts, "triton", "pytorch-triton", "triton-windows")
    folder = module_folder("triton") if package else None
    if not package or not folder:
        return {}
    # Triton 3 moved both.
    source = read_text(f"{folder}/backends/nvidia/compiler.py")
    source = source or read_text(f"{folder}/compiler/compiler.py") or ""
    tools = "backends/nvidia" if os.path.isdir(f"{folder}/backends") else "third_party/cuda"
    bundled, knobs = f"{folder}/{tools}/bin/ptxas", read_text(f"{folder}/knobs.py") or ""
    # triton-windows builds the variable's name from the file's, ending and all.
    ending = native.EXECUTABLE.upper() if 'get_config_var("EXE")' in (knobs or source) else ""
    assemblers = [_assembler(f"TRITON_PTXAS{ending}_PATH", 0, bundled + native.EXECUTABLE, package)]
    if switch := re.search(r"(?m)^[^#\n]*arch (?:>=|<) (\d+)", _function(source, "get_ptxas")):
        # Triton 3.3 builds the name from the file's, hyphen and all.
        separator = "_" if "replace('-', '_')" in knobs.replace('"', "'") else "-"
        variable = f"TRITON_PTXAS{separator}BLACKWELL{ending}_PATH"
        second = f"{bundled}-blackwell{native.EXECUTABLE}"
        assemblers.append(_assembler(variable, int(switch[1]), second, package))
    newest = _newest_accepted(_function(source, "ptx_get_version"))
    found = {"package": package["name"], "assemblers": assemblers, "newest_ptxas": newest}
    return {"triton": dict(found, unlinkable_libcuda=_unlinkable_libcuda(f"{folder}/backends/nvidia"))}


def _unlinkable_libcuda(backend: str) -> str | None:
    """The driver's libcuda.so.1, where Triton links with -lcuda and the linker would find no libcuda.so."""
    driver = read_text(f"{backend}/driver.py") or ""
    if native.NAME != "Linux" or not re.search(r"""(?m)^libraries = \[['"]cuda['"]\]""", driver):
        return None
    libs = (f"lib/{native.machine()}-linux-gnu", "lib64", "lib")
    system = [f"{top}/{lib}" for top in ("/usr", "", "/usr/local") for lib in libs]
    named = ":".join(os.environ.get(name, "") for name in ("TRITON_LIBCUDA_PATH", "LIBRARY_PATH")).split(":")
    folders = [*named, f"{backend}/lib", *system, f"{sys.prefix}/lib", f"{sys.prefix}/lib/stubs"]
    if any(folder and os.path.exists(f"{folder}/libcuda.so") for folder in folders):
        return None
    try:
        process = Process(sys.executable, os.environ)
        # Triton also names the folders in which the loader's cache has it.
        copies = [each.fork().open("libcuda.so.1")[0] for each in (process, Process(sys.executable, {}))]
    except (OSError, ElfError):
        return None
    paths = [loaded[0].path for loaded in copies if loaded]
    return paths[0] if paths and not any(os.path.exists(path[: -len(".1")]) for path in paths) else None


def _function(source: str, name: str) -> str:
    return source.partition(f"\ndef {name}(")[2].partition("\ndef ")[0]


def _newest_accepted(source: str) -> str | None:
    """Triton works out the PTX version from the ptxas release, and older ones get newer releases wrong."""
    if not source or re.search(r"major (?:>=|==) 13", source):
        return None
    if "minor - 1" in source:
        return "12.9"
    return "12.6" if "minor == 6" in source else "12.5"


def _assembler(variable: str, first_gpu: int, bundled: str, package: Facts) -> Facts:
    facts = {"variable": variable, "first_gpu": first_gpu}
    candidates = [(os.environ.get(variable, ""), True), (bundled, False)]
    if package["installer"] == "conda":
        # conda-forge's Triton brings no ptxas, and takes the environment's.
        prefix = package["location"].rpartition("/lib/")[0]
        candidates.append((which("ptxas", f"{prefix}/bin:{os.environ.get('PATH', '')}") or "", False))
    error = f"{bundled} is missing."
    for path, from_variable in candidates:
        if os.path.isfile(path):
            try:
                return {**facts, "path": path, "from_variable": from_variable, **inspect(path)}
            except (OSError, ValueError) as problem:
                error = f"{path} does not run: {describe(problem)}."
    return {**facts, "error": error}


def inspect(path: str) -> Facts:
    try:
        version = children.run_tool([path, "--version"])
    except OSError as error:
        release = _release_in_file(path) if error.errno == 8 else None  # ENOEXEC: built for another CPU.
        if release is None:
            raise
        return {"release": release}
    release_line = re.search(_RELEASE, version.output)
    if version.status != 0 or not release_line:
        raise ValueError(f"it {version.failure}" if version.status != 0 else "it is not ptxas")
    targets = re.findall(r"'(sm_\d+[af]?)'", children.run_tool([path, "--help"]).output)
    return {"release": release_line[1], "targets": list(dict.fromkeys(targets))}


def _release_in_file(path: str) -> str | None:
    import mmap

    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.find(b"Cuda compilation tools, release ")
        release = re.search(_RELEASE, data[start : start + 60].decode("latin-1")) if start >= 0 else None
    return release[1] if release else None
