"""Runs an all-reduce between the GPUs. If it hangs or sums wrongly, tries again without peer access."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import sys
import tempfile
import time
import traceback

from doctor.remote.runtime.facts import Facts

_IMPORT_SECONDS = 240
# NCCL has other protocols for small and for large messages.
_SIZES = (8, 2**22)
_READY, _RIGHT, _WRONG, _FAILED = b"r", b"+", b"-", b"!"


def run(inputs: Facts) -> Facts:
    if not inputs["scratch"]:
        return {"status": "skipped", "detail": "there is no writable temporary folder"}
    count = len(inputs["collective"]["gpus"])
    fault = _attempt(inputs, {})
    if not fault:
        detail = f"an all-reduce between {count} GPUs gave the right sum"
        return {"status": "passed", "detail": detail, "on_gpu": inputs["collective"]["backend"] == "nccl"}
    detail = f"An all-reduce between {count} GPUs {fault}"
    if os.environ.get("NCCL_P2P_DISABLE") != "1":
        again = _attempt(inputs, {"NCCL_P2P_DISABLE": "1"})
        detail += f", and {again} without peer access too" if again else ", and works with NCCL_P2P_DISABLE=1"
    print(detail, flush=True)
    return {"status": "failed", "detail": detail}


def _attempt(inputs: Facts, variables: dict[str, str]) -> str:
    """How it failed, or nothing. The ranks are forked before torch is imported, and stay in this process group."""
    count, seconds = len(inputs["collective"]["gpus"]), inputs["collective"]["seconds"]
    store = os.path.join(tempfile.mkdtemp(dir=inputs["scratch"]), "store")
    reading, writing = os.pipe()
    ranks: list[int] = []
    try:
        for rank in range(count):
            ranks.append(os.fork())
            if not ranks[-1]:
                _be_rank(rank, inputs["collective"], variables, store, writing)
        os.close(writing)
        said, deadline = b"", time.monotonic() + _IMPORT_SECONDS
        while said.count(_RIGHT) < count:
            if select.select([reading], [], [], 0.2)[0]:
                was_ready = said.count(_READY) == count
                said += os.read(reading, 256) or _FAILED
                if not was_ready and said.count(_READY) == count:
                    deadline = time.monotonic() + seconds
            if _WRONG in said:
                return "gave a wrong sum"
            if _FAILED in said or any(map(_has_crashed, ranks)):
                return "failed"
            if time.monotonic() > deadline:
                return f"hung for {seconds} s" if said.count(_READY) == count else "did not start"
        return ""
    finally:
        os.close(reading)
        _end(ranks)


def _has_crashed(pid: int) -> bool:
    """It is left unreaped, so that its id stays its own until it is killed."""
    state = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    return state is not None and state.si_code != os.CLD_EXITED


def _end(ranks: list[int]) -> None:
    for pid in ranks:
        os.kill(pid, signal.SIGKILL)
    # The next attempt needs their GPUs. One that is stuck in the driver cannot be waited for.
    deadline = time.monotonic() + 30
    for pid in ranks:
        with contextlib.suppress(ChildProcessError):
            while not os.waitpid(pid, os.WNOHANG)[0] and time.monotonic() < deadline:
                time.sleep(0.05)


def _be_rank(rank: int, settings: Facts, variables: dict[str, str], store: str, pipe: int) -> None:
    try:
        os.environ.update(variables, CUDA_VISIBLE_DEVICES=",".join(settings["gpus"]))
        os.environ.setdefault("NCCL_DEBUG", "WARN")
        # All ranks are on this machine, whose network is not what is tested.
        os.environ.update(NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
        # With NCCL_NET set, NCCL tries no other network.
        os.environ.update(NCCL_NET="Socket", NCCL_NET_PLUGIN="none")
        os.write(pipe, _RIGHT if _takes_part(rank, settings, store, pipe) else _WRONG)
        # Its peers may still be reading its memory.
        signal.pause()
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
        os.write(pipe, _FAILED)
    finally:
        os._exit(1)


def _takes_part(rank: int, settings: Facts, store: str, pipe: int) -> bool:
    import torch
    import torch.distributed as distributed

    count, device = len(settings["gpus"]), f"cuda:{rank}" if settings["backend"] == "nccl" else "cpu"
    if device != "cpu":
        torch.cuda.set_device(rank)
    os.write(pipe, _READY)
    distributed.init_process_group(settings["backend"], f"file://{store}", world_size=count, rank=rank)
    return all_reduce_is_correct(rank, count, device)


def all_reduce_is_correct(rank: int, count: int, device: str) -> bool:
    import torch
    import torch.distributed as distributed

    for size in _SIZES:
        # Small whole numbers add up exactly in any order.
        pattern = (torch.arange(size) % 251 + 1).float()
        values = (pattern * (rank + 1)).to(device)
        distributed.all_reduce(values)
        if not torch.equal(values.cpu(), pattern * (count * (count + 1) // 2)):
            return False
    return True
