"""A fix changes the files that would bring its fault back, and undo restores them."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import uv

from doctor.places.environment import EnvironmentPlace
from doctor.projects.editing import Wanted, edit
from doctor.projects.files.opening import read_project
from tests.wheels.miniature import UP_TO_BLACKWELL, torch, torchvision

PYPROJECT = """[project]
name = "app"
version = "1"
requires-python = ">=3.11"
dependencies = [
    "torch==2.6.0",  # the one we tested
    "torchvision",
]
"""
FIX = ("--gpu", "rtx5090", "--fix")


def run_uv(*arguments):
    return subprocess.run([uv.find_uv_bin(), *arguments], check=True, capture_output=True, text=True).stdout


def files():
    return {
        path.name: (path.read_bytes(), path.stat().st_mode) for path in Path().iterdir() if path.is_file()
    }


def synced_torch():
    return run_uv(
        "run", "--locked", "python", "-c", "import torch.version as v; print(v.__version__)"
    ).strip()


@pytest.fixture
def locked(served):
    Path("pyproject.toml").write_text(PYPROJECT)
    run_uv("sync")
    return files()


@pytest.mark.real
@pytest.mark.parametrize("place", [("--project", "."), ("--python", ".venv")])
@pytest.mark.parametrize("version", ["2.8.0+cu128", "2.7.1+cu128"])
def test_a_uv_project_stays_fixed_and_is_restored(locked, served, run, place, version):
    if version == "2.7.1+cu128":
        # For the other systems of the lock.
        served.publish(torch("2.7.1", "12.6", "sm_90"), torchvision("0.22.1", "2.7.1"))
        served.publish(
            torch(version, "12.8", UP_TO_BLACKWELL), torchvision("0.22.1+cu128", "2.7.1"), under="whl/cu128"
        )
    result = run(*place, *FIX, "--yes")
    assert f'+    "torch=={version.partition("+")[0]}",  # the one we tested' in result.out
    assert synced_torch() == version

    assert run("undo", *place).code == 0
    assert files() == locked and synced_torch() == "2.6.0+cu124"


@pytest.mark.real
def test_without_consent_the_verdict_ends_with_the_command_and_a_scan_notices_the_reversal(locked, run):
    result = run("--python", ".venv", *FIX, "--json")
    assert (result.causes(), files()) == ([], locked)
    command = result.json["verdict"].rpartition(": ")[2]
    assert command == result.target()["applied"][-1]["make_it_last"]

    assert synced_torch() == "2.6.0+cu124"
    verdict = run("--python", ".venv", "--gpu", "rtx5090", "--json").json["verdict"]
    assert verdict.endswith("Run 1 had fixed this, and something has since replaced torch 2.8.0.")

    assert run(*shlex.split(command)[1:]).code == 0
    assert synced_torch() == "2.8.0+cu128"


@pytest.mark.fixes
def test_a_requirements_file_keeps_its_comments_its_encoding_and_its_mode(served, run, monkeypatch):
    text = "# stack\r\ntorch==2.6.0  # ours\r\ntorchvision == 0.21.0\r\n"
    Path("requirements.txt").write_text(text, "utf-16", newline="")
    os.chmod("requirements.txt", 0o600)
    before = files()
    assert (run("--project", "requirements.txt", *FIX).code, files()) == (1, before)

    assert run("--project", "requirements.txt", *FIX, "--yes").code == 0
    fixed = "# stack\r\ntorch==2.8.0  # ours\r\ntorchvision==0.23.0\r\n".encode("utf-16")
    assert files()["requirements.txt"] == (fixed, before["requirements.txt"][1])

    served.login = b"undo needs:no index"
    assert run("undo", "--project", "requirements.txt").code == 0
    assert files() == before


@pytest.mark.real
def test_a_dockerfile_gets_the_variant_after_its_last_install(served, run):
    served.publish(torch("2.7.1+cu128", "12.8", UP_TO_BLACKWELL), under="whl/cu128")
    Path("Dockerfile").write_text("FROM python:3.11\nRUN pip install \\\n  torch==2.6.0\nCMD serve\n")
    assert run("--project", "Dockerfile", *FIX, "--yes").code == 0
    assert Path("Dockerfile").read_text().splitlines()[3:] == [
        f"RUN pip install --no-cache-dir torch==2.7.1+cu128 --extra-index-url {served.url}/whl/cu128",
        "CMD serve",
    ]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_an_edit_keeps_the_line_ends(tmp_path, end):
    file = tmp_path / "requirements.txt"
    file.write_bytes(f"numpy{end}torch==2.6.0{end}".encode())
    edits = edit(read_project(str(file)), Wanted({"torch": "2.8.0"}))
    assert edits.content(file) == f"numpy{end}torch==2.8.0{end}".encode()


def test_a_line_that_is_saved_during_the_fix_stays_and_so_does_the_owner(served, run, monkeypatch):
    file, prepare = Path("requirements.txt"), EnvironmentPlace.prepare
    file.write_text("torch==2.6.0\n")
    owner = (2345, 3456) if os.getuid() == 0 else (os.getuid(), os.getgid())
    os.chown(file, *owner)

    def prepare_and_save(*arguments):
        prepare(*arguments)
        file.write_text("# saved meanwhile\ntorch==2.6.0\n")

    monkeypatch.setattr(EnvironmentPlace, "prepare", prepare_and_save)
    subprocess.run(["git", "init", "-q"], check=True)
    assert run("--project", ".", *FIX, "--yes").code == 0
    assert file.read_text() == "# saved meanwhile\ntorch==2.8.0\n"
    assert (file.stat().st_uid, file.stat().st_gid) == owner
    assert run("undo", "--project", ".").code == 0
    assert b".doctor" not in subprocess.check_output(["git", "status", "--short"])


@pytest.mark.real
def test_no_scan_and_no_fix_runs_anything_of_the_project(served, run):
    mark = Path("../ran").absolute()
    backend = f"""open({str(mark)!r}, "w")
