"""What a build's output means, which flags the compilers get, and what can be built again."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from doctor.failures.files import known_failures
from doctor.knowledge import table
from doctor.model.errors import DoctorError
from doctor.model.snapshot.environment import Environment, Package, Torch
from doctor.model.snapshot.machine import Machine
from doctor.projects.resolving import Resolver
from doctor.repair import conda_forge
from doctor.repair.building.errors import first_error, older_torch, retry_for
from doctor.repair.building.sources import Tree
from doctor.repair.building.toolchain import from_conda_forge
from doctor.stack.building import source_of
from doctor.stack.context import Assumptions, CheckContext
from doctor.transport.payload import script
from tests.support.command import doctor

ENDING = "ninja: build stopped: subcommand failed.\nRuntimeError: Error compiling objects for extension"


@pytest.mark.parametrize(
    "error",
    [
        'a.cu(3): error: identifier "x" is undefined',
        "a.cpp:1:10: fatal error: b.h: No such file or directory",
        "nvcc fatal   : Unsupported gpu architecture 'compute_35'",
        "virtual memory exhausted: Cannot allocate memory",
    ],
)
def test_the_first_error_is_the_compilers_and_not_its_echo(error):
    output = f"harmless error: x\nFAILED: [code=1] a.o\nc++ -c a -o a.o\n{error}\nb.cu: error: x\n{ENDING}"
    assert first_error(output) == error


def test_without_a_compiler_error_it_is_the_last_exception():
    assert first_error("KeyError: 1\nDuring handling\nOSError: no CUDA\n") == "OSError: no CUDA"
    linker = "/usr/bin/ld: cannot find -lx: No such file or directory"
    assert first_error(f"{linker}\ncollect2: error: ld returned 1\nerror: command 'g++' failed") == linker


def test_each_retry_has_a_record_and_explain_gives_the_same_advice():
    records, rows = {each.id: each for each in known_failures()}, table("building")["retry"]
    assert rows.keys() <= records.keys()
    for record in (records[name] for name in rows if name.startswith("build-")):
        assert retry_for(record.example) == (record.summary, rows[record.id])
        said = doctor("explain", "-", data=f"{record.example}\n{ENDING}\n".encode()).out
        assert record.summary in " ".join(said.split()), said
        assert ("doctor install PACKAGE" in said) == (rows[record.id].keys() != {"torch"}), said


@pytest.mark.parametrize(
    "gpu, versions, advice",
    [
        ("h100", "<2.6", "`doctor install torch==2.5.1 --yes`"),
        ("rtx5090", "<2.6", "knows no such torch for the RTX 5090"),
        ("rtx5090", "older", "`doctor install torch==2.7.0 --yes`"),
    ],
)
def test_an_older_torch_is_offered_only_where_it_suits_the_gpu(gpu, versions, advice):
    environment = Environment("", "", "3.11.7", machine="x86_64", torch=Torch("2.8.0", "12.8"))
    context = CheckContext(Machine("", ""), Machine("", ""), Assumptions(gpu))
    assert advice in older_torch(context, environment, versions)


def passed_on(tmp_path, flags, **changes):
    (nvcc := tmp_path / "nvcc").symlink_to("/bin/echo")
    settings = {
        "standard": 0,
        "flags": [],
        "nvcc_flags": [],
        "targets": ["OURS"],
        "host_compiler": "g++",
    } | changes
    command = [sys.executable, *script("compiler"), json.dumps(settings), nvcc, *flags.split()]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


@pytest.mark.parametrize(
    "given, expected",
    [
        (
            "-c a.cu -gencode arch=compute_35,code=sm_35 -arch=sm_70 -o a",
            "-c a.cu -o a -ccbin g++ OURS -std=c++20",
        ),
        ("-c a.cu -std=c++17 -ccbin=cc -o a -arch sm_90a", "-c a.cu -o a -arch sm_90a -ccbin g++ -std=c++20"),
        ("-V", "-V"),
    ],
)
def test_nvcc_gets_our_targets_unless_its_code_is_for_one_gpu(tmp_path, given, expected):
    assert passed_on(tmp_path, given, standard=20) == expected


@pytest.mark.parametrize(
    "package, source",
    [
        (Package("ops", "1", is_built_here=True), "ops==1"),
        (Package("ops", "1", origin="file:///my%20work/ops"), "/my work/ops"),
        (Package("ops", "1", origin="git+https://host/ops@abc"), "git+https://host/ops@abc"),
        (Package("flash-attn", "2.8.3+cu12", origin="https://host/flash_attn.whl"), "flash-attn==2.8.3"),
        (Package("ops", "1"), None),
        (Package("ops", "1+own", is_built_here=True), None),
        (Package("ops", "1", is_built_here=True, origin="file:///ops.whl"), None),
        (Package("ops", "1", is_built_here=True, installer="conda"), None),
    ],
)
def test_only_a_known_source_is_built_again(package, source):
    assert source_of(package) == source


def test_a_kept_wheel_depends_on_the_sources_and_the_variables_that_setup_reads(tiny, monkeypatch):
    def digest():
        return Tree(tiny).digest()

    first = digest()
    (tiny / "build").mkdir()
    (tiny / "build/a.o").touch()
    monkeypatch.setenv("WITH_OPS", "1")
    assert digest() == first
    (tiny / "setup.py").write_text("os.getenv('WITH_OPS')")
    second = digest()
    monkeypatch.setenv("WITH_OPS", "0")
    assert len({first, second, digest()}) == 3
    (tiny / "setup.py").write_text("include_dirs = ['../common']")
    assert digest() is None


def test_a_folder_from_conda_forge_appears_whole_or_not_at_all(tmp_path, monkeypatch):
    folder, at = tmp_path / "data/python", Resolver("3.12", "x86_64").step_context
    outcomes = [None, DoctorError("The download failed.")]

    def unpack(_, packages, staged, final):
        Path(staged, "bin").mkdir(parents=True)
        if error := outcomes.pop():
            raise error

    monkeypatch.setattr(conda_forge, "resolve", lambda *_: [])
    monkeypatch.setattr(conda_forge, "unpack", unpack)
    with pytest.raises(DoctorError, match="download failed"):
        from_conda_forge(at, "python", [], folder)
    assert not list(folder.parent.iterdir())
    for _ in range(2):
        assert (from_conda_forge(at, "python", [], folder) / "bin").is_dir()
    assert list(folder.parent.iterdir()) == [folder]
