"""Transfers between the GPUs fail.

NCCL copies straight from one GPU to another where the driver says that it can. Most GeForce cards
cannot, and an IOMMU or PCIe access control (ACS) can block it on those that can.

One GPU works, and two fail or hang, with "peer access is not supported between these two devices". The smoke
stage `collective` shows it.

Set `NCCL_P2P_DISABLE=1` for every worker: copies then go through host memory, more slowly. On a physical machine,
you can keep direct copies if you turn ACS off or boot with `iommu=pt`.
"""

from collections.abc import Iterator

from doctor.causes import Cause
from doctor.model.findings import Finding, Observation
from doctor.model.snapshot.environment import Environment
from doctor.stack.context import CheckContext


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    """NVIDIA does not support direct PCIe copies behind a translating IOMMU, yet the driver offers them."""
    if not context.judges_hardware or environment.torch is None or len(context.devices) < 2:
        return
    variables = environment.variables
    if variables.get("NCCL_P2P_DISABLE") == "1" or variables.get("NCCL_P2P_LEVEL") in ("LOC", "NVL"):
        return
    translated = [card for card in context.host.driver.cards if (card.iommu or "").startswith("DMA")]
    if len(translated) > 1 and any(gpu.pcie_peers for gpu in context.driver.gpus):
        summary = "The IOMMU may block direct copies between the GPUs, so a job on several of them can hang."
        evidence = ["the driver offers peer access over PCIe"]
        evidence += [f"the IOMMU group of {card.address} is of type {card.iommu}" for card in translated[:2]]
        values = {"nccl_package": "torch", "iommu_setting": "iommu=pt"}
        yield Finding("warning", summary, evidence, "torch", values=values)


CAUSE = Cause(__doc__, check_environment=check_environment)
