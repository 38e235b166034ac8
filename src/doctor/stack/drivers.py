"""Which NVIDIA driver suits a machine, and the commands for it, from knowledge/drivers.toml.

A command is given only where the facts that make it right are known. Elsewhere the lines say how to find them.
"""

import re
from typing import Any

from doctor.knowledge import cuda, table
from doctor.knowledge.cuda import LAST_DRIVER_BEFORE_TURING, OLDEST_GPU_OF_CUDA_13, numbers
from doctor.knowledge.gpus import shares_memory
from doctor.model.snapshot.driver import DriverLibrary, FabricManager, Installation
from doctor.model.snapshot.machine import Platform
from doctor.stack.context import CheckContext

_GUIDE = "https://docs.nvidia.com/datacenter/tesla/driver-installation-guide/"
_REPOSITORIES = "https://developer.download.nvidia.com/compute/cuda/repos"
_ARCHITECTURES = {"x86_64": "x86_64", "aarch64": "sbsa"}
_GB10 = 121
# NVIDIA's Fabric Manager packages lost their branch, and the RPM its hyphen.
_PLAIN_FABRIC_NAME = 580


def driver_fix(context: CheckContext, floor: int | None) -> dict[str, Any]:
    """The values for fixes/install-driver.toml; empty when no driver that new supports the GPU."""
    before_turing = _is_before_turing(context)
    if before_turing and (floor or 0) > LAST_DRIVER_BEFORE_TURING:
        return {}
    # Only a branch that has dropped the GPU is ever left for an older one.
    present = 0 if before_turing else numbers(context.driver_version or "")[0]
    branch = max(floor or 0, present, LAST_DRIVER_BEFORE_TURING)
    return {"driver_branch": branch, "driver_commands": install_commands(context, branch, not before_turing)}


def driver_for(context: CheckContext, release: str, floor: int | None) -> dict[str, Any]:
    """The same for a CUDA release, whose `floor` is None when it is newer than the table."""
    if floor or numbers(release)[:2] <= numbers(cuda.newest_release()):
        return driver_fix(context, floor)
    if _is_before_turing(context):
        return {}
    lines = [
        f"CUDA {release} is newer than doctor's table. Its release notes name the driver:",
        "https://docs.nvidia.com/cuda/cuda-toolkit-release-notes/",
    ]
    return {"driver_branch": f"for CUDA {release}", "driver_commands": lines}


def install_commands(context: CheckContext, branch: int, open_module: bool) -> list[str]:
    platform, fabric = context.host.platform, _fabric(context)
    if managed := managed_by(context):
        lines = [line.format(branch=branch) for line in table("drivers")["managed"][managed]["lines"]]
        if fabric and managed == "runfile":
            lines.append("Install the Fabric Manager of that version too.")
        return lines
    wanted = f"driver {branch} with the {'open' if open_module else 'proprietary'} kernel module"
    # A log has no kernel.
    if platform.in_container or not context.judges_hardware or not platform.kernel:
        where = _host_named(platform) if platform.in_container else "On that machine"
        return [
            f"{where}, install {wanted}. The commands depend on the machine.",
            f"`doctor` there prints them, and so does {_GUIDE}",
        ]
    words = _words(platform, branch, open_module)
    lines = _from_the_distribution(context, branch, open_module) or _from_nvidia(context, words)
    if not lines:
        return [f"Install {wanted}{', and its Fabric Manager' if fabric else ''}, as {_GUIDE} says."]
    lines += ["sudo systemctl enable nvidia-fabricmanager"] if fabric else []
    return [*headers_commands(platform), *(line.format(**words) for line in lines), *reboot(context)]


def _from_the_distribution(context: CheckContext, branch: int, open_module: bool) -> list[str]:
    """Its packages and NVIDIA's do not mix, and only NVIDIA has NVLSM."""
    own, fabric = system_row(context.host.platform).get("own", {}), _fabric(context)
    if _installation(context).has_repository or (fabric and fabric.is_bridged):
        return []
    proprietary = "install_proprietary" in own and not open_module
    key = "install_with_fabric" if fabric else "install_proprietary" if proprietary else "install"
    lines = list(own.get(key, ()))
    if lines and "other_branch" in own and branch != LAST_DRIVER_BEFORE_TURING:
        lines.append(own["other_branch"])
    return lines


