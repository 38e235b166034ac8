"""The operating system. `root` is where its /etc and /proc are."""

from __future__ import annotations

import os
import re

from doctor.remote.runtime.facts import Facts, list_folder, read_text

_CLOUDS = ("Amazon EC2", "Google", "Alibaba Cloud", "Tencent Cloud", "DigitalOcean", "OpenStack Foundation")
# SMBIOS chassis types: portable, laptop, notebook, sub notebook, convertible, detachable.
_PORTABLE = ("8", "9", "10", "14", "31", "32")


def platform(root: str = "") -> Facts:
    system = os.uname()
    settings = re.findall(r"(?m)^(\w+)=(.*)", read_text(f"{root}/etc/os-release") or "")
    release = {name: value.strip().strip("\"'") for name, value in settings}
    kernel = (read_text(f"{root}/proc/sys/kernel/osrelease") or system.release).strip()
    is_apples = (system.sysname, system.machine) == ("Darwin", "arm64")
    return {
        "system": system.sysname,
        "machine": system.machine,
        "kernel": kernel,
        "distribution": release.get("PRETTY_NAME", system.sysname),
        "families": [*release.get("ID", "").split(), *release.get("ID_LIKE", "").split()],
        "release": release.get("VERSION_ID"),
        "product": _product(root),
        "in_kubernetes": os.path.exists(f"{root}/var/lib/kubelet/pods") or _in_pod(root),
        "glibc": _glibc(),
        "wsl": "microsoft" in kernel.lower() or os.path.exists(f"{root}/dev/dxg"),
        "amd_compute": os.path.exists(f"{root}/dev/kfd"),
        "amd_targets": _amd_targets(root),
        "other_maker": "Apple" if is_apples else _other_maker(root),
        "in_container": _in_container(root),
        "memory_bytes": _memory(root),
        "shm_bytes": _size(f"{root}/dev/shm"),
        "compat_driver": _compat_driver(root),
    }


def _amd_targets(root: str) -> list[str]:
    """The driver writes gfx90c as 90012. A CPU has 0."""
    nodes = f"{root}/sys/class/kfd/kfd/topology/nodes"
    text = "".join(read_text(f"{nodes}/{name}/properties") or "" for name in list_folder(nodes))
    versions = map(int, re.findall(r"(?m)^gfx_target_version ([1-9]\d*)", text))
    return sorted({f"gfx{number // 10000}{number // 100 % 100:x}{number % 100:x}" for number in versions})


def _other_maker(root: str) -> str | None:
    devices = f"{root}/sys/bus/pci/devices"
    for name in list_folder(devices):
        if (read_text(f"{devices}/{name}/class", 16) or "").startswith(("0x03", "0x12")):
            vendor = (read_text(f"{devices}/{name}/vendor", 16) or "").strip()
            if vendor == "0x1002" or (vendor == "0x8086" and ":00:" not in name):
                return "AMD" if vendor == "0x1002" else "Intel"
    return "AMD" if os.path.exists(f"{root}/dev/kfd") else None


def _memory(root: str) -> int | None:
    total = re.match(r"MemTotal: +(\d+) kB", read_text(f"{root}/proc/meminfo", 64) or "")
    return int(total[1]) * 1024 if total else None


def _size(folder: str) -> int | None:
    try:
        status = os.statvfs(folder)
    except OSError:
        return None
    return status.f_blocks * status.f_frsize


def _compat_driver(root: str) -> str | None:
    compat = f"{root}/usr/local/cuda/compat"
    names = [*list_folder(compat), *list_folder(f"{compat}/lib.real")]
    found = (re.fullmatch(r"libcuda\.so\.(\d{3}[.\d]+)", name) for name in names)
    return next((match[1] for match in found if match), None)


def _glibc() -> str | None:
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")[2] or None
    except (ValueError, OSError):
        return None


def _product(root: str) -> str | None:
    maker, model, chassis = (
        (read_text(f"{root}/sys/class/dmi/id/{name}", 256) or "").strip()
        for name in ("sys_vendor", "product_name", "chassis_type")
    )
    dgx = read_text(f"{root}/etc/dgx-release")
    if "DGX Spark" in f"{model} {dgx}".replace("_", " "):
        return "dgx-spark"
    if os.path.exists(f"{root}/etc/nv_tegra_release"):
        return "jetson"
    if dgx is not None:
        return "dgx"
    if maker in _CLOUDS or (maker, model) == ("Microsoft Corporation", "Virtual Machine"):
        return "cloud"
    return "laptop" if chassis in _PORTABLE else None


def _in_container(root: str) -> bool:
    markers = ("/.dockerenv", "/run/.containerenv", "/.singularity.d")
    return any(os.path.exists(root + marker) for marker in markers) or _in_pod(root)


def _in_pod(root: str) -> bool:
    has_variable = not root and os.environ.get("KUBERNETES_SERVICE_HOST")
    return bool(has_variable) or os.path.exists(f"{root}/var/run/secrets/kubernetes.io")
