"""`doctor install` gets a Python that the machine lacks: a real one from conda-forge, and that again through uv."""

import json
import os
import platform
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.support.checkouts import GPU, PYTHON
from tests.support.command import CLOSED_PORT, doctor

pytestmark = pytest.mark.real
MINOR = next(minor for minor in (9, 10) if not shutil.which(f"python3.{minor}", path=os.defpath))
MAIN = "import ctypes, sqlite3, ssl, sys, tqdm\nif __name__ == '__main__':\n    print(sys.base_prefix)\n"


def started_with(folder, **variables):
    """The Python on which a new project in this folder starts."""
    (project := folder / "project").mkdir(parents=True)
    for name, text in {".python-version": f"3.{MINOR}", "requirements.txt": "tqdm", "main.py": MAIN}.items():
        (project / name).write_text(text)
    variables |= {
        "PATH": os.defpath,
        "PYENV_ROOT": folder / "no pyenv",
        "XDG_DATA_HOME": folder / "data",
        "UV_PYTHON_INSTALL_DIR": folder / "of uv",
        "VIRTUAL_ENV": None,
    }
    result = doctor("install", ".", *GPU, variables=variables, cwd=project)
    assert result.code == 0, result
    return Path(subprocess.check_output([project / PYTHON, "main.py"], cwd=project, text=True).strip())


def test_a_python_comes_from_uv_and_else_from_conda_forge(tmp_path):
    python = started_with(tmp_path / "first", UV_PYTHON_INSTALL_MIRROR=CLOSED_PORT, UV_HTTP_RETRIES=0)
    assert python == tmp_path / f"first/data/doctor/python-3.{MINOR}"

    with tarfile.open(packed := tmp_path / "python.tar.gz", "w:gz", compresslevel=1) as archive:
        archive.add(python, "python")
    patch = subprocess.check_output([python / "bin/python", "-V"], text=True).rpartition(".")[2]
    download = {
        "name": "cpython", "arch": {"family": platform.machine(), "variant": None}, "os": "linux", "libc": "gnu",
        "major": 3, "minor": MINOR, "patch": int(patch), "prerelease": "", "url": packed.as_uri(),
    }  # fmt: skip
    (downloads := tmp_path / "downloads.json").write_text(json.dumps({"python": download}))
    python = started_with(
        tmp_path / "second", UV_PYTHON_DOWNLOADS_JSON_URL=downloads, DOCTOR_CONDA_CHANNEL=CLOSED_PORT
    )
    assert python.parent == tmp_path / "second/of uv"
