"""One rank of an all-reduce between the nodes of a Slurm job. It uses the network as the job's programs would."""

from __future__ import annotations

import contextlib
import fcntl
import os
import socket
import struct
import sys
import threading
import traceback
from datetime import timedelta

from doctor.remote.runtime import bootstrap
from doctor.remote.runtime.facts import Facts
from doctor.remote.runtime.secrets import redact
from doctor.remote.smoke.collective import all_reduce_is_correct

_SIOCGIFADDR = 0x8915
# The first import of torch from a shared file system can take one node this much longer than another.
_TIMES_AS_LONG_TO_MEET = 2


def run(inputs: Facts) -> Facts:
    settings = inputs["between_nodes"]
    rank, count = settings["nodes"].index(os.environ["SLURMD_NODENAME"]), len(settings["nodes"])
    backend, seconds = "nccl" if settings["gpus"] else "gloo", settings["seconds"]
    variables = _remedy(settings, rank)
    os.environ.update(variables)
    os.environ.setdefault("NCCL_DEBUG", "WARN")
    if settings["gpus"]:
        os.environ["CUDA_VISIBLE_DEVICES"] = settings["gpus"][rank]
    import torch
    import torch.distributed as distributed

    device = "cuda:0" if settings["gpus"] else "cpu"
    torch.zeros(1, device=device)
    address = f"{settings['addresses'][0]}:{settings['port']}"

    def give_up() -> None:
        bootstrap.reply({"status": "failed", "detail": f"The all-reduce hung for {limit:g} s"})
        os._exit(1)

    # NCCL does not return from a call that hangs.
    limit = _TIMES_AS_LONG_TO_MEET * seconds
    watchdog = threading.Timer(limit, give_up)
    watchdog.daemon = True
    watchdog.start()
    try:
        distributed.init_process_group(
            backend, f"tcp://{address}", timedelta(seconds=0.9 * limit), world_size=count, rank=rank
        )
        is_right = all_reduce_is_correct(rank, count, device)
        # No rank may leave while another still reads from it.
        with contextlib.suppress(RuntimeError):
            distributed.all_reduce(torch.zeros(1, device=device))
    except (RuntimeError, OSError) as error:
        traceback.print_exc()
        sys.stderr.flush()
        why = redact(str(error).strip().partition("\n")[0])[:300]
        return {"status": "failed", "detail": f"The all-reduce failed: {why}"}
    finally:
        watchdog.cancel()
    if not is_right:
        return {"status": "failed", "detail": "The all-reduce gave a wrong sum"}
    return {"status": "passed", "detail": " ".join(f"{name}={value}" for name, value in variables.items())}


def _remedy(settings: Facts, rank: int) -> dict[str, str]:
    interface = _interface_to(settings["addresses"][0 if rank else 1]) if settings["remedy"] else None
    variables = {"NCCL_SOCKET_IFNAME": interface, "GLOO_SOCKET_IFNAME": interface} if interface else {}
    if "InfiniBand" not in settings["remedy"]:
        return variables
    # With NCCL_NET set, NCCL tries no other network.
    network = {"NCCL_NET": "Socket"} if os.environ.get("NCCL_NET") else {}
    return {**variables, "NCCL_IB_DISABLE": "1", **network}


def _interface_to(address: str) -> str | None:
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        # This only chooses a route, and sends nothing.
        probe.connect((address, 9))
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                answer = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", name.encode()))
                if socket.inet_ntoa(answer[20:24]) == probe.getsockname()[0]:
                    return name
    return None
