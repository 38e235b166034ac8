"""The tiny extension, built with real torch wheels and the real nvcc on a machine that need have no GPU."""

import os
import re
import shutil
import signal
import subprocess
import time

import psutil
import pytest

from tests.support.command import DOCTOR, doctor
from tests.support.real import copy_environment, listing, run_uv
from tests.support.sources import edit, publish_archive, targets

pytestmark = pytest.mark.real
slow = pytest.mark.slow
TORCH_2_8 = ("torch-2.8.0", "torch==2.8.0", "numpy")


@pytest.fixture
def venv(real_copy):
    return real_copy(*TORCH_2_8)


def files(venv):
    """Python leaves bytecode when the smoke stages import torch."""
    return {
        path: state
        for path, state in listing(venv).items()
        if "__pycache__" not in path and ".doctor" not in path
    }


def install(source, venv, *more, gpu="rtx5090", **options):
    return doctor("install", source, "--python", venv, "--gpu", gpu, *more, **options)


def builders(cache):
    found = psutil.process_iter(["cmdline", "status"])
    return [each for each in found if f"{cache}/builds" in " ".join(each.info["cmdline"] or ())]


@pytest.mark.parametrize(
    "torch", [("torch-newest",), pytest.param(TORCH_2_8, marks=slow)], ids=["newest", "2.8"]
)
def test_it_builds_for_both_gpus_imports_and_is_undone(torch, real_copy, tiny, cache, imports):
    venv = real_copy(*torch)
    before, source = files(venv), listing(tiny)
    result = install(tiny, venv, gpu="h100,rtx5090")
    assert result.code == 0 and " so far" in result.err and f"cd {tiny}" not in result.out, result
    assert re.search("import passed: .*tiny_cuda", result.out), result
    assert ("Building again with -std=c++20" in result.err) == (torch != TORCH_2_8)
    assert targets(cache, venv) == {"sm_90", "sm_120"} and imports(venv, "tiny_cuda") == ""
    assert "kernel.cu" in next(cache.glob("logs/*")).read_text()
    assert doctor("undo", "--python", venv).code == 0
    assert files(venv) == before and listing(tiny) == source and not list(cache.glob("builds/*"))


@slow
def test_a_wheel_is_kept_by_its_source_and_its_targets(venv, tiny, cache, tmp_path):
    others = [copy_environment(venv, tmp_path / name) for name in ("second", "third")]
    assert "was built in" in install(tiny, venv).out
    assert "was not built again" in install(tiny, others[0]).out and len(list(cache.glob("logs/*"))) == 1
    assert targets(cache, others[0]) == {"sm_120"}
    edit(tiny / "tiny_cuda/kernel.cu", "*= 2", "*= 3")
    assert "was built in" in install(tiny, others[1]).out


@slow
def test_a_git_address_brings_torch_and_flags_cure_its_source(small, tiny, cache, imports):
    edit(tiny / "tiny_cuda/kernel.cu", "*= 2", "*= FLT_MAX")
    edit(tiny / "tiny_cuda/module.cpp", "TORCH_CHECK", "AT_CHECK")
    edit(tiny / "setup.py", "import torch\n", "import pkg_resources, psutil, torch, yaml\n")
    edit(tiny / "setup.py", "    extra_compile", '    libraries=["cublas"],\n    extra_compile')
    for command in ("init", "add .", "-c user.name=a -c user.email=a@localhost commit -m a", "tag v1"):
        subprocess.run(["git", *command.split()], cwd=tiny, check=True, capture_output=True)
    result = install(f"git+{tiny.as_uri()}@v1", small)
    assert result.code == 0 and imports(small.folder, "tiny_cuda") == "", result
    assert all(
        f"Building again with {each}" in result.err for each in ("pyyaml", "-include cfloat", "-DAT_CHECK")
    )
    assert '"commit_id"' in (small.site / "tiny_cuda-1.0.dist-info/direct_url.json").read_text()


@slow
def test_the_old_form_of_at_dispatch_builds(venv, tiny, cache):
    old = "#include <ATen/core/Tensor.h>\n"
    old += 'void old(at::Tensor t) { AT_DISPATCH_FLOATING_TYPES(t.type(), "old", [&] {}); }'
    edit(
        tiny / "tiny_cuda/kernel.cu",
        "int launch",
        f"#include <ATen/Dispatch.h>\n{old}\nint launch",
    )
    result = install(tiny, venv)
    assert result.code == 0 and "Building again with -include doctor_dispatch.h" in result.err, result


