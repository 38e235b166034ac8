"""No NVIDIA driver is installed or loaded.

The machine has an NVIDIA GPU, but the kernel module is not running, or the driver's libraries are not
there. `nvidia-smi` is missing, or cannot communicate with the driver.

A scan finds the reason, and prints the commands for it. The driver may be not installed, not built for this
kernel, refused by Secure Boot, blocked by nouveau, blacklisted, or too new for the GPU.

On WSL the driver belongs to Windows: do not install a Linux driver there.
"""

from collections.abc import Iterator
from dataclasses import replace

from doctor.causes import Cause
from doctor.knowledge.cuda import LAST_DRIVER_BEFORE_TURING, numbers
from doctor.model.findings import Finding, Observation
from doctor.model.snapshot.driver import UnloadedModule
from doctor.stack import drivers
from doctor.stack.context import CheckContext
from doctor.stack.drivers import driver_fix

_NOT_LOADED = 9
_NO_DRIVER = "No NVIDIA driver is installed."
_RIVALS = ("nouveau", "nova_core", "NovaCore")


def check_machine(context: CheckContext) -> Iterator[Observation]:
    driver = context.machine.driver
    if not context.judges_host or not context.has_gpu or context.machine.platform.in_container:
        return
    if driver.libcuda.works or driver.unsearched_folder:
        return
    if context.machine.platform.is_windows:
        # Windows drives the screen without NVIDIA's driver too.
        finding = _to_install(context, _NO_DRIVER, driver.libcuda.message) if driver.libcuda.absent else None
    elif context.machine.platform.wsl:
        finding = _on_wsl(context)
    elif driver.module_version or driver.nvml.works:
        finding = _loaded(context)
    else:
        finding = _not_loaded(context, driver.unloaded or UnloadedModule())
    if finding:
        cards = [
            f"PCI {c.address} is an NVIDIA GPU, held by {c.bound_to or 'no driver'}" for c in driver.cards
        ]
        yield replace(finding, subject="driver", evidence=[*cards[:2], *finding.evidence])


def _on_wsl(context: CheckContext) -> Finding | None:
    if not context.machine.driver.libcuda.absent:
        return None
    summary = "Windows shares its NVIDIA driver, but programs cannot find it."
    evidence = ["/usr/lib/wsl/lib/libcuda.so.1 exists, and the loader does not find it"]
    commands = ["echo /usr/lib/wsl/lib | sudo tee /etc/ld.so.conf.d/wsl.conf", "sudo ldconfig"]
    return _fixed_by(summary, evidence, "Add /usr/lib/wsl/lib to the library path", commands)


def _loaded(context: CheckContext) -> Finding | None:
    driver = context.machine.driver
    if driver.libcuda.absent:
        summary = "The NVIDIA driver is loaded, but its CUDA library is missing."
        return _to_install(context, summary, "libcuda.so.1 is not found")
    return None if driver.gpus else _has_dropped_every_card(context, bool(driver.module_is_open))


def _has_dropped_every_card(context: CheckContext, is_open: bool) -> Finding | None:
    """The module then refuses to load at all, unless some other card keeps it."""
    driver = context.machine.driver
    if not driver.cards or not all(card.before_turing for card in driver.cards):
        return None
    if numbers(driver.version or "")[0] > LAST_DRIVER_BEFORE_TURING:
        why = f"{LAST_DRIVER_BEFORE_TURING} is the last branch for Maxwell, Pascal and Volta"
        return _to_install(context, f"Driver {driver.version} no longer supports this GPU.", why)
    if is_open:
        why = "the open kernel module needs Turing or later"
        return _to_install(context, "This GPU needs the proprietary kernel module.", why)
    return None


def _not_loaded(context: CheckContext, module: UnloadedModule) -> Finding | None:
    driver, platform = context.machine.driver, context.machine.platform
    if driver.nvml.absent and not (module.built_for or module.dkms):
        why = "libnvidia-ml.so.1 is not found, and no kernel has an nvidia module"
        return _to_install(context, _NO_DRIVER, why)
    if not (driver.nvml.absent or driver.nvml.status == _NOT_LOADED):
        return None
    is_open = driver.logged("required GPU") or "open" in (module.module_file or "").rpartition("/")[2]
    if dropped := _has_dropped_every_card(context, bool(is_open)):
        return dropped
    if driver.unloaded and not module.module_file:
        others = [f"it is built for {', '.join(module.built_for)}"] if module.built_for else []
        commands = drivers.rebuild_commands(context, module.has_headers, module.dkms)
        evidence = [f"kernel {platform.kernel} has no nvidia module", *others]
        summary = "The NVIDIA driver is not built for the running kernel."
        return _fixed_by(summary, evidence, "Build the NVIDIA kernel module", commands)
    if rival := next((card.bound_to for card in driver.cards if card.bound_to in _RIVALS), None):
        commands = [
            f"printf 'blacklist {rival}\\n' | sudo tee /etc/modprobe.d/blacklist-{rival}.conf",
            drivers.initramfs_command(platform),
            *drivers.reboot(context),
        ]
        summary = f"{rival} holds the GPU, so NVIDIA's driver cannot load."
        return _fixed_by(summary, [], f"Stop {rival} from loading", commands)
    if file := module.blacklisted_in:
        edit = f"Remove the nvidia lines from {file} (with PRIME: sudo prime-select on-demand)."
        summary, fix = "The NVIDIA module is blacklisted.", "Remove the NVIDIA module from the blacklist"
        return _fixed_by(summary, [f"{file} lists it"], fix, [edit, *drivers.reboot(context)])
    rejected = driver.logged("is rejected") or driver.logged("unsigned module")
    if module.secure_boot and (rejected or "dkms" in (module.module_file or "") or module.dkms):
        summary = f"Secure Boot {'refuses' if rejected else 'most likely refuses'} the NVIDIA module."
        why = rejected or "the module was built here, and only an enrolled key can sign it"
        commands = [
            drivers.enrol_key_command(platform),
            "sudo reboot   # and choose Enroll MOK on the blue screen",
        ]
        return _fixed_by(
            summary, ["Secure Boot is on", why], "Enrol the key that signed the module", commands
        )
    summary = "The NVIDIA driver is installed, but its kernel module is not loaded."
    commands = ["sudo modprobe nvidia", "If that fails, `sudo dmesg | doctor explain -` says why."]
    return _fixed_by(summary, [f"NVML: {driver.nvml.message}"], "Load the NVIDIA kernel module", commands)


def _fixed_by(summary: str, evidence: list[str], fix: str, commands: list[str]) -> Finding:
    return Finding("error", summary, evidence, values={"load_fix": fix, "load_commands": commands})


def _to_install(context: CheckContext, summary: str, evidence: str) -> Finding:
    return Finding("error", summary, [evidence], values=driver_fix(context, None))


CAUSE = Cause(__doc__, is_about_hardware=True, check_machine=check_machine)
