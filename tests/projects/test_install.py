"""`doctor install`, and the other CUDA variants on vLLM's and SGLang's own indexes."""

import shlex
import subprocess
from contextlib import closing

import pytest
import uv

from tests.support.real import listing
from tests.wheels.miniature import UP_TO_BLACKWELL, UP_TO_HOPPER, Index, Wheel, cxx_symbol, library, torch

OLD_DRIVER = ("--gpu", "h100", "--driver", "570")
LIBRARY = {"vllm": "vllm/_C.abi3.so", "sgl-kernel": "sgl_kernel/common_ops.abi3.so"}


def built(name, version, torch_version, cuda):
    symbol, module = cxx_symbol(torch_version), name.replace("-", "_")
    source = f"int {symbol}(); int op() {{ return {symbol}(); }} int PyInit__C() {{}}"
    files = {f"{module}/__init__.py": "", f"{module}/libcudart.so.{cuda}": library(f"libcudart.so.{cuda}")}
    files[LIBRARY.get(name, f"{module}/_C.abi3.so")] = library(
        "x.so", source, ("libtorch_cpu.so", f"libcudart.so.{cuda}")
    )
    return Wheel(name, version, files, (f"torch=={torch_version}",))


@pytest.fixture
def releases(served):
    served.publish(torch("2.11.0", "13.0", UP_TO_BLACKWELL), built("vllm", "0.20.0", "2.11.0", 13))
    served.publish(built("vllm", "0.11.0", "2.8.0", 12))
    return served


def publish_variant(index, name="vllm"):
    index.publish(torch("2.11.0+cu128", "12.8", UP_TO_HOPPER), under="whl/cu128")
    folder = "vllm/0.20.0/cu129" if name == "vllm" else "sglang/cu129"
    index.publish(built(name, "0.20.0+cu129", "2.11.0", 12), under=folder)


def installed(environment):
    names = (path.name.removesuffix(".dist-info") for path in environment.site.glob("*.dist-info"))
    return sorted(name for name in names if not name.startswith("nvidia"))


def commands(result):
    notes = result.target("project")["applied"][0]["notes"]
    return [shlex.split(note.partition(":")[2]) for note in notes if note.startswith("With ")]


@pytest.mark.fixes
def test_without_a_variant_it_steps_down_and_says_why(releases, run):
    result = run("install", "vllm", *OLD_DRIVER, "--dry-run", "--json")
    assert commands(result) == [
        [*pip, "install", "vllm==0.11.0", "torch==2.8.0"] for pip in (["uv", "pip"], ["pip"])
    ]
    assert "needs driver 580 or later" in result.target("project")["applied"][0]["changes"][0]


@pytest.mark.fixes
def test_an_own_index_that_wants_a_login_is_not_said_to_lack_the_build(releases, run, tmp_path, monkeypatch):
    releases.publish(torch("2.11.0+cu128", "12.8", UP_TO_HOPPER), under="whl/cu128")
    with closing(Index(tmp_path / "private")) as private:
        private.login = b"name:secret"
        monkeypatch.setenv("DOCTOR_VLLM_INDEX", f"{private.url}/vllm")
        result = run("install", "vllm==0.20.0", *OLD_DRIVER, "--dry-run")
    assert result.code == 1 and "wants a login" in result.err and "has no build" not in result.err, result


def test_an_own_index_without_the_build_says_so(releases, run):
    releases.publish(torch("2.11.0+cu128", "12.8", UP_TO_HOPPER), under="whl/cu128")
    result = run("install", "vllm==0.20.0", *OLD_DRIVER, "--dry-run")
    assert result.code == 1 and "vllm's own index has no build of 0.20.0 for CUDA 12." in result.err, result


@pytest.mark.real
def test_a_variant_comes_before_an_older_release_and_the_printed_command_installs_it(releases, run, small):
    publish_variant(releases)
    with_uv, _ = commands(run("install", "vllm", *OLD_DRIVER, "--dry-run", "--json"))
    subprocess.run([uv.find_uv_bin(), *with_uv[1:], "-q", "--python", small.python], check=True)
    assert installed(small) == ["torch-2.11.0+cu128", "vllm-0.20.0+cu129"]


@pytest.mark.real
def test_it_installs_scans_and_is_undone(releases, run, small):
    publish_variant(releases)
    before = listing(small)
    result = run("install", "vllm", *OLD_DRIVER, "--python", small, "--json")
    assert installed(small) == ["torch-2.11.0+cu128", "vllm-0.20.0+cu129"], result
    assert not result.causes() and result.target()["smoke"][0]["status"] == "passed"
    assert len(run("install", "vllm", *OLD_DRIVER, "--python", small, "--json").target()["applied"]) == 0
    assert run("undo", "--python", small).code == 0 and listing(small) == before


def test_it_says_why_nothing_suits(releases, run, small):
    before = listing(small)
    result = run("install", "vllm==0.20.0", "--gpu", "v100", "--python", small)
    assert result.code == 1 and "torch 2.11.0 for CUDA 13.0 has no kernels for the V100" in result.err
    assert listing(small) == before
    assert run("install", "vllm", "--gpu", "h100").err.startswith("doctor: No environment is activated.")
    assert run("install", "not a package", "--gpu", "h100", "--dry-run").code == 2


@pytest.mark.real
@pytest.mark.parametrize("name", ["vllm", "sgl-kernel"])
def test_a_fix_takes_the_variant_of_the_same_release(releases, run, stack, name):
    releases.publish(built(name, "0.20.0", "2.11.0", 13))
    publish_variant(releases, name)
    subprocess.run([uv.find_uv_bin(), "pip", "install", "-q", "--python", stack.python, name], check=True)
    result = run("--python", stack, *OLD_DRIVER, "--fix", "--json")
    assert sorted(installed(stack)) == sorted(
        ["torch-2.11.0+cu128", f"{name.replace('-', '_')}-0.20.0+cu129"]
    ), result
    assert not result.causes()
