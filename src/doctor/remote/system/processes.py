"""Finds the running GPU applications, whose variables count for more than the shell's."""

from __future__ import annotations

import contextlib
import os
import re
from collections import namedtuple
from collections.abc import Callable, Container

from doctor.remote.runtime.facts import Any, read_text
from doctor.remote.system import interpreters, native

_GPU_LIBRARIES = ("/libtorch", "/libcuda", "/jaxlib/", "/libtensorflow", "/onnxruntime/", "/libtriton")

# `mapped` are the libraries that it has loaded.
Application = namedtuple("Application", "pid user python variables number_formats mapped")
Program = namedtuple("Program", "pid path variables mapped")


def applications() -> list[Application]:
    """The Python processes on this file system that have loaded a GPU framework, lowest process id first."""
    return _each_process(_application)


def programs(names: Container[str]) -> list[Program]:
    """The other processes that have loaded the CUDA driver, or that have one of these names."""

    def program(pid: int) -> Program | None:
        folder = f"/proc/{pid}"
        path = os.readlink(f"{folder}/exe")
        name = os.path.basename(path)
        if "python" in name or not _is_here(folder) or not os.path.exists(path):
            return None
        mapped = read_text(f"{folder}/maps") or ""
        if "/libcuda.so" not in mapped and name not in names:
            return None
        return Program(pid, path, variables_of(folder), _libraries(mapped))

    return _each_process(program)


def _each_process(read: Callable[[int], Any]) -> list[Any]:
    found = []
    for pid in native.process_ids():
        with contextlib.suppress(OSError):
            found.append(read(pid))
    return [each for each in found if each]


def _is_here(folder: str) -> bool:
    return os.readlink(f"{folder}/ns/mnt") == os.readlink("/proc/self/ns/mnt")


def variables_of(folder: str) -> dict[str, str]:
    entries = (entry.partition("=") for entry in (read_text(f"{folder}/environ") or "").split("\0"))
    return {name: value for name, equals, value in entries if name and equals}


def _libraries(maps: str) -> list[str]:
    return sorted(set(re.findall(r"(?m) (/.*\.so[.\d]*)$", maps)))


def _application(pid: int) -> Application | None:
    folder = f"/proc/{pid}"
    if "python" not in os.path.basename(os.readlink(f"{folder}/exe")) or not _is_here(folder):
        return None
    mapped = read_text(f"{folder}/maps") or ""
    if not any(library in mapped for library in _GPU_LIBRARIES):
        return None
    variables = variables_of(folder)
    command, _, arguments = (read_text(f"{folder}/cmdline") or "").partition("\0")
    if "/" in command:
        command = os.path.normpath(os.path.join(os.readlink(f"{folder}/cwd"), command))
    python = interpreters.which(command, variables.get("PATH", ""))
    # A process that has rewritten its title has lost its command and variables; its parent still has them.
    if not python or os.path.realpath(python) != os.path.realpath(f"{folder}/exe"):
        return None
    # Nothing else of a command line is kept: it may hold a key.
    formats = dict(re.findall(r"(?:^|\0)(--dtype|--quantization)[=\0](\w{1,40})(?=\0|$)", arguments))
    return Application(pid, os.stat(folder).st_uid, python, variables, formats, _libraries(mapped))
