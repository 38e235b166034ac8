"""`--project` on miniature wheels, with real uv and an index on loopback."""

import os
import subprocess
from pathlib import Path

import pytest
import uv

from doctor.projects.wheels.ranges import RangeFile
from doctor.repair.wheels.client import Client
from tests.support.command import CLOSED_PORT
from tests.wheels.miniature import UP_TO_HOPPER, Wheel, extension, kernels, library, torch

PYPROJECT = (
    '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["torch==2.6.0"]\n'
)


def project(run, text, *arguments, name="requirements.txt"):
    Path(name).write_text(text)
    return run("--project", name, "--json", *(arguments or ("--gpu", "rtx5090")))


@pytest.mark.parametrize("serves_ranges", [True, False])
def test_a_finding_names_its_line_and_nothing_of_the_wheel_runs(served, run, serves_ranges):
    served.serves_ranges, mark = serves_ranges, Path("ran").absolute()
    code = f"open({str(mark)!r}, 'w')"
    files = dict.fromkeys(["sitecustomize.py", "org/__init__.py", "helper/__init__.py"], code)
    served.publish(Wheel("helper", "1", files | {"h.pth": f"import os; {code}"}, ("torchvision==0.21.0",)))
    result = project(run, "# ours\nhelper\n")
    (finding,) = result.target("project")["findings"]
    assert (result.code, finding["cause"], finding["gpus"]) == (1, "missing-kernels", ["RTX 5090"])
    assert finding["evidence"][-1] == "requirements.txt:2 asks for helper, which brings torch"
    assert sorted(os.listdir()) == [".python-version", "requirements.txt"]


def test_a_large_library_is_judged_from_its_start(served, run):
    name, version, files, requires = extension("vllm", "0.8.0", "2.8.0", "vllm/_C.abi3.so")
    files["vllm/_C.abi3.so"] = library(
        "_C.abi3.so", kernels(UP_TO_HOPPER), ("libtorch_cpu.so",)
    ) + os.urandom(2**25)
    served.publish(Wheel(name, version, files, requires))
    result = project(run, "vllm", "--gpu", "h100,rtx5090")
    target = result.target("project")
    assert (result.code, target["findings"]) == (3, [])
    assert {gpu: cell["status"] for gpu, cell in target["by_gpu"].items()} == {
        "H100": "ok",
        "RTX 5090": "unknown",
    }
    assert target["project"]["read_bytes"] < target["project"]["wheel_bytes"] / 4


@pytest.mark.parametrize("name", ["uv.lock", "pylock.toml"])
def test_a_lock_is_judged_as_it_stands(served, run, name):
    Path("pyproject.toml").write_text(PYPROJECT)
    subprocess.run([uv.find_uv_bin(), "export", "-q", "-o", "pylock.toml"], check=True)
    Path("pyproject.toml").write_text(PYPROJECT.replace("==2.6.0", ""))
    assert run("--project", name, "--gpu", "rtx5090", "--json").causes() == ["missing-kernels"]


def test_a_later_install_keeps_the_build_from_another_index(served, run):
    served.publish(torch("2.6.0+cu118", "11.8", "sm_37"), under="whl/cu118")
    text = f"FROM python:3.11\nRUN pip install torch==2.6.0 --extra-index-url {served.url}/whl/cu118\n"
    result = project(run, text + "RUN pip install torchvision==0.21.0\n", "--gpu", "h100", name="Dockerfile")
    assert result.json["verdict"].startswith("torch 2.6.0+cu118 (CUDA 11.8) has no kernels for the H100")


@pytest.mark.parametrize(
    ("wanted", "setting"), [("torch", "constraint-dependencies"), ("torch==2.8.0", "override-dependencies")]
)
def test_uvs_settings_choose_the_version(served, run, wanted, setting):
    text = PYPROJECT.replace("torch==2.6.0", wanted) + f'[tool.uv]\n{setting} = ["torch<2.7"]\n'
    assert project(run, text, name="pyproject.toml").causes() == ["missing-kernels"]


