"""As root on a shared machine."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from doctor.progress import Progress
from doctor.projects.checkouts.dates import date_of
from doctor.projects.checkouts.interpreters import make_environment
from doctor.remote.system.rights import NOBODY
from tests.support.checkouts import commit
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


def test_another_users_clone_has_the_date_of_its_commit(shared, monkeypatch):
    (clone := shared.folder.with_name("clone")).mkdir()
    monkeypatch.chdir(clone)
    commit({"app.py": ""}, day=3)
    subprocess.run(["chown", "-R", str(ALICE), clone], check=True)
    assert f"{date_of(clone)[0]:%F}" == "2024-01-04"
    monkeypatch.setenv("PATH", str(clone))
    assert "git cannot read its commits" in date_of(clone)[1]


@pytest.mark.parametrize(("owner", "chosen"), [(0, "home"), (ALICE, "doctor")])
def test_a_new_environment_gets_a_python_that_the_folders_owner_can_run(shared, monkeypatch, owner, chosen):
    top, system = shared.folder.parent, Path("/usr/bin/python3").resolve()
    version = system.name.removeprefix("python")
    (top / "home").mkdir(0o700)
    for folder in (top / "home", top / f"doctor/python-{version}"):
        (folder / "bin").mkdir(parents=True)
        shutil.copy(system, folder / "bin/python")
    for name in ("sh", "rm"):
        (top / "home/bin" / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(top / "home/bin"))
    monkeypatch.setenv("XDG_DATA_HOME", str(top))
    monkeypatch.setenv("PYENV_ROOT", str(top))
    monkeypatch.setenv("UV_PYTHON_INSTALL_DIR", str(top / "none"))
    (project := top / "project").mkdir()
    os.chown(project, owner, owner)
    make_environment(SimpleNamespace(progress=Progress()), version, project / ".venv")
    assert (project / ".venv/bin/python").resolve().is_relative_to(top / chosen)
