"""doctor itself under a Windows Python in Wine. CI runs those that are not marked slow."""

import contextlib
import os
import shutil
import time

import psutil
import pytest

from tests.support.killing import kill
from tests.support.real import listing
from tests.support.skews import drifted, fixes, module
from tests.support.terminal import Terminal
from tests.support.wine import DOCTOR, PROJECT, WindowsEnvironment, dll, real_torch, wheels
from tests.wheels.miniature import Wheel
from tests.windows import miniature
from tests.windows.miniature import CUBLAS, with_kernels

pytestmark = pytest.mark.real
slow = pytest.mark.slow
LONG = "torch/include/" + "/".join(["a-folder-with-a-long-name"] * 11) + "/header.h"


def findings(result):
    return [(f["severity"], f["cause"]) for target in result.json["targets"] for f in target["findings"]]


def said(result):
    return " ".join(line for f in result.target()["findings"] for line in (f["summary"], *f["evidence"]))


def scan(wine, env, *flags, **variables):
    return wine.doctor("--python", env, "--json", *flags, variables=variables)


@pytest.fixture
def online(index, wine):
    return index.variables | {"UV_CACHE_DIR": wine.path(index.folder.with_name("cache"))}


@pytest.fixture
def on_cpu(env, index):
    """A CPU torch, and an index with a CUDA build that has a very long path and spells a folder another way."""
    many = {f"torch/many/{n}.py": "" for n in range(150)}
    env.add(*miniature.torch("2.8.0", None, files={"torch/Parts/__init__.py": "old", **many}))
    new = {"torch/parts/__init__.py": "", LONG: "", **dict.fromkeys(many, "new = 1")}
    index.publish(miniature.torch("2.8.0+cu129", "12.9", files=new), under="whl/cu129")
    index.publish(module("pip", "1.0"))
    return env


def test_pypis_torch_is_a_cpu_build_and_computes_on_the_cpu(wine, env):
    result = scan(wine, env.link(real_torch()))
    assert (result.code, findings(result)) == (1, [("error", "cpu-only-build")]), result
    assert result.target()["name"] == str(env) and not result.target()["unknowns"]
    assert [fix["id"] for fix in result.target()["findings"][0]["fixes"]] == ["torch-variant"]
    wine.gpu()
    smoke = wine.doctor("smoke", "--python", env, "--json")
    stages = {stage["stage"]: stage for stage in smoke.target()["smoke"]}
    assert (smoke.code, stages["inference"]["status"]) == (0, "passed"), smoke
    assert "on the CPU" in stages["inference"]["detail"]


@slow
def test_a_cuda_build_is_installed_and_undone(wine, on_cpu, online):
    before = listing(on_cpu.folder)
    result = wine.doctor("--python", on_cpu, "--fix", "--json", variables=online)
    assert [outcome for outcome, _ in fixes(result)] == ["fixed"] and not findings(result), result
    assert (on_cpu.site / LONG).exists() and not (on_cpu.site / "torch/Parts").exists()
    assert wine.run(on_cpu.python, "-Bc", "import torch.parts").code == 0
    assert (
        wine.run(f"{on_cpu}\\Scripts\\torchrun.exe", variables={"PYTHONDONTWRITEBYTECODE": "1"}).out.strip()
        == f"torchrun in {on_cpu}"
    )
    undone = wine.doctor("undo", "--python", on_cpu)
    assert undone.code == 0 and listing(on_cpu.folder) == before, undone


