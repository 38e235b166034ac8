"""Keeps doctor's own stages from using the network."""

from __future__ import annotations

import sys

REFUSED = "doctor's checks use no network"
VARIABLES = {
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "FLASHINFER_NO_DOWNLOAD": "1",
    "YOLO_OFFLINE": "true",
    "NO_ALBUMENTATIONS_UPDATE": "1",
}


def refuse_network() -> None:
    """For what no variable turns off: vLLM asks NVIDIA's server whether it has kernels. Loopback stays open."""

    def refuse(event: str, arguments: tuple[object, ...]) -> None:
        if event not in ("socket.connect", "socket.getaddrinfo"):
            return
        address = arguments[1] if event == "socket.connect" else arguments
        host = address[0] if isinstance(address, tuple) and address else None
        if host and str(host) not in ("localhost", "127.0.0.1", "::1"):
            raise OSError(REFUSED)

    sys.addaudithook(refuse)