def _from_nvidia(context: CheckContext, words: dict[str, Any]) -> list[str]:
    platform, fabric = context.host.platform, _fabric(context)
    row, has_repository = system_row(platform), _installation(context).has_repository
    if "install" not in row or not (has_repository or words["repository"]):
        return []
    lines = [] if has_repository else [*row.get("prepare", ()), *row["add"]]
    later = [each for major, each in row.get("install_from", {}).items() if words["major"] >= int(major)]
    lines += later[0] if later else row["install"]
    if fabric:
        # The pin or the stream holds it to the driver's version.
        lines.append(_install_fabric(platform, fabric, words["branch"], ""))
    return lines


def managed_by(context: CheckContext) -> str | None:
    """The row of [managed] that applies."""
    platform = context.host.platform
    integrated = [gpu.capability for gpu in context.gpus if shares_memory(gpu.capability)]
    if platform.system == "Windows":
        return "windows"
    if platform.wsl:
        return "wsl"
    if platform.product in table("drivers")["managed"] and context.judges_hardware:
        return platform.product
    if integrated:
        return "dgx-spark" if integrated[0] == _GB10 else "jetson"
    if platform.in_container or not context.judges_hardware:
        return None
    return "cos" if "cos" in platform.families else _installation(context).installer


def system_row(platform: Platform) -> dict[str, Any]:
    """A derivative gets its family's row without `releases`, since its numbers are its own."""
    rows: dict[str, dict[str, Any]] = table("drivers")["system"]
    for index, family in enumerate(platform.families):
        for name, row in rows.items():
            if family in (name, *row.get("also", ())):
                like = dict(rows.get(row.get("like", ""), {}))
                like.pop("own", None)
                return {**like, **row, "name": name, **({"releases": {}} if index else {})}
    return {}


def headers_commands(platform: Platform) -> list[str]:
    row = system_row(platform)
    if "uek" in platform.kernel and "uek_headers" in row:
        return list(row["uek_headers"])
    return [row.get("headers", "Install this kernel's headers.")]


def rebuild_commands(context: CheckContext, has_headers: bool, dkms: bool) -> list[str]:
    platform, branch = context.host.platform, numbers(context.driver_version or "")[0]
    if not dkms and (managed_by(context) or system_row(platform).get("name") != "fedora"):
        return list(driver_fix(context, branch).get("driver_commands", ()))
    headers = [] if has_headers else headers_commands(platform)
    start = ["sudo systemctl restart nvidia-fabricmanager"] if _fabric(context) else []
    build = "sudo dkms autoinstall" if dkms else "sudo akmods --force"
    return [*headers, build, "sudo modprobe nvidia", *start]


def initramfs_command(platform: Platform) -> str:
    if "debian" in platform.families or "ubuntu" in platform.families:
        return "sudo update-initramfs -u"
    return "sudo mkinitcpio -P" if "arch" in platform.families else "sudo dracut --force"


def enrol_key_command(platform: Platform) -> str:
    keys = {"ubuntu": "/var/lib/shim-signed/mok/MOK.der", "fedora": "/etc/pki/akmods/certs/public_key.der"}
    return f"sudo mokutil --import {keys.get(system_row(platform).get('name', ''), '/var/lib/dkms/mok.pub')}"