def test_a_kill_in_the_middle_is_seen_and_undone(wine, on_cpu, online):
    before, backup = listing(on_cpu.folder), on_cpu.folder / ".doctor/runs/1/backup/0/40"
    with wine.start(*DOCTOR, "--python", on_cpu, "--fix", variables=online) as fixing:
        pythons = []
        while not backup.exists():
            assert fixing.poll() is None, b"".join(fixing.communicate()).decode(errors="replace")
            if not (on_cpu.folder / ".doctor/runs").exists():
                pythons = _pythons_in(wine)
            time.sleep(0.002)
        kill([*pythons, *_pythons_in(wine)])
    assert listing(on_cpu.folder) != before
    assert "doctor undo" in wine.doctor("--python", on_cpu, "--plain").out
    undone = wine.doctor("undo", "--python", on_cpu)
    assert undone.code == 0 and listing(on_cpu.folder) == before, undone


def _pythons_in(wine):
    """Wine's processes are not each other's children. Only the test's own have its prefix."""
    found = []
    for process in psutil.process_iter(["name"]):
        with contextlib.suppress(psutil.Error):
            if (
                process.info["name"] == "python.exe"
                and process.environ().get("WINEPREFIX") == wine.variables["WINEPREFIX"]
            ):
                found.append(process)
    return found


@slow
def test_a_loaded_dll_is_refused_with_its_process_before_anything_changes(wine, on_cpu, online):
    code = "import os, torch; print(os.getpid(), flush=True); input()"
    before = listing(on_cpu.folder)
    with wine.start(on_cpu.python, "-Bc", code) as holder:
        pid = int(holder.stdout.readline())
        result = wine.doctor("--python", on_cpu, "--fix", "--yes", "--plain", variables=online)
        holder.communicate(b"\n")
    assert result.code == 1 and f"torch_cpu.dll is in use by python.exe (process {pid})" in result.out, result
    assert listing(on_cpu.folder) == before and not (on_cpu.folder / ".doctor").exists()


@slow
@pytest.mark.parametrize(
    "holds", ["import torch", "import sys; file = open(sys.prefix + '/Lib/site-packages/torch/version.py')"]
)
def test_undo_waits_for_a_file_in_use(wine, on_cpu, online, holds):
    wine.doctor("--python", on_cpu, "--fix", variables=online)
    fixed = listing(on_cpu.folder)
    with wine.start(on_cpu.python, "-Bc", f"{holds}; print(flush=True); input()") as holder:
        holder.stdout.readline()
        refused = wine.doctor("undo", "--python", on_cpu)
        holder.communicate(b"\n")
    assert refused.code == 1 and "is in use by" in refused.out + refused.err, refused
    assert listing(on_cpu.folder) == fixed and wine.doctor("undo", "--python", on_cpu).code == 0


@slow
def test_run_cures_a_version_skew(wine, env, index, online):
    drifted(index)
    env.add(*module("lib", "2.11")).add(*module("app", "1.0", "", ["lib>=1"], named="from lib import helper"))
    result = wine.doctor(
        "run", "--fix", "--json", "--", env.python, "-c", "import app.named", variables=online
    )
    assert (result.code, fixes(result)) == (0, [("fixed", "Install lib 1.1.")]), result


def test_lmdeploy_is_judged_by_its_kernels_and_its_dlls(wine, env):
    env.link(wheels("lmdeploy==0.11.1"))
    runtime = wine.path(wheels("nvidia-cuda-runtime-cu12") / "nvidia/cuda_runtime")
    covered = scan(wine, env, CUDA_PATH=runtime)
    assert covered.causes() == ["cuda-library-missing"], covered
    assert "lmdeploy 0.11.1 cannot load cublas64_12.dll." in said(covered)
    wine.gpu("gtx1080")
    assert set(scan(wine, env).causes()) == {"missing-kernels", "cuda-library-missing", "toolkit-missing"}