def test_poetrys_lock_chooses_the_version(served, run):
    Path("poetry.lock").write_text('[[package]]\nname = "torch"\nversion = "2.6.0"\n')
    result = project(run, '[tool.poetry.dependencies]\ntorch = "^2.5"\n', name="pyproject.toml")
    assert result.causes() == ["missing-kernels"]


def test_an_image_for_another_cpu_and_an_unknown_base_do_not_pass(served, run):
    text = "FROM --platform=linux/amd64 python:3.11\nRUN pip install torch\n"
    assert project(run, text, "--gpu", "gb10", name="Dockerfile").causes() == ["wrong-platform"]
    result = project(run, text.replace("python:3.11", "vendor/torch:24"), "--gpu", "h100", name="Dockerfile")
    assert result.code == 3 and "doctor --image vendor/torch:24" in result.json["verdict"]


def test_each_gpu_gets_the_wheels_of_its_own_cpu(served, run):
    served.publish(torch("2.9.0", "12.8", "sm_90 sm_120"), tag="py3-none-manylinux_2_28_x86_64")
    result = project(run, "torch==2.9.0", "--gpu", "gb10", "--gpu", "h100")
    arm, x86 = result.json["targets"][1:]
    assert result.json["assumed"] == {"gpu": "gb10,h100", "gpus": ["gb10", "h100"]}
    assert arm["findings"][0]["summary"] == "torch 2.9.0 has wheels for x86_64, and none for aarch64."
    assert (result.code, x86["status"], list(x86["by_gpu"])) == (1, "ok", ["H100"])


def test_a_package_with_only_its_source_is_unknown_and_the_rest_is_judged(served, run):
    (served.folder / "simple/flash-attn").mkdir()
    (served.folder / "simple/flash-attn/flash_attn-2.8.3.tar.gz").touch()
    result = project(run, "torch==2.8.0\nflash-attn")
    assert (result.code, result.target("project")["unknowns"][-1]["fact"]) == (0, "The state of flash-attn")
    assert project(run, "torch==2.6.0\nflash-attn").causes() == ["missing-kernels"]


def test_what_cannot_be_resolved_or_reached_takes_one_line(served, run):
    result = project(run, "torch==2.6.0\ntorchvision==0.23.0")
    assert (result.code, result.err.count("\n")) == (2, 1) and "requires torch==2.8.0" in result.err
    result = project(run, f"--index-url {CLOSED_PORT}/simple\ntorch")
    assert result.code == 3 and "127.0.0.1:9" in result.json["verdict"]


def test_a_private_index_is_read_with_its_login_and_never_shows_it(served, run):
    served.login = b"ci:sesame-42"
    result = project(run, "torch==2.6.0")
    assert result.code == 3 and "wants a login" in result.json["verdict"]
    result = project(run, f"-i {served.url.replace('//', '//ci:sesame-42@')}/simple\ntorch==2.6.0")
    assert result.causes() == ["missing-kernels"] and "sesame" not in result.out + result.err


@pytest.mark.parametrize(
    ("files", "code"),
    [
        ({"Dockerfile": "FROM python:3.11\nRUN pip install torch==2.8.0 && make install"}, 3),
        ({"requirements.txt": "git+https://example.org/tool.git"}, 3),
        ({"requirements.txt": "torch==2.8.0\ngit+https://example.org/tool.git"}, 0),
        ({"requirements.txt": "", "README.md": "Run `pip install torch==2.6.0` first."}, 1),
        ({"pyproject.toml": PYPROJECT.replace("dependencies = ", "optional-dependencies.gpu = ")}, 3),
        ({"environment.yml": "channels: [conda-forge]\ndependencies: [pytorch=2.8.0]"}, 3),
    ],
)
def test_what_was_not_read_earns_no_tick_where_it_may_decide(served, run, files, code):
    for name, text in files.items():
        Path(name).write_text(text)
    assert run("--project", ".", "--gpu", "rtx5090").code == code


