"""What maintainers ask for in a bug report and no check needs, so it is read only for one."""

from __future__ import annotations

import os
import re
import sys

from doctor.remote.runtime.facts import Facts, list_folder, read_text
from doctor.remote.system import children, native, processes
from doctor.remote.system.interpreters import which
from doctor.remote.system.launch import Launch
from doctor.remote.system.packages import module_folder

_SECONDS = 20


def main(request: Facts) -> Facts:
    children.end_with_caller(2 * _SECONDS)
    commands = {
        "gcc": ["gcc", "--version"],
        "clang": ["clang", "--version"],
        "cmake": ["cmake", "--version"],
        "nvcc": [request["nvcc"] or "nvcc", "--version"],
        "lscpu": ["lscpu"],
        "topology": ["nvidia-smi", "topo", "-m"],
        "ldconfig": ["/sbin/ldconfig", "-p"],
    }
    launch = Launch(request["python"], processes.applications())
    pending = {name: children.in_background(_said, command, launch) for name, command in commands.items()}
    found = (launch.call(f"{__name__}:of_python", {}, _SECONDS).replies or [{}])[-1]
    found.update((name, said()) for name, said in pending.items())
    cudnn = re.findall(r"=> (/\S*libcudnn\S*)", found.pop("ldconfig"))
    found["cudnn"] = "\n".join(sorted(set(map(os.path.realpath, cudnn))))
    return dict(found, open_files=str(os.sysconf("SC_OPEN_MAX")) if hasattr(os, "sysconf") else "")


def of_python(_: Facts) -> Facts:
    torch = module_folder("torch")
    debug = re.search(r"(?m)^debug\b.*= (\w+)", read_text(f"{torch}/version.py") or "")
    has_xnnpack = any("xnnpack" in name.lower() for name in list_folder(f"{torch}/include"))
    names = list_folder(f"{sys.prefix}/conda-meta")
    records = (name[:-5].rsplit("-", 2) for name in names if name.endswith(".json"))
    return {
        "python": " ".join(sys.version.split()),
        "platform": _platform(),
        "debug": debug[1] if debug else "",
        "xnnpack": "True" if has_xnnpack else "",
        "conda": "\n".join(" ".join(parts) for parts in records),
    }


def _platform() -> str:
    import platform

    # On Windows that would start a WMI query, which can hang.
    return platform.platform() if os.name == "posix" else "Windows-{kernel}".format(**native.platform(""))


def _said(command: list[str], launch: Launch) -> str:
    path = which(command[0], launch.variables.get("PATH", os.defpath))
    outcome = children.try_tool([path, *command[1:]], _SECONDS) if path else None
    # nvidia-smi underlines its headings.
    return re.sub(r"\x1b\[\d*m", "", outcome.output).rstrip() if outcome and outcome.status == 0 else ""
