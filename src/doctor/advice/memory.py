"""The fixes for a full GPU that follow from the numbers in the error. The records keep those numbers."""

from collections.abc import Iterator

from doctor.advice.log_context import LogContext
from doctor.advice.shell import export
from doctor.model.findings import Offer
from doctor.model.instructions import Instruction

_GIB = {"b": 2**-30, "k": 2**-20, "m": 2**-10, "g": 1}


def from_the_numbers(log: LogContext) -> Iterator[Offer]:
    if "free_at_start" in log.facts:
        free, total = float(log.facts["free_at_start"]), float(log.facts["total_at_start"])
        yield from _for_vllms_share(log, free, total)
    elif "share_is_too_low" in log.facts:
        least = float(log.facts.get("least_share", 0))
        share = max(min((least or 0.85) + 0.07, 0.95), least)
        yield log.by_hand(
            "Give SGLang's weights and cache more of the GPU. If that is not enough, use a quantized model or a "
            "larger --tp.",
            Instruction("write", f"--mem-fraction-static {share:.2f}"),
        )
    else:
        yield from _from_torchs_account(log)


def _for_vllms_share(log: LogContext, free: float, total: float) -> list[Offer]:
    share = int(100 * free / max(total, 1)) - 2
    holders = log.by_hand(
        f"Stop what holds the other {total - free:.1f} GiB, or choose a free GPU with CUDA_VISIBLE_DEVICES.",
        Instruction("run", "nvidia-smi", "an earlier server's VLLM::EngineCore may still be there"),
    )
    flag = Instruction("write", f"--gpu-memory-utilization {share / 100:.2f}")
    lower = log.by_hand("Let vLLM claim only what is free.", flag)
    return [lower, holders] if share >= 50 else [holders, lower] if share >= 10 else [holders]


def _from_torchs_account(log: LogContext) -> Iterator[Offer]:
    def gib(name: str) -> float | None:
        amount, _, unit = log.facts.get(name, "").partition(" ")
        return float(amount) * _GIB[unit.lower()] if unit else None

    asked, total, free, own = map(gib, ("asked_size", "total_size", "free_size", "own_size"))
    spare = gib("spare_size") or 0
    if asked is None or total is None or free is None:
        return
    if asked > total:
        yield log.by_hand(
            f"One tensor of {asked:.1f} GiB is larger than the GPU. Make the input smaller: its length, "
            f"resolution or batch."
        )
    # CUDA's own context takes up to a GiB or two.
    elif own is not None and (others := total - free - own - spare) > max(2.5, total / 4):
        yield log.by_hand(
            f"About {others:.1f} GiB of the GPU's {total:.1f} is held outside this program's torch. Stop what "
            f"holds it, or choose a free GPU.",
            Instruction("run", "nvidia-smi"),
        )
    elif spare > max(asked, total / 10) and "windows" not in log.facts and "server" not in log.facts:
        yield log.by_hand(
            f"{spare:.1f} GiB is free in pieces that are too small. Let torch join them.",
            export("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True"),
        )
