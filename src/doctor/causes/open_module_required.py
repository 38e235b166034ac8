"""This GPU works only with NVIDIA's open kernel module.

The driver comes with one of two kernel modules. Blackwell GPUs, among them the RTX 50 series, and Grace
Hopper need the open one. The proprietary one loads, and then finds no GPU.

`nvidia-smi` says "No devices were found", and `dmesg` says that the GPU "requires use of the NVIDIA open
kernel modules".

Install the open variant of the same driver (`nvidia-driver-580-open` on Ubuntu, `nvidia-open` from
NVIDIA's repositories) and reboot.
"""

from collections.abc import Iterator

from doctor.causes import Cause
from doctor.knowledge.cuda import numbers
from doctor.model.findings import Finding, Observation
from doctor.stack import drivers
from doctor.stack.context import CheckContext

# 570 is the first for Blackwell, and 580 the oldest of those that repositories still carry everywhere.
_FIRST_BRANCH = 580


def check_machine(context: CheckContext) -> Iterator[Observation]:
    driver = context.machine.driver
    if not context.judges_host or driver.module_is_open:
        return
    said = driver.logged("requires use of the NVIDIA open kernel module")
    cards = [card for card in driver.cards if card.needs_open_module]
    # In a container or a job, the list of GPUs may be short for other reasons.
    lists_blackwell = any((gpu.capability or 0) >= 100 for gpu in driver.gpus)
    if lists_blackwell or not (said or (cards and driver.module_is_open is False)):
        return
    evidence = [f"PCI {card.address} (device {card.device_id}) is Blackwell or later" for card in cards[:2]]
    evidence += [said or f"the loaded module {driver.module_version} is the proprietary one"]
    branch = max(numbers(driver.version or "")[0], _FIRST_BRANCH)
    values = {"open_module_commands": drivers.install_commands(context, branch, open_module=True)}
    summary = "This GPU needs NVIDIA's open kernel module, and the proprietary one is installed."
    yield Finding("warning" if driver.gpus else "error", summary, evidence, "driver", values=values)


CAUSE = Cause(__doc__, explains=("driver-missing",), check_machine=check_machine)