def test_a_workspace_member_is_judged_with_the_workspaces_lock(served, run):
    Path("pyproject.toml").write_text('[tool.uv.workspace]\nmembers = ["member"]\n')
    Path("member").mkdir()
    Path("member/pyproject.toml").write_text(PYPROJECT.replace("==2.6.0", ""))
    subprocess.run([uv.find_uv_bin(), "lock", "-q", "-P", "torch==2.6.0"], check=True)
    assert run("--project", "member", "--gpu", "rtx5090", "--json").causes() == ["missing-kernels"]


def test_a_pylock_gives_the_selected_extra(served, run):
    Path("pyproject.toml").write_text(PYPROJECT)
    subprocess.run([uv.find_uv_bin(), "export", "-q", "-o", "pylock.toml"], check=True)
    lock = Path("pylock.toml")
    lock.write_text(
        lock.read_text().replace('name = "torch"\n', 'name = "torch"\nmarker = "\'gpu\' in extras"\n')
    )
    assert run("--project", "pylock.toml[gpu]", "--gpu", "rtx5090", "--json").causes() == ["missing-kernels"]


def test_a_python_is_found_for_which_the_project_has_wheels(served, run):
    os.remove(".python-version")
    served.publish(Wheel("old", "1", {}), tag="cp310-cp310-manylinux_2_28_x86_64")
    assert project(run, "torch==2.8.0\nold").target("project")["project"]["python"] == "3.10"
    result = project(run, "torch==2.8.0", "--gpu", "h100", "--python-version", "3.13")
    assert result.target("project")["project"]["python"] == "3.13"


def test_an_environment_that_is_named_beside_a_project_is_judged_too(served, run):
    assert project(run, "torch==2.8.0", "--gpu", "h100", "--python", "absent").code == 2


@pytest.mark.parametrize(
    "line",
    [
        f"a b git+https://oauth2:MADEUP{'x' * 90}@127.0.0.1:9/a.git",
        "-i http://bob:MADEUP/word@127.0.0.1:9/simple",
        "-i http://127.0.0.1:9/${ENTITLEMENT}/simple",
    ],
)
def test_a_login_in_a_file_is_not_shown(served, run, monkeypatch, line):
    monkeypatch.setenv("ENTITLEMENT", "MADEUPword")
    result = project(run, f"{line}\ntorch")
    assert result.code in (2, 3) and "MADEUP" not in result.out + result.err


def test_a_busy_server_and_short_ranges_are_read_all_the_same(served):
    served.refusals, served.longest_range = [429, 503], 1000
    path = next((served.folder / "simple/torch").iterdir())
    file = RangeFile(Client(), f"{served.url}/simple/torch/{path.name}", None)
    assert file.read() == path.read_bytes()


def test_a_library_that_is_mostly_padding_is_not_called_damaged(served, run):
    padded = library("libpadded.so", "__attribute__((used)) char padding[8 << 20] = {1};")
    module = library("_C.abi3.so", "int PyInit__C() {}", ("libpadded.so",))
    served.publish(
        Wheel(
            "gputool",
            "1",
            {"gputool/__init__.py": "", "gputool/_C.abi3.so": module, "gputool/libpadded.so": padded},
        )
    )
    assert project(run, "torch==2.8.0\ngputool").target("project")["findings"] == []


def test_code_that_imports_torch_is_judged_with_the_newest_and_not_with_its_demos(served, run):
    Path("demo").mkdir()
    Path("demo/requirements.txt").write_text("torch==2.6.0\n")
    Path("app.py").write_text("import torch\n")
    result = run("--project", ".", "--gpu", "rtx5090", "--all")
    assert result.code == 0 and "torch 2.8.0" in result.out, result
