"""The limits on memory, and the network devices that a job on several machines would use. Linux only."""

from __future__ import annotations

import re

from doctor.remote.runtime.facts import Facts, list_folder, read_text

_CAP_IPC_LOCK = 1 << 14
# cgroup v1 writes "no limit" as a number near 2**63.
_NO_LIMIT = 2**60


def collect(root: str = "") -> Facts:
    memory = read_text(f"{root}/proc/meminfo")
    if memory is None:
        return {}
    available = [_number(rf"{name}: +(\d+)", memory) for name in ("MemAvailable", "SwapFree")]
    cards = f"{root}/sys/class/infiniband"
    states = (read_text(f"{cards}/{name}/ports/1/state") or "" for name in list_folder(cards))
    limits = {
        "available_bytes": None if available[0] is None else sum(each or 0 for each in available) * 1024,
        **_cgroup(root),
        "locked_bytes": _locked(root),
        "has_rdma": bool(list_folder(f"{root}/dev/infiniband"))
        and any("ACTIVE" in state for state in states),
        "interfaces": re.findall(r"(?m)^ *([^\s:|]+):", read_text(f"{root}/proc/net/dev") or ""),
    }
    return {"limits": limits}


def _number(pattern: str, text: str | None) -> int | None:
    found = re.search(pattern, text or "")
    return int(found[1]) if found else None


def _locked(root: str) -> int | None:
    rights = re.search(r"CapEff:\s+([0-9a-f]+)", read_text(f"{root}/proc/self/status") or "")
    if rights and int(rights[1], 16) & _CAP_IPC_LOCK:
        return None
    return _number(r"Max locked memory +(\d+)", read_text(f"{root}/proc/self/limits"))


def _cgroup(root: str) -> Facts:
    """The lowest limit on the way from this process's group to the top, and the kills in that group."""
    own = re.search(r"(?m)^0::(/.*)", read_text(f"{root}/proc/self/cgroup") or "")
    parts = own[1].rstrip("/").split("/") if own else [""]
    top = f"{root}/sys/fs/cgroup"
    files = [(f"{top}/memory/memory.limit_in_bytes", f"{top}/memory/memory.oom_control")]
    for depth in range(1, len(parts) + 1):
        folder = top + "/".join(parts[:depth])
        files.append((f"{folder}/memory.max", f"{folder}/memory.events"))
    limit, events = min((_number(r"\A(\d+)", read_text(path)) or _NO_LIMIT, events) for path, events in files)
    if limit >= _NO_LIMIT:
        return {}
    return {"memory_bytes": limit, "oom_kills": _number(r"oom_kill (\d+)", read_text(events)) or 0}
