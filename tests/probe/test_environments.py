"""Inspecting interpreters other than doctor's own."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from doctor.api.scanning import scan
from doctor.knowledge.frameworks import for_the_probe
from doctor.model.options import Selection
from doctor.model.snapshot import files
from doctor.model.snapshot.machine import Snapshot
from doctor.remote.system import interpreters, os_release, sharing
from tests.support.command import doctor
from tests.support.real import find_python, listing
from tests.support.small import SmallEnvironment, fatbin, shared_library

_OF_PYTHON_3_8 = shutil.ignore_patterns("*-38.pyc")


def inspected(environment):
    (machine,) = scan(Selection([str(environment)])).machines
    (found,) = machine.environments
    return found


def test_a_scan_imports_nothing_and_writes_nothing(small):
    small.add_torch()
    (small.site / "torch/__init__.py").write_text("import os; os.abort()")
    before = listing(small.folder)
    found = inspected(small)
    assert (found.torch.cuda, found.unknowns) == ("12.8", [])
    assert listing(small.folder) == before


def test_python_3_8_is_inspected(tmp_path):
    python = find_python("3.8") or pytest.skip("no Python 3.8 here")
    found = inspected(SmallEnvironment(tmp_path / "old", python).add_torch())
    assert found.python_version.startswith("3.8.")
    assert (found.torch.cuda, found.unknowns) == ("12.8", [])


def test_another_python_keeps_bytecode_beside_doctors_files_alone(tmp_path, monkeypatch):
    python = find_python("3.8") or pytest.skip("no Python 3.8 here")
    old = SmallEnvironment(tmp_path / "old", python).add_torch()
    (old.site / "hook.pth").write_text("import imported_by_a_hook\n")
    (old.site / "imported_by_a_hook.py").write_text("")
    shutil.copytree(Path(interpreters.__file__).parents[2], tmp_path / "src/doctor", ignore=_OF_PYTHON_3_8)
    before, variables = listing(old.folder), {**os.environ, "PYTHONPATH": str(tmp_path / "src")}

    def scanned(**more):
        code = "import sys; from doctor.cli import main; main(['snapshot', '--python', sys.argv[1]])"
        output = subprocess.check_output([sys.executable, "-c", code, old.folder], env=variables | more)
        return json.loads(output)["machines"][0]["environments"]

    compiled = scanned(PYTHONDONTWRITEBYTECODE="1")
    assert not list((tmp_path / "src").rglob("*-38.pyc"))
    assert scanned(PYTHONDONTWRITEBYTECODE="") == compiled
    kept = {path: path.stat().st_mtime_ns for path in (tmp_path / "src").rglob("*-38.pyc")}
    assert kept and scanned(PYTHONDONTWRITEBYTECODE="") == compiled
    assert {path: path.stat().st_mtime_ns for path in kept} == kept
    assert listing(old.folder) == before


def test_a_share_is_known_under_a_mount_point_with_a_space(tmp_path, monkeypatch):
    (site := tmp_path.resolve() / "our share").mkdir()
    mounts = f"/dev/sda / ext4 rw 0 0\nserver:/ {site.parent}/our\\040share nfs4 rw 0 0\n"
    monkeypatch.setattr(sharing, "read_text", lambda _: mounts)
    assert sharing.collect({"site": str(site), "python": sys.executable})["network_file_system"] == "nfs4"


def test_an_interrupted_snapshot_leaves_no_part_behind(tmp_path, monkeypatch):
    def pieces(_):
        yield "{"
        raise KeyboardInterrupt

    monkeypatch.setattr(files, "pieces_of", pieces)
    with pytest.raises(KeyboardInterrupt):
        files.save(Snapshot([]), str(tmp_path / "facts.json"))
    assert not list(tmp_path.iterdir())


def test_a_noisy_hook_and_modules_in_the_working_folder_do_no_harm(small, tmp_path):
    (small.add_torch().site / "noise.pth").write_text("import sys; sys.stdout.write('Welcome {')\n")
    (tmp_path / "json.py").write_text("raise SystemExit('wrong json')")
    assert doctor("--python", small, "--gpu", "h100", cwd=tmp_path).code == 0


def test_an_editable_install_is_followed_to_its_source(small, tmp_path):
    (tmp_path / "source/splat").mkdir(parents=True)
    (tmp_path / "source/splat/__init__.py").touch()
    (tmp_path / "source/splat/_C.so").write_bytes(shared_library(fatbin("sm_86")))
    origin = json.dumps({"url": "file:///source", "dir_info": {"editable": True}})
    small.add(
        "splat", "1.0", {"splat.pth": f"{tmp_path}/source\n", "splat-1.0.dist-info/direct_url.json": origin}
    )
    (library,) = inspected(small).package("splat").libraries
    assert (library.path, library.kernels) == (f"{tmp_path}/source/splat/_C.so", {"sm_86": 1})


def test_packages_in_the_user_site_are_found_and_fixed_there(small, tmp_path, monkeypatch):
    small.add_torch()
    monkeypatch.setenv("PYTHONUSERBASE", str(small.folder))
    found = inspected(os.path.realpath(sys.executable))
    assert (found.kind, found.site) == ("system", str(small.site))
    assert found.state_folder.startswith(f"{small}/.doctor/python3.")


def test_a_broken_metadata_file_leaves_the_rest_standing(small):
    small.add_torch(targets="sm_80").add("broken", "1.2")
    (small.site / "broken-1.2.dist-info/METADATA").write_bytes(b"\xff\xfe\0junk")
    result = doctor("--json", "--python", small, "--gpu", "h100")
    assert result.causes() == ["missing-kernels"]
    assert "The requirements of broken" in [unknown["fact"] for unknown in result.target()["unknowns"]]


def test_a_truncated_essential_library_gives_no_verdict(small):
    library = small.add_torch().site / "torch/lib/libtorch_cuda.so"
    library.write_bytes(library.read_bytes()[:5000])
    result = doctor("--json", "--python", small, "--gpu", "h100")
    assert (result.code, result.target()["status"]) == (3, "unknown")
    assert any("truncated" in unknown["why"] for unknown in result.target()["unknowns"])


def test_an_interpreter_that_dies_is_unknown(small):
    (small.site / "die.pth").write_text("import os; os.abort()\n")
    result = doctor("--json", "--python", small)
    assert result.code == 3
    assert "crashed" in result.target()["unknowns"][0]["why"]


def test_secrets_stay_out_of_a_snapshot(small):
    variables = {
        "VLLM_API_KEY": "hunter2",
        "HF_TOKEN": "hunter2",
        "VLLM_URL": "https://me:hunter2@example.org/?t=hunter2",
    }
    result = doctor("snapshot", "--python", small, variables=variables)
    assert "hunter2" not in result.out
    assert (
        result.json["machines"][0]["environments"][0]["variables"]["VLLM_URL"]
        == "https://example.org/?t=REDACTED"
    )


def test_a_running_applications_variables_count(small):
    small.add_torch()
    code = (
        f"import ctypes; ctypes.CDLL('{small.site}/torch/lib/libtorch_cuda.so'); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [small.python, "-c", code], env={"TORCH_CUDA_ARCH_LIST": "7.5"}, **pipes
    ) as application:
        application.stdout.readline()
        found = inspected(small)
        application.communicate(b"\n")
    assert (found.process, found.variables["TORCH_CUDA_ARCH_LIST"]) == (application.pid, "7.5")


def test_environments_with_gpu_packages_are_found_unasked(tmp_path):
    with_torch = SmallEnvironment(tmp_path / "projects/ocr/.venv").add_torch()
    SmallEnvironment(tmp_path / "projects/web/.venv").add("flask", "3.0")
    result = doctor("--json", variables={"HOME": tmp_path}, cwd="/")
    assert [t["name"] for t in result.json["targets"] if t["name"].startswith(str(tmp_path))] == [
        str(with_torch)
    ]


def test_doctors_own_environment_holds_no_gpu_package():
    assert not interpreters.holds_gpu_packages(sys.executable, for_the_probe())


@pytest.mark.parametrize(("folder", "inside"), [("ops", ""), ("my ops", ""), ("ops", "kernels")])
def test_a_local_build_is_traced_to_its_cuda_source(tmp_path, folder, inside):
    setup = tmp_path / folder / inside / "setup.py"
    setup.parent.mkdir(parents=True)
    setup.write_text("from torch.utils.cpp_extension import CUDAExtension\n")
    origin = {"url": (tmp_path / folder).as_uri(), **({"subdirectory": inside} if inside else {})}
    installed = {
        "ops/_C.so": shared_library(),
        "ops-1.dist-info/WHEEL": "Tag: cp311-cp311-linux_x86_64\n",
        "ops-1.dist-info/direct_url.json": json.dumps(origin),
    }
    small = SmallEnvironment(tmp_path / "env").add("ops", "1", installed)
    assert inspected(small.python).package("ops").cuda_source == str(setup)


@pytest.mark.parametrize("quote", ["", '"', "'"])
def test_the_systems_name_may_be_in_either_kind_of_quotes(tmp_path, quote):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/os-release").write_text("ID='gentoo'\nVERSION_ID='2.17'\n".replace("'", quote))
    found = os_release.platform(str(tmp_path))
    assert (found["families"], found["release"]) == (["gentoo"], "2.17")
