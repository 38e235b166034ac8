"""What an earlier release wrote still works, and still undoes. Each release is taken from the git history, and run."""

import os
import subprocess
import sys

import pytest

from scripts.generate import ROOT
from tests.support.command import doctor
from tests.support.killing import kill_doctor_when
from tests.support.real import listing
from tests.support.shop import OTHER, was_fixed

pytestmark = pytest.mark.fixes
NAME = "TORCH_CUDA_ARCH_LIST"
FIX = ("--gpu", "rtx5090", "--fix", "--only", "torch-from-pypi", "--only", "arch-list")


@pytest.fixture(params=["0264509", "73cd02e"], ids=["0.1", "0.2"])
def earlier(request, tmp_path, shop):
    """The variables under which the `doctor` command is that release."""
    archive = subprocess.run(["git", "archive", request.param, "src", "fixes"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("This checkout has no history.")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    variables = {"PYTHONPATH": str(tmp_path / "src"), NAME: "7.5"}
    where = [sys.executable, "-c", "import doctor; print(doctor.__file__)"]
    assert str(tmp_path) in subprocess.check_output(where, env=os.environ | variables, text=True)
    # It dates a run to the second, and later packages are told by that.
    for record in shop.site.glob("*.dist-info"):
        os.utime(record, (1e9, 1e9))
    return {name: value or "" for name, value in shop.variables.items()} | variables


def test_its_swap_and_its_hook_work_and_are_undone(shop, earlier):
    before = listing(shop)
    assert was_fixed(doctor("--json", "--python", shop, *FIX, variables=earlier))
    assert "12.0" in shop.variable(NAME)
    assert shop.undo().code == 0
    assert listing(shop) == before


@pytest.mark.parametrize(
    ("package", "named"), [("trainer", "trainer 1.0"), (f"torch=={OTHER}", "torch is now")]
)
def test_its_run_is_not_undone_over_a_later_install(shop, earlier, package, named):
    doctor("--python", shop, *FIX, variables=earlier)
    shop.pip("install", package)
    before, result = listing(shop), shop.undo()
    assert (result.code, named in result.out, listing(shop)) == (1, True, before), result


def test_its_interrupted_run_is_undone(shop, earlier, tmp_path):
    before, flag = listing(shop), tmp_path / "applied"
    hang = f"if python -c 'import torch.only_8'; then touch {flag}; sleep 60; fi"
    kill_doctor_when(flag.exists, "--python", shop, *FIX, "--smoke-command", hang, variables=earlier)
    assert shop.undo().code == 0
    assert listing(shop) == before