@slow
def test_lmdeploy_gets_its_dlls_and_its_cuda_path(wine, env):
    """From PyPI itself. What is not installed of lmdeploy's requirements keeps its Python from being imported."""
    env.link(wheels("lmdeploy==0.11.1"))
    pypi = {"PIP_INDEX_URL": "", "SSL_CERT_FILE": os.environ.get("SSL_CERT_FILE")}
    result = wine.doctor("--python", env, "--fix", "--json", variables=pypi)
    assert {outcome for outcome, _ in fixes(result)} == {"fixed"} and not result.causes(), result
    engine = wine.path(env.site / "lmdeploy/lib")
    code = f"""import importlib.util, os, sys
importlib.util.find_spec("lmdeploy"); os.add_dll_directory(os.environ["CUDA_PATH"] + "/bin")
sys.path.append({engine!r}); import _turbomind"""
    assert (loaded := wine.run(env.python, "-c", code)).code == 0, loaded


@slow
def test_real_wheels_beside_each_other(wine, env):
    env.link(
        real_torch(),
        wheels("ctranslate2"),
        wheels("triton-windows==3.4.0.post21"),
        wheels("torchvision==0.23.0"),
    )
    result = scan(wine, env)
    text = said(result)
    # This torch has every function that the older torchvision imports, so only its metadata tells.
    errors = [each["summary"] for each in result.target()["findings"] if each["severity"] == "error"]
    assert "torchvision 0.23.0 requires torch==2.8.0" in str(errors), result
    assert "ctranslate2 4" in text and "cannot load cublas64_12.dll" in text, result
    assert "each bring libiomp5md.dll" in text and "goes with Triton 3.5" in text, result


@slow
def test_a_missing_visual_cpp_runtime_is_named(wine, env):
    copies = [wine.system / "msvcp140.dll", *(wine.disk / "Python312").rglob("msvcp140.dll")]
    env.link(real_torch())
    wine.gpu()
    try:
        for path in copies:
            path.rename(path.with_suffix(".away"))
        result = wine.doctor("--python", env, "--plain")
    finally:
        for path in copies:
            path.with_suffix(".away").rename(path)
    assert result.code == 1 and "needs msvcp140.dll" in result.out and "Microsoft.VCRedist" in result.out, (
        result
    )


@slow
@pytest.mark.parametrize(("start", "severity"), [("import torch", "error"), ("", "warning")])
def test_another_packages_copy_of_a_dll_lacks_a_function(wine, env, start, severity):
    newer = (CUBLAS[0], CUBLAS[1] + "int cublasNew() {}")
    module = dll("_C.pyd", with_kernels("sm_86") + "int f() { return cublasNew(); }", (newer,))
    files = {"engine/__init__.py": start, "engine/_C.pyd": module, f"engine/{newer[0]}": dll(*newer)}
    result = scan(wine, env.add(*miniature.torch()).add(*Wheel("engine", "1.0", files)))
    assert (severity, "package-conflict") in findings(result) and "lacks cublasNew" in said(result), result


@slow
@slow
def test_torch_adds_the_toolkit_only_when_it_has_no_runtime_of_its_own(wine, env):
    sparse = ("cusparse64_12.dll", "int cusparseCreate() {}")
    module = dll("_C.pyd", with_kernels("sm_86") + "int f() { return cusparseCreate(); }", (sparse,))
    files = {"engine/__init__.py": "import torch", "engine/_C.pyd": module}
    (env.folder / "toolkit/bin").mkdir(parents=True)
    (env.folder / "toolkit/bin" / sparse[0]).write_bytes(dll(*sparse))
    env.add(*miniature.torch()).add(*Wheel("engine", "1.0", files))
    assert f"cannot load {sparse[0]}" in said(
        scan(wine, env, CUDA_PATH_V12_8=wine.path(env.folder / "toolkit"))
    )


