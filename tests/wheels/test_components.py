"""Packages and programs that no table names, built in miniature."""

import subprocess

import pytest

from tests.support.command import doctor
from tests.support.recorded import causes
from tests.wheels.miniature import (
    UP_TO_BLACKWELL,
    UP_TO_HOPPER,
    Wheel,
    cudnn,
    kernels,
    library,
    program,
    torch,
)


def engine(source=""):
    return Wheel(
        "engine", "1.0", {"engine/__init__.py": "", "engine/libengine.so": library("libengine.so", source)}
    )


def report(*arguments, gpu="rtx5090", variables=None):
    return doctor(*arguments, *(["--gpu", gpu] if gpu else []), "--json", variables=variables)


def test_a_package_is_judged_by_its_kernels(small, judged):
    small.add(*engine(kernels(UP_TO_HOPPER)))
    assert judged(small, "h100").findings == []
    assert [(f.cause, f.subject) for f in judged(small, "rtx5090").errors] == [("missing-kernels", "engine")]


@pytest.mark.parametrize(("present", "errors"), [(None, ["cuda-library-missing"]), (11, []), (12, [])])
def test_of_the_libraries_that_it_opens_by_name_one_must_be_found(small, judged, tmp_path, present, errors):
    small.add(
        *engine(kernels(UP_TO_HOPPER) + 'const char *names[] = {"libcublas.so.11", "libcublas.so.12"};')
    )
    if present:
        (tmp_path / f"libcublas.so.{present}").write_bytes(library(f"libcublas.so.{present}"))
    assert causes(judged(small, LD_LIBRARY_PATH=tmp_path)) == errors


@pytest.mark.parametrize(("with_torch", "severity"), [(False, "error"), (True, "warning")])
def test_a_cpu_build_is_an_error_only_where_nothing_else_uses_the_gpu(small, judged, with_torch, severity):
    small.add(
        "llama-cpp-python", "0.3", {"llama_cpp/__init__.py": "", "llama_cpp/libllama.so": library("l.so")}
    )
    (finding,) = judged(small.add_torch() if with_torch else small).findings
    assert (finding.cause, finding.severity) == ("cpu-only-build", severity)
    assert "GGML_CUDA=on" in finding.fixes[0].instructions[0]


def test_a_package_that_is_named_for_the_cpu_is_no_fault(small):
    small.add("faiss-cpu", "1.9", {"faiss/__init__.py": "", "faiss/libfaiss.so": library("libfaiss.so")})
    result = report("--python", small)
    assert result.code == 0 and result.json["verdict"].startswith("There is no GPU software in")


@pytest.mark.parametrize(("names", "errors"), [(["core"], ["abi-mismatch"]), (["core", "_core"], [])])
def test_a_module_for_numpy_1(small, judged, names, errors):
    source = "".join(f'const char *n{name} = "numpy.{name}._multiarray_umath";' for name in names)
    files = {"fast/__init__.py": "", "fast/_fast.abi3.so": library("_fast.so", source)}
    assert causes(judged(small.add("numpy", "2.2.0").add("fast", "1", files, ["numpy"]))) == errors


@pytest.mark.fixes
def test_a_half_removed_package_is_installed_again_and_undone(stack, index, fix, imports):
    wheel = engine(kernels("sm_90"))
    index.publish(wheel)
    stack.add(*wheel)
    (stack.site / "engine").rename(stack.site / "~ngine")
    applied = fix(stack, gpu="h100")["applied"]
    assert [(each["cause"], each["outcome"]) for each in applied] == [("package-damaged", "fixed")]
    assert not imports(stack, "engine")
    assert doctor("undo", "--python", stack).code == 0
    assert "No module named" in imports(stack, "engine")


def test_the_verdict_says_what_it_rests_on(small):
    verdict = report("--python", small.add(*engine(kernels("sm_120")))).json["verdict"]
    assert "Read the files of 1 GPU package. Nothing was run" in verdict
    assert f"doctor smoke --python {small}" in verdict


def test_where_no_gpu_component_can_be_read_there_is_no_verdict(small):
    small.add("engine", "1", {"engine/libengine_cuda.so": library("e.so", kernels("sm_120"))[:2000]})
    assert report("--python", small).code == 3


