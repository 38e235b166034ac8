"""From the log of Triton's failure on a GB10 to a verified fix, in a real vLLM 0.11.0 environment, against 73cd02e.

uv run python -m benchmarks.fix [ROUNDS]
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.measuring import side_by_side
from benchmarks.releases import doctor_of
from tests.support.command import DOCTOR
from tests.support.real import copy_environment, real_environment

EARLIER, MOST = "73cd02e", 2 / 3
LOG = """\
  File "/opt/venv/lib/python3.12/site-packages/triton/backends/nvidia/compiler.py", line 439, in make_cubin
triton.runtime.errors.PTXASError: PTXAS error: Internal Triton PTX codegen error
ptxas fatal   : Value 'sm_121a' is not defined for option 'gpu-name'
"""


def seconds_to_fix(command: Path, folder: Path) -> float:
    """On a new copy of the environment, with the wheel of ptxas in uv's cache after the first round."""
    environment = copy_environment(real_environment("vllm-0.11.0"), folder / "vllm")
    words = [command, "explain", "-", "--python", environment, "--gpu", "gb10", "--fix", "--json"]
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    started = time.perf_counter()
    completed = subprocess.run(words, input=LOG, capture_output=True, text=True, env=variables)
    took = time.perf_counter() - started
    applied = [
        each for target in json.loads(completed.stdout)["targets"] for each in target.get("applied", ())
    ]
    assert [(each["outcome"], each["proof"]) for each in applied] == [("fixed", "compile")], completed.stdout
    shutil.rmtree(environment)
    return took


def main(rounds: int) -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        commands = (Path(DOCTOR), doctor_of(EARLIER, folder))
        now, earlier = side_by_side([partial(seconds_to_fix, each, folder) for each in commands], rounds)
    print(f"| Today | At {EARLIER} | Ratio | Goal |\n| --- | --- | --- | --- |")
    print(f"| {now:.1f} s | {earlier:.1f} s | {now / earlier:.2f} | {MOST:.2f} |")
    return 0 if now / earlier <= MOST else 1


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 3))