@slow
@pytest.mark.parametrize(("flags", "loads"), [("", False), (", winmode=0", True)])
def test_ctypes_searches_path_only_with_a_winmode(wine, env, flags, loads):
    library = dll("engine.dll", with_kernels("sm_86") + "int f() { return cublasCreate_v2(); }", (CUBLAS,))
    start = f"import ctypes, os\nctypes.CDLL(os.path.join(os.path.dirname(__file__), 'engine.dll'){flags})"
    env.add(*Wheel("engine", "1.0", {"engine/__init__.py": start, "engine/engine.dll": library}))
    (env.folder / "toolkit").mkdir()
    (env.folder / "toolkit" / CUBLAS[0]).write_bytes(dll(*CUBLAS))
    on_path = {"WINEPATH": wine.path(env.folder / "toolkit")}
    assert (wine.run(env.python, "-c", "import engine", variables=on_path).code == 0) == loads
    assert scan(wine, env, **on_path).causes() == ([] if loads else ["cuda-library-missing"])


@slow
def test_a_name_that_only_an_added_folder_has_is_a_doubt(wine, env):
    module = dll("_C.pyd", with_kernels("sm_86") + f'const char *f() {{ return "{CUBLAS[0]}"; }}')
    start = "import os\nos.add_dll_directory(os.environ['CUDA_PATH'] + '/bin')"
    env.add(*Wheel("engine", "1.0", {"engine/__init__.py": start, "engine/_C.pyd": module}))
    (env.folder / "toolkit/bin").mkdir(parents=True)
    (env.folder / "toolkit/bin" / CUBLAS[0]).write_bytes(dll(*CUBLAS))
    result = scan(wine, env, CUDA_PATH=wine.path(env.folder / "toolkit"))
    assert f"Whether engine finds {CUBLAS[0]}" in [each["fact"] for each in result.target()["unknowns"]], (
        result
    )


def test_pythons_are_found_and_an_embedded_one_lacks_headers(wine):
    names = ["a/b/c/d/registered", "a/b/c/d/conda", "Comfy/portable/python_embeded"]
    for name in names:
        folder = wine.disk / name
        skipped = shutil.ignore_patterns("include", "libs", "conda-meta") if "embed" in name else None
        shutil.copytree(wine.disk / "Python312", folder, ignore=skipped, copy_function=os.link)
        each = object.__new__(WindowsEnvironment)
        each.site = folder / "Lib/site-packages"
        each.add(*miniature.torch()).link(wheels("triton-windows==3.4.0.post21"), wheels("setuptools"))
    (folder / "python312._pth").write_text("Lib\nDLLs\n.\nimport site\n")
    key = "HKCU\\Software\\Python\\PythonCore\\3.12\\InstallPath"
    wine.run("reg", "add", key, "/f", "/ve", "/d", "C:\\a\\b\\c\\d\\registered")
    (listed := next(wine.disk.glob("users/[!P]*")) / ".conda").mkdir()
    (listed / "environments.txt").write_text("C:\\a\\b\\c\\d\\conda\r\n")
    result = wine.doctor("--json")
    for name in ("a", "Comfy"):
        shutil.rmtree(wine.disk / name)
    found = {t["name"]: [f["cause"] for f in t["findings"]] for t in result.json["targets"][1:]}
    assert found == {
        "C:\\a\\b\\c\\d\\registered": [],
        "C:\\a\\b\\c\\d\\conda": [],
        "C:\\Comfy\\portable\\python_embeded\\python.exe": ["host-compiler"],
    }, result


@slow
def test_the_app_fixes_and_undoes(wine, on_cpu, online):
    """Through Textual's Pilot, because Wine's console prints escape sequences as text."""
    before = listing(on_cpu.folder)
    result = wine.run(
        DOCTOR[0], "-m", "tests.windows.app", on_cpu, variables=online | {"PYTHONPATH": wine.path(PROJECT)}
    )
    assert result.code == 0 and listing(on_cpu.folder) == before, result


@slow
def test_the_app_takes_the_console_and_its_keys(wine, on_cpu):
    command = ["wine", *DOCTOR, "--python", str(on_cpu)]
    with Terminal(command, dict.fromkeys(os.environ) | wine.variables | {"TERM": "xterm"}) as app:
        app.until(lambda: b"Evidence" in app.raw, 60)
        app.press("q")
        assert app.exit_code() == 1