def fabric_manager_commands(context: CheckContext, driver: str) -> list[str]:
    """For the manager of exactly this driver version."""
    platform, installation = context.host.platform, _installation(context)
    version = ".".join(part for part in driver.split(".") if part.isdecimal())
    row, fabric = system_row(platform), _fabric(context) or FabricManager()
    if installation.has_repository and "fabric" in row and not platform.in_container:
        return [_install_fabric(platform, fabric, numbers(version)[0], version)]
    is_ubuntus = any(name.endswith("-server") for name in installation.libcuda_packages)
    if is_ubuntus and not fabric.is_bridged:
        return [f"sudo apt install 'nvidia-fabricmanager-{numbers(version)[0]}={version}-*'"]
    return [
        f"Install Fabric Manager {version}{' and NVLSM' if fabric.is_bridged else ''} from where the driver came from:",
        "https://docs.nvidia.com/datacenter/tesla/fabric-manager-user-guide/",
    ]


def reboot(context: CheckContext, command: str = "sudo reboot") -> list[str]:
    platform = context.host.platform
    if platform.system == "Windows":
        return ["Restart Windows."]
    if not platform.in_kubernetes:
        return [command]
    return ["kubectl drain NODE --ignore-daemonsets   # and afterwards: kubectl uncordon NODE", command]


def on_the_host(context: CheckContext, commands: list[str]) -> list[str]:
    platform = context.host.platform
    return [f"{_host_named(platform)}:", *commands] if platform.in_container else commands


def is_forward_compatible(libcuda: DriverLibrary, context: CheckContext) -> bool:
    """Whether a libcuda that fails is a compat library. The driver's own says the same before a reboot."""
    is_contained = context.machine.container or context.machine.platform.in_container
    # NVIDIA's hook links an image's compat library into the system's folder.
    return "compat" in (libcuda.path or "") or bool(is_contained and context.driver.nvml.works)


def _host_named(platform: Platform) -> str:
    return "On the node, not in this pod" if platform.in_kubernetes else "On the host, not in this container"


def _is_before_turing(context: CheckContext) -> bool:
    cards = context.host.driver.cards if context.judges_hardware else []
    # An old card for the screen does not hold back a driver that has dropped it already.
    was_dropped = numbers(context.driver_version or "")[0] > LAST_DRIVER_BEFORE_TURING
    counts = all if was_dropped else any
    return any(gpu.capability < OLDEST_GPU_OF_CUDA_13 for gpu in context.gpus) or bool(
        cards and counts(card.before_turing for card in cards)
    )


def _installation(context: CheckContext) -> Installation:
    return context.host.driver.installation or Installation()


def _fabric(context: CheckContext) -> FabricManager | None:
    fabric = context.host.driver.fabric
    return fabric if fabric and (fabric.is_needed or fabric.running) else None


def _words(platform: Platform, branch: int, open_module: bool) -> dict[str, Any]:
    row, major = system_row(platform), numbers(platform.release or "")[0]
    name, architecture = row.get("releases", {}).get(str(major)), _ARCHITECTURES.get(platform.machine)
    # Ubuntu's interim releases have no repository.
    is_served = name and architecture and not re.fullmatch(r"\d\d\.10", platform.release or "")
    has_legacy = major >= row.get("own", {}).get("legacy_from", 0)
    return {
        "branch": branch,
        "major": major,
        "name": name,
        "repository": f"{_REPOSITORIES}/{name}/{architecture}" if is_served else "",
        "package": "nvidia-open" if open_module else "cuda-drivers",
        "open": "-open" if open_module else "",
        "stream": "open" if open_module else "dkms",
        "legacy": f"-{branch}xx" if has_legacy and not open_module else "",
    }


def _install_fabric(platform: Platform, fabric: FabricManager, branch: int, version: str) -> str:
    """With the packages as NVIDIA's repository names them: NVIDIA/gpu-driver-container#451."""
    command: str = system_row(platform)["fabric"]
    is_plain = branch >= _PLAIN_FABRIC_NAME
    if "apt" in command:
        name = "nvidia-fabricmanager" if is_plain else f"nvidia-fabricmanager-{branch}"
        name = f"'{name}={version}-*'" if version else name
    else:
        name = ("nvidia-fabricmanager" if is_plain else "nvidia-fabric-manager") + (version and f"-{version}")
    return command.format(fabric_packages=f"{name} nvlsm infiniband-diags" if fabric.is_bridged else name)
