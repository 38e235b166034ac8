"""`doctor install FOLDER` on composed projects, with real uv and an index on loopback that gives dates."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import uv

from doctor.projects.checkouts.code import Code
from doctor.projects.checkouts.dates import date_of
from tests.support.checkouts import GPU, PYTHON, build_backend, commit, publish_source
from tests.support.command import CLOSED_PORT, doctor
from tests.support.real import find_python, listing
from tests.support.skews import make_environment, module, publish_dated, versions
from tests.wheels.miniature import UP_TO_BLACKWELL, torch, torchvision

fixes = pytest.mark.fixes
INTO_ITS_OWN = "cd other\npython -m venv venv\nvenv/bin/pip install -r requirements.txt\n"


def changes(result):
    return [
        line
        for target in result.json["targets"]
        for each in target.get("applied", [])
        for line in each["changes"]
    ]


def test_the_plan_gives_the_date_and_each_pin_that_gives_way_and_runs_nothing(dated, run, tmp_path):
    publish_source(dated, "built", tmp_path / "ran")
    commit({"requirements.txt": "torch==2.6.0+cu118\ntorchvision\nsympy==1\nlib\nbuilt\n"})
    before, result = listing(Path()), run("install", ".", *GPU, "--dry-run")
    planned = changes(result)
    assert planned[0] == "The date is 2024-01-16, from the last commit to its code."
    assert planned[2].startswith(
        "torch==2.6.0+cu118 (requirements.txt:1) gives way to 2.8.0. torch 2.6.0 for CUDA"
    )
    assert planned[3] == "sympy==1 (requirements.txt:3) gives way to 2. It has to go with torch 2.8.0."
    assert {"Install lib 1.1", "Install torchvision 0.23.0", "Build built 1"} <= set(planned)
    assert listing(Path()) == before and not (tmp_path / "ran").exists()


def test_a_torch_that_suits_the_gpu_stays_and_as_of_moves_the_date(dated, run):
    commit({"requirements.txt": "torch==2.6.0\nlib\n"})
    planned = changes(run("install", ".", "--gpu", "h100", "--json", "--dry-run", "--as-of", "2024-02-15"))
    assert {"Install torch 2.6.0", "Install lib 1.4"} <= set(planned)


def test_a_scan_of_a_project_builds_no_source_package_and_keeps_what_needs_it(dated, run, tmp_path):
    publish_source(dated, "built", tmp_path / "ran")
    publish_dated(
        dated,
        0,
        module("user", "1", "", ["torch==2.8.0"]),
        module("user", "2", "", ["built", "torch==2.6.0"]),
    )
    Path("requirements.txt").write_text("user\n")
    assert run("--project", ".", *GPU).causes() == ["missing-kernels"] and not (tmp_path / "ran").exists()


def test_the_date_is_that_of_the_code_and_not_of_the_readme(served):
    commit({"app.py": ""}, day=3)
    commit({"README.md": ""}, day=300)
    assert f"{date_of(Path())[0]:%F}" == "2024-01-04"


@fixes
def test_a_checkout_starts_its_lock_installs_again_and_undo_takes_it_back(dated, run, tmp_path):
    publish_source(dated, "built", tmp_path / "ran", "Requires-Dist: sympy")
    mark = f"open({str(tmp_path / 'own code ran')!r}, 'w')\n"
    commit(
        {
            "requirements.txt": "lib\nbuilt\n",
            "app.py": f"import einops, built\nfrom lib import helper\n{mark}",
        }
    )
    result = run("install", ".", *GPU)
    assert (result.code, versions(PYTHON)) == (
        0,
        {"lib": "1.1", "built": "1", "sympy": "1", "einops": "1"},
    ), result
    start = result.target()["start"]
    assert start["commands"] == [".venv/bin/python app.py"] and not (tmp_path / "own code ran").exists()
    assert not subprocess.check_output(["git", "status", "--short"])
    subprocess.run(start["commands"][0], shell=True, check=True)

    other = make_environment(tmp_path / "other", os.environ, "-r", start["lock"])
    assert versions(other) == versions(PYTHON)
    assert "installed already" in run("install", ".", "--gpu", "rtx5090").out
    assert (run("undo", "--python", ".venv").code, versions(PYTHON)) == (0, {})


@fixes
def test_a_name_that_the_dated_version_lacks_is_searched_for_from_there(dated, run):
    commit({"requirements.txt": "lib\n", "app.py": "import lib\nlib.Client(proxies=1)\n"}, day=75)
    result = run("install", ".", *GPU)
    assert (result.code, versions(PYTHON)) == (0, {"lib": "1.5"}), result


@fixes
def test_the_day_of_the_requirements_is_tried_before_a_search(dated, run):
    commit({"requirements.txt": "lib\n"})
    commit({"app.py": "from lib import helper\n"}, day=300)
    result = run("install", ".", *GPU)
    assert (result.code, versions(PYTHON)) == (0, {"lib": "1.1"}), result


@fixes
def test_a_module_that_no_table_names_is_an_error_and_is_not_taken_from_the_index(dated, run):
    publish_dated(dated, 0, module("stranger", "1"))
    commit(
        {
            "requirements.txt": "lib\n",
            "app.py": "import stranger\ntry: import absent\nexcept Exception: pass\n",
        }
    )
    result = run("install", ".", *GPU)
    assert (result.code, result.causes(), versions(PYTHON)) == (1, ["package-missing"], {"lib": "1.1"})
    assert (result.target()["start"]["commands"], result.target()["start"]["doubts"]) == (
        [],
        ["absent (app.py:2)"],
    )


@fixes
def test_a_module_that_has_only_moved_gets_a_bridge(dated, run):
    moved = torchvision("0.23.0", "2.8.0")
    files = {
        "torchvision/transforms/__init__.py": "",
        "torchvision/transforms/_functional_tensor.py": "gray = 1",
    }
    publish_dated(dated, 200, moved._replace(files=moved.files | files))
    commit(
        {
            "requirements.txt": "torchvision\n",
            "app.py": "from torchvision.transforms.functional_tensor import gray\n",
        }
    )
    result = run("install", ".", *GPU)
    assert result.target()["smoke"][0]["status"] == "passed", result
    subprocess.run([PYTHON, "app.py"], check=True)


@fixes
def test_a_name_in_an_annotation_is_needed_and_one_that_has_only_moved_gets_a_bridge(dated, run):
    lazy = "from __future__ import annotations\nimport torch\ndef g(a: torch.Gone): pass\n"
    app = "import torch, lazy\ndef f(size: torch.Tuple[int]):\n    inner: torch.Gone = 1\n"
    commit({"requirements.txt": "torch\n", "app.py": app, "lazy.py": lazy})
    result = run("install", ".", *GPU)
    assert result.target()["smoke"][0]["status"] == "passed", result
    subprocess.run([PYTHON, "app.py"], check=True)


@fixes
def test_a_plug_ins_requirements_leave_a_working_stack_and_what_is_installed(dated, run, tmp_path):
    host = make_environment(
        tmp_path / "host", os.environ, "torch==2.8.0", "nvidia-cudnn-cu12", "sympy==3", "lib==2.11"
    )
    commit({"requirements.txt": "torch==2.6.0\ntorchvision\nlib\neinops\n"})
    before = versions(host)
    result = run("install", "-r", "requirements.txt", "--python", host, "--gpu", "h100", "--json")
    assert versions(host) == before | {"torchvision": "0.23.0", "einops": "1"}, result
    assert any("torch==2.6.0 (requirements.txt:1) gives way to 2.8.0" in line for line in changes(result))
    run("install", "-r", "requirements.txt", "--python", host, "--gpu", "h100", "--yes")
    assert versions(host)["torch"] == "2.6.0"


@fixes
def test_a_pin_that_breaks_what_is_installed_needs_consent_and_a_private_package_stays(dated, run, tmp_path):
    dated.publish(module("einops", "9", "PRIVATE = 1"), under="private")
    publish_dated(dated, 0, module("other", "1", "", ["lib>=2"]))
    private = dated.folder / "private/einops/einops-9-py3-none-any.whl"
    host = make_environment(tmp_path / "host", os.environ, "other", "lib==2.11", private)
    commit({"requirements.txt": "lib==1.1\neinops==1\n"})
    before, result = versions(host), run("install", ".", "--python", host, *GPU)
    assert "other 1 requires lib>=2" in result.err and versions(host) == before, result
    run("install", ".", "--python", host, *GPU, "--yes")
    assert versions(host) == before | {"lib": "1.1"}


def test_a_lock_that_suits_the_gpu_is_used_as_it_is(dated, run):
    commit({"pyproject.toml": '[project]\nname = "app"\nversion = "1"\ndependencies = ["torch", "lib"]\n'})
    subprocess.run([uv.find_uv_bin(), "lock", "-q", "-P", "lib==2.3", "-p", sys.executable], check=True)
    assert {"Install lib 2.3", "Install sympy 3"} <= set(changes(run("install", ".", *GPU, "--dry-run")))


def test_a_lock_with_another_build_of_torch_keeps_its_versions(dated, run):
    dated.publish(torch("2.8.0+cu129", "12.9", UP_TO_BLACKWELL), under="whl/cu129")
    index = f'[[tool.uv.index]]\nname = "gpu"\nurl = "{dated.url}/whl/cu129"\nexplicit = true\n'
    project = '[project]\nname = "app"\nversion = "1"\ndependencies = ["torch", "lib"]\n'
    commit({"pyproject.toml": f'{project}[tool.uv.sources]\ntorch = {{ index = "gpu" }}\n{index}'})
    subprocess.run([uv.find_uv_bin(), "lock", "-q", "-P", "lib==2.3", "-p", sys.executable], check=True)
    assert {"Install lib 2.3", "Install torch 2.8.0"} <= set(changes(run("install", ".", *GPU, "--dry-run")))


def test_a_python_with_no_torch_for_the_gpu_gives_way(dated, run):
    commit({"requirements.txt": "torch\n", ".python-version": "3.8"})
    assert changes(run("install", ".", *GPU, "--dry-run"))[1].startswith(
        "Python is 3.9, since no torch for this GPU"
    )


def test_a_folder_named_venv_that_is_no_environment_is_left_alone(dated, run):
    commit({"requirements.txt": "lib\n", ".venv/notes.txt": "mine"})
    assert "holds no working Python" in run("install", ".", *GPU).err and os.listdir(".venv") == ["notes.txt"]


def test_only_what_a_start_is_sure_to_run_is_needed(tmp_path):
    files = {
        "README.md": "Run `python tools/serve.py --port 1`.",
        "tools/serve.py": "import numpy as np\nimport helper\nfrom pkg.part import x\nif x: import jax\n"
        "def main(): np.load(a=1)\ndef other(): np.gone\nif __name__ == '__main__': main()\n",
        "tools/helper.py": "import torch\ntorch.patched = 1\ntorch.patched.x\nif __name__ == '__main__': import fire\n",
        "pkg/__init__.py": "from . import more",
        "pkg/more.py": "from yaml import load",
        "pkg/part.py": "try:\n    import apex\nexcept ImportError:\n    x = 0\n",
        "unused.py": "import tensorflow",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (entry,) = Code(tmp_path).entries
    assert set(map(str, entry.needs)) == {"numpy", "numpy.load", "numpy.load(a=)", "torch", "yaml.load"}
    assert set(map(str, entry.may_need)) >= {"jax", "numpy.gone", "apex"}


def run_app(python, *flags):
    return doctor("run", "--fix", "--json", *flags, "--", python, "app.py")


@fixes
def test_a_failing_checkout_gets_its_dated_set_first(dated):
    python = make_environment(Path(".venv").absolute(), os.environ, "lib==2.11", "sympy==3")
    commit({"requirements.txt": "lib\nsympy\n", "app.py": "from lib import helper\n"})
    result = run_app(python)
    assert (result.code, versions(python)) == (0, {"lib": "1.1", "sympy": "1"}), result


@fixes
def test_in_a_shared_environment_only_the_failing_package_moves_and_to_the_checkouts_date(dated, tmp_path):
    python = make_environment(tmp_path / "shared", os.environ, "lib==2.11", "sympy==3")
    commit({"requirements.txt": "lib\nsympy\n", "app.py": "from lib import helper\n"})
    result = run_app(python)
    assert (result.code, versions(python)) == (0, {"lib": "1.1", "sympy": "3"}), result


@fixes
def test_a_search_keeps_the_projects_own_pin(dated, tmp_path):
    publish_dated(dated, 300, module("app", "2.0", "", ["lib>=2"], named=""))
    python = make_environment(tmp_path / "shared", os.environ, "app==1.0", "lib==2.11")
    Path("requirements.txt").write_text("lib==2.11\napp\n")
    Path("start.py").write_text("import app.named\n")
    result = doctor("run", "--fix", "--json", "--", python, "start.py")
    assert (result.code, versions(python)) == (0, {"app": "2.0", "lib": "2.11"}), result


@fixes
def test_an_applications_torch_pin_gives_way_only_with_consent(dated, run, tmp_path):
    publish_dated(dated, 0, module("speaker", "1", "import torch", ["torch==2.6.0"]))
    python = make_environment(tmp_path / "env", os.environ, "speaker", "torch==2.6.0", "nvidia-cudnn-cu12")
    run("--python", python, *GPU, "--fix")
    assert versions(python)["torch"] == "2.6.0"
    result = run("--python", python, *GPU, "--fix", "--yes")
    assert (versions(python)["torch"], versions(python)["speaker"]) == ("2.8.0", "1"), result


def test_a_scan_of_a_project_offers_to_install_it(dated, run):
    commit({"requirements.txt": "torch==2.6.0\n"})
    assert "doctor install .\n" in run("--project", ".", "--gpu", "rtx5090").out


@fixes
def test_a_git_line_that_cannot_be_fetched_is_named_and_not_replaced_from_the_index(dated, run):
    commit(
        {"requirements.txt": f"lib\ngit+{CLOSED_PORT}/fork/einops.git\n", "app.py": "import einops, sympy\n"}
    )
    result = run("install", ".", "--gpu", "rtx5090")
    assert (result.code, versions(PYTHON)) == (1, {"lib": "1.1", "sympy": "1"}), result
    assert "127.0.0.1:9/fork/einops was not installed" in result.out and "--yes" in result.out


@pytest.mark.real
def test_a_package_for_an_older_python_gets_one_with_consent_and_undo_puts_it_back(
    dated, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", f"{os.path.dirname(find_python('3.10'))}:{os.environ['PATH']}")
    publish_dated(
        dated, 12, module("aged", "1", "import inspect\ninspect.getargspec\nfrom lib import helper", ["lib"])
    )
    python = make_environment(tmp_path / "env", os.environ, "aged", "lib==2.11", "sympy==2")
    Path("app.py").write_text("import aged, sympy")
    before = listing(tmp_path / "env")
    assert (run_app(python).code, listing(tmp_path / "env")) == (1, before)
    result = run_app(python, "--yes")
    assert (result.code, subprocess.check_output([python, "-V"])[:11]) == (0, b"Python 3.10"), result
    assert doctor("undo", "--python", python).code == 0
    assert {path: what for path, what in listing(tmp_path / "env").items() if ".doctor" not in path} == before


@fixes
def test_a_project_whose_own_extension_is_not_built_is_not_called_working(dated, run):
    publish_dated(dated, 0, module("rare", "1"))
    readme = "pip install rare\npython app.py\n"
    files = {"pkg/__init__.py": "from pkg._native import f", "pkg/_native.pyi": "", "README.md": readme}
    commit({"requirements.txt": "lib\n", "app.py": "import rare, pkg\n", **files})
    result = run("install", ".", *GPU)
    assert (result.code, versions(PYTHON)) == (1, {"lib": "1.1", "rare": "1"}), result
    assert "pkg._native, which is missing or has not been built" in result.target()["smoke"][0]["detail"]


@fixes
def test_the_checkout_that_a_command_only_runs_in_is_not_installed(dated, tmp_path):
    python = make_environment(tmp_path / "other", os.environ, "app==1.0", "lib==2.11")
    commit({"requirements.txt": "lib\nsympy\n"})
    result = doctor("run", "--fix", "--yes", "--", python, "-c", "import app.named")
    assert (result.code, versions(python)) == (0, {"app": "1.0", "lib": "1.1"}), result


@fixes
def test_the_subfolder_that_the_readme_is_about_is_the_project(dated, run):
    files = {"README.md": "    python tools/serve.py\n", "other/requirements.txt": "sympy", "other/x.py": ""}
    script = {
        "main/tools/serve.py": "import lib, own",
        "main/own.py": "",
        "main/main_requirements.txt": "lib",
    }
    commit(files | script)
    result = run("install", ".", *GPU)
    assert (result.code, versions(PYTHON)) == (0, {"lib": "1.1"}), result
    (command,) = result.target()["start"]["commands"]
    assert command.endswith("/main && PYTHONPATH=. ../.venv/bin/python tools/serve.py")
    subprocess.run(command, shell=True, check=True)


def test_a_folder_of_several_projects_asks_for_one(dated, run):
    commit({f"{name}/{file}": "" for name in ("one", "two") for file in ("requirements.txt", "app.py")})
    result = run("install", ".", *GPU)
    assert result.code == 2 and "several projects: one and two" in result.err and not PYTHON.exists()


@fixes
@pytest.mark.parametrize(
    "more",
    [
        {},
        {"other/__init__.py": ""},
        {"notes.py": ""},
        {"notes.py": "", "pyproject.toml": "[tool.ruff]\n", "install.sh": INTO_ITS_OWN},
    ],
    ids=["alone", "as-a-module", "beside-a-script", "installed-elsewhere"],
)
def test_a_fix_never_edits_a_project_that_only_lies_beside_the_environment(dated, run, more):
    commit({"other/requirements.txt": "torch==2.6.0\n", "other/app.py": ""} | more)
    python = make_environment(Path(".venv").absolute(), os.environ, "torch==2.6.0", "nvidia-cudnn-cu12")
    run("--python", python, *GPU, "--fix", "--yes")
    assert versions(python)["torch"] == "2.8.0"
    assert Path("other/requirements.txt").read_text() == "torch==2.6.0\n"


@fixes
@pytest.mark.parametrize(
    ("edited", "more"),
    [
        ("requirements/base.txt", {}),
        ("other/requirements.txt", {"requirements.txt": "-r other/requirements.txt\n"}),
        ("other/requirements.txt", {"install.sh": ".venv/bin/pip install -r other/requirements.txt\n"}),
    ],
)
def test_a_fix_edits_a_file_in_a_subfolder_that_the_project_installs_from(dated, run, edited, more):
    commit({edited: "torch==2.6.0\n", "app.py": ""} | more)
    python = make_environment(Path(".venv").absolute(), os.environ, "torch==2.6.0", "nvidia-cudnn-cu12")
    run("--python", python, *GPU, "--fix", "--yes")
    assert Path(edited).read_text() == "torch==2.8.0\n"


@fixes
def test_a_start_that_only_a_gpu_can_import_gets_no_verdict(dated, run):
    publish_dated(dated, 0, module("eager", "1", "raise RuntimeError('Found no NVIDIA driver')"))
    commit({"requirements.txt": "eager\n", "app.py": "import eager\n"})
    result = run("install", ".", *GPU)
    assert result.code == 3 and "Only a machine with a GPU can import eager" in result.json["verdict"], result


@fixes
@pytest.mark.parametrize(("imported", "code"), [("pkg.plain", 0), ("pkg.native", 1)])
def test_an_application_whose_extension_does_not_build_gets_the_rest(dated, run, imported, code):
    setup = "from torch.utils.cpp_extension import CppExtension\nfrom setuptools import setup\nsetup(name='pkg')\n"
    package = {"setup.py": setup, "pkg/__init__.py": "", "pkg/plain.py": "import lib"}
    commit({"requirements.txt": "lib\n", "demo/app.py": f"import {imported}\n", **package})
    result = run("install", ".", *GPU)
    assert versions(PYTHON)["lib"] == "1.1" and "pkg was not installed" in result.out, result
    assert result.target()["smoke"][0]["status"] == ("failed" if code else "passed")


@fixes
def test_a_cuda_wheel_that_has_given_way_is_not_brought_back_by_a_built_package(dated, run, tmp_path):
    publish_dated(dated, 0, module("nvidia-nccl-cu11", "2"))
    publish_source(dated, "built", tmp_path / "ran", "Requires-Dist: nvidia-nccl-cu11==2")
    commit({"requirements.txt": "torch==2.6.0\nnvidia-nccl-cu11==2\nbuilt\n", "app.py": "import built\n"})
    result = run("install", ".", *GPU)
    assert "built" in versions(PYTHON) and "nvidia-nccl-cu11" not in versions(PYTHON), result


def test_a_librarys_own_modules_are_no_way_to_start_it(tmp_path):
    for name in ("setup.py", "pkg/__init__.py", "pkg/version.py", "docs/conf.py", "tests/main.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [entry.words for entry in Code(tmp_path).entries] == [["-c", "import pkg"]]


def test_of_two_pins_that_need_different_versions_of_a_third_package_the_later_gives_way(dated, run):
    publish_dated(dated, 0, module("first", "1", "", ["lib==1.1"]), module("second", "1", "", ["lib==1.1"]))
    publish_dated(dated, 1, module("second", "2", "", ["lib==1.0"]))
    commit({"requirements.txt": "first==1\nsecond==2\n"})
    planned = changes(run("install", ".", *GPU, "--dry-run"))
    assert any(line.startswith("second==2 (requirements.txt:2) gives way to 1.") for line in planned), planned


@fixes
def test_a_package_is_built_in_a_folder_whose_path_holds_a_bracket(dated, run):
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    os.makedirs("[old]/app")
    os.rename(".python-version", "[old]/app/.python-version")
    os.chdir("[old]/app")
    files = {"own/pyproject.toml": system, "own/backend.py": build_backend("own", "")}
    commit(files | {"requirements.txt": "./own\n", "app.py": "import own\n"})
    result = run("install", ".", *GPU)
    assert "own" in versions(PYTHON), result