@slow
def test_a_compiler_that_nvcc_refuses_gives_way_to_conda_forges(real_copy, tiny, cache, tmp_path, imports):
    venv = real_copy("torch-newest")
    # To nvcc's headers, it is a gcc 99.
    script = (
        '#!/bin/sh\ncase "$*" in *__CUDACC__*) set -- -U__GNUC__ -D__GNUC__=99 "$@";; esac\nexec %s "$@"\n'
    )
    (tmp_path / "g++").write_text(script % shutil.which("g++"))
    (tmp_path / "g++").chmod(0o755)
    result = install(tiny, venv, variables={"CC": shutil.which("gcc"), "CXX": tmp_path / "g++"})
    assert "Building again with gcc from conda-forge" in result.err and imports(venv, "tiny_cuda") == "", (
        result
    )


@slow
def test_a_project_gets_its_submodule_and_a_source_package_of_the_index(
    venv, tiny, cache, index, tmp_path, imports
):
    setup = "import pkg_resources, setuptools\nsetuptools.setup(name='plain', version='1')"
    publish_archive(index, "plain", "1", {"setup.py": setup, "plain.py": ""})
    (project := tmp_path / "project/submodules").mkdir(parents=True)
    tiny.rename(project / "tiny")
    (project.parent / "requirements.txt").write_text(
        f"--extra-index-url {index.url}/simple\nplain\n./submodules/tiny\n"
    )
    (project.parent / "train.py").write_text("import plain, tiny_cuda\nif __name__ == '__main__': pass\n")
    result = install(project.parent, venv)
    assert result.code == 0 and imports(venv, "plain, tiny_cuda") == "", result


@slow
@pytest.mark.parametrize("is_editable", [False, True])
def test_after_a_move_to_a_new_gpu_one_fix_replaces_torch_and_builds_again(
    is_editable, real_copy, tiny, cache, imports
):
    venv = real_copy("torch-2.6.0")
    built = tiny if is_editable else venv
    assert (
        install(".", venv, gpu="8.6", cwd=tiny).code == 0
        if is_editable
        else install(tiny, venv, gpu="8.6").code == 0
    )
    assert targets(cache, built) == {"sm_86"}
    where, before = ("--python", venv, "--gpu", "rtx5090"), files(venv)
    assert "tiny-cuda 1.0 has no kernels for the RTX 5090" in doctor(*where).out
    assert (
        f"Build tiny-cuda 1.0 again from {tiny}. That may take"
        in doctor(*where, "--fix", "--dry-run", "--yes").out
    )
    assert doctor(*where, "--fix").code == 1 and files(venv) == before
    result = doctor(*where, "--fix", "--yes")
    assert result.code == 0 and targets(cache, built) == {"sm_120"} and imports(venv, "tiny_cuda") == "", (
        result
    )
    assert doctor("undo", "--python", venv).code == 0 and files(venv) == before
    assert targets(cache, built) == {"sm_86"} and imports(venv, "tiny_cuda") == ""


@slow
@pytest.mark.parametrize("cause", ["missing-kernels", "abi-mismatch", "cpu-only-build"])
def test_a_rebuild_is_the_fix(cause, real_copy, venv, tiny, cache, imports):
    if cause == "cpu-only-build":
        run_uv("pip", "install", "--python", venv, "setuptools")
        run_uv("pip", "install", "--python", venv, "--no-build-isolation", tiny)
    elif cause == "missing-kernels":
        assert install(tiny, venv, gpu="8.6").code == 0
    else:
        old = real_copy("torch-2.6.0")
        assert install(tiny, old, gpu="h100").code == 0
        for folder in old.glob("lib/*/*/tiny_cuda*"):
            folder.rename(venv / folder.relative_to(old))
    where = ("--python", venv, "--gpu", "h100", "--json")
    (finding,) = (each for each in doctor(*where).target()["findings"] if each["cause"] == cause)
    assert (finding["fixes"][0]["id"], finding["fixes"][0]["safety"]) == ("rebuild-from-source", "disruptive")
    result = doctor(*where, "--fix", "--yes", "--only", cause)
    assert [each["outcome"] for each in result.target()["applied"]] == ["fixed"], result
    assert targets(cache, venv) == {"sm_90"} and imports(venv, "tiny_cuda") == ""


@slow
def test_a_failed_pip_install_gets_the_same_advice(real_copy, tiny):
    venv = real_copy("torch-newest")
    run_uv("pip", "install", "--python", venv, "pip", "setuptools")
    result = doctor("run", "--", venv / "bin/pip", "install", "--no-build-isolation", tiny)
    assert result.code == 1 and "needs C++20" in result.err and "doctor install PACKAGE" in result.err, result


