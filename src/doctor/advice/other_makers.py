"""What doctor says where the GPU is AMD's, Intel's or Apple's."""

import re
from collections.abc import Mapping
from dataclasses import replace

from doctor.model.findings import Finding

# Each maker's own tool.
TOOLS = {"AMD": "rocminfo", "Intel": "xpu-smi discovery", "Apple": "system_profiler SPDisplaysDataType"}
# With another maker's GPU, each of these only shows that the build is for CUDA.
_OF_A_CUDA_BUILD = (
    "driver-too-old",
    "driver-missing",
    "cuda-library-missing",
    "toolkit-missing",
    "gpu-hidden",
)
_NAMES_CUDA = r"(?i)nvidia|nvml|nvcc|libcu|cudart|cudnn|cublas|CUDA[ _](?:driver|home|toolkit)"
_NAMES_ITS_OWN = r"ROCm|Intel"


def pointer(maker: str) -> str:
    return f"The GPU is {maker}'s. doctor does not judge that maker's driver: `{TOOLS[maker]}` shows what it sees."


def for_the_maker(finding: Finding, facts: Mapping[str, str]) -> Finding | None:
    """The finding that takes this one's place, where it only shows that the build is for CUDA."""
    maker, line = facts.get("maker"), finding.line or ""
    is_of_cuda = re.search(_NAMES_CUDA, line) and not re.search(_NAMES_ITS_OWN, finding.summary)
    if maker and finding.cause in _OF_A_CUDA_BUILD and is_of_cuda:
        summary = f"This is a CUDA build, and the machine's GPU is {maker}'s."
        return replace(finding, cause="wrong-vendor-build", summary=summary)
    return None
