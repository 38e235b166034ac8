"""doctor and five other GPU doctors on the environments of reported.toml, which come from public reports.

    uv run python -m benchmarks.peers_reported FOLDER_FOR_THEIR_OUTPUT

Output that is already in the folder is counted again, and not made again.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from benchmarks.peers import TOOLS, invocation, machine
from tests.support.reported import ROWS, build

CASES = {
    name: ROWS.get(name, {}) | row
    for name, row in tomllib.loads(Path(__file__).with_name("reported.toml").read_text()).items()
}
DRIVERS = {"535": "535.183.01", "550": "550.163.01", "570": "570.172.08", "580": "580.95.05"}
JUDGES = [tool for tool in TOOLS if tool.alarm]


def run_all(name: str, row: dict[str, Any], folder: Path, kept: Path) -> None:
    # At one path, the environments share their bytecode.
    environment, its_own = build("env", folder, row)
    variables = machine(folder, row["gpu"], DRIVERS[row["driver"]])
    libraries = filter(None, (variables["LD_LIBRARY_PATH"], its_own.get("LD_LIBRARY_PATH")))
    variables |= {"LD_LIBRARY_PATH": ":".join(libraries), "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    # The first import compiles torch's bytecode, and takes longer than a peer waits.
    subprocess.run(
        [environment / "bin/python", "-c", "import torch"], env=variables | its_own, capture_output=True
    )
    for tool in JUDGES:
        command, own = invocation(tool, environment, folder)
        paths = ":".join(filter(None, (own.get("PYTHONPATH"), its_own.get("PYTHONPATH"))))
        started = variables | ({"PYTHONPATH": paths} if paths else {})
        said = subprocess.run(command, env=started, cwd=folder, capture_output=True, text=True)
        (kept / f"{tool.name}-{name}.txt").write_text(said.stdout + said.stderr)
    shutil.rmtree(environment)


def main(kept: Path) -> None:
    kept.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        for name, row in sorted(CASES.items(), key=lambda case: case[1].get("install", [])):
            if not (kept / f"{JUDGES[-1].name}-{name}.txt").exists():
                run_all(name, row, Path(folder), kept)
    broken = sum("words" in row for row in CASES.values())
    print(f"| | Causes found, of {broken} | False alarms, of {len(CASES) - broken} |\n| --- | --- | --- |")
    for tool in JUDGES:
        said = [
            (row.get("words"), (kept / f"{tool.name}-{name}.txt").read_text()) for name, row in CASES.items()
        ]
        found = sum(bool(words and re.search(words, text, re.IGNORECASE)) for words, text in said)
        alarms = sum(bool(not words and re.search(tool.alarm, text)) for words, text in said)
        print(f"| `{tool.name}` | {found} | {alarms} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