FAULTS = {
    "source": (
        "tiny_cuda/kernel.cu",
        "*= 2",
        "*= factor",
        'kernel.cu(1): error: identifier "factor" is undefined',
    ),
    "no kernels": ("setup.py", "torch.cuda.is_available()", "False", "The wheel has no GPU code."),
    "exact target": (
        "setup.py",
        "compute_35,code=sm_35",
        "compute_90a,code=sm_90a",
        "no kernels for the RTX 5090",
    ),
    "symbol": (
        "tiny_cuda/module.cpp",
        "int launch(",
        "namespace c10 { void gone(); }\nvoid use() { c10::gone(); }\nint launch(",
        "needs symbols that torch 2.8.0 lacks",
    ),
    "old torch": (
        "tiny_cuda/kernel.cu",
        "__global__",
        "#include <THC/THC.h>\n__global__",
        "no such torch for the RTX 5090",
    ),
    "hang": ("tiny_cuda/kernel.cu", "__global__", '#include "../../pipe"\n__global__', "The build hangs"),
    "memory": (
        "setup.py",
        "has_gpu = ",
        "import os; os.environ['PYTORCH_NVCC'] = 'ulimit -v 150000; nvcc'\nhas_gpu = ",
        "The compiler ran out of memory. It had only one job.",
    ),
}


@slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_failed_build_gives_one_cause_and_changes_nothing(fault, venv, tiny, cache, tmp_path):
    file, old, new, cause = FAULTS[fault]
    edit(tiny / file, old, new)
    os.mkfifo(tmp_path / "pipe")
    before, source = files(venv), listing(tiny)
    result = install(tiny, venv, variables={"DOCTOR_BUILD_TIMEOUT": 15, "MAX_JOBS": 2})
    assert result.code == 1 and cause in result.err.splitlines()[-1] and not result.out, result
    assert files(venv) == before and listing(tiny) == source
    assert not (builders(cache) or list(cache.glob("builds/*")) or list(cache.glob("wheels/*")))


@slow
@pytest.mark.parametrize("room", ["1m", "40m"])
def test_a_full_disk_is_the_cause(room, venv, tiny, cache):
    edit(tiny / "tiny_cuda/kernel.cu", "__global__", "__device__ char table[1 << 25] = {1};\n__global__")
    (cache / "builds").mkdir()
    before, script = files(venv), f'mount -t tmpfs -o size={room} none "$0/builds" && exec "$@"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, cache, DOCTOR, "install", tiny]
    done = subprocess.run([*command, "--python", venv, "--gpu", "h100"], capture_output=True, text=True)
    assert done.returncode == 1 and "The disk is full" in done.stderr.splitlines()[-1], done.stderr
    assert files(venv) == before


@slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_stopping_leaves_nothing_running_and_nothing_installed(number, venv, tiny, cache, tmp_path):
    edit(tiny / "tiny_cuda/kernel.cu", "__global__", '#include "../../pipe"\n__global__')
    os.mkfifo(tmp_path / "pipe")
    before, command = files(venv), [DOCTOR, "install", tiny, "--python", venv, "--gpu", "h100"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not any(
            "kernel.cu" in str(each.info) and "cc1plus" in str(each.info) for each in builders(cache)
        ):
            assert process.poll() is None
            time.sleep(0.2)
        process.send_signal(number)
    deadline = time.monotonic() + (20 if number == signal.SIGKILL else 0)
    while (left := builders(cache) or list(cache.glob("builds/*"))) and time.monotonic() < deadline:
        time.sleep(0.2)
    assert not left and files(venv) == before


def test_a_c_package_is_built_on_a_machine_without_a_compiler(cache, tmp_path, imports):
    (source := tmp_path / "plain").mkdir()
    (source / "setup.py").write_text(
        "from setuptools import Extension, setup\nsetup(name='plain', ext_modules=[Extension('plain', ['plain.c'])])"
    )
    (source / "plain.c").write_text(
        '#include <Python.h>\nstatic PyModuleDef module = {PyModuleDef_HEAD_INIT, "plain"};\n'
        "PyMODINIT_FUNC PyInit_plain(void) { return PyModule_Create(&module); }\n"
    )
    (programs := tmp_path / "programs").mkdir()
    for name in ("sh", "rm"):
        (programs / name).symlink_to(shutil.which(name))
    run_uv("venv", venv := tmp_path / "venv")
    (wanted := tmp_path / "requirements.txt").write_text("./plain")
    result = doctor("install", "-r", wanted, "--python", venv, variables={"PATH": programs}, cwd=tmp_path)
    assert "plain was built in" in result.out and imports(venv, "plain") == "", result
