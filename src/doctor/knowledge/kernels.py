"""Which compiled GPU code runs on which GPU."""

from collections.abc import Iterable, Mapping
from enum import IntEnum
from functools import cache
from typing import NamedTuple

# CUDA 13 renamed Thor.
_RENAMED = {101: 110}


class Support(IntEnum):
    NONE = 0
    PTX = 1
    NATIVE = 2


class CodeTarget(NamedTuple):
    is_ptx: bool
    capability: int
    # "a": that exact GPU only. "f": its family.
    variant: str

    def runs_on(self, gpu: int) -> bool:
        if gpu in (self.capability, _RENAMED.get(self.capability)):
            return True
        if self.variant == "a":
            return False
        if self.is_ptx and not self.variant:
            return self.capability <= gpu
        return self.capability // 10 == gpu // 10 and self.capability <= gpu


@cache
def parse_target(name: str) -> CodeTarget:
    """Reads `sm_90a` or `compute_80`. Anything else becomes a target that runs nowhere."""
    kind, _, rest = name.partition("_")
    digits = rest.rstrip("af")
    if not digits.isdecimal() or len(digits) > 4:
        return CodeTarget(False, 0, "a")
    return CodeTarget(kind == "compute", int(digits), rest[len(digits) :])


def support(targets: Iterable[str], gpu: int) -> Support:
    usable = [target for target in map(parse_target, targets) if target.runs_on(gpu)]
    return max((Support.PTX if target.is_ptx else Support.NATIVE for target in usable), default=Support.NONE)


def general_targets(kernels: Mapping[str, int]) -> list[str]:
    """The targets of a library's general kernels, leaving out those made for a few GPUs and chosen at run time.

    `kernels` counts the library's compiled files by their space-separated targets. The general
    kernels are the group that is both large and built for many GPUs.
    """

    def weight(group: str) -> int:
        return kernels[group] * len({parse_target(name).capability for name in group.split()})

    return sorted(max(kernels, key=weight).split(), key=parse_target) if kernels else []


def all_targets(kernels: Mapping[str, int]) -> list[str]:
    return sorted({name for group in kernels for name in group.split()}, key=parse_target)


def library_support(kernels: Mapping[str, int], gpu: int) -> Support:
    general = support(general_targets(kernels), gpu)
    if general:
        return general
    # A library may keep its general kernels in one group per GPU family.
    levels = {group: support(group.split(), gpu) for group in kernels}
    usable = sum(kernels[group] for group, level in levels.items() if level)
    return max(levels.values()) if 2 * usable > sum(kernels.values()) else Support.NONE
