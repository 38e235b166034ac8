"""The real OpenCV on a system without libGL, as most GPU containers are."""

import os
import stat
import subprocess
from pathlib import Path

import pytest

from tests.support.command import DOCTOR, Result
from tests.support.real import run_uv
from tests.wheels.miniature import kernels, library

pytestmark = pytest.mark.real


@pytest.fixture
def without_libgl(tmp_path):
    """Runs a command in a mount namespace in which the system's libraries lack libGL."""
    if os.geteuid() or subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make namespaces")
    (libraries,) = Path("/usr/lib").glob(f"{os.uname().machine}-linux-gnu")
    (hiding := tmp_path / "hiding").mkdir()
    for path in libraries.glob("libGL.so*"):
        os.mknod(hiding / path.name, stat.S_IFCHR)
    script = f'mount -t overlay overlay -o lowerdir={hiding}:{libraries} {libraries} && exec "$@"'

    def run(*words):
        command = ["unshare", "--mount", "sh", "-c", script, "sh", *words]
        return Result(subprocess.run(command, capture_output=True, cwd=tmp_path))

    return run


def test_a_checkout_gets_libgl_beside_it_and_undo_takes_that_away(without_libgl, tmp_path):
    (project := tmp_path / "project").mkdir()
    # It is only a dependency here, so the scan alone would not call it an error.
    (project / "requirements.txt").write_text("cvzone")
    (project / "main.py").write_text("import cvzone\nif __name__ == '__main__':\n    print('started')\n")
    run_uv("venv", venv := tmp_path / "venv")
    result = without_libgl(DOCTOR, "install", project, "--python", venv, "--json")
    assert result.code == 0 and result.target()["applied"][-1]["fix"] == "system-library-beside", result
    assert without_libgl(venv / "bin/python", project / "main.py").out == "started\n"

    # The hook waits for cv2, so it does nothing for another package.
    (site,) = venv.glob("lib/*/site-packages")
    (site / "viewer.abi3.so").write_bytes(library("viewer.so", kernels("sm_90"), ("libGL.so.1",)))
    (info := site / "viewer-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: viewer\nVersion: 1\n")
    (info / "RECORD").write_text("viewer.abi3.so,,\n")
    findings = without_libgl(DOCTOR, "--python", venv, "--json").target()["findings"]
    assert [each["summary"] for each in findings] == ["viewer 1 needs libGL.so.1, which this system lacks."]

    assert without_libgl(DOCTOR, "undo", "--python", venv).code == 0
    assert not list(venv.glob(".doctor/tools/*")) and not list(site.glob("*doctor*"))
