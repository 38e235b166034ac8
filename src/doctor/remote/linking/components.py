"""Loads what each package cannot do without, in the loader's model."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Container, Iterable

from doctor.remote.formats import binaries
from doctor.remote.formats.cuda_names import is_module, is_nvidias, stem
from doctor.remote.linking import by_name, torch_preloads
from doctor.remote.linking.entries import MOST_TRIED, Entries, listed_names
from doctor.remote.linking.link_check import LinkCheck
from doctor.remote.linking.loader import Process
from doctor.remote.runtime.facts import Any, Facts, list_folder
from doctor.remote.system import native
from doctor.remote.system.packages import module_folder

_NVIDIAS_WHEELS = re.compile(r"(?mi)^(?:nvidia.(?!ml.py)|cuda.(?:toolkit|pathfinder))")


class PackageLoads:
    """Which libraries are tried. A subclass for each system knows its loader."""

    # The model of this Python as it starts, and as it is after `import torch`.
    plain: Any
    _with_torch: Any = None

    def __init__(self, facts: Facts, files: dict[str, list[str]], table: Facts) -> None:
        self.found: list[Facts] = []
        self._files, self._table = files, table
        self._requires = {package["name"]: package["requires"] for package in reversed(facts["packages"])}
        torch = facts.get("torch") or {}
        self._torch_cuda = (torch.get("cuda") or "none").partition(".")[0]
        self._torch_release = "".join((torch.get("version") or "none").split(".")[:2])
        # ROCm and XPU builds load their makers' libraries in ways of their own.
        self._models_torch = not (torch.get("hip") or torch.get("xpu"))
        # A library's name gives the package that lists it, and its path.
        owners = {
            library: (name, path)
            for name in sorted(files, key=lambda name: name.startswith("nvidia-"))
            if name == "torch" or name.startswith("nvidia-")
            for library, path in _by_name(files[name]).items()
        }
        locations = {package["location"] + "/" for package in facts["packages"]}
        self._check = LinkCheck(owners, (*locations, facts.get("state_folder", "") + "/tools/"))
        self._in_wheels = {name: path for name, (_, path) in owners.items()}
        # A package's Python code can load another's library by its path, which no file shows.
        others = (path for name, paths in files.items() if name != "torch" for path in paths)
        self._in_packages = _by_name(path for path in others if not is_module(path) and not is_nvidias(path))

    def add(self, package: Facts, entries: Entries) -> None:
        name, row = package["name"], self._table.get(package["name"], {})
        if name == "torch":
            folder = module_folder("torch") or ""
            modules = [each for each in list_folder(folder) if re.match(r"_C\..*(?:so|pyd)$", each)]
            if modules and self._models_torch:
                self.found.append(dict(self._load_torch(folder, f"{folder}/{modules[0]}"), package=name))
            return

        def load(path: str) -> Facts | None:
            uses_torch, closure = entries.links_torch(path), entries.closure(path)
            if uses_torch and "torch" in self._files and not self._with_torch:
                return None
            naming = closure if row.get("opens") is None and not uses_torch else ()
            facts = self._load(package, path, uses_torch, naming)
            return dict(facts, cuda=facts["cuda"] or _cuda_of_ptx(closure))

        if row.get("loads"):
            pattern = row["loads"].replace("{cuda}", self._torch_cuda).replace("{torch}", self._torch_release)
            found = one_of(entries.listed(pattern), load)
        else:
            groups = entries.groups()[:MOST_TRIED] or [[]]
            found = _chosen(entries, groups, load)
            # An extension of torch often has a library for each kind of kernel, and chooses among them.
            plain = (path for path in groups[0] if not entries.links_torch(path))
            main = {each for path in plain for each in entries.closure(path)}
            for library in package["libraries"]:
                library["is_main"] = os.path.join(package["location"], library["path"]) in main
        self.found += [dict(each, package=name) for each in found]
        self._add_listed(package, row.get("opens") or {})

    def more_facts(self) -> Facts:
        return {}

    def _load_torch(self, folder: str, module: str) -> Facts:
        raise NotImplementedError

    def _load(self, package: Facts, path: str, uses_torch: bool, naming: Container[str]) -> Facts:
        """The libraries in `naming` also open what they name."""
        raise NotImplementedError

    def _process_for(self, package: Facts, follows_torch: bool) -> Any:
        process = (self._with_torch if follows_torch and self._with_torch else self.plain).fork()
        process.at_hand = {**self._at_hand(package), **_by_name(self._files[package["name"]])}
        return process

    def _add_listed(self, package: Facts, opens: Facts) -> None:
        """The libraries that its row in the table says it opens. Those rows describe Linux."""

    def _preloads(self, name: str) -> dict[str, str]:
        """What a fix's start-up hook loads before this package. CUDA's libraries also serve a framework's plug-ins."""
        paths = []
        hooks: list[Any] = [finder for finder in sys.meta_path if hasattr(finder, "doctor_preloads")]
        for hook in hooks:
            # A hook of format 1 does not tell its module.
            module = getattr(hook, "module", "")
            is_own = re.search(rf"-packages/{module}\b", "\n".join(self._files.get(name, ())))
            paths += [
                path for path in map(native.slashed, hook.doctor_preloads) if is_own or is_nvidias(path)
            ]
        return _by_name(paths)

    def _at_hand(self, package: Facts) -> dict[str, str]:
        """NVIDIA's wheels are off the loader's path. A package finds them if it knows of them, or if torch has."""
        needs = (re.split(r"[^\w.-]", line)[0].lower() for line in package["requires"] if "extra" not in line)
        inherited = (line for need in needs if need != "torch" for line in self._requires.get(need, ()))
        lines, preloads = [*package["requires"], *inherited], self._preloads(package["name"])
        if package["name"].startswith("nvidia-") or _NVIDIAS_WHEELS.search("\n".join(lines)):
            unnumbered = {f"{stem(name)}.so": path for name, path in self._in_wheels.items()}
            return {**self._in_packages, **unnumbered, **self._in_wheels, **preloads}
        by_torch = self._with_torch.loaded if self._with_torch else {}
        loaded = {
            name: each.path for name, each in by_torch.items() if is_nvidias(name) and "libcudnn_" not in name
        }
        return {**self._in_packages, **loaded, **preloads}


