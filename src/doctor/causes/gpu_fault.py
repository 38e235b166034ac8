"""The GPU reports a hardware fault.

A GPU that has lost its PCIe connection ("fallen off the bus"), or whose memory has an uncorrectable error, stays
unusable until it is reset. Power, heat, risers and worn memory are the usual reasons. No package or setting fixes
it.

The kernel's log has an `Xid` line (79, 48, 94, 95, 119), and `nvidia-smi` says "GPU is lost" or "Unable
to determine the device handle". Xid 13, 31 and 43 are a program's own errors, not the hardware's.

Run `sudo nvidia-bug-report.sh` to save the evidence, then power the machine off and on. If the fault returns,
check the power cables, the cooling, and that the card sits firmly in its slot. If that does not help, replace the
card.
"""

import re
from collections.abc import Iterator

from doctor.causes import Cause
from doctor.knowledge import table
from doctor.model.findings import Finding, Observation, RuledOut, Severity
from doctor.stack import drivers
from doctor.stack.context import CheckContext, short_name

_NVML_FAULTS = {15: "has fallen off the bus", 16: "needs a reset"}
_UNKNOWN_ERROR = 999
_XID = r"Xid \(.*?\): (\d{1,4})\b"


def check_machine(context: CheckContext) -> Iterator[Observation]:
    if not context.judges_host:
        return
    driver = context.machine.driver
    xids = {line: int(found[1]) for line in driver.kernel_messages or () if (found := re.search(_XID, line))}
    logged = [line for line, number in xids.items() if _is_hardware_fault(line, number)][-2:]
    failure = logged or list(filter(None, [driver.logged("RmInitAdapter failed")]))
    if present := list(_present_faults(context)):
        yield present[0].with_evidence(*logged)
        yield from present[1:]
    elif logged and driver.libcuda.works:
        yield _finding(context, "warning", "The kernel has logged a GPU fault since it started.", logged)
    # A GPU that wants the other kernel module fails to start in the same words.
    elif failure and not driver.libcuda.works and not driver.logged("open kernel module"):
        yield _finding(context, "error", "The driver cannot start the GPU.", failure)
    for number in sorted(set(xids.values())):
        if number in table("drivers")["xids"]["programs"]:
            why = "That is a program's own error, not the hardware's."
            yield RuledOut(f"The kernel logged Xid {number}", why, "driver")


def _is_hardware_fault(line: str, number: int) -> bool:
    known = table("drivers")["xids"]
    return number in known["hardware"] or (number == known["recovery_action"] and " to 0x0 " not in line)


def _present_faults(context: CheckContext) -> Iterator[Finding]:
    driver, in_container = context.machine.driver, context.machine.platform.in_container
    if fault := _NVML_FAULTS.get(driver.nvml.status or 0):
        yield _finding(context, "error", f"A GPU {fault}.", [f"NVML: {driver.nvml.message}"])
    for index, gpu in enumerate(driver.gpus):
        severity: Severity = "error"
        if gpu.error in _NVML_FAULTS:
            fault, evidence = _NVML_FAULTS[gpu.error], f"NVML gives error {gpu.error} for this GPU"
        # In a container, that is how it looks to have lost the right to the GPU.
        elif gpu.error == _UNKNOWN_ERROR and not in_container:
            fault, evidence = "does not answer", "NVML cannot get its handle: Unknown Error"
        elif gpu.remap_failed:
            fault = "has bad memory, and no spare rows left to replace it"
            evidence = f"NVML cannot remap rows of the {short_name(gpu.name)}; NVIDIA replaces such cards"
        elif gpu.uncorrected_errors or gpu.remap_pending:
            severity, fault = "warning", "has had memory errors, and needs a reset"
            evidence = f"uncorrectable ECC errors since the driver was loaded: {gpu.uncorrected_errors or 0}"
        else:
            continue
        yield _finding(context, severity, f"GPU {index} {fault}.", [evidence], f"GPU {index}")
    if not any(gpu.error for gpu in driver.gpus) and not in_container:
        yield from _missing_cards(context)


def _missing_cards(context: CheckContext) -> Iterator[Finding]:
    driver = context.machine.driver
    for card in driver.cards:
        if not card.answers:
            summary = f"The GPU at {card.address} has fallen off the bus."
            yield _finding(context, "error", summary, ["its PCI registers read as all ones"], card.address)
    # NVML writes the PCI domain with eight digits.
    listed = [(gpu.bus_id or "").lower()[-12:] for gpu in driver.nvml.gpus]
    held = [card for card in driver.cards if card.bound_to == "nvidia"]
    if not (listed and all(listed) and len(listed) < len(held)):
        return
    count = f"PCI has {len(held)} GPUs for the driver, and NVML lists {len(listed)}"
    for card in held:
        wants_other_module = card.needs_open_module and driver.module_is_open is False
        if card.address[-12:] in listed or wants_other_module or not card.answers:
            continue
        summary = f"The driver has lost the GPU at {card.address}, or could not start it."
        if said := driver.logged(f"{card.address}: RmInitAdapter failed"):
            yield _finding(context, "error", summary, [count, said], card.address)
        # A job sees only the GPUs that it was given.
        elif len(listed) + driver.forbidden_gpus < len(held):
            evidence = [count]
            if driver.kernel_messages is None:
                evidence.append("the kernel's log says why; reading it needs root")
            yield _finding(context, "warning", summary, evidence, card.address)


def _finding(
    context: CheckContext, severity: Severity, summary: str, evidence: list[str], subject: str = "driver"
) -> Finding:
    platform = context.host.platform
    if severity == "error" and platform.product == "cloud":
        restart = ["Stop and start the instance in the provider's console, which moves it to other hardware."]
    elif severity == "error":
        parts = "" if platform.product else "; check power cables and seating"
        restart = drivers.reboot(context, f"sudo poweroff   # a cold start{parts}")
    # The screen or the NVSwitches keep such a GPU from being reset alone.
    elif context.host.driver.fabric or platform.product or platform.in_kubernetes:
        restart = drivers.reboot(context)
    else:
        restart = ["sudo nvidia-smi --gpu-reset   # once nothing uses the GPU; or reboot"]
    commands = drivers.on_the_host(context, ["sudo nvidia-bug-report.sh   # keeps the evidence", *restart])
    commands = drivers.reboot(context) if platform.system == "Windows" else commands
    return Finding(severity, summary, evidence, subject, values={"reset_commands": commands})


CAUSE = Cause(__doc__, explains=("driver-missing", "container-lost-gpu"), check_machine=check_machine)
