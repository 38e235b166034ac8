"""Programs that are not Python: finding them, and reading them as one would a package."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from doctor.remote.formats import binaries
from doctor.remote.formats.cuda_names import DRIVER_LIBRARIES, is_nvidias, stem
from doctor.remote.formats.elf import ElfError
from doctor.remote.linking.components import one_of
from doctor.remote.linking.entries import MOST_TRIED, Entries
from doctor.remote.linking.libraries import described
from doctor.remote.linking.link_check import LinkCheck
from doctor.remote.linking.loader import Process
from doctor.remote.runtime.facts import Facts, describe, list_folder
from doctor.remote.system import native, os_release
from doctor.remote.system.interpreters import RefusedError, which
from doctor.remote.system.processes import Program
from doctor.remote.system.variables import reportable

_USUAL_FOLDERS = "/app:/app/build/bin:/usr/local/bin:/usr/bin"
# Every program links these, and some of them link GPU interfaces of their own.
_SYSTEM_FOLDER = re.compile(r"(?:/usr)?/lib(?:64)?/(?:\w+-linux-gnu/)?[^/]+$")


def main(request: Facts) -> Facts:
    """The whole probe of a container that has no Python. It starts nothing."""
    try:
        programs = collect(request, [])
    except RefusedError as error:
        return {"refused": str(error)}
    return {"programs": programs, "platform": os_release.platform(""), "variables": reportable(os.environ)}


def collect(request: Facts, running: Sequence[Program]) -> list[Facts]:
    """The `programs` that are named; else those that run, and in a container those that it may start."""
    if native.NAME != "Linux":
        raise RefusedError("On Windows, doctor reads Python environments, and no other programs.")
    table, processes = request["table"], {program.path: program for program in reversed(running)}
    if named := [_resolve(path) for path in request.get("programs", ())]:
        return [_read(path, processes.get(path)) for path in dict.fromkeys(named)]
    paths = list(processes)
    if "command" in request:
        search_path = f"{os.environ.get('PATH', '')}:{_USUAL_FOLDERS}"
        for name in (request["command"], *(name for name, row in table.items() if row["is_program"])):
            path = which(name, search_path) if name and "python" not in os.path.basename(name) else None
            paths += [os.path.realpath(path)] if path else []
    found: dict[object, Facts] = {}
    for path in dict.fromkeys(paths):
        program = _read(path, processes.get(path)) if binaries.read(path).machine else {}
        for package in program.get("packages", ()):
            if package["libraries"] or table.get(package["name"], {}).get("is_program"):
                # The tools of one build share its libraries.
                key = tuple(library["path"] for library in package["libraries"]) or os.path.dirname(path)
                found.setdefault(key, program)
    return list(found.values())


def _resolve(given: str) -> str:
    path = os.path.expanduser(given)
    if "/" not in path and not os.path.exists(path):
        path = which(path, os.environ.get("PATH", "")) or path
    if not os.path.exists(path):
        raise RefusedError(f"{given} does not exist.")
    path = os.path.realpath(path)
    binary = binaries.read(path)
    if os.path.isdir(path) or not (binary.machine or binary.error):
        what = "a folder" if os.path.isdir(path) else "not a compiled program"
        raise RefusedError(f"{given} is {what}. Name the compiled program, or an environment with --python.")
    if binary.error:
        raise RefusedError(f"{given} cannot be read: {binary.error}.")
    return path


def _read(path: str, running: Program | None) -> Facts:
    variables = running.variables if running else os.environ
    facts: Facts = {"name": path, "python": "", "kind": "program", "machine": native.machine()}
    facts.update(variables=reportable(variables), process=running and running.pid)
    try:
        return {**facts, **_judged(path, variables, running.mapped if running else [])}
    except (OSError, ElfError) as error:
        return {**facts, "unreadable": f"{path} cannot be read: {describe(error)}."}


def _judged(path: str, variables: Mapping[str, str], mapped: list[str]) -> Facts:
    folder, name = os.path.split(path)
    start = Process(path, variables, runs=False)
    linked = [each.path for each in start.fork().open(path)[0]]
    plugins = [each for each in (*_plugins(path, linked), *mapped) if not _is_driver_library(each)]
    own = [
        each
        for each in dict.fromkeys(map(os.path.realpath, [*linked, *plugins]))
        if not _is_driver_library(each) and not is_nvidias(each)
        if not _SYSTEM_FOLDER.match(each) or binaries.read(each).kernels or "ggml" in each
    ]
    entries, check = Entries(own), LinkCheck({}, ())

    def load(library: str) -> Facts:
        process = start.fork()
        # A program finds its plugins by itself, and those find what lies beside them.
        if library != path or mapped:
            process.at_hand = {os.path.basename(each): each for each in plugins}
        if library != path:
            process.open(path)
        return dict(check.load(process, library, naming=entries.closure(library)), package=name)

    loads = [load(path)]
    if not entries.has_kernels(path):
        backends = [each for group in entries.groups() for each in group if each != path]
        loads += one_of(backends[:MOST_TRIED], load)
    names_driver = any(each.startswith("libcuda.so") for each in binaries.named_libraries(path))
    package: Facts = {"name": name, "version": "", "location": folder, "libraries": described(folder, own)}
    package["gpu_interface"] = "driver" if names_driver and entries.interface == "none" else entries.interface
    foreign = {name: start.machine} if start.machine != native.machine() else {}
    return {"packages": [package], "linking": {"loads": [] if foreign else loads, "foreign": foreign}}


def _is_driver_library(path: str) -> bool:
    return os.path.basename(path).startswith(DRIVER_LIBRARIES)


def _plugins(path: str, linked: list[str]) -> list[str]:
    """libX-*.so beside it or beside a libX that it links, and all that is in a lib folder with its name."""
    folder, name = os.path.split(path)
    found = []
    for library in linked[1:]:
        family = stem(library).partition("-")[0] + "-"
        near = [] if _SYSTEM_FOLDER.match(library) and "ggml" not in library else [os.path.dirname(library)]
        for place in dict.fromkeys([folder, *near]):
            files = (file for file in list_folder(place) if file.startswith(family) and ".so" in file)
            found += [f"{place}/{file}" for file in files]
    for top in (f"{os.path.dirname(folder)}/lib/{name}", f"{folder}/lib/{name}"):
        for _, (place, _, names) in zip(range(50), os.walk(top)):
            found += [f"{place}/{file}" for file in sorted(names) if ".so" in file]
    return list(dict.fromkeys(found))
