"""As root on a shared machine."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from doctor.remote.system.rights import NOBODY
from tests.support.command import doctor
from tests.support.small import SmallEnvironment

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not os.path.exists("/usr/bin/python3"), reason="needs root"
)
ALICE, BOB = 43210, 43211


@pytest.fixture
def shared():
    """An environment that every user can reach, with a hook and a ptxas that note who runs them."""
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o755)
    notes = folder / "notes"
    notes.touch()
    notes.chmod(0o666)
    environment = SmallEnvironment(folder / "env", "/usr/bin/python3").add_torch()
    hook = f"import os; open('{notes}', 'a').write('hook %d\\n' % os.geteuid())\n"
    ptxas = f"#!/bin/sh\necho ptxas $(id -u) >>{notes}\necho release 12.8\n"
    environment.add(
        "triton",
        "3.4.0",
        {"note.pth": hook, "triton/__init__.py": "", "triton/backends/nvidia/bin/ptxas": ptxas},
    )
    (environment.site / "triton/backends/nvidia/bin/ptxas").chmod(0o755)
    environment.ran = lambda: set(notes.read_text().splitlines())
    yield environment
    shutil.rmtree(folder)


def give(path, user):
    subprocess.run(["chown", "-R", "-h", f"{user}:{user}", path], check=True)


def test_a_users_environment_runs_as_that_user(shared):
    give(shared.folder, ALICE)
    doctor("--python", shared)
    assert shared.ran() == {f"hook {ALICE}", f"ptxas {ALICE}"}


def test_one_hook_of_a_users_is_enough(shared):
    give(shared.site / "note.pth", ALICE)
    doctor("--python", shared)
    assert f"hook {ALICE}" in shared.ran()
    assert "hook 0" not in shared.ran()


def test_a_users_ptxas_in_roots_environment_runs_as_that_user(shared):
    give(shared.site / "triton/backends", BOB)
    doctor("--python", shared)
    assert shared.ran() == {"hook 0", f"ptxas {BOB}"}


def test_what_everyone_can_change_runs_as_nobody(shared):
    shared.site.chmod(0o777)
    doctor("--python", shared)
    assert shared.ran() == {f"hook {NOBODY}", f"ptxas {NOBODY}"}


@pytest.mark.fixes
def test_a_fix_leaves_files_with_the_environments_owner(shared):
    give(shared.folder, ALICE)
    arguments = ("--json", "--python", shared, "--gpu", "h100", "--fix", "--only", "arch-list")
    result = doctor(*arguments, variables={"TORCH_CUDA_ARCH_LIST": "7.5"})
    assert [entry["outcome"] for entry in result.target()["applied"]] == ["fixed"], result
    assert {path.lstat().st_uid for path in shared.folder.rglob("*")} == {ALICE}
    assert not any(line.endswith(" 0") for line in shared.ran())
