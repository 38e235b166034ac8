"""What the kernel's files show of NVIDIA hardware and its driver. `root` is where /proc, /sys and /dev are."""

from __future__ import annotations

import os
import re
from collections.abc import Callable

from doctor.remote.runtime.facts import Any, Facts, list_folder, read_text
from doctor.remote.runtime.secrets import redact
from doctor.remote.system import driver_files

_NVIDIA = "0x10de"
_DISPLAY_CLASS, _NVSWITCH_CLASS = "0x03", "0x0680"
_SECURE_BOOT = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
_MODULE_FILE = r"(?m)^([^:\n]*/nvidia(?:-current|-open|-current-open|-tesla[-\w]*)?\.ko(?:\.\w+)?):"
_MESSAGE = r"NVRM:|nvidia: (?:module|disagrees|Unknown symbol)|unsigned module|module with unavailable key"
_KEPT_MESSAGES = 40
# A fault's own dump can be longer than that, so the last line of each of these kinds is kept too.
_TELLING = (
    r"Xid \(.*?\): \d+|(?:GPU \S+ )?RmInitAdapter failed|Legacy drivers|open kernel module|required GPU"
)
_FABRIC_MANAGER = "/usr/bin/nv-fabricmanager"
# The B200 and B300 of an HGX board, whose NVSwitches are behind a ConnectX bridge and not on the PCI bus.
_HGX_BLACKWELL = ("0x2901", "0x2909", "0x3182")


def collect(kernel: str, root: str, run_tool: Callable[[list[str]], Any]) -> Facts:
    banner = (read_text(f"{root}/proc/driver/nvidia/version") or "").partition("\n")[0]
    version = re.search(r"\b\d{3,}\.\d+(?:\.\d+)?\b", banner)
    pci = f"{root}/sys/bus/pci/devices"
    devices = [f"{pci}/{name}" for name in list_folder(pci) if _value(f"{pci}/{name}/vendor") == _NVIDIA]
    gpus = [_pci_gpu(device) for device in devices if _value(f"{device}/class").startswith(_DISPLAY_CLASS)]
    facts: Facts = {
        "module_version": version[0] if version else None,
        "module_is_open": "Open Kernel" in banner if version else None,
        "pci_gpus": gpus,
        "wsl_library": os.path.exists(f"{root}/usr/lib/wsl/lib/libcuda.so.1"),
    }
    facts.update(driver_files.devices(root))
    if gpus or version or facts["wsl_library"]:
        facts["installation"] = driver_files.installation(root)
    if not (gpus or version):
        return facts
    facts["kernel_messages"] = _messages(root)
    if not version:
        facts["unloaded"] = _why_unloaded(kernel, root)
    is_bridged = any(_value(f"{device}/device") in _HGX_BLACKWELL for device in devices)
    has_switches = any(_value(f"{device}/class").startswith(_NVSWITCH_CLASS) for device in devices)
    if is_bridged or has_switches or os.path.isfile(root + _FABRIC_MANAGER):
        manager = _fabric_manager(root, run_tool)
        facts["fabric"] = dict(manager, is_needed=is_bridged or has_switches, is_bridged=is_bridged)
    return facts


def _value(path: str) -> str:
    return (read_text(path, 64) or "").strip()


def _pci_gpu(device: str) -> Facts:
    link = f"{device}/driver"
    holder = os.path.basename(os.readlink(link)) if os.path.islink(link) else None
    # Reading a sleeping laptop GPU's registers would wake it, and a virtual function's always read as ones.
    is_asleep = _value(f"{device}/power/runtime_status") == "suspended"
    askable = not (is_asleep or os.path.exists(f"{device}/physfn"))
    return {
        "address": os.path.basename(device),
        "device_id": _value(f"{device}/device"),
        "bound_to": holder,
        "iommu": _value(f"{device}/iommu_group/type") or None,
        "answers": not (askable and _bytes(f"{device}/config", 2) == b"\xff\xff"),
    }


def _bytes(path: str, count: int) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(count)
    except OSError:
        return b""


def _messages(root: str) -> list[str] | None:
    """None where this user may not read the kernel's log."""
    try:
        descriptor = os.open(f"{root}/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return None
    records = []
    try:
        for _ in range(50_000):
            try:
                record = os.read(descriptor, 2**16)
            except BrokenPipeError:  # Overwritten while it was being read.
                continue
            if not record:
                break
            records.append(record)
    except OSError:
        pass
    finally:
        os.close(descriptor)
    lines = (line.partition(";")[2] for line in b"".join(records).decode("utf-8", "replace").splitlines())
    nvidias = (line.replace("\\x0a", " ") for line in lines if re.search(_MESSAGE, line))
    own = [redact(" ".join(line.split()))[:400] for line in nvidias]
    last = {found[0]: index for index, line in enumerate(own) if (found := re.search(_TELLING, line))}
    kept = {*sorted(last.values())[-_KEPT_MESSAGES:], *range(len(own))[-_KEPT_MESSAGES:]}
    return [own[index] for index in sorted(kept)]


def _why_unloaded(kernel: str, root: str) -> Facts:
    modules = f"{root}/lib/modules"
    lists = ((name, read_text(f"{modules}/{name}/modules.dep") or "") for name in list_folder(modules))
    built = {name: re.search(_MODULE_FILE, text) for name, text in lists}
    own = built.get(kernel)
    settings = [f"{d}/{n}" for d in ("/etc/modprobe.d", "/lib/modprobe.d") for n in list_folder(root + d)]
    texts = ((path, read_text(root + path) or "") for path in settings if path.endswith(".conf"))
    blacklisting = (path for path, text in texts if re.search(r"(?m)^blacklist nvidia\s*$", text))
    return {
        "module_file": own[1] if own else None,
        "built_for": [name for name, found in built.items() if found],
        "dkms": any(name.startswith("nvidia") for name in list_folder(f"{root}/var/lib/dkms")),
        "has_headers": os.path.isdir(f"{modules}/{kernel}/build"),
        # Four bytes of attributes come first.
        "secure_boot": _bytes(f"{root}/{_SECURE_BOOT}", 5)[4:] == b"\x01",
        "blacklisted_in": next(blacklisting, None),
    }


def _fabric_manager(root: str, run_tool: Callable[[list[str]], Any]) -> Facts:
    # The kernel keeps 15 characters of a program's name.
    names = (_value(f"{root}/proc/{pid}/comm") for pid in list_folder(f"{root}/proc") if pid.isdigit())
    program = root + _FABRIC_MANAGER
    installed = os.path.isfile(program)
    version = re.search(r"\d{3,}\.[\d.]+", run_tool([program, "--version"]).output) if installed else None
    return {"running": "nv-fabricmanage" in names, "installed": installed, "version": version and version[0]}
