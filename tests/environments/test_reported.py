"""Environments rebuilt from public reports: their recorded snapshots, and their repair on real wheels."""

import os
import shutil
import subprocess

import pytest

from doctor.model.snapshot import files
from tests.support.command import doctor
from tests.support.real import listing
from tests.support.recorded import causes, judge
from tests.support.reported import ROWS, RUNS, build, snapshot_of


def judged(name, gpu=None, driver=None):
    return judge(files.load(str(snapshot_of(name))), gpu or ROWS[name]["gpu"], driver or ROWS[name]["driver"])


@pytest.mark.parametrize("name", ROWS)
def test_each_gives_its_errors_and_no_other(name):
    assert set(causes(judged(name))) == set(ROWS[name].get("errors", ()))


@pytest.mark.parametrize(
    ("name", "gpu"),
    [
        ("cudnn9.14-pascal-ort", "RTX 4090"),
        ("nvrtc12.8-gb10", "RTX 5090"),
        ("faiss-h100", "RTX 4090"),
        ("xgboost1.6-k80", "V100"),
        ("ok-vllm0.36", "RTX 5090"),
    ],
)
def test_on_a_gpu_that_suits_it_the_same_environment_is_healthy(name, gpu):
    assert judged(name, gpu, "620").findings == []


@pytest.mark.slow
@pytest.mark.real
@pytest.mark.parametrize("name", [name for name, row in ROWS.items() if "cured" in row])
def test_fix_cures_it_and_undo_restores_it(name, tmp_path):
    row, (folder, variables) = ROWS[name], build(name, tmp_path)

    def is_cured():
        command = [folder / "bin/python", "-B", "-c", row["cured"]]
        return subprocess.run(command, env=os.environ | variables).returncode == 0

    try:
        before = listing(folder)
        assert not (row["cured"] and is_cured())
        hardware = ("--gpu", row["gpu"], "--driver", row["driver"])
        result = doctor("--python", folder, *hardware, "--fix", "--yes", "--json", variables=variables)
        assert result.code == 0 and is_cured(), result
        assert doctor("undo", "--python", folder, variables=variables).code == 0
        assert listing(folder) == before
    finally:
        shutil.rmtree(tmp_path)


@pytest.mark.slow
@pytest.mark.real
@pytest.mark.parametrize("name", RUNS)
def test_a_run_is_cured_or_left_healthy(name, tmp_path):
    row, (folder, variables) = RUNS[name], build(name, tmp_path, RUNS[name])
    (tmp_path / "start.py").write_text(row["check"])
    command = [folder / "bin/python", tmp_path / "start.py"]
    hardware = ("--gpu", row["gpu"], "--driver", row["driver"])
    try:
        assert (subprocess.run(command, env=os.environ | variables).returncode == 0) == ("healthy" in row)
        if "healthy" in row:
            result = doctor("--python", folder, *hardware, "--fix", "--yes", "--json")
            assert (result.code, result.target()["applied"]) == (0, []), result
        else:
            result = doctor("run", *hardware, "--fix", "--yes", "--", *command, variables=variables)
            assert result.code == 0, result
        assert subprocess.run(command, env=os.environ | variables).returncode == 0
    finally:
        shutil.rmtree(tmp_path)
