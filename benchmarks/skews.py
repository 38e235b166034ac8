"""Runs `doctor run --fix --yes` on each skew of skews.toml, and says which were cured, and how fast.

uv run python benchmarks/skews.py FOLDER [NAME...]

The broken environments are built in FOLDER and kept. doctor works on a hard-linked copy of each.
The first time, an untimed cure fills uv's cache. The ratio is its time over that of the failing command,
which has run once before and so has its bytecode.
"""

import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import tomllib
from pathlib import Path
from typing import Any

DOCTOR = Path(sys.executable).with_name("doctor")
MOST = 5
VARIABLES = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


def main() -> int:
    folder, wanted = Path(sys.argv[1]).resolve(), sys.argv[2:]
    skews = tomllib.loads(Path(__file__).with_name("skews.toml").read_text())
    print(
        "| Skew | Cured | Tries | Packages moved | Requirements broken | Failing, s | Cure, s | Ratio | Fix |"
    )
    print("| --- " * 9 + "|")
    ratios = []
    for name in wanted or skews:
        original, check = built(folder / name, skews[name]), skews[name]["check"]
        if succeeds([original / "bin/python", "-c", check]):
            print(f"| {name} | was not broken |")
            continue
        if not (warmed := folder / f"{name}.warm").exists():
            measure(original, check)
            warmed.touch()
        ratio, row = measure(original, check)
        ratios.append(ratio)
        print(f"| {name} | {' | '.join(map(str, row))} |", flush=True)
    print(f"\nThe median ratio is {statistics.median(ratios):.1f}. The goal is {MOST}.")
    return 0 if statistics.median(ratios) <= MOST else 1


def succeeds(command: list[Any]) -> bool:
    return subprocess.run(command, capture_output=True, env=VARIABLES).returncode == 0


def built(prefix: Path, skew: dict[str, Any]) -> Path:
    if not prefix.exists():
        subprocess.run(["uv", "venv", "--quiet", "--python", "3.11", prefix], check=True)
        for packages in skew["install"]:
            subprocess.run(["uv", "pip", "install", "--quiet", "--python", prefix, *packages], check=True)
    return prefix


def measure(original: Path, check: str) -> tuple[float, list[object]]:
    """The ratio, which is infinite without a cure, and the row of the table."""
    with tempfile.TemporaryDirectory(dir=original.parent) as folder:
        subprocess.run(["cp", "-al", original, copy := Path(folder, "environment")], check=True)
        command = [copy / "bin/python", "-c", check]
        packages, unmet = uv_lines("freeze", copy), uv_lines("check", copy)
        failing = statistics.median(timeit.repeat(lambda: succeeds(command), number=1, repeat=3))
        # A remembered state would tell the search where to begin.
        variables, began = VARIABLES | {"XDG_STATE_HOME": folder}, time.monotonic()
        fixing = [DOCTOR, "run", "--fix", "--yes", "--json", "--", *command]
        ran = subprocess.run(fixing, capture_output=True, text=True, env=variables)
        seconds = time.monotonic() - began
        original.with_name(f"{original.name}.log").write_text(ran.stderr + ran.stdout)
        targets = json.loads(ran.stdout or "{}").get("targets", [])
        applied = [fix for target in targets for fix in target.get("applied", [])]
        is_cured = succeeds(command)
        ratio = seconds / failing if is_cured else math.inf
        return ratio, [
            "yes" if is_cured else "no",
            len(re.findall(r"(?m)^Try \d+ of", ran.stderr)),
            len(uv_lines("freeze", copy) - packages),
            len([line for line in uv_lines("check", copy) - unmet if " requires " in line]),
            *(f"{each:.1f}" for each in (failing, seconds, ratio)),
            " ".join(fix["summary"] for fix in applied if fix["outcome"] == "fixed"),
        ]


def uv_lines(command: str, prefix: Path) -> set[str]:
    ran = subprocess.run(["uv", "pip", command, "--python", prefix], capture_output=True, text=True)
    return set((ran.stdout if command == "freeze" else ran.stderr).splitlines())


if __name__ == "__main__":
    sys.exit(main())