def prepare_metadata_for_build_editable(folder, config_settings=None):
    __import__("os").mkdir(folder + "/app-1.dist-info")
    with open(folder + "/app-1.dist-info/METADATA", "w") as file:
        pin = __import__("re").search("torch==[0-9.]+", open("pyproject.toml").read())[0]
        file.write(f"Metadata-Version: 2.1\\nName: app\\nVersion: 1\\n")
        file.write(f"Requires-Dist: {{pin}}\\nRequires-Dist: torchvision\\n")
    return "app-1.dist-info"
"""
    Path("backend.py").write_text(backend)
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    Path("pyproject.toml").write_text(PYPROJECT.replace('version = "1"', 'dynamic = ["version"]') + system)
    run_uv("lock")
    mark.unlink()
    Path(".venv/bin").mkdir(parents=True)
    Path(".venv/pyvenv.cfg").write_text("version = 3.11.0\n")
    Path(".venv/bin/python").write_text(f"#!/bin/sh\ntouch {mark}\n")
    os.chmod(".venv/bin/python", 0o755)
    Path(".python-version").write_text(os.path.abspath(".venv/bin/python"))
    assert [run("--project", ".", *FIX, flag).code for flag in ("--dry-run", "--yes")] == [1, 0]
    assert not mark.exists()
    os.remove(".python-version")
    shutil.rmtree(".venv")
    run_uv("lock", "--check", "--python", sys.executable)


@pytest.mark.real
def test_a_dockerfile_whose_start_command_installs_the_lock_has_its_lock_changed(locked, run):
    Path("Dockerfile").write_text('FROM python:3.11\nCOPY . .\nRUN uv sync\nCMD ["uv", "run", "app"]\n')
    assert run("--project", "Dockerfile", *FIX, "--yes").code == 0
    assert synced_torch() == "2.8.0+cu128"
