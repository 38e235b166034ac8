"""Wheels that others have built, on servers on loopback."""

import sys
from pathlib import Path

import pytest

from tests.support.command import CLOSED_PORT
from tests.support.real import listing
from tests.support.sources import publish_archive
from tests.wheels.miniature import UP_TO_BLACKWELL, Wheel, cudnn, cxx_symbol, kernels, library, torch

PYTHON = "cp{}{}".format(*sys.version_info)
TAG = f"{PYTHON}-{PYTHON}-linux_x86_64"
# Its build fails at once.
SOURCE = {"PKG-INFO": "", "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "none.such"\n'}


def built(name, version, torch_version="2.8.0", targets="sm_90"):
    symbol, module = cxx_symbol(torch_version), name.replace("-", "_")
    source = f"{kernels(targets)} int {symbol}(); int op() {{ return {symbol}(); }} int PyInit__C() {{}}"
    files = {
        f"{module}/__init__.py": "",
        f"{module}/_C.abi3.so": library("x.so", source, ("libtorch_cpu.so",)),
    }
    return Wheel(name, version, files, ("torch",))


@pytest.fixture
def venv(served, small):
    return small.add(*cudnn()).add(*torch("2.8.0", "12.8", UP_TO_BLACKWELL))


@pytest.fixture
def flash(served):
    for version in ("2.8.3", "2.9.0"):
        publish_archive(served, "flash-attn", version, SOURCE)
    served.publish(built("flash-attn", "2.8.3+cu12torch2.8cxx11abiTRUE"), under="flash_attn", tag=TAG)
    (served.folder / "flash_attn/flash-attn").rename(served.folder / "flash_attn/v2.8.3")
    return served


def planned(run, *arguments):
    result = run("install", *arguments, "--gpu", "h100", "--dry-run", "--json")
    return "\n".join(result.json["targets"][-1]["applied"][0]["changes"])


@pytest.mark.fixes
def test_the_plan_takes_the_newest_release_that_has_a_wheel(flash, run, venv):
    wheel = f"{flash.url}/flash_attn/v2.8.3/flash_attn-2.8.3%2Bcu12torch2.8cxx11abiTRUE-{TAG}.whl"
    assert f"Take flash-attn from {wheel}" in planned(run, "flash-attn", "--python", venv)
    assert "Build flash-attn 2.9.0" in planned(run, "flash-attn>=2.9", "--python", venv)


@pytest.mark.fixes
def test_a_server_that_cannot_be_asked_is_not_said_to_lack_the_wheel(flash, run, monkeypatch):
    monkeypatch.setenv("DOCTOR_FLASH_ATTN_INDEX", CLOSED_PORT)
    changes = planned(run, "flash-attn")
    assert "it is not known whether that server has a wheel" in changes and "Install torch 2.8.0" in changes


def test_a_gpu_that_the_package_does_not_support_is_refused_before_any_build(flash, run):
    result = run("install", "flash-attn", "--gpu", "t4", "--dry-run")
    assert result.code == 1 and "flash-attn does not support the T4" in result.err, result


@pytest.mark.fixes
def test_the_makers_wheel_is_installed_with_its_torch_and_undone(flash, run, small):
    before = listing(small)
    result = run("install", "flash-attn", "--gpu", "h100", "--python", small)
    names = sorted(path.name[:22].lower() for path in small.site.glob("[ft]*.dist-info"))
    assert names == ["flash_attn-2.8.3+cu12t", "torch-2.8.0.dist-info"], result
    assert run("undo", "--python", small).code == 0 and listing(small) == before


@pytest.mark.fixes
def test_a_named_index_is_used_and_each_of_its_wheels_is_read_first(served, run, venv, monkeypatch):
    publish_archive(served, "ops", "4", SOURCE)
    wheels = [
        built("ops", "5+pt27cu128", "2.7.0"),
        built("ops", "4+cu.12.8.torch.2.8", targets="sm_86"),
        built("ops", "3+pt28cu128", "2.6.0"),
        built("ops", "2+pt28cu128"),
    ]
    served.publish(*wheels, under="own/cu128", tag=TAG)
    monkeypatch.setenv("DOCTOR_WHEEL_INDEX", f"{served.url}/own/{{channel}}")
    result = run("install", "ops", "--gpu", "h100", "--python", venv, "--json")
    assert [path.name for path in venv.site.glob("ops-*")] == ["ops-2+pt28cu128.dist-info"], result
    first, second, _ = result.target()["applied"][0]["notes"]
    assert "no kernels for the H100" in first and "needs symbols that torch 2.8.0 lacks" in second


@pytest.mark.fixes
def test_what_the_person_has_named_never_gives_way(flash, served, run, venv):
    assert "Install flash-attn 2.8.3" in planned(run, "flash-attn==2.8.3", "--python", venv)
    publish_archive(served, "ops", "1", SOURCE)
    for spec in ("ops==2", "absent"):
        assert run("install", spec, "--gpu", "h100", "--python", venv, "--dry-run").code == 2


@pytest.mark.fixes
def test_a_torch_for_cuda_11_gives_way_where_a_project_has_cuda_code(served, run, tiny):
    served.publish(torch("1.13.1", "11.7", "sm_80"))
    Path("requirements.txt").write_text("torch==1.13.1\n")
    plan = ("install", ".", "--gpu", "a100", "--dry-run", "--json", "--as-of", "today")
    assert "Install torch 1.13.1" in run(*plan).out
    Path("requirements.txt").write_text(f"torch==1.13.1\n{tiny}\n")
    assert "tiny has CUDA code to build, and doctor can fetch no toolkit for torch 1.13.1" in run(*plan).out


@pytest.mark.fixes
def test_a_swap_of_torch_takes_the_makers_wheel_or_changes_nothing(flash, stack, fix):
    stack.add(*built("flash-attn", "2.8.3", "2.7.1"))
    before = listing(stack)
    target = fix(stack, "--yes", DOCTOR_TORCH_INDEX=CLOSED_PORT)
    assert listing(stack) == before
    assert any("without flash-attn, uninstall that first" in each["detail"] for each in target["applied"])
    wheel = built("flash-attn", "2.8.3+cu12torch2.8cxx11abiTRUE", targets="sm_120")
    flash.publish(wheel, under="new", tag=TAG)
    (flash.folder / "new/flash-attn").rename(flash.folder / "new/v2.8.3")
    fix(stack, "--yes", DOCTOR_TORCH_INDEX=CLOSED_PORT, DOCTOR_FLASH_ATTN_INDEX=f"{flash.url}/new")
    names = sorted(path.name[:22].lower() for path in stack.site.glob("[ft]*.dist-info"))
    assert names == ["flash_attn-2.8.3+cu12t", "torch-2.8.0.dist-info"]
