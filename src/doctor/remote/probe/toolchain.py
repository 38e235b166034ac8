"""CUDA toolkits and host compilers, and how a build would find each."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable

from doctor.remote.runtime.facts import Facts, list_folder, read_text
from doctor.remote.system import children, native
from doctor.remote.system.interpreters import which

_PLAIN_VERSION = r"(?m)^(\d[\d.]*)$"


def collect(facts: Facts) -> Facts:
    headers = _python_headers()
    configuration = (headers and read_text(f"{headers}/pyconfig.h", 512)) or ""
    return {
        "toolkits": toolkits(_other_homes(facts), _toolkit),
        "compilers": _compilers(facts),
        "has_python_headers": headers is not None,
        "python_headers_need_system_gcc": "-linux-gnu/" in configuration,
    }


def toolkits(other_homes: list[tuple[str, str]], describe: Callable[[str], Facts]) -> list[Facts]:
    """Those that variables lead to, and the others, each with how it is found. Windows shares this."""
    on_path = which("nvcc", os.environ.get("PATH", ""))
    # A variable counts even when it leads nowhere, because builds will follow it.
    homes = [(os.environ[name], name) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    homes += [(os.path.dirname(os.path.dirname(on_path)), "PATH")] if on_path else []
    found: dict[str, Facts] = {}
    for given, found_by in [*homes, *other_homes]:
        key, home = os.path.normcase(os.path.realpath(given)), native.slashed(given)
        if key not in found:
            nvcc = which(f"{home.rstrip('/')}/bin/nvcc", "")
            release = _version([nvcc, "--version"], r"release (\d+\.\d+)") if nvcc else None
            found[key] = dict(describe(home), home=home, found_by=[], nvcc=nvcc, release=release)
        found[key]["found_by"].append(found_by)
    return list(found.values())


def _other_homes(facts: Facts) -> list[tuple[str, str]]:
    wheels = os.path.join(facts.get("site", ""), "nvidia")
    homes = [(sys.prefix, "environment")]
    homes += [(f"{wheels}/{name}", "environment") for name in list_folder(wheels)]
    homes += [(f"/usr/local/{name}", "other") for name in list_folder("/usr/local") if name[:5] == "cuda-"]
    homes += [("/opt/cuda", "other")]
    default = [("/usr/local/cuda", "default")] if os.path.isdir("/usr/local/cuda") else []
    return default + [(home, how) for home, how in homes if os.path.isfile(f"{home}/bin/nvcc")]


def _toolkit(home: str) -> Facts:
    targets = os.path.join(home, "targets")
    roots = [home, *(os.path.join(targets, name) for name in list_folder(targets))]
    includes = (f"{root}/include" for root in roots)
    headers = next((each for each in includes if os.path.isfile(f"{each}/cuda_runtime.h")), None)
    limit = re.search(r"#if __GNUC__ > (\d+)", (headers and read_text(f"{headers}/crt/host_config.h")) or "")
    folders = ("lib64", "lib", f"lib/{os.uname().machine}-linux-gnu")
    return {
        "has_headers": headers is not None,
        "links_runtime": any(os.path.exists(f"{r}/{lib}/libcudart.so") for r in roots for lib in folders),
        "newest_gcc": int(limit[1]) if limit else None,
        # nvcc looks beside itself first. A distribution's own nvcc is set up with a gcc that it accepts.
        "has_compiler": home in ("/usr", "/") or os.path.exists(f"{home}/bin/gcc"),
    }


def _compilers(facts: Facts) -> list[Facts]:
    # CC may be "ccache gcc" or "gcc -pthread".
    commands = {name: (os.environ.get(name, "").split() or [""])[0] for name in ("CC", "CXX")}
    commands.update((name, name) for name in ("gcc", "g++", "c++", "clang"))
    # Activating a conda environment puts its own compilers first.
    is_conda = facts.get("kind") == "conda"
    search_path = (f"{sys.prefix}/bin:" if is_conda else "") + os.environ.get("PATH", os.defpath)
    compilers: list[Facts] = []
    for name, command in commands.items():
        path = which(command, search_path) if command else None
        if not path and name in ("gcc", "g++") and is_conda:
            path = which(f"{os.uname().machine}-conda-linux-gnu-{name}", search_path)
        if path:
            # Only the version of what nvcc is given matters.
            asked = name in ("CC", "gcc") and "clang" not in os.path.realpath(path)
            version = _version([path, "-dumpfullversion", "-dumpversion"], _PLAIN_VERSION) if asked else None
            compilers.append({"name": name, "path": path, "version": version})
    return compilers


def _python_headers() -> str | None:
    name = "python{}.{}{}".format(*sys.version_info[:2], sys.abiflags)
    given = ":".join(os.environ.get(variable, "") for variable in ("CPATH", "C_INCLUDE_PATH")).split(":")
    folders = [f"{sys.base_prefix}/include/{name}", f"{sys.prefix}/include/{name}", *filter(None, given)]
    return next((folder for folder in folders if os.path.isfile(f"{folder}/Python.h")), None)


def _version(command: list[str], pattern: str) -> str | None:
    found = re.search(pattern, children.try_tool(command).output)
    return found[1] if found else None
