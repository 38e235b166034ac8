"""The one door to NVML. Runs in a process of its own."""

from __future__ import annotations

from doctor.remote.runtime.facts import Any, Facts
from doctor.remote.system import native
from doctor.remote.system.isolation import Questions, cuda_release

# nvmlGpuP2PCapsIndex_t. pynvml's own constant for reading is a tuple by mistake.
_PEER_READ, _PEER_NVLINK = 0, 2
# NVML_ERROR_GPU_IS_LOST and NVML_ERROR_RESET_REQUIRED.
_LOST = (15, 16)


def main(request: Facts) -> Facts:
    library, facts = native.load_library(native.NVML)
    if library is None:
        return facts
    import pynvml

    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        return {**facts, "status": error.value, "message": str(error)}
    questions = Questions(request, pynvml.NVMLError)
    ask = questions.ask
    handles = [ask(f"GPU {index}", _handle, index) for index in range(count)]
    return {
        **facts,
        "status": 0,
        "version": ask("Driver version", pynvml.nvmlSystemGetDriverVersion) or facts["version"],
        "cuda": cuda_release(ask("Driver's CUDA version", pynvml.nvmlSystemGetCudaDriverVersion)),
        "gpus": [_gpu(questions, index, handles) for index in range(count)],
    }


def _handle(index: int) -> Any:
    """Or NVML's error number, which says whether the GPU is lost or only forbidden."""
    import pynvml

    try:
        return pynvml.nvmlDeviceGetHandleByIndex(index)
    except pynvml.NVMLError as error:
        return int(error.value)


def _gpu(questions: Questions, index: int, handles: list[Any]) -> Facts:
    import pynvml

    ask, handle = questions.ask, handles[index]
    if handle is None or isinstance(handle, int):
        return {"name": f"GPU {index}", "error": handle}
    questions.errors.clear()
    capability = ask("Compute capability", pynvml.nvmlDeviceGetCudaComputeCapability, handle)
    memory = ask("GPU memory", pynvml.nvmlDeviceGetMemoryInfo, handle)
    rows = ask("Remapped memory rows", pynvml.nvmlDeviceGetRemappedRows, handle)
    processes = ask("GPU processes", pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
    # A lost GPU can keep its handle. Later questions name its peers too, and would blame them.
    lost = [error for error in questions.errors if getattr(error, "value", None) in _LOST]
    mode = ask("Compute mode", pynvml.nvmlDeviceGetComputeMode, handle)
    uncorrected = (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC)
    peers = [peer for peer in handles if not (peer is handle or peer is None or isinstance(peer, int))]
    return {
        "name": ask("GPU name", pynvml.nvmlDeviceGetName, handle) or f"GPU {index}",
        "capability": capability[0] * 10 + capability[1] if capability else None,
        "uuid": ask("GPU UUID", pynvml.nvmlDeviceGetUUID, handle),
        "bus_id": ask("GPU bus address", lambda: pynvml.nvmlDeviceGetPciInfo(handle).busId),
        "memory_total": memory.total if memory else None,
        "memory_free": memory.free if memory else None,
        "processes": None if processes is None else [_process(p.pid, p.usedGpuMemory) for p in processes],
        "error": getattr(lost[0], "value", None) if lost else None,
        "prohibited": mode == pynvml.NVML_COMPUTEMODE_PROHIBITED,
        "exclusive": mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
        "mig_instances": _mig_instances(ask, handle),
        "uncorrected_errors": ask("ECC errors", pynvml.nvmlDeviceGetTotalEccErrors, handle, *uncorrected),
        "remap_pending": bool(rows and rows[2]),
        "remap_failed": bool(rows and rows[3]),
        "pcie_peers": sum(_is_pcie_peer(ask, handle, peer) for peer in peers),
    }


def _mig_instances(ask: Any, handle: Any) -> list[str] | None:
    import pynvml

    mode = ask("MIG mode", pynvml.nvmlDeviceGetMigMode, handle)
    if not (mode and mode[0]):
        return None
    found = []
    for slot in range(ask("MIG instances", pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0):
        if instance := ask("MIG instances", pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot):
            found.append(ask("MIG instances", pynvml.nvmlDeviceGetUUID, instance) or "")
    return found


def _is_pcie_peer(ask: Any, handle: Any, peer: Any) -> bool:
    import pynvml

    def offers(what: int) -> bool:
        status = ask("Peer access", pynvml.nvmlDeviceGetP2PStatus, handle, peer, what)
        return bool(status == pynvml.NVML_P2P_STATUS_OK)

    return not offers(_PEER_NVLINK) and offers(_PEER_READ)


def _process(pid: int, memory: int | None) -> Facts:
    """In a container, NVML may give the host's process ids, and the rest is then unknown."""
    return {"pid": pid, "memory": memory, **native.process_state(pid)}
