"""Runs `doctor install` on each checkout in a folder, and plain uv beside it, and says which then start.

uv run python benchmarks/checkouts.py FOLDER [install|plain|project|speed] [NAME...]

FOLDER/entries.toml gives each checkout's entry, chosen beforehand: `name = "path/to/script.py"` or a module's name.
Only the entry's imports are run, with no network. Installing runs the checkouts' builds, so read them first.
"""

import json
import re
import shutil
import subprocess
import sys
import time
import tomllib
from pathlib import Path
from typing import Any

DOCTOR = str(Path(sys.executable).with_name("doctor"))
GPU = ("--gpu", "rtx5090", "--json")
MOST_SECONDS = 600
IMPORTS = """
import ast, os, sys
entry = sys.argv.pop()
if entry.endswith(".py"):
    sys.path.insert(0, os.path.dirname(os.path.abspath(entry)))
    tree = ast.parse(open(entry, "rb").read())
    keeps = lambda node: isinstance(node, (ast.Import, ast.ImportFrom)) or "sys.path." in ast.unparse(node)[:9]
    tree.body = list(filter(keeps, tree.body))
    exec(compile(tree, entry, "exec"), {"__file__": entry})
else:
    __import__(entry)
if __import__("importlib.util").util.find_spec("torch"):
    import torch
    assert "sm_120" in torch._C._cuda_getArchFlags(), f"torch {torch.__version__} has no sm_120"
"""


def main() -> None:
    folder, measure = Path(sys.argv[1]).resolve(), globals()[sys.argv[2] if sys.argv[2:] else "install"]
    for name, entry in tomllib.loads((folder / "entries.toml").read_text()).items():
        if name in sys.argv[3:] or not sys.argv[3:]:
            began = time.monotonic()
            try:
                cells = measure(folder / name, entry)
            finally:
                shutil.rmtree(folder / name / ".venv", ignore_errors=True)
            print("|", " | ".join([name, *cells, f"{time.monotonic() - began:.0f} s"]), "|", flush=True)


def install(checkout: Path, entry: str) -> list[str]:
    code, report = _doctor(checkout, "install", ".")
    return [f"exit {code}", _starts(checkout, entry), report.get("verdict", "")[:160]]


def plain(checkout: Path, entry: str) -> list[str]:
    wanted = ["-r", "requirements.txt"] if (checkout / "requirements.txt").is_file() else ["-e", "."]
    _run(checkout, "uv", "venv", "--no-project", ".venv")
    command = ["uv", "pip", "install", "--python", ".venv", *wanted]
    # No torch before 2.7 has sm_120, and its gigabytes would tell nothing more.
    if old := re.search(r"\+ torch==(?:1|2\.[0-6])\.\S+", _run(checkout, *command, "--dry-run").stderr):
        return [f"{old[0][2:]} has no sm_120"]
    installed = _run(checkout, *command)
    return [_last_line(installed) if installed.returncode else _starts(checkout, entry)]


def project(checkout: Path, _: str) -> list[str]:
    code, report = _doctor(checkout, "--project", ".")
    return [f"exit {code}", report.get("verdict", "")[:300]]


def speed(checkout: Path, entry: str) -> list[str]:
    """Against installing the lock that doctor wrote. The first install warms the caches."""
    target = _doctor(checkout, "install", ".")[1]["targets"][-1]
    lock, python = Path(target["start"]["lock"]).read_text(), (checkout / ".venv/bin/python").resolve()
    (known := checkout.with_suffix(".txt")).write_text(lock)
    seconds = []
    by_hand = [
        ["uv", "venv", "--no-project", "-p", str(python)],
        ["uv", "pip", "install", "--no-deps", "-r", str(known)],
    ]
    for commands in ([[DOCTOR, "install", ".", *GPU]], by_hand):
        shutil.rmtree(checkout / ".venv")
        began = time.monotonic()
        for command in commands:
            _run(checkout, *command).check_returncode()
        outcome = _starts(checkout, entry)
        seconds.append(time.monotonic() - began)
    return [
        f"doctor {seconds[0]:.1f} s",
        f"the lock {seconds[1]:.1f} s, {outcome}",
        f"ratio {seconds[0] / seconds[1]:.1f}",
    ]


def _doctor(checkout: Path, *arguments: str) -> tuple[int, dict[str, Any]]:
    ran = _run(checkout, DOCTOR, *arguments, *GPU)
    checkout.with_name(f"{checkout.name}.{arguments[0].strip('-')}.log").write_text(ran.stderr + ran.stdout)
    return ran.returncode, json.loads(ran.stdout) if ran.stdout else {"verdict": _last_line(ran)}


def _starts(checkout: Path, entry: str) -> str:
    ran = _run(checkout, "unshare", "--map-root-user", "--net", ".venv/bin/python", "-c", IMPORTS, entry)
    return _last_line(ran) if ran.returncode else "starts"


def _run(folder: Path, *command: str) -> subprocess.CompletedProcess[str]:
    limited = ["timeout", "--signal=INT", "--kill-after=60", str(MOST_SECONDS), *command]
    return subprocess.run(limited, cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def _last_line(ran: subprocess.CompletedProcess[str]) -> str:
    return ["", *ran.stderr.strip().splitlines()][-1][:200]


if __name__ == "__main__":
    main()
