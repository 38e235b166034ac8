"""`--project` and `install` on PyPI's wheels, against scans of the same installs."""

import shlex
import subprocess

import pytest

from tests.support.command import doctor
from tests.support.real import REQUIREMENTS, find_python, real_environment, run_uv
from tests.support.reported import ROWS

# The others are broken after the install, by a variable or by hand.
INSTALLED = [name for name, row in ROWS.items() if "install" in row and not row.keys() & {"other", "rename"}]


def as_dockerfile(folder, installs, python="3.11"):
    lines = (f"RUN pip install {shlex.join(arguments)}\n" for arguments in installs)
    (folder / "Dockerfile").write_text(f"FROM python:{python}\n" + "".join(lines))
    return folder / "Dockerfile"


def assert_same_or_unknown(result, errors):
    target = result.target("project")
    # A project that names a CPU build may mean it.
    if errors == ["cpu-only-build"] and result.code == 0:
        assert "cpu-only-build" in [finding["cause"] for finding in target["findings"]], result
    elif not errors:
        assert not result.causes(), result
    elif set(result.causes()) != set(errors):
        # A source package is only a note beside the GPU's verdict.
        has_source = any(" has no wheel for " in unknown["why"] for unknown in target["unknowns"])
        assert set(result.causes()) <= set(errors) and (has_source or result.code in (1, 3)), result
        assert has_source or any(unknown["needed"] for unknown in target["unknowns"]), result


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "gpu", "driver"),
    [
        ("torch-2.6.0", "rtx5090", "580"),
        ("vllm-0.10.1.1", "rtx5090", "580"),
        pytest.param("vllm-0.11.0", "b300", "580", marks=pytest.mark.slow),
        pytest.param("vllm-0.11.0", "h100", "570", marks=pytest.mark.slow),
        pytest.param("torch-newest", "v100", "535", marks=pytest.mark.slow),
    ],
)
def test_a_project_has_the_errors_of_its_install(tmp_path, name, gpu, driver):
    (tmp_path / "requirements.txt").write_text("\n".join(REQUIREMENTS[name]))
    flags = ("--gpu", gpu, "--driver", driver, "--json")
    result = doctor("--project", tmp_path, *flags)
    assert sorted(result.causes()) == sorted(doctor("--python", real_environment(name), *flags).causes()), (
        result
    )
    assert result.code == (1 if result.causes() else 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", INSTALLED)
def test_a_reported_environment_is_never_called_fine_when_it_is_broken(tmp_path, name):
    row = ROWS[name]
    # The installs were made on x86-64, so a GB10 is named by a GPU that sits beside one and needs the same toolkit.
    gpu = "b300" if row["gpu"] == "gb10" else row["gpu"]
    driver = ["--driver", row["driver"]] if "driver" in row else []
    file = as_dockerfile(tmp_path, [arguments.split() for arguments in row["install"]])
    assert_same_or_unknown(doctor("--project", file, "--gpu", gpu, *driver, "--json"), row.get("errors", []))


@pytest.mark.slow
@pytest.mark.parametrize("file", ["pyproject.toml", "requirements.txt"])
def test_a_project_that_pins_torch_2_6_gets_kernels_for_an_rtx_5090_and_keeps_them(tmp_path, file):
    project = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11,<3.13"\n'
    text = f'{project}dependencies = ["torch==2.6.0"]\n' if file.endswith("toml") else "torch==2.6.0\n"
    (tmp_path / file).write_text(text)
    run_uv("venv", "--python", find_python("3.12"), tmp_path / ".venv")
    install = ["sync"] if file.endswith("toml") else ["pip", "install", "--python", ".venv", "-r", file]
    run_uv("--directory", tmp_path, *install)
    before = {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}

    result = doctor("--python", tmp_path / ".venv", "--gpu", "rtx5090", "--fix", "--yes")
    assert result.code == 0, result
    run_uv("--directory", tmp_path, *install, *(["--locked"] if file.endswith("toml") else []))
    flags = [tmp_path / ".venv/bin/python", "-c", "import torch; print(torch._C._cuda_getArchFlags())"]
    assert "sm_120" in subprocess.run(flags, capture_output=True, text=True).stdout

    assert doctor("undo", "--python", tmp_path / ".venv").code == 0
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "machine", [("h100", "570"), ("rtx5090", "580"), ("v100", "570")], ids=lambda each: each[0]
)
def test_vllm_is_installed_so_that_it_scans_clean(tmp_path, machine):
    run_uv("venv", "--python", find_python("3.12"), tmp_path / "venv")
    where = ("--python", tmp_path / "venv", "--gpu", machine[0], "--driver", machine[1], "--json")
    result = doctor("install", "vllm", *where)
    assert result.code == 0, result
    assert doctor(*where).code == 0
    assert doctor("undo", *where[:2]).code == 0 and not list((tmp_path / "venv").glob("lib/*/*/*.dist-info"))


@pytest.mark.slow
def test_a_dry_run_answers_for_a_gb10():
    result = doctor("install", "vllm", "--gpu", "gb10", "--dry-run", "--json")
    assert (result.code, result.target("project")["project"]["cpu"]) == (0, "aarch64"), result
