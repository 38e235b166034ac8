"""Builds the environments of tests/environments/index.toml, and records their snapshots beside it."""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from tests.support.real import find_python, run_uv
from tests.support.recorded import record

FOLDER = Path(__file__).parents[1] / "environments"
ROWS = tomllib.loads((FOLDER / "index.toml").read_text())
RUNS = tomllib.loads((FOLDER / "runs.toml").read_text())


def snapshot_of(name):
    return FOLDER / f"{name}.json.gz"


def build(name, parent, row=None):
    """Gives the environment's folder, and the variables that it is used with."""
    row, folder, variables = row or ROWS[name], Path(parent) / name, {}
    if "conda" in row:
        _conda(folder, row["conda"])
    else:
        _venv(folder, *row["install"])
    if row.get("ffmpeg"):
        variables["LD_LIBRARY_PATH"] = str(_conda(Path(parent) / "ffmpeg", "ffmpeg=7.1.1") / "lib")
    if "other" in row:
        variables["PYTHONPATH"] = str(_site(_venv(Path(parent) / "other", row["other"])))
    if "rename" in row:
        os.rename(*(_site(folder) / each for each in row["rename"]))
    return folder, variables


def _venv(folder, *installs):
    run_uv("venv", "--clear", "--python", find_python("3.11"), folder)
    for arguments in installs:
        run_uv("pip", "install", "--python", folder, *arguments.split())
    return folder


def _site(folder):
    return next(folder.glob("lib/python*/site-packages"))


def _conda(folder, specs):
    if not folder.exists():
        command = ["micromamba", "create", "--quiet", "--yes", "--prefix", folder, "--channel", "conda-forge"]
        subprocess.run(
            [*command, *specs.split()], check=True, env=os.environ | {"CONDA_OVERRIDE_CUDA": "13.0"}
        )
    return folder


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for wanted in sys.argv[1:] or ROWS:
            environment, its_variables = build(wanted, scratch)
            record(environment, snapshot_of(wanted), its_variables)
            shutil.rmtree(environment)
