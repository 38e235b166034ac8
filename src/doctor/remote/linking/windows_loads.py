"""Loads what each package cannot do without, in the model of Windows' loader."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Container

from doctor.remote.formats.cuda_names import is_module, is_nvidias, links_torch
from doctor.remote.linking import by_name
from doctor.remote.linking.components import PackageLoads
from doctor.remote.linking.libraries import modules_of
from doctor.remote.linking.link_check import shortest
from doctor.remote.linking.windows_loader import Dll, Process, files_in
from doctor.remote.linking.windows_twins import Twins
from doctor.remote.runtime.facts import Facts, list_folder, read_text, unknown
from doctor.remote.system import native
from doctor.remote.system.packages import find

_MOST_SOURCES = 60
_VISUAL_CPP = 14
_TOOLKITS = "NVIDIA GPU Computing Toolkit/CUDA"
_CTYPES = r"\b(?:CDLL|WinDLL|[cw]\w*dll\.LoadLibrary)\("


class DllLoads(PackageLoads):
    def __init__(self, facts: Facts, files: dict[str, list[str]], table: Facts) -> None:
        super().__init__(facts, files, table)
        self._listers = {path.lower(): name for name, paths in files.items() for path in paths}
        self._unknowns = facts.setdefault("unknowns", [])
        self._twins = Twins(self._listers)
        self._numpy_is_condas = (find(facts, "numpy") or {}).get("installer") == "conda"
        self._cuda_version = (facts.get("torch") or {}).get("cuda")
        windows = native.slashed(os.environ.get("WINDIR", "C:/Windows"))
        folders = os.environ.get("PATH", "").replace('"', "").split(";")
        self._search_path = [native.slashed(each).rstrip("/") for each in folders if os.path.isabs(each)]
        # A venv's python.exe only starts the real one.
        program = native.slashed(getattr(sys, "_base_executable", sys.executable))
        self.plain = Process(program, f"{windows}/System32", [windows, *self._search_path])
        self.plain.open(program, uses_path=True)
        if os.path.isdir(f"{sys.base_prefix}/conda-meta"):
            # conda's Python adds this folder by itself.
            self.plain.added_folders.append(native.slashed(f"{sys.base_prefix}/Library/bin"))

    def more_facts(self) -> Facts:
        return {"twins": self._twins.found()}

    def _load_torch(self, folder: str, module: str) -> Facts:
        """`import torch` loads every DLL in its lib folder, and tries PATH where that fails."""
        process = self._with_torch = self.plain.fork()
        prefixes = [native.slashed(each) for each in (sys.exec_prefix, sys.base_exec_prefix)]
        of_conda = [f"{each}/Library/bin" for each in prefixes]
        process.added_folders += [f"{folder}/lib", *of_conda, f"{prefixes[0]}/bin"]
        own_runtime = (name for each in process.added_folders for name in files_in(each))
        if self._cuda_version and not any(name.startswith("cudart64") for name in own_runtime):
            usual = f"{os.environ.get('PROGRAMFILES')}/{_TOOLKITS}/v{self._cuda_version}"
            toolkit = os.environ.get(f"CUDA_PATH_V{self._cuda_version.replace('.', '_')}", usual)
            process.added_folders.append(native.slashed(f"{toolkit}/bin"))
        process.at_hand = self._at_hand({"name": "torch", "requires": self._requires["torch"]})
        own = [path for name, path in files_in(f"{folder}/lib").items() if name.endswith(".dll")]
        load = self._checked("torch", process, [*own, module], uses_path=True)
        mkl = files_in(of_conda[1])
        if self._numpy_is_condas and any(name.startswith("mkl_intel_thread") for name in mkl):
            self._twins.note_openmp("numpy", mkl.get("libiomp5md.dll"))
        return load

    def _load(self, package: Facts, path: str, uses_torch: bool, naming: Container[str]) -> Facts:
        name, source = package["name"], _source_near(package, path)
        process = self._process_for(package, uses_torch or bool(re.search(r"(?m)^import torch\b", source)))
        if re.search(r"""add_dll_directory(?s:.*)CUDA_PATH|CUDA_PATH(?s:.*)add_dll_directory""", source):
            toolkit = native.slashed(os.environ.get("CUDA_PATH", ""))
            process.added_folders += [f"{toolkit}/bin{each}" for each in ("", "/x64") if toolkit]
        adds_path = "add_dll_directory" in source and re.search(r"""['"]PATH['"]""", source)
        # ctypes does not search PATH unless it is given a `winmode`. Compiled code does.
        by_ctypes = re.search(_CTYPES, source) and "winmode" not in source
        is_pythons = is_module(path) or (by_ctypes and not any(map(is_module, self._files[name])))
        load = self._checked(name, process, [path], bool(adds_path) or not is_pythons, naming)
        load["needs_cuda_path"] = bool(re.search(r"assert CUDA_PATH is not None", source))
        if "KMP_DUPLICATE_LIB_OK" in source:
            self._twins.tolerant.add(name)
        return load

    def _checked(
        self, package: str, process: Process, paths: list[str], uses_path: bool, naming: Container[str] = ()
    ) -> Facts:
        """Changes `process`. The last of `paths` is the one that the load is named for."""
        added: list[Dll] = []
        problems: list[Facts] = []
        for path in paths:
            more, found = process.open(path, uses_path)
            added, problems = added + more, problems + found
        for dll in added:
            names = by_name.opened_by(dll.path) if dll.path in naming else []
            for group in [*names, *([part] for part in by_name.cudnn_parts(dll.path, dll.name))]:
                name = next((each for each in group if not process.fork().open(each, True)[1]), group[0])
                is_loaded, plain = name.lower() in process.loaded, process.fork()
                beside = None if is_loaded else files_in(dll.folder).get(name.lower())
                more, found = process.open(beside or name, True, dll)
                plain.added_folders = []
                if not (found or beside or is_loaded) and plain.open(name, True)[1]:
                    self._note_doubt(package, dll, more[0])
                added += more
                problems += [dict(each, by_name=each["name"] == name) for each in found]
        self._twins.note(package, added)
        for dll in added:
            problems += self._lacking(package, process, dll)
        asked = [name for dll in added for name in (dll.name, *dll.needed)]
        outside = (dll for dll in added if dll.path.lower() not in self._listers and is_nvidias(dll.path))
        facts = self._check.summary([dll.path for dll in added], asked, problems)
        facts.update(path=paths[-1], outside={dll.name: dll.path for dll in outside})
        for own in (dll for dll in added if dll.path == paths[-1] and links_torch(dll.needed)):
            symbols = (each for name in own.needed if links_torch([name]) for each in own.imports(name))
            entry = b"PyInit_" + own.name.partition(".")[0].encode()
            facts.update(links_torch=True, is_module=not own.lacks([entry]))
            # Microsoft's compiler begins the names of C++ symbols with a question mark.
            facts["binds_torch"] = package != "torch" and any(each.startswith(b"?") for each in symbols)
        return facts

    def _note_doubt(self, package: str, user: Dll, wanted: Dll) -> None:
        """A plain LoadLibrary does not search the folders of `os.add_dll_directory`, and no file shows its flags."""
        why = f"{user.name} loads it by name, and may not search {wanted.folder}. Add that folder to PATH."
        fact = f"Whether {package} finds {wanted.name}"
        self._unknowns.append(unknown(fact, why, package, needed=False))

    def _lacking(self, package: str, process: Process, user: Dll) -> list[Facts]:
        """Each symbol is asked of one DLL. Those in one folder were built together."""
        problems = []
        for name in process.needs_of(user):
            provider = process.loaded.get(name.lower())
            if provider is None or provider.folder == user.folder or name.lower().startswith("python"):
                continue
            # Of Windows' own DLLs, only Visual C++'s runtime can be replaced by a newer one.
            is_runtime = name.lower().startswith(("msvcp", "vcruntime")) and provider.linker[0] == _VISUAL_CPP
            is_judged = is_runtime or not process.is_systems(provider)
            lacking = provider.lacks(user.imports(name)) if is_judged else []
            if lacking and not self._twins.note_clash(package, user, provider, lacking):
                kind = "torch-symbols" if links_torch([name]) else "symbols"
                via = "PATH" if provider.folder in self._search_path else "Windows' DLL search"
                problem = {"kind": kind, "name": name, "needed_by": user.path, "found": provider.path}
                problems.append(dict(problem, via=via, lacks=shortest(lacking), count=len(lacking)))
        return problems


def _source_near(package: Facts, library: str) -> str:
    """The Python that may prepare the search for it: its package's top files, and the __init__.py of those in that."""
    top = f"{package['location']}/{''.join(modules_of(package)[:1])}"
    names = [name for name in list_folder(top) if not name.startswith("__pycache__")][:_MOST_SOURCES]
    paths = [f"{top}/{name}" if name.endswith(".py") else f"{top}/{name}/__init__.py" for name in names]
    paths.append(f"{os.path.dirname(library)}/__init__.py")
    return "\n".join(read_text(path, 2**16) or "" for path in paths)
