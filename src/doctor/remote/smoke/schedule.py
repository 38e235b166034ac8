"""Runs the parts of a smoke test side by side where they cannot disturb each other, and spares them the same import."""

from __future__ import annotations

import os
from itertools import groupby
from typing import Callable, Iterator

from doctor.remote.runtime.facts import Facts
from doctor.remote.system import limits

_NEVER_COMPUTE = ("imports", "entry_points", "nvrtc", "loading")
_CAN_DO_WITHOUT_A_GPU = ("kernel", "inference", "computation")
# Those that take longest are begun first.
_HEAD_START = {"loading": 3, "entry_points": 2, "imports": 1}
_MOST_AT_ONCE = 4
# vLLM's imports take about half of this.
_BYTES_EACH = 2**31


def results(
    parts: list[Facts], inputs: Facts, run: Callable[[list[Facts]], list[Facts]]
) -> Iterator[tuple[Facts, Facts]]:
    """In the order of `parts`. `run` is given those that share a process."""
    from concurrent.futures import Future, ThreadPoolExecutor

    sharing = _NEVER_COMPUTE + (_CAN_DO_WITHOUT_A_GPU if inputs["why_cpu"] else ())
    room = 1 if inputs["gpus_are_tight"] else at_once(limits.collect().get("limits", {}))
    processes: dict[object, list[int]] = {}
    for index, part in enumerate(parts):
        shared = _shared_import(part, inputs) if part["module"] in sharing else ""
        processes.setdefault(shared or index, []).append(index)

    def head_start(process: list[int]) -> int:
        return max(_HEAD_START.get(parts[index]["module"], 0) for index in process)

    running: dict[int, tuple[Future[list[Facts]], int]] = {}
    given = 0
    for shares, group in groupby(processes.values(), key=lambda each: parts[each[0]]["module"] in sharing):
        workers = room if shares else 1
        with ThreadPoolExecutor(workers) as pool:
            for process in sorted(group, key=head_start, reverse=True) if workers > 1 else group:
                future = pool.submit(run, [parts[index] for index in process])
                running.update((index, (future, place)) for place, index in enumerate(process))
            while given in running:
                future, place = running[given]
                yield parts[given], future.result()[place]
                given += 1


def _shared_import(part: Facts, inputs: Facts) -> str:
    """The package that this part begins by importing, where other parts may do so too."""
    if part["module"] in ("entry_points", "loading"):
        return str(part["subject"])
    is_of_torch = part["module"] in ("nvrtc", "inference") or (
        part["module"] == "imports" and not part["subject"]
    )
    return "torch" if is_of_torch and inputs["modules"][:1] == ["torch"] and hasattr(os, "fork") else ""


def at_once(memory: Facts) -> int:
    """Running out of memory could end the person's own server. Most of a container's limit is left to that."""
    free = memory.get("available_bytes") or 0
    free = min(free, memory.get("memory_bytes", 4 * free) // 4)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    return int(max(1, min(cores, _MOST_AT_ONCE, free // _BYTES_EACH)))