class Loads(PackageLoads):
    def __init__(self, facts: Facts, files: dict[str, list[str]], table: Facts) -> None:
        super().__init__(facts, files, table)
        self._start = self.plain = Process(sys.executable, os.environ)
        self._before = {loaded for loaded in self._start.loaded.values() if loaded.via != "LD_PRELOAD"}
        for path in [*self._preloads("torch").values()] * 2:
            self._start = self._start.try_open(path) or self._start

    def _load_torch(self, folder: str, module: str) -> Facts:
        self._with_torch = torch_preloads.preload(self._start.fork(), folder, sys.path)
        load = self._check.load(self._with_torch, module, self._before)
        # A name leads to the first copy that was loaded, and torch opens NVRTC when it first compiles.
        compiling = self._with_torch.fork()
        added, _ = compiling.open(os.path.join(folder, "lib", "libcaffe2_nvrtc.so"))
        # torch also loads one that an earlier torch has left behind, and does not call it.
        linked = [name for each in added[:1] for name in each.library.needed if name.startswith("libnvrtc")]
        nvrtc = [
            each for name, each in compiling.loaded.items() if name.startswith(tuple(linked or ["libnvrtc"]))
        ]
        nvrtc = [each for each in nvrtc if each is compiling.loaded.get(each.library.soname or "")]
        load["runtimes"] = [each for each in load["runtimes"] if each["name"] != "NVRTC"]
        load["runtimes"] += by_name.runtimes([each.path for each in nvrtc], self._check.listers)[:1]
        return load

    def _load(self, package: Facts, path: str, uses_torch: bool, naming: Container[str]) -> Facts:
        return self._check.load(self._process_for(package, uses_torch), path, naming=naming)

    def _add_listed(self, package: Facts, opens: Facts) -> None:
        """These frameworks look in NVIDIA's wheels first, then ask the loader, and some then try the toolkit."""
        cuda, names = listed_names(package, opens)
        if not names:
            return
        name, process = package["name"], self.plain.fork()
        homes = [os.environ.get("CUDA_PATH"), os.environ.get("CUDA_HOME"), "/usr/local/cuda"]
        folders = [*(f"{home}/lib64" for home in homes if home), f"{sys.prefix}/lib"]
        process.at_hand = {n: f"{f}/{n}" for f in folders for n in names if os.path.exists(f"{f}/{n}")}
        in_wheels = self._at_hand(package) if cuda is None else {**self._in_wheels, **self._preloads(name)}
        process.at_hand.update(in_wheels)
        found: Facts = {"problems": [], "shadows": [], "runtimes": []}
        for library in names:
            own = self._in_wheels.get(library, "")
            load = self._check.load(process, own if os.path.exists(own) else library)
            for problem in load["problems"]:
                if problem["name"] == library:
                    problem.update(needed_by=name, by_name=True)
            for key in found:
                found[key] += load[key]
        self.found.append(dict(found, package=name, path="", cuda=cuda))


def one_of(paths: list[str], load: Callable[[str], Facts | None]) -> list[Facts]:
    """Of alternatives: one that loads for each CUDA version, or else the one that comes nearest to loading."""
    tried = [each for each in map(load, paths) if each]
    sound = {each["cuda"]: each for each in reversed(tried) if not each["problems"]}
    nearest = sorted(tried, key=lambda each: len(each["problems"]))[:1]
    return list(sound.values()) or [dict(each, alternatives=len(tried)) for each in nearest]


def _chosen(entries: Entries, groups: list[list[str]], load: Callable[[str], Facts | None]) -> list[Facts]:
    """The main library, and torch's other extension modules."""
    main, *others = groups
    found = one_of(main, load)
    if found and found[0]["problems"] and not entries.has_kernels(main[0]) and not is_module(main[0]):
        # Without GPU code, nothing says that this one is needed while another loads.
        sound = (each for group in others for each in one_of(group, load) if not each["problems"])
        found = [next(sound, found[0])]
    modules = (group for group in others if is_module(group[0]) and entries.links_torch(group[0]))
    return found + [dict(each, is_optional=True) for group in modules for each in one_of(group, load)]


def _by_name(paths: Iterable[str]) -> dict[str, str]:
    """On Windows, the names are in lower case."""
    return {os.path.normcase(os.path.basename(path)): path for path in paths}


def _cuda_of_ptx(paths: list[str]) -> str | None:
    """A runtime that is linked in has no name to read. PTX 7 came with CUDA 11, 8 with 12, and 9 with 13."""
    versions = [int(ptx.partition(".")[0]) for ptx in (binaries.read(path).ptx for path in paths) if ptx]
    return str(max(versions) + 4) if versions else None
