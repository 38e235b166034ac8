"""Loads one library in the loader's model, and says what goes wrong."""

from __future__ import annotations

import os
from collections.abc import Container, Iterable

from doctor.remote.formats.cuda_names import DRIVER_LIBRARIES, cuda_major, links_torch, unix_name
from doctor.remote.formats.dynamic import gnu_hash
from doctor.remote.linking import by_name
from doctor.remote.linking.loader import Loaded, Process, problem
from doctor.remote.runtime.facts import Facts

_TORCH_CXX = tuple(
    b"_Z" + kind + space
    for kind in (b"N", b"NK", b"NR", b"NKR", b"NO", b"TIN", b"TVN")
    for space in (b"2at", b"3c10", b"5torch", b"4c10d", b"6caffe2")
)
_TORCH_SYMBOLS = (*_TORCH_CXX, b"aoti_torch_", b"torch_")
# How each CUDA library's symbols begin, and its name.
_CUDA_SYMBOLS = {
    b"cublasLt": "libcublasLt.",
    b"cublas": "libcublas.",
    b"cudnn": "libcudnn.",
    b"cusparseLt": "libcusparseLt.",
    b"cusparse": "libcusparse.",
    b"cusolver": "libcusolver.",
    b"cufft": "libcufft.",
    b"cupti": "libcupti.",
    b"cuda": "libcudart.",
    b"nccl": "libnccl.",
    b"nvrtc": "libnvrtc.",
    b"__nvJitLink": "libnvJitLink.",
}
CUDA_LIBRARIES = (
    "libcu",
    "libnccl",
    "libnvJitLink",
    "libnvrtc",
    "libnvshmem",
    "libnvToolsExt",
    "libnvjpeg",
    "libnpp",
)