@pytest.mark.parametrize(("requirer", "status"), [(False, "failed"), (True, "skipped")])
def test_a_framework_that_computes_wrongly_fails_only_where_it_is_needed(small, requirer, status):
    files = {"paddle/__init__.py": _WRONG_PADDLE}
    small.add("paddlepaddle", "3.0", files)
    if requirer:
        small.add("app", "1", {"app/__init__.py": ""}, ["paddlepaddle"])
    stages = {each["stage"]: each for each in report("smoke", "--python", small).target()["smoke"]}
    assert stages["inference"]["status"] == status
    assert "computed [[1.0, 2.0], [3.0, 4.0]]" in stages["inference"]["detail"]


_WRONG_PADDLE = """
class to_tensor(list):
    numpy = tolist = lambda self: self
set_device = len
matmul = lambda left, right: left
"""


def test_a_program_is_judged_with_the_plugins_beside_it(tmp_path):
    server = program(tmp_path / "app/server", plugin_targets=UP_TO_HOPPER)
    assert report("--program", server, gpu="h100").code == 0
    result = report("--program", server)
    assert result.causes() == ["missing-kernels"] and result.target("program")["name"] == str(server)


def test_a_program_that_is_a_cpu_build(tmp_path):
    assert report("--program", program(tmp_path / "app/llama-server")).causes() == ["cpu-only-build"]
    assert report("--program", program(tmp_path / "other/editor")).code == 0


@pytest.mark.parametrize(("name", "said"), [("none", "does not exist"), ("run.sh", "not a compiled program")])
def test_what_is_no_program_is_refused(tmp_path, name, said):
    (tmp_path / "run.sh").write_text("#!/bin/sh\n")
    result = doctor("--program", tmp_path / name)
    assert result.code == 2 and said in result.err


@pytest.mark.parametrize("words", [["--fix", "--yes"], ["smoke"], ["undo"], ["history"]])
def test_no_command_changes_a_program(tmp_path, words):
    server = program(tmp_path / "app/server", plugin_targets=UP_TO_HOPPER)
    before = sorted(tmp_path.rglob("*"))
    result = doctor(*words, "--program", server)
    assert "Traceback" not in result.err and sorted(tmp_path.rglob("*")) == before, result


def test_a_smoke_test_of_a_program_gives_no_verdict(tmp_path):
    result = report("smoke", "--program", program(tmp_path / "server", plugin_targets="sm_120"))
    assert result.code == 3 and "doctor run" in result.json["verdict"]


def test_a_program_that_runs_on_the_gpu_is_found_unasked(tmp_path, stand_in):
    server, variables = program(tmp_path / "app/server", plugin_targets=UP_TO_HOPPER), stand_in("rtx5090")
    with subprocess.Popen([server], env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        targets = report(gpu=None, variables=variables).json["targets"]
    (found,) = [target for target in targets if target["name"] == str(server)]
    assert [finding["cause"] for finding in found["findings"]] == ["missing-kernels"]


@pytest.mark.parametrize(("linked", "errors"), [(13, []), (12, ["toolkit-too-old"])])
def test_the_nvrtc_that_torch_links_is_judged_and_not_a_leftover(small, judged, linked, errors):
    wheel = torch("2.9.1", "13.0", UP_TO_BLACKWELL)
    files = {f"libnvrtc.so.{each}": library(f"libnvrtc.so.{each}") for each in (12, 13)}
    files |= {"libnvrtc-builtins.so.12.4": b"", "libnvrtc-builtins.so.13.0": b""}
    files["libtorch_global_deps.so"] = library("libtorch_global_deps.so", needs=("libnvrtc.so.12",))
    files["libcaffe2_nvrtc.so"] = library("libcaffe2_nvrtc.so", needs=(f"libnvrtc.so.{linked}",))
    files = wheel.files | {f"torch/lib/{name}": content for name, content in files.items()}
    assert causes(judged(small.add(*cudnn()).add(*wheel._replace(files=files)), "rtx5090")) == errors
