"""A scan of a real vLLM 0.11.0 environment against `collect_env`, on the same stand-in driver.

The goal is a seventh of its time, with no cache of facts, and a tenth of its memory.

uv run python -m benchmarks.scan
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.measuring import peak_mib, reads, seconds, side_by_side
from tests.support.command import DOCTOR, doctor
from tests.support.driver import install_driver
from tests.support.real import copy_environment, real_environment

MOST_TIME, MOST_MEMORY, MOST_READS = 1 / 7, 1 / 10, 17_000


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        environment = copy_environment(real_environment("vllm-0.11.0"), Path(folder, "vllm"))
        variables = os.environ | install_driver(Path(folder, "driver"), "gb10")
        # Both get their bytecode cached, as on a machine that has run them before.
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        assert "ptxas-too-old" in doctor("--json", "--python", environment, variables=variables).causes()
        commands = (
            [DOCTOR, "--plain", "--python", environment],
            [environment / "bin/python", "-m", "torch.utils.collect_env"],
        )
        times = side_by_side([partial(seconds, command, variables) for command in commands], 9)
        peaks = [max(peak_mib(command, variables) for _ in range(5)) for command in commands]
        calls = [reads(command, variables) for command in commands]
    print("| | doctor | collect_env | Ratio |\n| --- | --- | --- | --- |")
    print(f"| Wall time | {times[0]:.2f} s | {times[1]:.2f} s | 1/{times[1] / times[0]:.1f} |")
    print(f"| Peak memory | {peaks[0]:.0f} MiB | {peaks[1]:.0f} MiB | 1/{peaks[1] / peaks[0]:.1f} |")
    print(f"| Read calls | {calls[0]:,} | {calls[1]:,} | |")
    is_lean = peaks[0] / peaks[1] <= MOST_MEMORY and calls[0] <= MOST_READS
    return 0 if times[0] / times[1] <= MOST_TIME and is_lean else 1


if __name__ == "__main__":
    sys.exit(main())