class LinkCheck:
    def __init__(self, owners: dict[str, tuple[str, str]], roots: tuple[str, ...]) -> None:
        # A library's name gives the package that lists it, and its path.
        self._owners = owners
        self.listers = {path: name for name, path in owners.values()}
        self._roots = roots
        self._in_torch: set[bytes] = set()

    def load(
        self, process: Process, path: str, since: set[Loaded] | None = None, naming: Container[str] = ()
    ) -> Facts:
        """Changes `process`. With `since`, everything that was loaded after those is judged.

        The libraries in `naming` also open what they name.
        """
        added, problems = process.open(path)
        if since is not None:
            added = [loaded for loaded in dict.fromkeys(process.loaded.values()) if loaded not in since]
        for loaded in added:
            if loaded.path in naming:
                for names in by_name.opened_by(loaded.path):
                    problems += _open_one(process, names, loaded, added)
            for part in by_name.cudnn_parts(loaded.path, loaded.library.soname or ""):
                beside = os.path.join(os.path.dirname(loaded.path), part)
                process.at_hand = {**process.at_hand, **({part: beside} if os.path.exists(beside) else {})}
                problems += _open_one(process, [part], loaded, added)
        for loaded in added:
            problems += self._cuda_symbols(process, loaded)
        facts: Facts = {"path": path, "shadows": self._shadows(added)}
        facts["outside"] = {
            name: os.path.realpath(loaded.path)
            for loaded in added
            if (name := loaded.library.soname) and not loaded.path.startswith(self._roots)
        }
        own = process.loaded.get(path)
        if own:
            facts["links_torch"] = links_torch(own.library.needed)
            if facts["links_torch"] and since is None and "libtorch_cpu.so" in process.loaded:
                symbols = own.library.symbols.undefined(_TORCH_SYMBOLS)
                facts["binds_torch"] = any(symbol.startswith(_TORCH_CXX) for symbol in symbols)
                entry = b"PyInit_" + os.fsencode(os.path.basename(path).partition(".")[0])
                facts["is_module"] = _defined(entry, [own])
                problems += self._torch_symbols(process, own, symbols)
        asked = (name for loaded in added for name in (*loaded.library.needed, loaded.library.soname or ""))
        return {**facts, **self.summary([loaded.path for loaded in added], asked, problems)}

    def summary(self, paths: list[str], asked: Iterable[str], problems: list[Facts]) -> Facts:
        """What is said alike on every system of a load that brought these files, and asked for these names."""
        problems = [each for each in problems if not unix_name(each["name"]).startswith(DRIVER_LIBRARIES)]
        unique = {(each["kind"], os.path.normcase(each["name"])): each for each in reversed(problems)}
        return {
            "cuda": next(filter(None, map(cuda_major, [*asked, *(each["name"] for each in problems)])), None),
            "runtimes": by_name.runtimes(paths, self.listers),
            "problems": [self._with_owner(each) for each in reversed(unique.values())],
        }

    def _torch_symbols(self, process: Process, user: Loaded, symbols: list[bytes]) -> list[Facts]:
        torch = [process.loaded[name] for name in ("libtorch_cpu.so", "libc10.so") if name in process.loaded]
        lacking = []
        for symbol in symbols:
            if symbol in self._in_torch or _defined(symbol, torch):
                self._in_torch.add(symbol)
            elif not _defined(symbol, _likeliest_first(process, ("libc10", "libtorch"))):
                lacking.append(symbol)
        return [_lacking("torch-symbols", user, torch[0], lacking)] if lacking else []

    def _cuda_symbols(self, process: Process, user: Loaded) -> list[Facts]:
        providers = {
            prefix: process.loaded[name]
            for name in user.library.needed
            if name.startswith(CUDA_LIBRARIES) and name in process.loaded
            for prefix, start in _CUDA_SYMBOLS.items()
            if name.startswith(start)
        }
        lacking: dict[Loaded, list[bytes]] = {}
        undefined = user.library.symbols.undefined(tuple(providers)) if providers else ()
        for symbol in undefined:
            provider = providers.get(next(prefix for prefix in _CUDA_SYMBOLS if symbol.startswith(prefix)))
            if not provider or provider.library.is_opaque or _defined(symbol, [provider]):
                continue
            if not _defined(symbol, _likeliest_first(process, CUDA_LIBRARIES)):
                lacking.setdefault(provider, []).append(symbol)
        return [_lacking("symbols", user, provider, symbols) for provider, symbols in lacking.items()]

    def _shadows(self, added: list[Loaded]) -> list[Facts]:
        shadows = []
        for loaded in added:
            name = loaded.library.soname or ""
            owner, own = self._owners.get(name, (None, ""))
            is_outside = name.startswith(CUDA_LIBRARIES) and not loaded.path.startswith(self._roots)
            if is_outside and os.path.exists(own) and not os.path.samefile(own, loaded.path):
                version = os.path.realpath(loaded.path).rpartition(".so.")[2]
                shadow = {"name": name, "found": loaded.path, "via": loaded.via, "own": own, "owner": owner}
                shadows.append(dict(shadow, version=version if "." in version else None))
        return shadows

    def _with_owner(self, found: Facts) -> Facts:
        owner, own = self._owners.get(os.path.normcase(found["name"]), (None, ""))
        return dict(found, owner=owner, own=own if os.path.exists(own) else None)


def _open_one(process: Process, names: list[str], caller: Loaded, added: list[Loaded]) -> list[Facts]:
    """Opens the first of these names that loads, and gives the problems of the first if none does."""
    loading = (name for name in names if not process.fork().open(name, caller)[1])
    name = next(loading, names[0]) if len(names) > 1 else names[0]
    more, problems = process.open(name, caller)
    added += more
    return [dict(found, by_name=found["name"] == name) for found in problems]


def _likeliest_first(process: Process, starts: tuple[str, ...]) -> list[Loaded]:
    """Each library that is asked has its symbol tables read, so the order matters for speed."""
    everything = dict.fromkeys(process.loaded.values())
    return sorted(everything, key=lambda loaded: not (loaded.library.soname or "").startswith(starts))


def _defined(symbol: bytes, libraries: list[Loaded]) -> bool:
    hashed = gnu_hash(symbol)
    return any(loaded.library.symbols.defines(symbol, hashed) for loaded in libraries)


def shortest(symbols: list[bytes]) -> list[str]:
    """The few that a finding shows."""
    return [symbol.decode("ascii", "replace") for symbol in sorted(symbols, key=len)[:3]]


def _lacking(kind: str, user: Loaded, provider: Loaded, symbols: list[bytes]) -> Facts:
    name = provider.library.soname or provider.path
    return dict(problem(kind, name, user, provider, shortest(symbols)), count=len(symbols))
