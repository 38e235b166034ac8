"""doctor, five other GPU doctors and `collect_env`, on the same real environments and the same stand-in driver.

uv run python -m benchmarks.peers [FOLDER_FOR_THEIR_OUTPUT [TOOL...]]
"""

import os
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import peak_mib, seconds, side_by_side
from doctor.knowledge.cuda import cuda_of_driver
from doctor.knowledge.gpus import dotted, model_named
from tests.support.command import CLOSED_PORT, DOCTOR
from tests.support.driver import install_driver
from tests.support.real import copy_environment, real_environment, run_uv

STAND_IN = Path(__file__).with_name("stand_in")


class Tool(NamedTuple):
    name: str
    version: str | None
    arguments: list[str]
    # How it marks what it takes for an error; None for one that only lists facts.
    alarm: str | None


TOOLS = [
    Tool("doctor", None, ["--plain"], r"error: "),
    Tool("env-doctor", "0.3.5", ["check"], r"CRITICAL|MISMATCH"),
    Tool("cuda-doctor", "0.2.0", ["diagnose"], r"ERROR|[1-9] errors"),
    Tool("ai-infradr", "0.1.0", [], r"HIGH"),
    Tool("gpu-doctor", "1.0.0", ["--check"], r"Best device: cpu"),
    Tool("rigsolve", "1.0.0", ["check"], r"\[FAIL\]"),
    Tool("collect_env", None, [], None),
]
# Each tool's words for the cause. They count at any severity, and wherever they stand in its report.
PTXAS = r"ptxas"
KERNELS = r"missing-kernels|ARCHITECTURE MISMATCH|no recorded kernels for"
DRIVER = r"driver-too-old|CRITICAL CONFLICT|DRIVER_INCOMPATIBLE|DRIVER_TOO_OLD|is below the \S+ floor"
PAIRINGS = [
    ("vllm-0.11.0", "gb10", "580.95.05", PTXAS),
    ("vllm-0.10.1.1", "rtx5090", "580.95.05", KERNELS),
    ("torch-2.6.0", "rtx5090", "580.95.05", KERNELS),
    ("torch-newest", "v100", "580.95.05", KERNELS),
    ("torch-newest", "a100", "535.183.01", DRIVER),
    ("vllm-0.11.0", "h100", "580.95.05", None),
    ("vllm-0.11.0", "a100", "535.183.01", None),
    ("vllm-0.11.0", "rtx5090", "580.95.05", None),
    ("vllm-0.10.1.1", "h100", "580.95.05", None),
    ("torch-2.6.0", "rtx4090", "580.95.05", None),
    ("torch-newest", "h100", "580.95.05", None),
]


def machine(folder: Path, gpu: str, driver: str) -> dict[str, str]:
    """The variables of a machine with that GPU and driver, and no way to the network."""
    model = model_named(gpu)
    return {
        **install_driver(folder / "driver", gpu, version=driver),
        "STAND_IN_NAME": f"NVIDIA {model.name}",
        "STAND_IN_CAPABILITY": dotted(model.capability),
        "STAND_IN_DRIVER": driver,
        "STAND_IN_CUDA": cuda_of_driver(driver),
        "PATH": f"{STAND_IN}:/usr/bin:/bin",
        "HOME": str(folder),
        "LC_ALL": "C.UTF-8",
        "COLUMNS": "250",
        **dict.fromkeys(("http_proxy", "https_proxy"), CLOSED_PORT),
    }


def invocation(tool: Tool, environment: Path, folder: Path) -> tuple[list[object], dict[str, str]]:
    """A peer runs in the environment's own Python, as its manual asks."""
    if tool.name == "doctor":
        return [DOCTOR, *tool.arguments, "--python", environment], {}
    python, installed = environment / "bin/python", folder / tool.name
    if tool.name == "collect_env":
        return [python, "-m", "torch.utils.collect_env"], {"PYTHONPATH": str(STAND_IN)}
    if not installed.exists():
        run_uv("pip", "install", "--python", python, "--target", installed, f"{tool.name}=={tool.version}")
    return [python, installed / "bin" / tool.name, *tool.arguments], {"PYTHONPATH": f"{STAND_IN}:{installed}"}


def verdicts(tool: Tool, folder: Path, kept: Path) -> str:
    found = false_alarms = 0
    for name, gpu, driver, cause in PAIRINGS:
        if not (folder / name).exists():
            copy_environment(real_environment(name), folder / name)
            # The first import compiles torch's bytecode, and takes longer than a peer waits.
            subprocess.run([folder / name / "bin/python", "-E", "-c", "import torch"], check=True)
        command, own = invocation(tool, folder / name, folder)
        variables = machine(folder, gpu, driver) | own
        said = subprocess.run(command, env=variables, cwd=folder, capture_output=True, text=True).stdout
        (kept / f"{tool.name}-{name}-{gpu}.txt").write_text(said)
        found += bool(cause and re.search(cause, said))
        false_alarms += bool(not cause and tool.alarm and re.search(tool.alarm, said))
    return f"{found} | {false_alarms}" if tool.alarm else "lists facts only |"


def costs(tools: list[Tool], folder: Path) -> list[str]:
    """Time and memory on the first pairing. The tools take turns, as a machine's speed drifts."""
    name, gpu, driver, _ = PAIRINGS[0]
    variables = machine(folder, gpu, driver)
    calls = [invocation(tool, folder / name, folder) for tool in tools]
    runs = [(command, variables | own) for command, own in calls]
    times = side_by_side([partial(seconds, *run) for run in runs], 9)
    return [f"{time:.1f} s | {peak_mib(*run):.0f} MiB" for time, run in zip(times, runs, strict=True)]


def main() -> None:
    tools = [tool for tool in TOOLS if tool.name in sys.argv[2:]] or TOOLS
    broken = sum(cause is not None for *_, cause in PAIRINGS)
    print(f"| | Causes found, of {broken} | False alarms, of {len(PAIRINGS) - broken} | Time | Memory |")
    print("| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        kept = Path(sys.argv[1] if sys.argv[1:] else folder)
        os.makedirs(kept, exist_ok=True)
        judged = [verdicts(tool, Path(folder), kept) for tool in tools]
        for tool, verdict, cost in zip(tools, judged, costs(tools, Path(folder)), strict=True):
            name = f"`{tool.name}` {tool.version or ''}".strip()
            print(f"| {name} | {verdict} | {cost} |")


if __name__ == "__main__":
    main()
